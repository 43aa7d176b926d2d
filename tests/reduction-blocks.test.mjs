// Reductions, scans, sorts and norms against plain loops, at sizes on both sides of each block boundary.
import assert from "node:assert/strict";
import { test } from "node:test";
import { fromBytes, full, scope, tensor } from "./support/library.mjs";

const scoped = (name, body) => test(name, () => scope(body));

/** Whole numbers in `least..least + span`, the same on every run. */
function draw(count, least, span) {
  let state = count;
  return Float64Array.from({ length: count }, () => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return least + Math.floor((state / 2 ** 32) * span);
  });
}

/** The lines of a row-major `[rows, cols]` matrix along `dim`. */
function linesOf(values, [rows, cols], dim) {
  if (dim === 1) return Array.from({ length: rows }, (_, row) => values.subarray(row * cols, (row + 1) * cols));
  return Array.from({ length: cols }, (_, col) => new Float64Array(rows).map((_, row) => values[row * cols + col]));
}

const numbers = (t) => t.to("float64").data();
const total = (line) => line.reduce((a, b) => a + b, 0);
const largest = (line) => line.reduce((a, b) => Math.max(a, b));

function assertNear(got, want, tolerance, what) {
  assert.equal(got.length, want.length, what);
  const wrong = got.findIndex((value, i) => !(Math.abs(value - want[i]) <= tolerance * (1 + Math.abs(want[i]))));
  assert.equal(wrong, -1, `${what}: [${wrong}] is ${got[wrong]}, not ${want[wrong]}`);
}

const SHAPES = [
  [1, 70001],
  [2, 32769],
  [3, 4097],
  [65, 1025],
  [513, 17],
  [1031, 33],
  [9001, 3],
  [8192, 2],
];

for (const dtype of ["uint8", "int8", "int16", "uint32", "int64", "float16", "bfloat16", "float32", "float64"]) {
  scoped(`${dtype} sums, extremes and scans cross every block`, () => {
    for (const shape of SHAPES) {
      const values = draw(shape[0] * shape[1], dtype.startsWith("u") ? 0 : -100, 201);
      const x = tensor(values, { shape }).to(dtype);
      const sumDtype = dtype.endsWith("float16") ? "float32" : undefined;
      for (const dim of shape[0] === 1 ? [1] : [0, 1]) {
        const lines = linesOf(values, shape, dim);
        const what = `${shape} over ${dim}`;
        assertNear(numbers(x.sum(dim, { dtype: sumDtype })), lines.map(total), 0, `sum of ${what}`);
        const positions = lines.map((line) => line.indexOf(largest(line)));
        assertNear(numbers(x.argmax(dim)), positions, 0, `argmax of ${what}`);
        const running = x.cumsum(dim, { dtype: sumDtype });
        assertNear(numbers(running.select(dim, -1)), lines.map(total), 0, `cumsum of ${what}`);
      }
    }
  });
}

scoped("stacks of small matrices reduce over their middle dim", () => {
  for (const [count, ...shape] of [
    [700, 2, 3],
    [131, 64, 17],
    [19, 33, 128],
  ]) {
    const size = shape[0] * shape[1];
    const values = draw(count * size, 0, 100);
    const lines = Array.from({ length: count }, (_, i) => linesOf(values.subarray(i * size), shape, 0)).flat();
    for (const dtype of ["uint8", "int32", "float16", "float32"]) {
      const x = tensor(values, { shape: [count, ...shape] }).to(dtype);
      const what = `${x.shape} ${dtype}`;
      assertNear(numbers(x.sum(1, { dtype: "float64" })), lines.map(total), 0, `sum of ${what}`);
      assertNear(numbers(x.max(1)), lines.map(largest), 0, `max of ${what}`);
      const positions = lines.map((line) => line.indexOf(largest(line)));
      assertNear(numbers(x.argmax(1)), positions, 0, `argmax of ${what}`);
    }
  }
});

scoped("a half's NaN of either sign is both extremes", () => {
  for (const dtype of ["float16", "bfloat16"]) {
    for (const nan of [0x7fc1, 0xffc1, 0x7fff, 0xffff]) {
      const bits = new Uint16Array(41).fill(0x3c00).fill(nan, 20, 21);
      const x = fromBytes(new Uint8Array(bits.buffer), { dtype, shape: [41] });
      const got = [x.max(), x.min(), x.argmin(), x.argsort().select(0, -1)].map((t) => t.item());
      assert.deepEqual(got, [NaN, NaN, 20, 20]);
    }
  }
});

scoped("softmax is within 6 ULPs down to the least normal result", () => {
  const values = Float32Array.from({ length: 20011 }, (_, i) => (i === 0 ? 0 : -40 - i / 440));
  const ratios = Array.from(tensor(values).softmax(0).data(), (value, i) => value / Math.exp(values[i]));
  assertNear(ratios, Array(values.length).fill(1), 3 * 2 ** -23, "softmax");
});

