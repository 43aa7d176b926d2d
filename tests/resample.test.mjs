// Pools, interpolation and grid sampling against plain loops, at sizes that reach each way along a dim.
import assert from "node:assert/strict";
import { test } from "node:test";
import { Random } from "./oracle/random.mjs";
import { drawFloats, toleranceOf } from "./support/floats.mjs";
import { fromBytes, scope, tensor } from "./support/library.mjs";
import { LAYOUTS } from "./support/rearranged.mjs";
import { assertValues, count } from "./support/whole-numbers.mjs";

/** `taps[dim][output]` lists `[input, weight]`. Each result folds its whole window, not a dim at a time. */
function reference({ shape, values }, taps, start, fold) {
  const out = [];
  const visit = (dim, window) => {
    if (dim === taps.length)
      return out.push(window.reduce((sum, [at, weight]) => fold(sum, values[at], weight), start));
    for (const line of taps[dim]) {
      const spread = ([at, weight]) => line.map(([input, factor]) => [at * shape[dim + 2] + input, weight * factor]);
      visit(dim + 1, window.flatMap(spread));
    }
  };
  for (let plane = 0; plane < shape[0] * shape[1]; plane++) visit(0, [[plane, 1]]);
  return out;
}

const weightedSum = (x, taps) => reference(x, taps, 0, (sum, value, weight) => sum + value * weight);
const largest = (x, taps) => reference(x, taps, -Infinity, (max, value) => Math.max(max, value));
const list = (length, item) => Array.from({ length }, (_, index) => item(index));

const SHAPES = [
  [1, 1, 701],
  [1, 3, 64],
  [3, 13, 530],
  [1, 1, 9, 602],
  [2, 3, 37, 41],
  [1, 200, 7, 8],
  [1, 2, 70, 7],
  [2, 9, 23, 23],
  [1, 2, 7, 8, 35],
];

const rearranged = (random, x) => random.pick([LAYOUTS.rows, ...Object.values(LAYOUTS)])(x);

function forEachShape(seed, rounds, check) {
  const random = new Random(seed);
  for (const shape of SHAPES)
    for (let round = 0; round < rounds; round++) scope(() => check(random, shape, shape.slice(2)));
}

test("pools match a plain loop", () => {
  forEachShape(1, 20, (random, shape, sizes) => {
    const [isMax, kernel] = [random.chance(), sizes.map(() => random.int(1, 3))];
    const [stride, padding] = [sizes.map(() => random.int(1, 3)), kernel.map((taps) => random.int(0, taps >> 1))];
    const dilation = sizes.map(() => (isMax ? random.int(1, 2) : 1));
    // Pairs along the last dim have a way of their own.
    const last = sizes.length - 1;
    if (random.int(0, 2) === 0) [kernel[last], stride[last], padding[last], dilation[last]] = [2, 2, 0, 1];
    const taps = sizes.map((size, dim) => {
      const outputs = Math.floor((size + 2 * padding[dim] - (kernel[dim] - 1) * dilation[dim] - 1) / stride[dim]) + 1;
      const window = (output) =>
        list(kernel[dim], (tap) => [output * stride[dim] + tap * dilation[dim] - padding[dim], 1 / kernel[dim]]);
      return list(outputs, (output) => window(output).filter(([input]) => input >= 0 && input < size));
    });
    const dtype = random.pick(["float32", "float64", "float16", ...(isMax ? ["uint8", "int16", "uint64"] : [])]);
    const x = drawFloats(random, shape);
    if (dtype.includes("int")) [x.values, x.tensor] = [x.values.map((v) => v * 64 + 100), x.tensor.mul(64).add(100)];
    const name = `${isMax ? "max" : "avg"}Pool${sizes.length}d`;
    const options = { stride, padding, ...(isMax && { dilation }) };
    const label = JSON.stringify([name, shape, dtype, kernel, options]);
    const result = rearranged(random, x.tensor.to(dtype))[name](kernel, options);
    assertValues(result, (isMax ? largest : weightedSum)(x, taps), label, isMax ? 0 : toleranceOf(dtype));
  });
});

test("a maximum of halves orders both signs and keeps a NaN of either", () => {
  for (const [dtype, infinity] of [
    ["float16", 0x7c00],
    ["bfloat16", 0x7f80],
  ]) {
    scope(() => {
      const random = new Random(7);
      const edges = [0, 1, infinity - 1, infinity, infinity + 1, 0x7fff].flatMap((bits) => [bits, bits | 0x8000]);
      const bits = Uint16Array.from({ length: 4096 }, () =>
        random.chance() ? random.pick(edges) : random.int(0, 0xffff),
      );
      const x = fromBytes(bits, { dtype, shape: [1, 1, 2, 2048] });
      const pairs = (outputs) => list(outputs, (at) => [[2 * at], [2 * at + 1]]);
      assertValues(
        x.maxPool2d(2),
        largest({ shape: x.shape, values: x.to("float64").data() }, [pairs(1), pairs(1024)]),
        dtype,
      );
    });
  }
});

const MODES = {
  "nearest-exact": (output, step) => [[Math.floor(Math.fround((output + 0.5) * Math.fround(step))), 1]],
  area: (output, step) => {
    const [start, end] = [Math.floor(output * step + 1e-9), Math.ceil((output + 1) * step - 1e-9)];
    return list(end - start, (tap) => [start + tap, 1 / (end - start)]);
  },
  linear: (output, step, size) => {
    const center = Math.max(0, (output + 0.5) * step - 0.5);
    return list(2, (tap) => [Math.min(size - 1, Math.floor(center) + tap), tap ? center % 1 : 1 - (center % 1)]);
  },
};

