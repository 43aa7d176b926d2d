// ONNX's pools against plain loops, on planes and on the channels-last results of a convolution.
import assert from "node:assert/strict";
import { test } from "node:test";
import { place } from "./support/convolution.mjs";
import { constant, model, node } from "./support/onnx.mjs";
import { float32, runOnce, Tensor } from "./support/onnx-session.mjs";
import { count, wholeNumbers } from "./support/whole-numbers.mjs";

const flatten = (point, shape) => point.reduce((flat, at, dim) => flat * shape[dim] + at, 0);

/** For each output, the points that its window meets in the input, and how many it has with the padding. */
function windows(size, { kernel_shape: kernel, strides, dilations, pads, ceil_mode }) {
  const after = (dim) => pads[size.length + dim];
  const shape = size.map((length, dim) => {
    const slack = length + pads[dim] + after(dim) - (kernel[dim] - 1) * dilations[dim] - 1;
    const outputs = (ceil_mode ? Math.ceil : Math.floor)(slack / strides[dim]) + 1;
    return ceil_mode && (outputs - 1) * strides[dim] >= length + pads[dim] ? outputs - 1 : outputs;
  });
  if (shape.some((outputs) => outputs < 1)) return undefined;
  const all = Array.from({ length: count(shape) }, (_, output) => {
    const corner = place(output, shape).map((at, dim) => at * strides[dim] - pads[dim]);
    const points = Array.from({ length: count(kernel) }, (_, tap) =>
      place(tap, kernel).map((at, dim) => corner[dim] + at * dilations[dim]),
    );
    return {
      points: points.filter((point) => point.every((at, dim) => at >= 0 && at < size[dim])),
      padded: points.filter((point) => point.every((at, dim) => at < size[dim] + after(dim))).length,
    };
  });
  return all.every(({ points }) => points.length > 0) ? { shape, all } : undefined;
}

/** Runs `nodes` on `x`, which a convolution that changes no value first lays out with its channels last if `moved`. */
function run(nodes, outputs, values, shape, moved) {
  const [channels, ones] = [shape[1], shape.slice(2).fill(1)];
  const identity = new Float32Array(channels ** 2).map((_, at) => Number(at % (channels + 1) === 0));
  const first = moved ? node("Conv", ["fed", "w"], ["x"]) : node("Identity", ["fed"], ["x"]);
  const initializers = { w: constant("float32", identity, [channels, channels, ...ones]) };
  const bytes = model({ nodes: [first, ...nodes], inputs: { fed: ["float32", shape] }, outputs, initializers });
  return runOnce(bytes, { fed: float32(values, shape) });
}

const sum = (values) => values.reduce((total, value) => total + value, 0);

function assertNear(actual, expected, label) {
  assert.equal(actual.length, expected.length, label);
  const wrong = actual.findIndex((value, at) => !(Math.abs(value - expected[at]) <= 1e-4));
  assert.equal(wrong, -1, `${label}: element ${wrong} is ${actual[wrong]}, not ${expected[wrong]}`);
}

test("drawn windows", async () => {
  const next = wholeNumbers(1);
  for (let round = 0; round < 150; round++) {
    const rank = next(1, 3);
    const draw = (low, high) => Array.from({ length: rank }, () => next(low, high));
    const [size, kernel] = [draw(1, [30, 9, 4][rank - 1]), draw(1, 3)];
    const pads = [...kernel, ...kernel].map((taps) => next(0, taps - 1));
    const window = { kernel_shape: kernel, strides: draw(1, 3), dilations: draw(1, 2), pads, ceil_mode: next(0, 1) };
    const found = windows(size, window);
    if (!found) continue;
    const [shape, byColumns, p] = [[next(1, 2), next(1, 9), ...size], next(0, 1), next(1, 3)];
    const values = new Float32Array(count(shape)).map(() => next(-9, 9));
    const nodes = [
      node("MaxPool", ["x"], ["max", "positions"], { ...window, storage_order: byColumns }),
      node("AveragePool", ["x"], ["mean"], window),
      node("AveragePool", ["x"], ["paddedMean"], { ...window, count_include_pad: 1 }),
      node("LpPool", ["x"], ["norm"], { ...window, p }),
    ];
    const expected = { max: [], positions: [], mean: [], paddedMean: [], norm: [] };
    for (let start = 0; start < values.length; start += count(size)) {
      for (const { points, padded } of found.all) {
        const met = points.map((point) => values[start + flatten(point, size)]);
        const largest = points[met.indexOf(Math.max(...met))];
        expected.max.push(Math.max(...met));
        expected.positions.push(
          start + (byColumns ? flatten(largest.toReversed(), size.toReversed()) : flatten(largest, size)),
        );
        expected.mean.push(sum(met) / met.length);
        expected.paddedMean.push(sum(met) / padded);
        expected.norm.push(sum(met.map((value) => Math.abs(value) ** p)) ** (1 / p));
      }
    }
    const results = await run(nodes, Object.keys(expected), values, shape, round % 2 === 0);
    for (const [name, { dims, data }] of Object.entries(results)) {
      const label = `${name} of ${shape} with ${JSON.stringify(window)}`;
      assert.deepEqual(dims, [shape[0], shape[1], ...found.shape], label);
      assertNear(Array.from(data, Number), expected[name], label);
    }
  }
});