scoped("the narrow accumulators hold the widest values", () => {
  const widest = { uint8: 255, int8: -128, uint16: 65535, int16: -32768, uint32: 2 ** 32 - 1, int32: -(2 ** 31) };
  for (const [dtype, value] of Object.entries(widest)) {
    const x = full([4096, 40], value, { dtype });
    assert.equal(x.sum().item(), value * x.numel, dtype);
    assert.deepEqual(x.sum(0).toArray(), Array(40).fill(value * 4096), dtype);
  }
});

scoped("float sums stay accurate along every dim", () => {
  const x = full([2 ** 24], 0.1);
  for (const [shape, dims] of [
    [[-1], [0]],
    [[-1, 2], [0]],
    [[-1, 256], [0]],
    [[2, -1, 4], [1]],
    [
      [-1, 2, 64],
      [0, 2],
    ],
  ]) {
    const means = x.reshape(shape).mean(dims).data();
    assertNear(means, Array(means.length).fill(0.1), 1e-7, `${shape} over ${dims}`);
  }
});

scoped("float16 sums keep subnormals and infinities", () => {
  const rows = [Array(19).fill(2 ** -24), [...Array(18).fill(-1), Infinity], [-Infinity, ...Array(18).fill(65504)]];
  const x = tensor(rows, { dtype: "float16" });
  const want = [19 * 2 ** -24, Infinity, -Infinity];
  assert.deepEqual(x.sum(1).toArray(), want);
  assert.deepEqual(x.transpose(0, 1).contiguous().sum(0).toArray(), want);
  assert.equal(x.select(0, 0).sum().item(), want[0]);
});

scoped("one element anywhere decides any, all and argmax", () => {
  const shape = [300, 701];
  for (const place of [0, 4096, 32768, 131073, 300 * 701 - 1]) {
    const values = new Float32Array(300 * 701);
    values[place] = 1;
    const x = tensor(values, { shape });
    assert.deepEqual([x.any().item(), x.eq(0).all().item(), x.argmax().item()], [true, false, place]);
    assert.equal(x.transpose(0, 1).argmax().item(), (place % 701) * 300 + Math.floor(place / 701));
    assert.equal(x.flip([0, 1]).argmax().item(), x.numel - 1 - place);
  }
});

scoped("a variance far below its mean survives", () => {
  const values = draw(1001, 2 ** 23, 3);
  const mean = total(values) / values.length;
  const want = total(values.map((value) => (value - mean) ** 2)) / 1000;
  assertNear(tensor(values).to("float32").var().data(), [want], 1e-6, "var");
  assert.equal(full([1001], 0.1).std().item(), 0);
});

scoped("sort and topk are stable for any spread of keys", () => {
  for (const len of [96, 97, 5003]) {
    const lines = {
      random: draw(len, -1e6, 2e6),
      ties: draw(len, 0, 3),
      rising: new Float64Array(len).map((_, i) => i),
      // Values that differ only in the bits that a 32-bit key cannot hold beside an outlier.
      close: draw(len, 2 ** 40, 500).fill(-(2 ** 52), 7, 8),
    };
    for (const [name, line] of Object.entries(lines)) {
      const order = Array.from(line.keys()).sort((i, j) => line[j] - line[i]);
      for (const dtype of name === "close" ? ["float64", "int64"] : ["float32", "int32", "float64", "int64"]) {
        const x = tensor(line).to(dtype);
        const what = `${len} ${name} ${dtype}`;
        assert.deepEqual(x.argsort(0, { descending: true }).toArray(), order, what);
        for (const k of [1, 9, len >> 2]) assert.deepEqual(x.topk(k).indices.toArray(), order.slice(0, k), what);
      }
    }
  }
});

scoped("softmax and layerNorm cross every batch of rows", () => {
  for (const shape of [...SHAPES, [131, 5], [131, 1]]) {
    const values = draw(shape[0] * shape[1], -4, 9);
    const lines = linesOf(values, shape, 1);
    const logarithms = lines.flatMap((line) => {
      const shift = Math.log(total(line.map(Math.exp)));
      return Array.from(line, (value) => value - shift);
    });
    const weight = draw(shape[1], 1, 3);
    const normalized = lines.flatMap((line) => {
      const mean = total(line) / line.length;
      const spread = Math.sqrt(total(line.map((value) => (value - mean) ** 2)) / line.length + 1e-5);
      return Array.from(line, (value, i) => ((value - mean) / spread) * weight[i]);
    });
    for (const dtype of ["int8", "float32", "float64"]) {
      const x = tensor(values, { shape }).to(dtype);
      const what = `${shape} ${dtype}`;
      assertNear(numbers(x.logSoftmax(1)), logarithms, 1e-6, `logSoftmax of ${what}`);
      assertNear(numbers(x.softmax(1)).map(Math.log), logarithms, 1e-6, `softmax of ${what}`);
      const got = x.layerNorm([shape[1]], { weight: tensor(weight) });
      assertNear(numbers(got), normalized, 1e-5, `layerNorm of ${what}`);
    }
  }
});

