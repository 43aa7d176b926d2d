import assert from "node:assert/strict";
import { test } from "node:test";
import { cat, fromPacked, memory, randn, scope, tensor, zeros } from "./support/library.mjs";

/** The bytes of a block of 256, and where its float16 scales lie. These types are read, never written. */
const K_TYPES = {
  q2_k: [84, [80, 82]],
  q3_k: [110, [108]],
  q4_k: [144, [0, 2]],
  q5_k: [176, [0, 2]],
  q6_k: [210, [208]],
  iq4_xs: [136, [0]],
};
const WRITTEN = ["q8f", "q8s", "q4f", "q4s", "q2f", "q2s", "e2m1", "q8_0", "q4_0", "q4_1", "q5_0", "q5_1"];
const INTEGER = [...WRITTEN, "iq4_nl", ...Object.keys(K_TYPES)];
const REORDERED = [...INTEGER, "e4m3", "e5m2"];

function weight(dtype, shape, options) {
  if (!K_TYPES[dtype]) return randn(shape, { seed: 1 }).quantize(dtype, options);
  const [size, scales] = K_TYPES[dtype];
  let state = 1;
  const bytes = Uint8Array.from({ length: ((shape[0] * shape[1]) / 256) * size }, () => {
    state = (state * 48271) % 2147483647;
    return state >> 8;
  });
  // Finite scales of up to 0.008, some of them subnormal.
  for (let block = 0; block < bytes.length; block += size) for (const at of scales) bytes[block + at + 1] &= 0x1f;
  return fromPacked({ dtype, shape, bytes });
}

/**
 * Checks `actual` against a float64 loop over the dequantized weight, within the documented bound: half a step of
 * each activation's rounding. Returns the error's root mean square relative to the product's.
 */
function check(actual, x, w, { bias, step = 1 / 254, name = w.dtype } = {}) {
  const [outputs, depth] = w.shape;
  const [results, inputs, weights, added] = [actual.data(), x.data(), w.data(), bias?.data()];
  assert.equal(results.length, (inputs.length / depth) * outputs);
  let [errors, squares] = [0, 0];
  for (let row = 0; row < inputs.length / depth; row++) {
    const values = inputs.subarray(row * depth, (row + 1) * depth);
    const largest = values.reduce((most, value) => Math.max(most, Math.abs(value)), 0);
    for (let output = 0; output < outputs; output++) {
      let [sum, magnitude] = [added?.[output] ?? 0, 0];
      for (let k = 0; k < depth; k++) {
        sum += values[k] * weights[output * depth + k];
        magnitude += Math.abs(weights[output * depth + k]);
      }
      const error = Math.abs(results[row * outputs + output] - sum);
      const bound = (step + 1e-6) * largest * magnitude + 1e-6 * Math.abs(sum);
      assert.ok(error <= bound, `${name} [${row}, ${output}]: off by ${error}, more than ${bound}`);
      errors += error ** 2;
      squares += sum ** 2;
    }
  }
  return Math.sqrt(errors / squares);
}

/** Whole numbers with 127 among every sixteen, which 8 bits hold exactly. */
function exactActivations(rows, depth) {
  const values = Float32Array.from({ length: rows * depth }, (_, i) =>
    (i % depth) % 16 === 0 ? 127 : ((i * 7919) % 255) - 127,
  );
  return tensor(values, { shape: [rows, depth] });
}

test("each format's error against the dequantized product is as documented", () => {
  const cases = [
    ...INTEGER.map((dtype) => [dtype, undefined, ["q2_k", "q3_k", "q6_k"].includes(dtype) ? 0.0055 : 0.006]),
    ...["q8s", "q4s", "q2s"].flatMap((dtype) => [
      [dtype, { block: 16 }, 0.0055],
      [dtype, { block: 128 }, 0.007],
      [dtype, { block: 1024 }, 0.008],
    ]),
    ["nf4", undefined, 0.006],
    ["nf4", { block: 16 }, 0.0055],
    ["nf4", { block: 64, scaleDtype: "float16" }, 0.007],
    ...["e4m3", "e5m2"].map((dtype) => [dtype, undefined, 1e-6]),
    ["q4s", { block: 20 }, 1e-6],
  ];
  for (const [dtype, options, most] of cases) {
    scope(() => {
      const [x, w] = [randn([32, 1024], { seed: 2 }), weight(dtype, [64, 1024], options)];
      const error = check(x.linear(w), x, w.dequantize(), { name: dtype });
      assert.ok(error <= most, `${dtype} ${JSON.stringify(options)}: ${error}`);
    });
  }
});

test("rounding the activations is the only approximation, for any number of rows", () => {
  for (const dtype of REORDERED) {
    scope(() => {
      const w = weight(dtype, [43, 1280]);
      const [plain, bias] = [w.dequantize(), randn([43], { seed: 3 })];
      for (const rows of [1, 2, 7, 9]) {
        const x = exactActivations(rows, 1280);
        check(x.linear(w, bias), x, plain, { bias, step: 0, name: dtype });
      }
    });
  }
});