test("global pools, an instance norm and a join read either layout", async () => {
  const next = wholeNumbers(2);
  const shape = [2, 5, 37];
  const values = new Float32Array(count(shape)).map(() => next(-9, 9));
  const planes = Array.from({ length: 10 }, (_, plane) => [...values.subarray(plane * 37, (plane + 1) * 37)]);
  const standardized = (plane) => {
    const deviations = plane.map((value) => value - sum(plane) / 37);
    return deviations.map((value) => value / Math.sqrt(sum(deviations.map((each) => each ** 2)) / 37 + 1e-5));
  };
  const expected = {
    max: planes.map((plane) => Math.max(...plane)),
    mean: planes.map((plane) => sum(plane) / 37),
    norm: planes.map((plane) => Math.hypot(...plane)),
    standard: planes.flatMap(standardized),
    wider: planes.flatMap((plane) => [...plane, ...plane]),
    deeper: [0, 0, 5, 5].flatMap((first) => planes.slice(first, first + 5).flat()),
  };
  const nodes = [
    node("GlobalMaxPool", ["x"], ["max"]),
    node("GlobalAveragePool", ["x"], ["mean"]),
    node("GlobalLpPool", ["x"], ["norm"]),
    node("Constant", [], ["eps"], { value_float: 1e-5 }),
    node("Constant", [], ["last"], { value_ints: [2] }),
    node("ReduceMean", ["x", "last"], ["center"]),
    node("Sub", ["x", "center"], ["deviations"]),
    node("Mul", ["deviations", "deviations"], ["squares"]),
    node("ReduceMean", ["squares", "last"], ["variance"]),
    node("Add", ["variance", "eps"], ["floored"]),
    node("Sqrt", ["floored"], ["spread"]),
    node("Div", ["deviations", "spread"], ["standard"]),
    node("Concat", ["x", "fed"], ["wider"], { axis: -1 }),
    node("Concat", ["x", "fed"], ["deeper"], { axis: 1 }),
  ];
  for (const moved of [false, true]) {
    const results = await run(nodes, Object.keys(expected), values, shape, moved);
    for (const [name, { data }] of Object.entries(results)) assertNear(data, expected[name], name);
  }
});

test("MaxUnpool puts maxima back, and refuses a position outside its result", async () => {
  const window = { kernel_shape: [2], strides: [2] };
  const values = Float32Array.of(1, 5, 7, 2, 9, 3, 4, 8, 6, 9);
  const nodes = [
    node("MaxPool", ["x"], ["max", "positions"], window),
    node("Shape", ["x"], ["shape"]),
    node("MaxUnpool", ["max", "positions", "shape"], ["y"], window),
  ];
  const { y } = await run(nodes, ["y"], values, [1, 2, 5], false);
  assert.deepEqual([...y.data], [0, 5, 7, 0, 0, 0, 4, 8, 0, 0]);

  const inputs = { x: ["float32", [1, 1, 2]], positions: ["int64", [1, 1, 2]] };
  const alone = model({ nodes: [node("MaxUnpool", ["x", "positions"], ["y"], window)], inputs, outputs: ["y"] });
  const unpool = (positions) =>
    runOnce(alone, { x: float32([1, 2], [1, 1, 2]), positions: new Tensor("int64", positions, [1, 1, 2]) });
  assert.deepEqual([...(await unpool([1n, 2n])).y.data], [0, 1, 2, 0]);
  for (const outside of [4n, -1n]) await assert.rejects(unpool([1n, outside]), { code: "index" });
});
