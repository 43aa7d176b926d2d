// Values at the ends of a dtype's range or precision give the right answer or an error.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { assertFails, assertTensor } from "./oracle/expect.mjs";
import { arange, cat, full, linspace, tensor, where, zeros } from "./support/library.mjs";

function assertClose(actual, expected, bound) {
  assert.equal(actual.length, expected.length);
  for (const [at, value] of expected.entries()) {
    assert.ok(Math.abs(actual[at] - value) <= bound, `element ${at} is ${actual[at]}, not ${value}`);
  }
}

/** In float64, on distances from the first value, scaled so that nothing overflows. */
function standardized(values, { centered = true, eps = 1e-5 } = {}) {
  const size = Math.max(...values.map(Math.abs));
  const shifted = Array.from(values, (value) => (value - (centered ? values[0] : 0)) / size);
  const mean = centered ? shifted.reduce((a, b) => a + b) / values.length : 0;
  const variance = shifted.reduce((sum, value) => sum + (value - mean) ** 2, 0) / values.length;
  return shifted.map((value) => (value - mean) / Math.sqrt(variance + eps / size / size));
}

const channelsLast = (x) => x.transpose(1, 2).contiguous().transpose(1, 2);

describe("norms", () => {
  test("a constant gives exactly 0, or the bias", () => {
    for (const dtype of ["float32", "float64", "bfloat16"]) {
      for (const value of [1234.56, -0.1, 7e10, 3e38]) {
        for (const length of [1, 3, 77, 768]) {
          const constant = full([2, 3, length], value, { dtype });
          const statistics = [full([3], value, { dtype }), zeros([3], { dtype })];
          for (const x of [constant, channelsLast(constant)]) {
            const norms = (options) => [
              x.layerNorm(length, options(length)),
              x.groupNorm(1, options(3)),
              x.groupNorm(3, options(3)),
              x.batchNorm(...statistics, options(3)),
            ];
            for (const [number, result] of [...norms(() => ({})), x.var(), x.std(1)].entries()) {
              assert.equal(result.abs().max().item(), 0, `${number}: ${length} of ${dtype} ${value}`);
            }
            for (const result of norms((size) => ({ bias: full([size], 0.25) }))) {
              assertClose([result.min().item(), result.max().item()], [0.25, 0.25], 4e-6);
            }
          }
        }
      }
    }
  });

  test("a small spread around a large mean, and a huge spread, keep their precision beside ordinary rows", () => {
    for (const [dtype, huge, bound] of [
      ["float32", 1e30, 1e-5],
      ["float64", 1e300, 1e-13],
    ]) {
      for (const length of [2, 3, 5, 768]) {
        const row = (mean, spread) => Array.from({ length }, (_, i) => mean + spread * Math.sin(i * i + 1));
        const x = tensor([row(0, 1), row(1234.56, 0.01), row(0, huge), row(-1e6, 1), row(1, 1)], { dtype });
        const rows = x.toArray();
        const expected = (options) => rows.flatMap((values) => standardized(values, options));
        assertClose(x.layerNorm(length).data(), expected(), bound);
        assertClose(x.rmsNorm(length, { eps: 1e-5 }).data(), expected({ centered: false }), bound);
        if (dtype === "float32") assertClose(x.unsqueeze(0).groupNorm(5).data(), expected(), bound);
      }
    }
  });

  test("batchNorm with an infinite weight, mean or bias gives infinities in any layout", () => {
    const x = tensor([1, -1]).repeat([1, 3, 200]).clone();
    const [mean, weight, bias] = [
      [0.5, Infinity, 0.5],
      [Infinity, 1, 1],
      [0, 0, Infinity],
    ].map((values) => tensor(values));
    for (const input of [x, channelsLast(x)]) {
      const result = input.batchNorm(mean, full([3], 1), { weight, bias }).slice(2, 0, 2);
      assertTensor(result, "float32", [Infinity, -Infinity, -Infinity, -Infinity, Infinity, Infinity]);
    }
  });
});

