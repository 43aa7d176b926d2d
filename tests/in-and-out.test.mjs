import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { runInNewContext } from "node:vm";
import { assertFails, assertTensor } from "./oracle/expect.mjs";
import { ARRAYS, DTYPES, widthOf } from "./oracle/values.mjs";
import { fromBytes, ones, rand, randint, randn, scope, TensorError, tensor, zeros } from "./support/library.mjs";

/** The dtypes that have a TypedArray of their own. */
const TYPED_ARRAYS = Object.fromEntries(Object.entries(ARRAYS).filter(([dtype]) => !/bool|float16/.test(dtype)));

const typed = (Type, values) => Type.from(values, Type.name.startsWith("Big") ? BigInt : Number);

describe("tensor", () => {
  test("takes every TypedArray, whose dtype is the default", () => {
    for (const [dtype, Type] of Object.entries(TYPED_ARRAYS)) {
      const data = typed(Type, [9, 1, 2, 3, 9]);
      const shared = new Type(new SharedArrayBuffer(data.byteLength));
      shared.set(data);
      const foreign = runInNewContext(`${Type.name}.from(data)`, { data });
      for (const source of [data, shared, foreign]) {
        const t = tensor(source.subarray(1, 4));
        assert.deepEqual([t.dtype, t.shape, t.data()], [dtype, [3], data.slice(1, 4)]);
      }
    }
    assertTensor(tensor(Uint8ClampedArray.of(0, 255)), "uint8", [0, 255]);
    assertTensor(tensor(Buffer.from("ab")), "uint8", [97, 98]);
  });

  test("takes a Float16Array", { skip: !globalThis.Float16Array }, () => {
    assertTensor(tensor(Float16Array.of(0.5, -65504)), "float16", [0.5, -65504]);
    assertTensor(tensor(Float16Array.of(2), { dtype: "int8" }), "int8", [2]);
  });

  test("takes nested arrays and scalars, as float32, bool or int64", () => {
    const nested = [[[1, 2, 3]], [[4, 5, 6]]];
    for (const source of [nested, runInNewContext(JSON.stringify(nested))]) {
      assert.deepEqual([tensor(source).shape, tensor(source).toArray()], [[2, 1, 3], nested]);
    }
    assertTensor(tensor([0.1]), "float32", [Math.fround(0.1)]);
    assertTensor(tensor([true, false]), "bool", [1, 0]);
    assertTensor(tensor([2n ** 63n - 1n]), "int64", [2n ** 63n - 1n]);
    const scalars = [2, true, 2n].map((value) => tensor(value)).map((t) => [t.dtype, t.ndim, Number(t.item())]);
    assert.deepEqual(scalars.flat(), ["float32", 0, 2, "bool", 0, 1, "int64", 0, 2]);
    assert.deepEqual([tensor([]).shape, tensor([[], []]).shape, tensor([]).dtype], [[0], [2, 0], "float32"]);
  });

  test("refuses ragged arrays, holes, and a shape that does not fit", () => {
    for (const ragged of [
      [[1], [2, 3]],
      [[1], 2],
      [1, [2]],
      [[], [1]],
    ])
      assertFails(() => tensor(ragged), "shape");
    for (const data of [[1, "2"], [null], new Array(2), "12", undefined, {}])
      assert.throws(() => tensor(data), TensorError);
    assertFails(() => tensor([1, 2, 3], { shape: [2, 2] }), "shape", /3/, /\[2, 2\]/);
  });

  test("converts values from any source to any dtype", () => {
    for (const dtype of DTYPES) {
      for (const source of [
        [1, 0],
        [true, false],
        [1n, 0n],
        ...Object.values(TYPED_ARRAYS).map((Type) => typed(Type, [1, 0])),
      ]) {
        if (source instanceof Uint16Array && dtype.endsWith("float16")) continue;
        const t = tensor(source, { dtype });
        assert.deepEqual([t.dtype, Array.from(t.data(), Number)], [dtype, [1, 0]]);
      }
    }
    assertTensor(tensor([0.1], { dtype: "float16" }), "float16", [0.0999755859375]);
    assertTensor(tensor([0.1], { dtype: "float64" }), "float64", [0.1]);
    assertTensor(tensor([2 ** 53 - 1], { dtype: "int64" }), "int64", [2n ** 53n - 1n]);
    assertTensor(tensor([2n ** 64n - 1n], { dtype: "uint64" }), "uint64", [2n ** 64n - 1n]);
  });

  test("refuses a value that does not fit", () => {
    const misfits = [
      [[256], "uint8"],
      [[-1], "uint64"],
      [[0.5], "int32"],
      [[Number.NaN], "int32"],
      [[2 ** 63], "int64"],
      [[2n ** 63n], "int64"],
      [[2n ** 64n + 1n], "uint64"],
      [Int8Array.of(-1), "uint8"],
      [Uint32Array.of(2 ** 31), "int32"],
      [Float32Array.of(1.5), "int64"],
      [Float32Array.of(2 ** 31), "int32"],
      [BigUint64Array.of(2n ** 63n), "int64"],
    ];
    for (const [data, dtype] of misfits) assertFails(() => tensor(data, { dtype }), "value", new RegExp(dtype));
  });

  test("reads a Uint16Array as half bits only inside { data, dims, type }", () => {
    const bits = Uint16Array.of(0x3c00, 0xc000);
    for (const dtype of ["float16", "bfloat16"])
      assertFails(() => tensor(bits, { dtype }), "dtype", /fromBytes/, /\bto\b/);
    assertTensor(tensor({ data: bits, dims: [2], type: "float16" }), "float16", [1, -2]);
  });

  test("takes { data, shape, dtype } and { data, dims, type }, also through getters", () => {
    class Foreign {
      dims = [2, 1];
      type = "int64";
      get data() {
        return BigInt64Array.of(1n, 2n);
      }
    }
    for (const source of [{ data: [1, 2], shape: [2, 1], dtype: "int64" }, new Foreign()]) {
      assert.deepEqual([tensor(source).dtype, tensor(source).toArray()], ["int64", [[1], [2]]]);
    }
    assertFails(() => tensor({ data: ["a"], dims: [1], type: "string" }), "dtype");
  });
});

