// Safetensors and GGUF files: good ones from the reference libraries (scripts/oracle/files.py), and bad ones.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { gzipSync } from "node:zlib";
import { loadWeights, memory, saveSafetensors, scope, TensorError, tensor } from "./support/library.mjs";
import { describeAll, refused } from "./support/loaded-weights.mjs";
import { counted, fixture, floatFile, gguf, safetensors, streamOf, u32, u64 } from "./support/weight-files.mjs";

const expected = JSON.parse(Buffer.from(fixture("expected.json")));

// These come first, while the heap is still small enough to show any growth.
describe("memory", () => {
  test("a header that claims more than the file holds allocates nothing", async () => {
    const { heapBytes } = memory();
    const huge = safetensors({ a: { dtype: "F32", shape: [5e8], data_offsets: [0, 2e9] } }, 100);
    await refused(huge, /cut short: it has \d+ bytes.* 20000000\d\d/);
    await refused(huge, /cut short/, "format", { convert: () => "q8_0" });
    await refused(Buffer.concat([u64(9e7), Buffer.alloc(100, "{")]), /cut short/);
    await refused(gguf({ tensors: [["a", [5e8], 0, 0]], data: Buffer.alloc(100) }), /cut short/);
    await refused(gguf({ keys: [["a", 8, u64(9e7)]] }), /cut short/);
    await refused(gguf({ keys: [["a", 9, u32(8), u64(1e7)]] }), /cut short/);
    await refused(Buffer.concat([Buffer.from("GGUF"), u32(3), u64(2n ** 63n), u64(0)]), /cut short/);
    assert.ok(memory().heapBytes - heapBytes <= 2 ** 22);
  });

  const big = floatFile("a", new Float32Array(2 ** 24).fill(1), [2 ** 14, 2 ** 10]);
  const lastRow = ({ tensors }) => scope(() => tensors.get("a").select(0, -1).data());

  test("quantizing while streaming never holds the float tensor", async () => {
    const weights = await loadWeights(big, { convert: () => "q4_0" });
    assert.ok(memory().heapBytes < 24e6, `${memory().heapBytes}`);
    assert.deepEqual(lastRow(weights), new Float32Array(2 ** 10).fill(1));
    weights.dispose();
  });

  test("a file is held once", async () => {
    for (const source of [big, streamOf(big, 60_000)]) {
      const weights = await loadWeights(source);
      assert.ok(memory().heapBytes < big.length + 32e6, `${memory().heapBytes}`);
      assert.deepEqual(lastRow(weights), new Float32Array(2 ** 10).fill(1));
      weights.dispose();
    }
  });
});

for (const [name, tensors] of Object.entries(expected)) {
  test(`${name} reads as in Python, however it is cut into chunks`, async () => {
    const bytes = fixture(name);
    for (const source of [bytes, ...[1, 7, 64, 1001].map((size) => streamOf(bytes, size))]) {
      assert.deepEqual(describeAll(await loadWeights(source)), tensors);
    }
  });

  test(`${name} is refused wherever it is cut short`, async () => {
    const bytes = fixture(name);
    // The GGUF file ends in 22 bytes of padding, which it can do without.
    const end = bytes.length - (name.endsWith("gguf") ? 22 : 0);
    for (let length = end - 1; length >= 9; length -= 1 + (length % 23))
      await refused(bytes.subarray(0, length), /cut short/);
  });

  test(`${name} with a damaged header loads or is a format error`, async () => {
    const bytes = fixture(name);
    for (let position = 0; position < Math.min(bytes.length, 1500); position += 3) {
      const damaged = bytes.with(position, bytes[position] ^ (1 << (position % 8)));
      await loadWeights(damaged).then(describeAll, (error) => assert.equal(error.code, "format", error.message));
    }
  });
}

