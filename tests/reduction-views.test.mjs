// Reductions of sliced and expanded views against plain loops, at sizes that reach each way of planning them.
import assert from "node:assert/strict";
import { test } from "node:test";
import { scope, tensor } from "./support/library.mjs";

/** Whole numbers from `choices`, the same on every run. */
function draw(shape, choices, dtype) {
  let state = shape[0];
  const values = Float64Array.from({ length: shape.reduce((a, b) => a * b) }, () => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return choices[(state >>> 8) % choices.length];
  });
  return tensor(values, { shape }).to(dtype);
}

/** The elements of each result. */
function linesOf(x, dims) {
  const { shape } = x;
  const lines = [];
  x.to("float64")
    .data()
    .forEach((value, position) => {
      let at = 0;
      for (let [dim, rest, step] = [shape.length - 1, position, 1]; dim >= 0; rest = Math.floor(rest / shape[dim--])) {
        if (dims.includes(dim)) continue;
        at += (rest % shape[dim]) * step;
        step *= shape[dim];
      }
      lines[at] ??= [];
      lines[at].push(value);
    });
  return lines;
}

const VIEWS = {
  "long sliced rows": (make) => make([1, 37, 140]).slice(2, 1, 134),
  "short sliced rows": (make) => make([2, 300, 22]).slice(2, 2, 21),
  "few sliced rows": (make) => make([3, 9, 45]).slice(2, 0, 41).flip([1]),
  "channels between batches": (make) => make([70, 3, 25]),
  "every other column": (make) => make([2, 40, 66]).slice(2, 0, 66, 2),
  "an expanded first dim": (make) => make([1, 11, 19]).expand([21, 11, 19]),
  "an expanded last dim": (make) => make([1100, 2, 1]).expand([1100, 2, 7]),
  "two expanded dims": (make) => make([1, 50, 1]).expand([6, 50, 5]),
  "expanded and sliced": (make) => make([1, 30, 12]).slice(2, 0, 9).expand([3, 30, 9]),
  "a stack of sliced matrices": (make) => make([150, 9, 7]).slice(2, 1, 6),
  "a stack of strided matrices": (make) => make([61, 44, 6]).slice(2, 0, 6, 2).flip([0, 1]),
  "a small permuted block": (make) => make([6, 5, 3]).transpose(0, 2),
  "a small transposed matrix": (make) => make([9, 1, 7]).transpose(0, 2),
  "a small strided line": (make) => make([1, 40, 1]).slice(1, 1, 40, 3),
  "one small block": (make) => make([5, 7, 3]),
};
const DIMS = [[0], [1], [2], [0, 1], [0, 2], [1, 2], [0, 1, 2]];

function forEachCase(choices, dtypes, check) {
  for (const [name, view] of Object.entries(VIEWS)) {
    for (const dtype of dtypes) {
      scope(() => {
        const x = view((shape) => draw(shape, choices, dtype));
        for (const dims of DIMS) check(x, dims, linesOf(x, dims), `${dtype}, ${name}, over ${dims}`);
      });
    }
  }
}

const total = (line) => line.reduce((a, b) => a + b);
const largest = (line) => line.reduce((a, b) => Math.max(a, b));
const numbers = (t) => Array.from(t.to("float64").data());
const SMALL = Array.from({ length: 200 }, (_, i) => i - 100);

test("sums and extremes", () => {
  forEachCase(SMALL, ["int8", "int64", "float16", "bfloat16", "float32"], (x, dims, lines, what) => {
    assert.deepEqual(numbers(x.sum(dims, { dtype: "float32" })), lines.map(total), what);
    assert.deepEqual(numbers(x.max(dims)), lines.map(largest), what);
    assert.deepEqual(
      numbers(x.gt(-100).all(dims)),
      lines.map((line) => Number(!line.includes(-100))),
      what,
    );
    if (dims.length === 2) return;
    assert.deepEqual(
      numbers(x.argmax(dims.length === 1 ? dims[0] : undefined)),
      lines.map((line) => line.indexOf(largest(line))),
      what,
    );
  });
});

test("variances, norms and logsumexp", () => {
  forEachCase([-3, -1, 0, 0.1, 2, 4], ["float32", "float64"], (x, dims, lines, what) => {
    const variance = (line, mean = total(line) / line.length) => total(line.map((v) => (v - mean) ** 2)) / line.length;
    for (const [got, want] of [
      [x.var(dims, { correction: 0 }), variance],
      [x.norm(dims).div(10), (line) => Math.sqrt(total(line.map((value) => value * value))) / 10],
      [x.logsumexp(dims), (line) => Math.log(total(line.map(Math.exp)))],
    ]) {
      const wrong = numbers(got).findIndex((value, at) => !(Math.abs(value - want(lines[at])) < 1e-5));
      assert.equal(wrong, -1, what);
    }
  });
});

test("equal values have no variance at all", () => {
  for (const value of [0.1, -1 / 3, 12345.678]) {
    forEachCase([value], ["float16", "float32", "float64"], (x, dims, lines, what) => {
      assert.deepEqual(
        numbers(x.std(dims, { correction: 0 })),
        lines.map(() => 0),
        what,
      );
    });
  }
});

test("integer products wrap at 64 bits", () => {
  // Odd factors never wrap to zero.
  for (const [choices, dtypes] of [
    [
      [1, 3, 129, 255],
      ["uint8", "uint16", "uint32"],
    ],
    [
      [-127, -1, 5, 99],
      ["int8", "int16", "int32", "int64"],
    ],
  ]) {
    forEachCase(choices, dtypes, (x, dims, lines, what) => {
      const product = (line) => line.reduce((so, value) => BigInt.asIntN(64, so * BigInt(value)), 1n);
      assert.deepEqual(Array.from(x.prod(dims).data()), lines.map(product), what);
    });
  }
});

test("so do running products", () => {
  for (const [name, view] of Object.entries(VIEWS)) {
    scope(() => {
      const x = view((shape) => draw(shape, [-127, -1, 5, 99], "int32"));
      for (const dim of [0, 1, 2]) {
        const running = (line, so = 1n) => line.map((value) => (so = BigInt.asIntN(64, so * BigInt(value))));
        const got = x.cumprod(dim).unsqueeze(3).transpose(dim, 3).data();
        const lines = linesOf(x, [dim]);
        assert.deepEqual(
          Array.from(got),
          lines.flatMap((line) => running(line)),
          `${name}, over ${dim}`,
        );
      }
    });
  }
});
