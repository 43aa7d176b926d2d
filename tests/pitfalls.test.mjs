// Faults that are common in JS tensor libraries. Those that need gigabytes are in slow/memory.test.mjs.
import assert from "node:assert/strict";
import { test } from "node:test";
import { assertFails, assertTensor } from "./oracle/expect.mjs";
import { DTYPES } from "./oracle/values.mjs";
import { fromBytes, full, memory, ones, scope, tensor, where, zeros } from "./support/library.mjs";

test("sums of narrow integers and of bools do not wrap", () => {
  assertTensor(tensor(new Uint8Array([200, 100])).sum(), "int64", [300n]);
  assertTensor(tensor(new Array(300).fill(true)).sum(), "int64", [300n]);
  assertTensor(tensor(new Int8Array([100, 100, 100])).sum(), "int64", [300n]);
});

test("sums of the largest narrow values overflow no partial sum", () => {
  const count = 300_001;
  const extremes = {
    bool: 1,
    uint8: 255,
    int8: -128,
    uint16: 65535,
    int16: -32768,
    int32: -(2 ** 31),
    uint32: 2 ** 32 - 1,
  };
  for (const [dtype, value] of Object.entries(extremes)) {
    scope(() => {
      const total = BigInt(count * value);
      assertTensor(full([count], value, { dtype }).sum(), "int64", [total]);
      assertTensor(full([count, 17], value, { dtype }).sum(0), "int64", new Array(17).fill(total));
    });
  }
});

test("the mean of integers is not cut", () => {
  assertTensor(tensor(new Int32Array([1, 2])).mean(), "float32", [1.5]);
});

test("reductions of nothing give their identity, not stale memory", () => {
  for (const dtype of DTYPES) {
    ones([64], { dtype }).dispose();
    const results = ["sum", "prod", "all", "any", "mean"].map((op) => Number(zeros([0], { dtype })[op]().item()));
    assert.deepEqual(results, [0, 1, 1, 0, Number.NaN], dtype);
  }
});

test("a NaN is the extreme, wherever it lies", () => {
  for (const dtype of ["float16", "bfloat16", "float32", "float64"]) {
    for (const length of [3, 70]) {
      for (let place = 0; place < length; place++) {
        const values = Array.from({ length }, (_, i) => (i === place ? Number.NaN : i + 1));
        const x = tensor(values, { dtype });
        const results = scope(() => ["max", "min", "argmax", "argmin"].map((op) => x[op]().item()));
        assert.deepEqual(results, [Number.NaN, Number.NaN, place, place]);
      }
    }
  }
});

test("every nonzero value is true", () => {
  assertTensor(tensor([0.5, 256, 0, -1]).to("bool"), "bool", [1, 1, 0, 1]);
  assertTensor(tensor([2n ** 32n, 0n]).to("bool"), "bool", [1, 0]);
});

test("clamp reads integers as integers", () => {
  assertTensor(tensor(new Int32Array([1, 5, 9])).clamp(2, 6), "int32", [2, 5, 6]);
});

test("halves are summed in a wider type, over either dim", () => {
  assertTensor(ones([512, 2], { dtype: "bfloat16" }).sum(0), "bfloat16", [512, 512]);
  assertTensor(ones([2, 512], { dtype: "bfloat16" }).sum(1), "bfloat16", [512, 512]);
  assertTensor(ones([4096, 2], { dtype: "float16" }).sum(0), "float16", [4096, 4096]);
});

test("a bool byte of 2 or 255 is true, and counts once", () => {
  const bytes = new Uint8Array([2, 255, 0, 1]);
  const refilled = zeros([4], { dtype: "bool" });
  refilled.set(bytes);
  const made = [tensor(bytes, { dtype: "bool" }), tensor({ data: bytes, dims: [4], type: "bool" }), refilled];
  for (const flags of [...made, fromBytes(bytes, { dtype: "bool", shape: [4] })]) {
    assertTensor(flags, "bool", [1, 1, 0, 1]);
    assert.equal(flags.sum().item(), 3);
    assertTensor(flags.logicalNot(), "bool", [0, 0, 1, 0]);
    assertTensor(flags.eq(true), "bool", [1, 1, 0, 1]);
    assertTensor(where(flags, ones([4]), 0), "float32", [1, 1, 0, 1]);
  }
});

test("300 is not a uint8, however it comes in", () => {
  const [x, mask] = [zeros([2], { dtype: "uint8" }), tensor([true, false])];
  const calls = [
    () => x.maskedFill(mask, 300),
    () => full([2], 300, { dtype: "uint8" }),
    () => tensor([300], { dtype: "uint8" }),
    () => where(mask, x, 300),
    () => x.pad([1, 1], { value: 300 }),
    () => x.assign([[0, 1]], 300),
    () => x.set(new Int16Array([1, 300])),
  ];
  for (const call of calls) assertFails(call, "value", /300/, /uint8/);
  assertTensor(x, "uint8", [0, 0]);
});

test("a disposed tensor never reads the tensor that took its place", () => {
  const old = tensor([1, 2, 3]);
  old.dispose();
  const fresh = tensor([4, 5, 6]);
  for (const call of [() => old.data(), () => old.toArray(), () => old.sum(), () => fresh.add(old)]) {
    assertFails(call, "disposed");
  }
  old.dispose();
  assertTensor(fresh, "float32", [4, 5, 6]);
});

test("results read earlier stay valid after memory has grown", () => {
  const x = tensor([1, 2, 3, 4]);
  const read = () => [x.data(), x.bytes(), x.toObject().data, x.quantize("q8s").toPacked().bytes];
  const earlier = read();
  const { heapBytes } = memory();
  zeros([heapBytes], { dtype: "uint8" }).dispose();
  assert.ok(memory().heapBytes > heapBytes);
  assert.deepEqual(earlier, read());
  assert.deepEqual(earlier[0], new Float32Array([1, 2, 3, 4]));
});

test("asking for more than memory holds gives the bytes asked for and in use, and work goes on", () => {
  const before = memory();
  assertFails(() => zeros([2 ** 15, 2 ** 15]), "memory", /4294967296|4(\.\d+)? Gi?B/, /in use/, /scope/);
  assert.ok(memory().bytes <= before.bytes);
  assert.equal(ones([5]).sum().item(), 5);
});