test("files of other kinds are named", async () => {
  await refused(Buffer.alloc(0), /it is empty/);
  await refused(Buffer.from("\uFEFF\n<!DOCTYPE html><p>Not found"), /HTML page/);
  await refused(Buffer.from("version https://git-lfs.github.com/spec/v1\noid sha256:0\n"), /git lfs pull/);
  await refused(Buffer.from("PK\x03\x04\0\0\x08\x08\0\0"), /PyTorch checkpoint/);
  await refused(Buffer.from('{"weight_map": {}}'), /JSON/);
  await refused(gzipSync(fixture("dtypes.safetensors")), /gzip/);
  await refused(Buffer.alloc(5000), /not a safetensors, GGUF or NumPy file/);
});

describe("safetensors", () => {
  const byte = (start, more) => ({ dtype: "U8", shape: [1], data_offsets: [start, start + 1], ...more });

  test("metadata, the file's order and bools", async () => {
    const header = { b: byte(1, { dtype: "BOOL" }), __metadata__: { ["__proto__"]: "x" }, a: byte(0, { extra: [] }) };
    const { tensors, metadata, format } = await loadWeights(safetensors(header, Uint8Array.of(7, 255)));
    assert.deepEqual([...tensors.keys()], ["a", "b"]);
    assert.deepEqual(tensors.get("b").bytes(), Uint8Array.of(1));
    assert.deepEqual([Object.entries(metadata), format], [[["__proto__", "x"]], "safetensors"]);
    assert.deepEqual((await loadWeights(safetensors('{"__metadata__":null}  '))).metadata, {});
    assert.equal((await loadWeights(safetensors("{}"))).tensors.size, 0);
  });

  test("what the specification forbids is refused", async () => {
    await refused(safetensors({ a: byte(0), b: byte(0) }, 1), /overlaps/);
    await refused(safetensors({ a: byte(0), b: byte(2) }, 3), /gap before tensor "b"/);
    await refused(safetensors({ a: byte(0) }, 2), /goes on after its last tensor/);
    await refused(safetensors({ a: byte(0, { shape: [2] }) }, 1), /"a" is U8 \[2\].*2 bytes.*\[0, 1\]/);
    await refused(safetensors({ a: byte(0, { data_offsets: [1, 0] }) }, 1), /data_offsets/);
    await refused(safetensors({ a: byte(0, { dtype: "C64" }) }, 1), /dtype C64/);
    await refused(safetensors(`{"a":${JSON.stringify(byte(0))},"a":${JSON.stringify(byte(1))}}`, 2), /gap/);
    for (const shape of [[-1], [0.5], ["1"], 1, null])
      await refused(safetensors({ a: byte(0, { shape }) }, 1), /damaged/);
    for (const header of ['{"a":', " []", '{"a":1}', '{"__metadata__":{"a":1}}'])
      await refused(safetensors(header), /damaged/);
    await refused(Buffer.concat([u64(3), Buffer.from([0x7b, 0xff, 0x7d])]), /UTF-8/);
  });

  test("limits", async () => {
    await refused(safetensors({ a: byte(0, { shape: Array(33).fill(1) }) }, 1), /33 dims/);
    await refused(safetensors({ a: byte(0, { shape: [2 ** 32, 2 ** 32] }) }, 1), /limit of \d+ elements/);
    await refused(safetensors({ ["a".repeat(65536)]: byte(0) }, 1), /name is over the limit/);
    await refused(safetensors(`{"a":${"[".repeat(1e5)}${"]".repeat(1e5)}}`), /damaged/);
    const endless = Buffer.concat([u64(1e8), Buffer.alloc(100, "{")]);
    await assert.rejects(loadWeights(streamOf(endless, 100)), /limit of 100 MB/);
  });
});