describe("bytes", () => {
  test("fromBytes reads little-endian bytes at any alignment, and bytes gives them back in row-major order", () => {
    const bytes = Uint8Array.of(9, 1, 0, 0, 1, 255, 255, 4, 0).subarray(1);
    const t = fromBytes(bytes, { dtype: "int16", shape: [2, 2] });
    assertTensor(t, "int16", [1, 256, -1, 4]);
    assert.deepEqual(t.transpose(0, 1).bytes(), Uint8Array.of(1, 0, 255, 255, 0, 1, 4, 0));
    assertTensor(fromBytes(Uint8Array.of(0xc0, 0x3f).buffer, { dtype: "bfloat16", shape: [] }), "bfloat16", [1.5]);
    assertFails(() => fromBytes(bytes, { dtype: "float32", shape: [3] }), "shape", /8/, /12|\[3\]/);
  });

  test("a tensor reports its shape and size, and data has its dtype's TypedArray", () => {
    for (const dtype of DTYPES) {
      const t = ones([2, 3], { dtype });
      assert.deepEqual(
        [t.shape, t.ndim, t.numel, t.nbytes, t.bytes().length],
        [[2, 3], 2, 6, 6 * widthOf(dtype), t.nbytes],
      );
      const Type = TYPED_ARRAYS[dtype] ?? (dtype === "bool" ? Uint8Array : Float32Array);
      assert.deepEqual(t.data(), typed(Type, [1, 1, 1, 1, 1, 1]));
      assert.ok(t.data().buffer instanceof ArrayBuffer && t.data().buffer.byteLength === t.data().byteLength);
    }
    const q = ones([2, 64]).quantize("q4s");
    assert.deepEqual([q.dtype, q.numel, q.nbytes, q.data().constructor], ["q4s", 128, 64 + 4 * 4, Float32Array]);
  });
});