test("an outlier costs its neighbours no precision", () => {
  scope(() => {
    const ones = tensor(Array(8).fill(Array(32).fill(1))).quantize("q8s");
    for (const outlier of [10, 1000, -1000, 1e6]) {
      const results = tensor([outlier, ...Array(31).fill(1)]).linear(ones);
      for (const result of results.data()) assert.ok(Math.abs(result / (outlier + 31) - 1) < 1e-4, `${result}`);
    }
    const sparse = tensor([1000, 1, 1, ...Array(29).fill(0)]).linear(ones);
    assert.ok(Math.abs(sparse.data()[0] - 1002) < 0.01);
  });
  // Each case is the magnitudes of some features, whose weights are zero. Larger ones must not hide the smaller.
  const cases = [[300], [15], [-1e30], [300, -300, 300, 300], [1e9, 3e4, 50]];
  const schemes = [
    ...WRITTEN.filter((dtype) => !dtype.endsWith("_1")),
    "nf4",
    ["q8s", 16],
    ["q8s", "tensor"],
    ["q4s", 128],
  ];
  for (const [dtype, block] of schemes.map((scheme) => [scheme].flat())) {
    for (const depth of [64, 1000]) {
      scope(() => {
        const columns = [5, 6, depth - 1, 40];
        const weights = randn([24, depth], { seed: 1 }).data();
        for (let row = 0; row < 24; row++) for (const column of columns) weights[row * depth + column] = 0;
        const w = tensor(weights, { shape: [24, depth] }).quantize(dtype, { block });
        for (const outliers of cases) {
          const values = randn([9, depth], { seed: 2 }).data();
          for (let row = 0; row < 9; row++) {
            for (const [index, outlier] of outliers.entries()) values[row * depth + columns[index]] = outlier;
          }
          const x = tensor(values, { shape: [9, depth] });
          const error = check(x.linear(w), x, w);
          assert.ok(error < 0.01, `${dtype} by ${block}, ${depth} deep, with ${outliers}: ${error}`);
        }
      });
    }
  }
});

test("an outlier meets the right weight in every column", () => {
  for (const dtype of INTEGER) {
    scope(() => {
      const [values, w] = [exactActivations(512, 512).data(), weight(dtype, [19, 512])];
      // Every sixteen keep a 127, so that the rest still round exactly.
      for (let row = 0; row < 512; row++) {
        values.fill(127, row * 512 + (row & ~15), row * 512 + (row | 15) + 1);
        values[row * 513] = 54321.5;
      }
      const x = tensor(values, { shape: [512, 512] });
      const [found, expected] = [x.linear(w), x.linear(w.dequantize())];
      assert.ok(found.sub(expected).abs().max().item() <= 2e-6 * expected.abs().max().item(), dtype);
    });
  }
});

test("the largest codes times the largest activations do not overflow", () => {
  for (const dtype of WRITTEN) {
    for (const options of dtype.includes("_") ? [undefined] : [undefined, { block: 512 }]) {
      scope(() => {
        const signs = (rows) => tensor(Array.from({ length: rows }, (_, row) => Array(512).fill(row % 2 ? -1 : 1)));
        const w = signs(16).quantize(dtype, options);
        for (const rows of [2, 8]) check(signs(rows).linear(w), signs(rows), w, { step: 0 });
      });
    }
  }
});

const SCHEMES = [
  ["q8s", { block: "tensor" }],
  ["q8f", { block: [4, 64], store: "native" }],
  ["q4s", { scaleDtype: "float16" }],
  ["q4f", { block: 96, scaleDtype: "ue4m3", tensorScale: true }],
  ["q4s", { scaleDtype: "ue8m0", store: "native" }],
  ["q2f", { block: 64, scaleDtype: "bfloat16" }],
  ["q2s", { scaleDtype: "float16", tensorScale: true }],
  ["q4s", { packedDim: 0 }],
  ["e2m1", { scaleDtype: "ue8m0", store: "packedNative" }],
  ["e2m1", { block: 64, store: "native" }],
  ["e2m1", { block: 16, scaleDtype: "ue4m3", tensorScale: true }],
  ["q8s", { block: [2, 48] }],
  ["q4f", { block: 16, scaleDtype: "float16" }],
  ["q2s", { block: 16 }],
  ["e4m3", { block: "tensor" }],
  ["e5m2", { block: 64, scaleDtype: "ue8m0" }],
  ["q5_1", undefined],
];