describe("GGUF", () => {
  const data = Buffer.from(Float32Array.from({ length: 16 }, (_, i) => i).buffer);

  test("every type of metadata", async () => {
    const { metadata, format } = await loadWeights(fixture("types.gguf"));
    const values = {
      ...{ uint8: 255, int8: -128, uint16: 65535, int16: -2, uint32: 2 ** 32 - 1, int32: -(2 ** 31) },
      ...{ uint64: 2n ** 64n - 1n, int64: -5, float32: 0.5, float64: 0.1, bool: true, string: "\uFEFFé😀" },
      ...{ strings: ["a", "", "😀 b", "\0", "é"], floats: [1.5, -Infinity], nested: [[1, 2], ["x"], [[true]]] },
    };
    const prefixed = Object.fromEntries(Object.entries(values).map(([key, value]) => [`test.${key}`, value]));
    assert.deepEqual(metadata, { "general.architecture": "test", "general.alignment": 64, ...prefixed });
    assert.equal(format, "gguf");
  });

  test("version 2, tensors out of order, and no tensors", async () => {
    const tensors = [
      ["b", [3, 2], 0, 32],
      ["a", [], 0, 0],
    ];
    const loaded = (await loadWeights(gguf({ version: 2, tensors, data }))).tensors;
    assert.deepEqual(
      [...loaded].map(([name, t]) => [name, t.toArray()]),
      [
        ["a", 0],
        [
          "b",
          [
            [8, 9, 10],
            [11, 12, 13],
          ],
        ],
      ],
    );
    assert.equal((await loadWeights(gguf({}).subarray(0, 24))).tensors.size, 0);
  });

  test("a large vocabulary", async () => {
    const tokens = Array.from({ length: 50_000 }, (_, i) => `Ġ${i}`);
    const file = gguf({ keys: [["tokens", 9, u32(8), u64(tokens.length), Buffer.concat(tokens.map(counted))]] });
    assert.deepEqual((await loadWeights(streamOf(file, 999))).metadata, { tokens });
  });

  test("what is not supported or not allowed is named", async () => {
    await refused(gguf({ version: 1 }), /version 1/);
    await refused(gguf({ version: 3 << 24 }), /big-endian/);
    await refused(gguf({ tensors: [["a", [256], 21, 0]] }), /"a" has the GGUF type IQ3_S/);
    await refused(gguf({ tensors: [["a", [256], 39, 0]] }), /MXFP4/);
    await refused(gguf({ tensors: [["a", [256], 999, 0]] }), /unknown \(999\)/);
    await refused(gguf({ tensors: [["a", [16, 2], 2, 0]], data }), /rows of 16, but blocks of 32/);
    await refused(gguf({ tensors: [["a", [1], 0, 4]], data }), /not aligned/);
    await refused(
      gguf({
        tensors: [
          ["a", [9], 0, 0],
          ["b", [1], 0, 32],
        ],
        data,
      }),
      /overlaps/,
    );
    await refused(
      gguf({
        tensors: [
          ["a", [1], 0, 0],
          ["a", [1], 0, 32],
        ],
        data,
      }),
      /two tensors named "a"/,
    );
    await refused(gguf({ tensors: [["a", [1], 0, 2n ** 64n - 32n]], data }), /cut short/);
    await refused(
      gguf({
        keys: [
          ["a", 4, u32(1)],
          ["a", 4, u32(2)],
        ],
      }),
      /two metadata keys named "a"/,
    );
    await refused(gguf({ keys: [["a", 7, Buffer.of(2)]] }), /bool is 2/);
    await refused(gguf({ keys: [["a", 13, u32(0)]] }), /unknown type 13/);
    for (const alignment of [0, 12])
      await refused(gguf({ keys: [["general.alignment", 4, u32(alignment)]] }), /multiple of 8/);
    await refused(
      gguf({
        keys: [
          [
            "a",
            9,
            ...Array(20)
              .fill([u32(9), u64(1)])
              .flat(),
            u32(0),
            u64(0),
          ],
        ],
      }),
      /nested/,
    );
  });
});