describe("a finite scalar past a float dtype's range", () => {
  const mask = tensor([true, false]);

  test("is refused wherever it would be stored", () => {
    for (const [dtype, value] of [
      ["float16", -1e9],
      ["float16", 65520],
      ["bfloat16", 3.4e38],
      ["float32", 1e39],
    ]) {
      const x = zeros([2], { dtype });
      const calls = [
        () => x.maskedFill(mask, value),
        () => x.maskedFill(mask, tensor(value, { dtype: "float64" })),
        () => where(mask, value, x),
        () => full([1], value, { dtype }),
        () => x.pad([1, 0], { value }),
        () => x.assign([null], value),
        () => x.indexPut([mask], value),
        () => x.scatter(0, [0], value),
        () => x.clamp(value),
        () => x.maximum(value),
        () => x.minimum(value),
        () => linspace(0, value, 3, { dtype }),
        () => arange(0, 1.5 * value, { step: value, dtype }),
      ];
      for (const call of calls) assertFails(call, "value", new RegExp(`overflows ${dtype}`));
    }
    const half = zeros([2], { dtype: "float16" });
    assertTensor(half.maskedFill(mask, 65519), "float16", [65504, 0]);
    assertTensor(half.maskedFill(mask, -Infinity), "float16", [-Infinity, 0]);
  });

  test("takes part in arithmetic and comparisons as the number it is", () => {
    const half = tensor([-60000, 0], { dtype: "float16" });
    assertTensor(half.add(70000), "float16", [10000, Infinity]);
    assertTensor(half.sub(-70000), "float16", [10000, Infinity]);
    assertTensor(half.remainder(70000), "float16", [10000, 0]);
    assertTensor(half.mul(1e39), "float16", [-Infinity, 0]);
    assertTensor(tensor([0, 2 ** -100]).mul(2 ** 130), "float32", [0, 2 ** 30]);
    assertTensor(tensor([2 ** 100]).div(2 ** 130), "float32", [2 ** -30]);
    assertTensor(tensor([2 ** 100]).atan2(2 ** 130), "float32", [2 ** -30]);
    const ends = tensor([Infinity, 1], { dtype: "float16" });
    assert.deepEqual([ends.gt(1e9).toArray(), ends.eq(1e9).toArray()], [mask.toArray(), [false, false]]);
  });
});

describe("arange", () => {
  test("refuses a dtype in which values would repeat, or whole numbers change", () => {
    for (const [start, end, options] of [
      [2e7, 2e7 + 5],
      [-2e7, -2e7 + 5],
      [2e7 + 1, 2e7 + 2],
      [2e7 + 1, 2e7 + 9, { step: 2 }],
      [2 ** 24 + 1, 0, { step: -1 }],
      [1e6, 1e6 + 1, { step: 0.01 }],
      [2 ** 23 + 0.5, 2 ** 23 + 9],
      [0, 2050, { dtype: "float16" }],
      [0, 258, { dtype: "bfloat16" }],
      [0, 1e-7, { step: 1e-8, dtype: "float16" }],
      [2n ** 53n, 2n ** 53n + 4n, { dtype: "float64" }],
    ]) {
      assertFails(() => arange(start, end, options), "value", /too coarse/);
    }
  });

  test("goes as far as the dtype is exact", () => {
    for (const [start, end, step, dtype] of [
      [2 ** 24 - 3, 2 ** 24 + 1, 1, "float32"],
      [2e7, 2e7 + 10, 2, "float32"],
      [2 ** 23 - 2, 2 ** 23 + 0.5, 0.5, "float32"],
      [2e7, 2e7 + 5, 1, "float64"],
      [2e7, 2e7 + 5, 1, "int32"],
      [-2048, 2049, 1, "float16"],
    ]) {
      const expected = Array.from({ length: (end - start) / step }, (_, i) => start + i * step);
      assertTensor(arange(start, end, { step, dtype }), dtype, expected);
    }
  });
});

describe("quantizing", () => {
  const block = (size) => linspace(-size, size, 32);
  const error = (x, ...scheme) =>
    x
      .quantize(...scheme)
      .sub(x)
      .abs()
      .max()
      .item() / x.abs().max().item();

  test("refuses what the scales cannot reach, and with the advised tensorScale is right", () => {
    for (const [size, dtype, scaleDtype, fault] of [
      [1e7, "q4s", "float16", /too large/],
      [1e4, "q4s", "ue4m3", /too large/],
      [1e-4, "q4s", "ue4m3", /too small/],
      [1e-3, "q8s", "ue4m3", /too small/],
      [1e-4, "e2m1", "ue4m3", /too small/],
      [1e-8, "q8s", "float16", /too small/],
    ]) {
      assertFails(() => block(size).quantize(dtype, { scaleDtype }), "value", fault, /tensorScale/);
      assert.ok(error(block(size), dtype, { scaleDtype, tensorScale: true }) < 1 / 6);
    }
    assertFails(() => block(3e38).quantize("q2s", { scaleDtype: "ue8m0" }), "value", /too large/);
    assertFails(() => block(1e-7).quantize("q4_0"), "value", /too small/);
    assertFails(() => block(1e7).quantize("q4_0"), "value", /too large/);
  });

  test("judges a small block by the whole tensor, however that is read", () => {
    const scheme = ["q4s", { scaleDtype: "ue4m3" }];
    for (const dtype of ["float32", "float64"]) {
      const around = (size) => cat([block(size).unsqueeze(0), zeros([9000, 32]), block(1).unsqueeze(0)]).to(dtype);
      assertFails(() => around(1e-4).quantize(...scheme), "value", /too small/);
      assert.ok(error(around(1e-6), ...scheme) < 1 / 12);
    }
    assert.equal(
      zeros([32])
        .quantize(...scheme)
        .abs()
        .max()
        .item(),
      0,
    );
  });
});