scoped("one- and two-byte elements sort stably on both sides of the counting sort's shortest row", () => {
  const spans = { bool: [0, 2], uint8: [0, 256], int8: [-128, 256], uint16: [0, 65536], int16: [-32768, 65536] };
  for (const [dtype, span] of Object.entries({ ...spans, float16: [-7e4, 14e4], bfloat16: [-300, 600] })) {
    for (const shape of [47, 48, 1031].map((len) => [3, len])) {
      const x = tensor(draw(3 * shape[1], ...span), { shape }).to(dtype);
      const lines = linesOf(numbers(x), shape, 1);
      for (const descending of [false, true]) {
        const compare = (a, b) => (descending ? -1 : 1) * ((a > b) - (a < b));
        const orders = lines.map((line) => Array.from(line.keys()).sort((i, j) => compare(line[i], line[j])));
        const { values, indices } = x.sort(1, { descending });
        assert.deepEqual([indices.toArray(), x.argsort(1, { descending }).toArray()], [orders, orders], dtype);
        const sorted = orders.flatMap((order, row) => order.map((at) => lines[row][at]));
        assert.deepEqual(Array.from(numbers(values)), sorted, dtype);
      }
    }
  }
});

scoped("an odd float at any place of a long row or column reaches the result", () => {
  const len = 75;
  const diagonal = (value, dtype) =>
    tensor(
      new Float64Array(len * len).map((_, at) => (at % (len + 1) ? 1 : value)),
      { shape: [len, len] },
    ).to(dtype);
  for (const dim of [0, 1]) {
    for (const dtype of ["float32", "float64"]) {
      const x = diagonal(NaN, dtype);
      for (const got of [x.max(dim), x.min(dim)]) assert.deepEqual(got.toArray(), Array(len).fill(NaN), dtype);
    }
    for (const odd of [NaN, Infinity, -Infinity])
      assert.deepEqual(diagonal(odd, "float16").sum(dim).toArray(), Array(len).fill(odd));
  }
});

scoped("many short rows sort stably, however close their keys are", () => {
  for (const len of [1, 2, 3, 7, 16, 33, 86, 128, 129, 256, 257]) {
    const shape = [len > 100 ? 11 : 19, len];
    const count = shape[0] * len;
    const outliers = (values, outlier) => values.map((value, at) => (at % len === 1 ? outlier : value));
    const cases = [
      [draw(count, -3, 7), ["int8", "float16", "float32", "int64"]],
      [draw(count, -3e4, 6e4), ["int16", "bfloat16", "float64"]],
      [draw(count, 0, 2 ** 32), ["uint32", "float32", "uint64"]],
      // Beside an outlier, some keys or all of them agree in their leading bits.
      [outliers(draw(count, 2 ** 30, 300 * len), -(2 ** 31)), ["int32", "float32", "int64"]],
      [outliers(draw(count, 2 ** 40, 500), -(2 ** 62)), ["int64", "float64"]],
      [outliers(draw(count, -2, 4), NaN).map((value, at) => (at % 3 ? value : value * 0)), ["float32", "float64"]],
    ];
    for (const [values, dtypes] of cases) {
      for (const dtype of dtypes) {
        const x = tensor(values, { shape }).to(dtype);
        const lines = linesOf(numbers(x), shape, 1).map((line) => line.map((v) => (Number.isNaN(v) ? Infinity : v)));
        const orders = (sign) =>
          lines.map((line) => Array.from(line.keys()).sort((i, j) => sign * (line[i] - line[j]) || 0));
        const { values: sorted, indices } = x.sort(1);
        assert.deepEqual(indices.toArray(), orders(1), `${shape} ${dtype}`);
        assert.deepEqual(numbers(sorted), numbers(x.gather(1, indices)), `${shape} ${dtype}`);
        const k = Math.ceil(len / 5);
        const first = orders(-1).map((order) => order.slice(0, k));
        assert.deepEqual(x.topk(k).indices.toArray(), first, `${shape} ${dtype}`);
      }
    }
  }
});