test("odd sizes and every kind of scheme", () => {
  for (const [dtype, options] of SCHEMES) {
    for (const [rows, outputs, depth] of [
      [1, 1, 1],
      [3, 9, 33],
      [6, 17, 101],
      [131, 31, 67],
      [9, 47, 2309],
    ]) {
      scope(() => {
        const [x, w] = [exactActivations(rows, depth), weight(dtype, [outputs, depth], options)];
        const [plain, packed] = [w.dequantize(), w.toPacked()];
        check(x.linear(w), x, plain, { step: 0, name: `${dtype} ${JSON.stringify(options)} ${w.shape}` });
        assert.deepEqual(w.data(), plain.data());
        assert.deepEqual(w.toPacked(), packed);
      });
    }
  }
});

test("a row's result does not depend on the other rows", () => {
  for (const dtype of [...REORDERED, "nf4"]) {
    scope(() => {
      const [x, w] = [randn([133, 512], { seed: 4 }), weight(dtype, [40, 512])];
      const together = x.linear(w);
      for (const row of [0, 67, 132]) {
        assert.deepEqual(x.select(0, row).linear(w).data(), together.select(0, row).data(), dtype);
      }
    });
  }
});

test("a weight that has been multiplied is the same tensor, in about the same memory", () => {
  for (const dtype of [...REORDERED, "nf4"]) {
    scope(() => {
      const w = weight(dtype, [160, 768]);
      const view = w.slice(0, 3, 150).slice(1, 5, 700, 3);
      const observe = () =>
        scope(() => [
          [w.dtype, w.scheme, w.nbytes, w.bytes(), w.toPacked(), w.data(), view.data()],
          [w.embedding([159, 0, 17]).data(), w.reshape([-1]).slice(0, 771, 3000).data()],
          [w.sum(), w.sum(0), w.mean(1), view.sum(1), w.slice(0, 33, 99).flip([0]).sum(0)].map((sums) => sums.data()),
          [w.slice(0, 20, 37).toPacked(), w.select(0, 77).toPacked(), w.slice(0, 9, 9).bytes()],
          [cat([w, w]).toPacked(), w.indexSelect(0, [5, 150], { packed: true }).toPacked()],
        ]);
      const [before, x] = [observe(), randn([768], { seed: 5 })];
      const held = memory().bytes;
      x.linear(w).dispose();
      assert.ok(memory().bytes - held <= 0.06 * w.nbytes, `${dtype} grew by ${memory().bytes - held} bytes`);
      assert.deepEqual(observe(), before, dtype);
    });
  }
});

test("padding that someone else wrote survives a product", () => {
  scope(() => {
    const packed = weight("q4s", [16, 37]).toPacked();
    packed.bytes[19] = 0xab;
    const [x, w] = [exactActivations(2, 37), fromPacked(packed)];
    check(x.linear(w), x, w, { step: 0 });
    assert.deepEqual(w.toPacked(), packed);
  });
});

test("views of a weight, and a packed operand on either side", () => {
  scope(() => {
    const [x, w] = [exactActivations(6, 128), weight("q4s", [70, 128])];
    const plain = w.dequantize();
    for (const view of [(t) => t.slice(0, 5, 60), (t) => t.slice(0, 18, 21), (t) => t.slice(0, 1, 70, 2), (t) => t]) {
      const bias = randn([view(w).shape[0]], { seed: 6 });
      check(x.linear(view(w), bias), x, view(plain), { bias, step: 0 });
      check(x.matmul(view(w).transpose(0, 1)), x, view(plain), { step: 0 });
      check(view(w).matmul(x.transpose(0, 1)).transpose(0, 1), x, view(plain), { step: 0 });
    }
    const half = exactActivations(6, 64);
    check(half.linear(w.slice(1, 64)), half, plain.slice(1, 64), { step: 0 });
    check(half.linear(w.reshape([140, 64])), half, plain.reshape([140, 64]), { step: 0 });
    const columns = randn([128, 70], { seed: 7 }).quantize("q8s", { block: [32, 1], packedDim: 0 });
    check(x.matmul(columns), x, columns.transpose(0, 1), { step: 0 });
  });
});

test("activations of any magnitude keep their precision", () => {
  for (const dtype of ["q4s", "q4_1", "q8_0", "q4_k", "e4m3", "e5m2"]) {
    scope(() => {
      const w = weight(dtype, [16, 256]);
      for (const size of [1e-33, 1e-9, 1e9, 1e33]) {
        const values = randn([6, 256], { seed: 8 }).data();
        const x = tensor(
          values.map((value) => value * size),
          { shape: [6, 256] },
        );
        assert.ok(check(x.linear(w), x, w) < 0.01, `${dtype} at ${size}`);
      }
      assert.ok(
        zeros([6, 256])
          .linear(w)
          .data()
          .every((value) => value === 0),
      );
    });
  }
});

