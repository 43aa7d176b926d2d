import assert from "node:assert/strict";
import { test } from "node:test";
import { assertFails } from "./oracle/expect.mjs";
import { DTYPES } from "./oracle/values.mjs";
import { fromBytes, memory, scope, tensor, zeros } from "./support/library.mjs";

const roundTrip = (t) => tensor(JSON.parse(JSON.stringify({ t })).t);

test("JSON holds the dtype, the shape and the values in row-major order", () => {
  const t = tensor([1, 2.5, 3, 4], { shape: [2, 2] }).transpose(0, 1);
  assert.equal(JSON.stringify({ t }), '{"t":{"dtype":"float32","shape":[2,2],"data":[1,3,2.5,4]}}');
  assert.deepEqual(tensor([true, false]).toJSON().data, [true, false]);
  assert.deepEqual(tensor([NaN, Infinity, -Infinity, -0]).toJSON().data, ["NaN", "Infinity", "-Infinity", "-0"]);
  assert.deepEqual(tensor([1n, 2n ** 53n + 1n]).toJSON().data, [1, "9007199254740993"]);
});

test("tensor() takes JSON back exactly, in every dtype and shape", () => {
  const bytes = Uint8Array.from({ length: 512 }, (_, i) => [0, 255, 128, 127, i * 37][((i * i) >> 3) % 5]);
  const tensors = [
    ...DTYPES.flatMap((dtype) => [fromBytes(bytes, { dtype }), zeros([], { dtype }), zeros([2, 0, 3], { dtype })]),
    ...["float16", "bfloat16", "float32", "float64"].map((dtype) => tensor([NaN, 0.1, -Infinity, -0], { dtype })),
    tensor([-(2n ** 63n), 2n ** 63n - 1n, 5n]),
    tensor([2n ** 64n - 1n], { dtype: "uint64" }),
    tensor(NaN),
  ];
  const contents = (t) => [t.dtype, t.shape, Array.from(t.data())];
  for (const t of tensors) assert.deepEqual(contents(roundTrip(t)), contents(t));
  const quantized = tensor([1, -2, 7]).quantize("q4s");
  assert.deepEqual(roundTrip(quantized).toObject(), quantized.dequantize().toObject());
});

test("strings count as values only as JSON has them", () => {
  assertFails(() => tensor(["1"]), "value");
  assertFails(() => tensor(["NaN"], { dtype: "float32" }), "value");
  for (const text of ["", "1.5x", "nan", "18446744073709551616"]) {
    assertFails(() => tensor({ dtype: "float32", shape: [1], data: [text] }), "value", /toJSON/);
  }
  assertFails(() => tensor({ dtype: "int32", shape: [1], data: ["NaN"] }), "value", /int32/);
});

test("a tensor too large for an array is refused", () => {
  assertFails(() => JSON.stringify(zeros([1]).expand([2 ** 26])), "memory", /saveSafetensors/);
});

test("iterating gives the slices along dim 0, one at a time", () => {
  const t = tensor([1, 2, 3, 4, 5, 6], { shape: [3, 2] });
  assert.deepEqual(
    Array.from(t, (row) => Array.from(row, (element) => element.item())),
    t.toArray(),
  );
  assert.deepEqual([...zeros([0, 2])], []);
  assertFails(() => [...tensor(1)], "shape", /item\(\)/);
  const long = zeros([1]).expand([2 ** 30]);
  scope(() => {
    const before = memory().tensors;
    const [first] = long;
    assert.deepEqual([first.shape, memory().tensors - before], [[], 1]);
  });
});