scoped("views that are taken in parts give what plain loops give", () => {
  for (const shape of [
    [3, 50021],
    [45013, 3],
    [421, 330],
  ]) {
    const values = draw(shape[0] * shape[1], -4, 9);
    const dense = tensor(values, { shape }).to("float16");
    const views = [
      dense.transpose(0, 1).contiguous().transpose(0, 1),
      dense.to("float32").flip([1]).contiguous().flip([1]),
    ];
    for (const dim of [0, 1]) {
      const lines = linesOf(values, shape, dim);
      const expect = (ofLine) => {
        const all = new Float64Array(values.length);
        for (const [i, line] of lines.entries())
          for (const [j, value] of ofLine(line).entries()) all[dim ? i * shape[1] + j : j * shape[1] + i] = value;
        return all;
      };
      const running = expect((line, sum = 0) => line.map((value) => (sum += value)));
      const order = expect((line) => Array.from(line.keys()).sort((i, j) => line[i] - line[j]));
      const logarithms = expect((line, shift = Math.log(total(line.map(Math.exp)))) => line.map((v) => v - shift));
      for (const x of views) {
        const what = `${shape} ${x.dtype} over ${dim}`;
        assertNear(numbers(x.cumsum(dim, { dtype: "float32" })), running, 0, `cumsum of ${what}`);
        assertNear(numbers(x.argsort(dim)), order, 0, `argsort of ${what}`);
        assertNear(numbers(x.logSoftmax(dim)), logarithms, x.dtype === "float16" ? 1e-3 : 1e-6, `softmax of ${what}`);
      }
    }
  }
});

scoped("a NaN at any place of a long row is all of its softmax", () => {
  const len = 301;
  const values = new Float32Array(len * len).map((_, at) => (at % (len + 1) ? 1 : NaN));
  assert.ok(
    tensor(values, { shape: [len, len] })
      .softmax(1)
      .data()
      .every(Number.isNaN),
  );
});

scoped("infinities of both signs are not taken for NaN", () => {
  const x = tensor(draw(300, 0, 9).fill(Infinity, 40, 41).fill(-Infinity, 56, 57));
  for (const t of [x, x.to("float32")]) assert.deepEqual([t.max().item(), t.min().item()], [Infinity, -Infinity]);
});

scoped("groupNorm and batchNorm agree with plain loops for planes of any size", () => {
  for (const shape of [
    [3, 6, 5],
    [90, 6, 1],
    [50, 6, 3],
    [2, 6, 131],
  ]) {
    const [batch, channels, plane] = shape;
    const values = draw(batch * channels * plane, -4, 9);
    const [weight, bias, mean, variance] = [1, 2, 3, 4].map((least) => draw(channels, least, 5 + least));
    const affine = { weight: tensor(weight), bias: tensor(bias).flip([0]).contiguous().flip([0]) };
    const expect = (standard) =>
      values.map((value, at) => {
        const channel = Math.floor(at / plane) % channels;
        return standard(value, at, channel) * weight[channel] + bias[channel];
      });
    const groups = linesOf(values, [2 * batch, 3 * plane], 1);
    const grouped = expect((value, at) => {
      const line = groups[Math.floor(at / (3 * plane))];
      const center = total(line) / line.length;
      return (value - center) / Math.sqrt(total(line.map((v) => (v - center) ** 2)) / line.length + 0.5);
    });
    const given = expect((value, _, channel) => (value - mean[channel]) / Math.sqrt(variance[channel] + 0.5));
    for (const dtype of ["int8", "float32", "float64"]) {
      const x = tensor(values, { shape }).to(dtype);
      assertNear(numbers(x.groupNorm(2, { ...affine, eps: 0.5 })), grouped, 1e-5, `${shape} ${dtype}`);
      const got = x.batchNorm(tensor(mean), tensor(variance), { ...affine, eps: 0.5 });
      assertNear(numbers(got), given, 1e-5, `${shape} ${dtype}`);
    }
  }
});

scoped("a long float32 product of factors near 1 does not drift", () => {
  const factors = Float32Array.from(draw(500_000, -1000, 2001), (step) => 1 + step * 1e-7);
  const expected = factors.reduce((product, factor) => product * factor, 1);
  assertNear(numbers(tensor(factors).prod()), [expected], 1e-6, "all");
  assertNear(
    numbers(tensor(factors).unsqueeze(1).expand([-1, 5]).contiguous().prod(0)),
    Array(5).fill(expected),
    1e-6,
    "columns",
  );
});

test("an int32 sum is exact wherever its running sums leave 32 bits", () => {
  const large = [2 ** 30 - 1, 2 ** 30, -(2 ** 30), -(2 ** 30) - 1, 2 ** 31 - 1, -(2 ** 31), 2 ** 21, -(2 ** 21)];
  for (const value of large) {
    for (const [start, end] of [
      [0, 16],
      [0, 32],
      [100, 101],
      [160, 176],
      [5000, 40_003],
    ]) {
      const values = Int32Array.from({ length: 40_003 }, (_, i) => (i % 3) - 1).fill(value, start, end);
      const expected = values.reduce((total, each) => total + each, 0);
      assert.equal(tensor(values).sum().item(), expected, `${value} from ${start} to ${end}`);
    }
  }
});