describe("convert", () => {
  const shape = [3, 1111, 192];
  const values = Float32Array.from({ length: 3 * 1111 * 192 }, (_, i) => Math.sin(i) * (i % 97));
  const file = floatFile("a", values, shape);
  const raw = (t) => [t.dtype, t.shape, t.scheme, t.bytes()];

  test("gives what converting afterwards gives", async () => {
    const choices = [
      { dtype: "float16" },
      { dtype: "int8" },
      { dtype: "q4_0" },
      { dtype: "q8s", block: 128 },
      { dtype: "q4s", block: [4, 8] },
    ];
    for (const choice of choices) {
      const { dtype, ...options } = choice;
      const convert = (t) => (dtype.startsWith("q") ? t.quantize(dtype, options) : t.to(dtype));
      const later = scope(() => raw(convert(tensor(values, { shape }))));
      for (const source of [file, streamOf(file, 77_777)]) {
        const weights = await loadWeights(source, { convert: () => choice });
        assert.deepEqual(raw(weights.tensors.get("a")), later);
        weights.dispose();
      }
    }
  });

  test("sees each tensor and the metadata, and may skip or dequantize", async () => {
    const seen = [];
    const convert = ({ name, dtype, shape }, metadata) => {
      seen.push([name, { dtype, shape }, metadata["test.int8"]]);
      return name === "Q4_K" ? "float32" : name === "int16" ? undefined : "skip";
    };
    const all = expected["types.gguf"];
    const loaded = describeAll(await loadWeights(fixture("types.gguf"), { convert }));
    assert.deepEqual(loaded, { Q4_K: { ...all.Q4_K, dtype: "float32" }, int16: all.int16 });
    assert.deepEqual(
      seen,
      Object.entries(all).map(([name, { dtype, shape }]) => [name, { dtype, shape }, -128]),
    );
  });

  test("its mistakes and exceptions free everything", async () => {
    await refused(file, /q9/, "dtype", { convert: () => "q9" });
    await refused(file, /block/, "value", { convert: () => ({ dtype: "q4s", blok: 4 }) });
    await refused(floatFile("a", values.with(-1, NaN), shape), /tensor "a"/, "value", { convert: () => "q4s" });
    const mine = new RangeError("mine");
    await assert.rejects(
      loadWeights(file, {
        convert: () => {
          throw mine;
        },
      }),
      (error) => error === mine,
    );
  });
});

describe("saveSafetensors", () => {
  test("writes the very bytes that the Python library writes", async () => {
    const { tensors, metadata } = await loadWeights(fixture("dtypes.safetensors"));
    assert.deepEqual(saveSafetensors(tensors, metadata), fixture("dtypes.safetensors"));
  });

  test("writes views in row-major order, and every tensor aligned", async () => {
    const x = tensor([1, 2, 3, 4, 5, 6], { shape: [2, 3], dtype: "float64" });
    const bytes = saveSafetensors({ odd: tensor([true]), view: x.transpose(0, 1) });
    const { tensors, metadata } = await loadWeights(bytes);
    assert.deepEqual(new Float64Array(bytes.buffer, bytes.length - 49, 6), Float64Array.of(1, 4, 2, 5, 3, 6));
    assert.deepEqual([tensors.get("view").shape, tensors.get("odd").toArray(), metadata], [[3, 2], [true], {}]);
  });

  test("refuses what the format cannot hold", () => {
    const x = tensor([1]);
    const gone = x.clone();
    gone.dispose();
    const cases = [
      ["disposed", { a: gone }],
      ["value", { a: [1] }],
      ["value", { __metadata__: x }],
      ["value", { "\uD800": x }],
      ["value", new Map([[1, x]])],
      ["value", [x]],
      ["value", x],
      ["value", undefined],
      ["value", { a: x }, { step: 1 }],
      ["value", { a: x }, "text"],
    ];
    for (const [code, ...values] of cases) {
      assert.throws(
        () => saveSafetensors(...values),
        (e) => e instanceof TensorError && e.code === code && e.op === "saveSafetensors",
      );
    }
  });
});