test("interpolate matches a plain loop", () => {
  forEachShape(2, 3, (random, shape, sizes) => {
    for (const [kind, window] of Object.entries(MODES)) {
      const size = sizes.map((length) => Math.ceil(length * random.pick([0.01, 0.3, 0.5, 1, 1.01, 1.4])));
      const taps = sizes.map((length, dim) => list(size[dim], (output) => window(output, length / size[dim], length)));
      const mode = kind === "linear" ? `${["", "bi", "tri"][sizes.length - 1]}linear` : kind;
      const dtype = random.pick(["float32", "float64", "float16"]);
      const x = drawFloats(random, shape, dtype);
      const label = JSON.stringify([shape, size, mode, dtype]);
      assertValues(
        rearranged(random, x.tensor).interpolate({ size, mode }),
        weightedSum(x, taps),
        label,
        toleranceOf(dtype),
      );
    }
  });
});

test("linear modes enlarge both last dims at once, and keep an infinity at the edge", () => {
  const random = new Random(6);
  for (const [shape, size] of [
    [
      [1, 1, 25, 300],
      [41, 1003],
    ],
    [
      [1, 3, 2, 4],
      [3, 5],
    ],
    [
      [2, 2, 19, 21],
      [38, 42],
    ],
    [
      [1, 2, 7, 9],
      [61, 35],
    ],
    [
      [1, 2, 3, 9, 6],
      [5, 10, 13],
    ],
  ]) {
    scope(() => {
      const [x, mode] = [drawFloats(random, shape), size.length === 2 ? "bilinear" : "trilinear"];
      const taps = size.map((outputs, dim) =>
        list(outputs, (at) => MODES.linear(at, shape[dim + 2] / outputs, shape[dim + 2])),
      );
      // Antialiasing changes nothing in an enlargement, but has other windows at the edges.
      assertValues(x.tensor.interpolate({ size, mode, antialias: true }), weightedSum(x, taps), `${shape}`, 1e-5);
      for (const [name, layout] of Object.entries(LAYOUTS))
        assertValues(layout(x.tensor).interpolate({ size, mode }), weightedSum(x, taps), `${shape} ${name}`, 1e-5);
    });
  }
  scope(() => {
    const corner = tensor([0, 0, 0, 0, 0, 0, 0, Infinity], { shape: [1, 1, 2, 4] });
    assert.equal(corner.interpolate({ scaleFactor: 2, mode: "bilinear" }).data().at(-1), Infinity);
  });
});

test("gridSample matches a plain loop over many runs of points", () => {
  const [random, height, width, points] = [new Random(3), 9, 14, 11 * 23];
  for (const dtype of ["float32", "float64"]) {
    scope(() => {
      const [x, grid] = [
        drawFloats(random, [2, 3, height, width], dtype),
        drawFloats(random, [2, 11, 23, 2], dtype, 1.25),
      ];
      const expected = list(count([2, 3, points]), (at) => {
        const [plane, point] = [Math.floor(at / points), Math.floor(at / points / 3) * points + (at % points)];
        const [col, row] = [width, height].map((size, axis) => ((grid.values[2 * point + axis] + 1) * size - 1) / 2);
        const tent = (distance) => Math.max(0, 1 - Math.abs(distance));
        const pixels = x.values.subarray(plane * height * width, (plane + 1) * height * width);
        return pixels.reduce(
          (sum, value, i) => sum + value * tent((i % width) - col) * tent(Math.floor(i / width) - row),
          0,
        );
      });
      assertValues(x.tensor.gridSample(grid.tensor), expected, dtype, toleranceOf(dtype));
    });
  }
});

test("gridSample takes bundles of channels and blocks of points from any layout", () => {
  const [random, channels, side, points] = [new Random(4), 261, 8, 1031];
  scope(() => {
    const x = drawFloats(random, [2, channels, side, side], "float16");
    const pixels = list(2 * points, () => [random.int(0, side - 1), random.int(0, side - 1)]);
    const centers = pixels.flat().map((pixel) => (2 * pixel + 1) / side - 1);
    const grid = LAYOUTS.sliced(tensor(centers, { shape: [2, 1, points, 2] }));
    const expected = list(2 * channels * points, (at) => {
      const plane = Math.floor(at / points);
      const [col, row] = pixels[Math.floor(plane / channels) * points + (at % points)];
      return x.values[(plane * side + row) * side + col];
    });
    assertValues(LAYOUTS.columns(x.tensor).gridSample(grid), expected, "pixel centres");
  });
});

test("pools and interpolate read expanded rows", () => {
  scope(() => {
    const row = drawFloats(new Random(5), [2, 3, 1, 22]);
    const [x, pairs] = [row.tensor.expand([2, 3, 6, 22]), list(11, (at) => [[2 * at], [2 * at + 1]])];
    const same = (outputs) => list(outputs, () => [[0, 1]]);
    assertValues(x.maxPool2d(2), largest(row, [same(3), pairs]), "both dims");
    assertValues(x.maxPool2d([1, 2]), largest(row, [same(6), pairs]), "the last dim");
    const doubled = weightedSum(row, [same(12), list(44, (output) => MODES.linear(output, 0.5, 22))]);
    assertValues(x.interpolate({ scaleFactor: 2, mode: "bilinear" }), doubled, "bilinear", 1e-6);
  });
});

test("an empty dim takes padding of width 0 in every mode", () => {
  scope(() => {
    const x = tensor([], { shape: [2, 0, 3] });
    for (const mode of ["constant", "replicate", "reflect", "circular"])
      assert.deepEqual(x.pad([1, 1, 0, 0], { mode }).shape, [2, 0, 5]);
  });
});