describe("reading and refilling", () => {
  test("item and toArray give numbers, and bigints only when asked", () => {
    const safe = tensor([2n ** 53n - 1n, 1n - 2n ** 53n]);
    assert.deepEqual(safe.toArray(), [Number.MAX_SAFE_INTEGER, Number.MIN_SAFE_INTEGER]);
    for (const [value, dtype] of [
      [2n ** 53n + 1n, "int64"],
      [-(2n ** 63n), "int64"],
      [2n ** 64n - 1n, "uint64"],
    ]) {
      const t = tensor([value], { dtype });
      assertFails(() => t.item(), "value", /bigint/);
      assertFails(() => t.toArray(), "value", /bigint/);
      assert.deepEqual([t.item({ bigint: true }), t.toArray({ bigint: true })], [value, [value]]);
    }
    assert.deepEqual(
      [tensor(3).toArray(), zeros([2, 0]).toArray(), tensor([[1e30]], { dtype: "f64" }).item()],
      [3, [[], []], 1e30],
    );
    assertFails(() => safe.item(), "shape");
    assertFails(() => zeros([0]).item(), "shape");
  });

  test("toObject survives a structured clone, and tensor takes it back", () => {
    const source = tensor([0, 1, 2.5, 100, 7, 0.1], { shape: [2, 3] }).transpose(0, 1);
    for (const t of DTYPES.map((dtype) => source.to(dtype))) {
      const object = t.toObject();
      assert.deepEqual(Object.keys(object).sort(), ["data", "dtype", "shape"]);
      const back = tensor(structuredClone(object, { transfer: [object.data.buffer] }));
      assert.deepEqual([back.dtype, back.shape, back.bytes()], [t.dtype, [3, 2], t.bytes()]);
    }
    const q = source.quantize("q4s");
    assert.deepEqual(tensor(structuredClone(q.toObject())).toArray(), q.toArray());
  });

  test("set refills in row-major order whatever the layout, and takes what data gives", () => {
    for (const dtype of DTYPES) {
      const t = scope(() => zeros([2, 2], { dtype }).transpose(0, 1));
      const data = tensor([1, 1, 0, 1], { dtype }).data();
      t.set(data);
      assert.deepEqual([t.dtype, t.shape, t.data()], [dtype, [2, 2], data]);
      assertFails(() => t.set(data.subarray(1)), "shape");
    }
  });

  test("toString shows the dtype, shape and values, and stays short", () => {
    for (const pattern of [/int16/, /\[1, 2\]/, /-17/])
      assert.match(`${tensor([[-17, 4]], { dtype: "int16" })}`, pattern);
    for (const shape of [
      [2000, 2000],
      [4, 4, 4, 4, 4, 4, 4, 4],
    ])
      assert.ok(zeros([]).expand(shape).toString().length < 20_000);
  });
});

describe("random tensors", () => {
  const COUNT = 20_000;
  const mean = (values) => values.reduce((total, value) => total + Number(value), 0) / values.length;
  /** Five standard errors. */
  const assertMean = (values, want, deviation) =>
    assert.ok(
      Math.abs(mean(values) - want) < (5 * deviation) / Math.sqrt(COUNT),
      `${mean(values)} is not near ${want}`,
    );

  test("a seed fixes the values, and without one they differ", () => {
    for (const make of [rand, randn, (...args) => randint(0, 1000, ...args)]) {
      const draw = (options) => make([50], options).toArray();
      assert.deepEqual(draw({ seed: 0 }), draw({ seed: 0 }));
      assert.notDeepEqual(draw({ seed: 0 }), draw({ seed: 1 }));
      assert.notDeepEqual(draw(), draw());
    }
  });

  test("rand is uniform on [0, 1) and randn is standard normal, in every float dtype", () => {
    for (const dtype of ["float16", "bfloat16", "float32", "float64"]) {
      const uniform = rand([COUNT], { dtype, seed: 1 }).data();
      assert.ok(uniform.every((value) => value >= 0 && value < 1));
      for (const limit of [0.125, 0.5, 0.875])
        assertMean(
          uniform.map((value) => value < limit),
          limit,
          0.5,
        );
      const normal = randn([COUNT], { dtype, seed: 1 }).data();
      assertMean(normal, 0, 1);
      assertMean(
        normal.map((value) => value ** 2),
        1,
        Math.SQRT2,
      );
      assertMean(
        normal.map((value) => Math.abs(value) > 2),
        0.0455,
        0.21,
      );
      assertMean(
        normal.map((value, i) => value * normal.at(i - 1)),
        0,
        1,
      );
    }
    assert.deepEqual([rand([1]).dtype, randn([]).dtype], ["float32", "float32"]);
    assertFails(() => rand([1], { dtype: "int32" }), "dtype");
  });

  test("randint is uniform on [low, high), as int64 by default", () => {
    const t = randint(-2, 3, [COUNT], { seed: 1 });
    assert.equal(t.dtype, "int64");
    assert.deepEqual([...new Set(t.toArray())].sort(), [-1, -2, 0, 1, 2]);
    assertMean(t.data(), 0, Math.SQRT2);
    assert.equal(new Set(randint(0, 256, [COUNT], { dtype: "uint8", seed: 1 }).data()).size, 256);
    assertFails(() => randint(3, 3, [1]), "value");
    assertFails(() => randint(0, 300, [1], { dtype: "uint8" }), "value");
  });
});