test("NaN and infinities come out as they do for the dequantized weight", () => {
  for (const special of [Number.NaN, Number.POSITIVE_INFINITY, Number.NEGATIVE_INFINITY]) {
    scope(() => {
      const values = exactActivations(6, 100).data();
      values[199] = special;
      const [x, w] = [tensor(values, { shape: [6, 100] }), weight("q4s", [32, 100])];
      const [result, weights] = [x.linear(w), w.select(1, 99).data()];
      assert.deepEqual(
        [...result.select(0, 1).data()],
        [...weights].map((value) => value * special),
      );
      check(result.slice(0, 2), x.slice(0, 2), w, { step: 0 });
    });
  }
  scope(() => {
    const packed = weight("q4_0", [16, 32]).toPacked();
    packed.bytes.set([0x00, 0x7e]);
    const result = randn([32], { seed: 9 }).linear(fromPacked(packed)).data();
    assert.deepEqual([...result].map(Number.isNaN), [true, ...Array(15).fill(false)]);
  });
});

test("8-bit floats that are subnormal, infinite or NaN keep their values", () => {
  const [outputs, depth] = [16, 64];
  for (const [dtype, special] of [
    ["e4m3", 0x7f],
    ["e5m2", 0x7c],
    ["e5m2", 0xfe],
  ]) {
    scope(() => {
      const x = exactActivations(1, depth);
      const changed = (change) => {
        const packed = weight(dtype, [outputs, depth]).toPacked();
        change(packed.bytes);
        return fromPacked(packed);
      };
      // The first row is a single subnormal, which the kernels take, and then all of them, which they leave.
      for (const code of [0, 0x82]) {
        const w = changed((bytes) => bytes.fill(code, 0, depth).fill(3, 0, 1));
        check(x.linear(w), x, w, { step: 0 });
      }
      const w = changed((bytes) => bytes.fill(special, 0, 1));
      const [first, ...others] = x.linear(w).data();
      assert.equal(first, w.data()[0]);
      assert.ok(others.every(Number.isFinite));
    });
  }
});

test("a tensor's scale over any scale dtype gives the product, and the same bytes afterwards", () => {
  for (const scaleDtype of ["float32", "float16", "bfloat16", "ue8m0", "ue4m3"]) {
    for (const dtype of ["q8s", "q4s", "q2s", "e2m1"]) {
      scope(() => {
        const w = weight(dtype, [40, 96], { tensorScale: true, scaleDtype });
        const [bytes, values] = [w.bytes(), w.data()];
        for (const rows of [1, 11]) {
          const x = randn([rows, 96], { seed: 2 });
          const error = check(x.linear(w), x, w, { name: `${dtype} over ${scaleDtype}` });
          assert.ok(error > 1e-4, "the integer kernels ran");
        }
        assert.deepEqual([w.bytes(), w.data()], [bytes, values]);
      });
    }
  }
});

test("huge weights do not overflow where their product with small activations is finite", () => {
  for (const scaleDtype of ["float32", "bfloat16", "ue8m0"]) {
    for (const size of [1e24, 1e36]) {
      scope(() => {
        const w = randn([40, 96], { seed: 1 }).mul(size).quantize("q8s", { scaleDtype });
        const x = randn([3, 96], { seed: 2 }).mul(1e-10);
        check(x.linear(w), x, w);
      });
    }
  }
});

test("rows appended to a table that was searched give the table that joining first would", () => {
  const schemes = [
    ...[...REORDERED, "nf4"].map((dtype) => [dtype]),
    ["q4s", { scaleDtype: "float16" }],
    ["q4s", { block: "tensor" }],
    ["q4s", { block: [2, 32] }],
    ["q8s", { store: "native", block: 256 }],
    ["e2m1", { block: 16, scaleDtype: "ue4m3", tensorScale: true }],
  ];
  const query = randn([256], { seed: 2 });
  for (const [dtype, options] of schemes) {
    for (const [start, end] of [
      [0, 70],
      [0, 48],
      [0, 20],
      [2, 70],
    ]) {
      scope(() => {
        const [searched, fresh, added] = [0, 1, 2].map(() => weight(dtype, [70, 256], options));
        query.linear(searched);
        const parts = (table) => [table.slice(0, start, end), added.slice(0, 4, 6), added.slice(0, 0, 20)];
        const [got, want] = [searched, fresh].map((table) => cat(parts(table)));
        assert.deepEqual(got.toPacked(), want.toPacked(), dtype);
        assert.deepEqual(query.linear(got).data(), query.linear(want).data(), dtype);
      });
    }
  }
});

test("a search after appending reorders nothing", () => {
  const [table, query] = [weight("q4s", [64, 256]), randn([256])];
  query.linear(table);
  const longer = cat([table, weight("q4s", [1, 256])]);
  // Reordering would pad the 65 rows to whole panels.
  const before = memory().bytes;
  query.linear(longer).dispose();
  assert.equal(memory().bytes, before);
});
