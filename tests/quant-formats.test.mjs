// Stored bytes must open in every later version, so these expectations never change.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { FORMATS, product, quantizeByLoops, SCALES } from "./quant/reference.mjs";
import {
  assertSame,
  dice,
  fails,
  GGUF_WRITABLE,
  quantizeOrLoad,
  sampleInput,
  sampleScheme,
  wave,
} from "./quant/samples.mjs";
import { fromPacked, memory, scope, tensor } from "./support/library.mjs";

const fixture = (name) => JSON.parse(readFileSync(new URL(`fixtures/${name}.json`, import.meta.url)));
const unbase64 = (text) => Uint8Array.from(Buffer.from(text, "base64"));
const fnv1a = (bytes) => bytes.reduce((hash, byte) => Math.imul(hash ^ byte, 0x01000193), 0x811c9dc5) >>> 0;

test("bytes and values are Burn's, unless Burn's values are far off and the input is refused", () => {
  const { inputs, cases } = fixture("burn");
  for (const [dtype, shape, scheme, input, hex, digest] of cases) {
    scope(() => {
      const what = JSON.stringify([dtype, shape, scheme, input]);
      const x = tensor(inputs[input].slice(0, product(shape)), { shape });
      const loaded = fromPacked({ dtype, shape, scheme, bytes: Buffer.from(hex, "hex") });
      assert.equal(fnv1a(loaded.dequantize().bytes()), digest, what);
      if (quantizeByLoops(x.data(), shape, dtype, scheme).isRefused) {
        assert.ok(loaded.sub(x).abs().max().item() > 0.7 * x.abs().max().item(), what);
        assert.throws(() => x.quantize(dtype, scheme), fails("value", /tensorScale/), what);
      } else {
        assert.equal(Buffer.from(x.quantize(dtype, scheme).toPacked().bytes).toString("hex"), hex, what);
      }
    });
  }
});

test("GGUF blocks decode and encode as the gguf package's do", () => {
  const { input, shape, quantized, decoded } = fixture("gguf-blocks");
  scope(() => {
    for (const [dtype, { shape, bytes, sha256 }] of Object.entries(decoded)) {
      const q = fromPacked({ dtype, shape, bytes: unbase64(bytes) });
      assert.equal(createHash("sha256").update(q.data()).digest("hex"), sha256, dtype);
      assertSame(q.toPacked().bytes, unbase64(bytes), dtype);
    }
    const x = tensor(new Float32Array(unbase64(input).buffer), { shape });
    for (const dtype of GGUF_WRITABLE) assertSame(x.quantize(dtype).bytes(), unbase64(quantized[dtype]), dtype);
  });
});

test("iq4_nl takes the nearest codes, and then the scale that fits them best", () => {
  const values = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
  const { input, shape } = fixture("gguf-blocks");
  const data = new Float32Array(unbase64(input).buffer);
  scope(() => {
    const found = tensor(data, { shape }).quantize("iq4_nl").data();
    for (let start = 0; start < data.length; start += 32) {
      const block = [...data.subarray(start, start + 32)];
      const largest = block.reduce((most, value) => (Math.abs(value) > Math.abs(most) ? value : most));
      const distance = (code, value) => Math.abs(code - (value * -127) / largest);
      const codes = block.map((value) => values.reduce((a, b) => (distance(b, value) < distance(a, value) ? b : a)));
      const weighted = (term) => block.reduce((sum, value, at) => sum + value ** 2 * codes[at] * term[at], 0);
      const scale = largest === 0 ? 0 : weighted(block) / weighted(codes);
      for (const [at, code] of codes.entries()) {
        // The scale is a float16, which may be subnormal.
        const bound = Math.abs(code) * Math.max(Math.abs(scale) / 2000, 2 ** -24);
        assert.ok(Math.abs(found[start + at] - code * scale) <= bound, `value ${start + at}`);
      }
    }
    assert.throws(() => tensor([1e20]).quantize("iq4_nl"), fails("value", /too large/));
    assert.throws(() => tensor([1]).quantize("iq4_xs"), fails("dtype", /read but not written/));
  });
});

test("any shape and scheme gives what plain loops give", () => {
  const large = [[70, 1000], [40000], [3, 50, 288], [33000, 2]];
  for (let seed = 0; seed < 300; seed++) {
    const random = dice(seed);
    let { data, shape } = sampleInput(random);
    if (seed < 8) {
      shape = large[seed % large.length];
      data = Float32Array.from({ length: product(shape) }, () => (random.below(8192) - 4096) / 1024);
    }
    const { dtype, options } = sampleScheme(random, shape);
    const expected = quantizeByLoops(data, shape, dtype, options);
    scope(() => {
      const what = JSON.stringify([seed, dtype, shape, options]);
      const q = quantizeOrLoad(tensor(data, { shape }), dtype, options);
      assertSame(q.bytes(), expected.bytes, what);
      assertSame(q.data(), expected.values, what);
      assert.equal(q.nbytes, expected.bytes.length, what);
      const stored = { ...q.toPacked(), scheme: JSON.parse(JSON.stringify(q.scheme)) };
      assertSame(fromPacked(stored).data(), expected.values, what);
    });
  }
});

test("long runs decode from any start, whatever rows and blocks they cross", () => {
  const cases = [
    [
      [3, 20011],
      [1, 3, 48, 7008, "tensor", [2, 1], [2, 16]],
    ],
    [
      [130, 150],
      [1, 8, 32, 150, [32, 1], [7, 5], [64, 64]],
    ],
    [
      [2, 700, 13],
      [1, 16, "tensor", [1, 9, 13], [2, 1, 4]],
    ],
  ];
  let turn = 0;
  for (const [shape, blocks] of cases) {
    const random = dice(shape[0]);
    const data = Float32Array.from({ length: product(shape) }, () => (random.below(8192) - 4096) / 1024);
    for (const block of blocks) {
      const dtype = ["q8s", "q4f", "e4m3", "q2s", "e2m1"][turn++ % 5];
      const options = { block, scaleDtype: turn % 3 ? "float32" : "float16", store: "u32", packedDim: -1 };
      const { values } = quantizeByLoops(data, shape, dtype, options);
      scope(() => {
        const what = JSON.stringify([dtype, shape, options]);
        const q = tensor(data, { shape }).quantize(dtype, options);
        for (const start of [0, 5, 7001]) assertSame(q.flatten().slice(0, start).data(), values.slice(start), what);
        const columns = tensor(Float32Array.from(values), { shape }).transpose(0, -1).data();
        assertSame(q.transpose(0, -1).contiguous().data(), columns, what);
      });
    }
  }
});

test("every minifloat code and every one-byte scale decodes", () => {
  scope(() => {
    const codes = Array.from({ length: 256 }, (_, code) => code);
    for (const dtype of ["e4m3", "e5m2"]) {
      const bytes = Uint8Array.of(...codes, 0, 0, 0x80, 0x3f);
      const size = (code) => FORMATS[dtype].table[code] ?? (code === 0x7c ? Infinity : NaN);
      const expected = codes.map((code) => (code < 128 ? size(code) : -size(code - 128)));
      assertSame(fromPacked({ dtype, shape: [256], scheme: { block: "tensor" }, bytes }).data(), expected, dtype);
    }
    for (const scaleDtype of ["ue8m0", "ue4m3"]) {
      const expected = [...SCALES[scaleDtype].table, NaN];
      const bytes = Uint8Array.of(...expected.map(() => 1), ...expected.keys());
      const scheme = { block: 1, scaleDtype, store: "native" };
      assertSame(fromPacked({ dtype: "q8s", shape: [expected.length], scheme, bytes }).data(), expected, scaleDtype);
    }
  });
});

test("a GGUF row may end in a short block", () => {
  scope(() => {
    for (const dtype of GGUF_WRITABLE) {
      for (const width of [1, 7, 33, 100]) {
        const rows = wave([3, width]).toArray();
        const fill = (row) => [...row, ...new Array(-width & 31).fill(row[(width - 1) & ~31])];
        const [short, whole] = [tensor(rows).quantize(dtype), tensor(rows.map(fill)).quantize(dtype)];
        assertSame(short.bytes(), whole.bytes(), dtype);
        assertSame(short.data(), whole.slice(1, 0, width).data(), dtype);
      }
    }
  });
});

test("input of any dtype and layout quantizes as its float32 copy does", () => {
  scope(() => {
    const x = wave([700, 400]);
    for (const input of [
      x.to("float16"),
      x.to("float64").transpose(0, 1),
      x.to("bool"),
      x.quantize("q8s"),
      x.slice(1, 1, 399, 3),
    ]) {
      const copy = tensor(Float32Array.from(input.data()), { shape: input.shape });
      for (const [dtype, options] of [
        ["q4s"],
        ["q5_1"],
        ["q2f", { calibration: "absMean" }],
        ["q8s", { packedDim: 0, block: [32, 1] }],
      ]) {
        assertSame(
          input.quantize(dtype, options).bytes(),
          copy.quantize(dtype, options).bytes(),
          `${input.dtype} to ${dtype}`,
        );
      }
    }
  });
});

test("0-d, empty, all-zero and extreme tensors quantize", () => {
  scope(() => {
    for (const dtype of [...Object.keys(FORMATS), ...GGUF_WRITABLE]) {
      assert.ok(Math.abs(fromPacked(tensor(-3).quantize(dtype).toPacked()).item() + 3) < 1.01, dtype);
      for (const shape of [[0], [0, 5], [5, 0]])
        assert.deepEqual(fromPacked(wave(shape).quantize(dtype).toPacked()).shape, shape);
    }
    assert.equal(wave([0]).quantize("q4s", { block: "tensor" }).nbytes, 4);
    for (const scaleDtype of Object.keys(SCALES)) {
      assertSame(tensor([0, 0]).quantize("e4m3", { scaleDtype, tensorScale: true }).data(), [0, 0], scaleDtype);
      const [third, one] = tensor([1e-3, 3e-3]).quantize("q8s", { scaleDtype, tensorScale: true }).data();
      assert.ok(Math.abs(third - 1e-3) < 3e-5 && Math.abs(one - 3e-3) < 3e-5, scaleDtype);
    }
    assert.ok(Math.abs(tensor([3e38]).quantize("q8s").item() / 3e38 - 1) < 1e-6);
  });
});

test("codes are packed in memory", () => {
  scope(() => {
    const x = wave([64, 256]);
    for (const [dtype, bits] of [
      ["q8s", 9],
      ["q4s", 5],
      ["q2s", 3],
      ["q4_0", 4.5],
    ]) {
      const before = memory().bytes;
      const q = x.quantize(dtype);
      assert.deepEqual([memory().bytes - before, q.nbytes], [(x.numel * bits) / 8, (x.numel * bits) / 8]);
    }
  });
});

test("the scheme lists every option", () => {
  scope(() => {
    const defaults = {
      block: 32,
      scaleDtype: "float32",
      tensorScale: false,
      store: "u32",
      packedDim: -1,
      calibration: "minMax",
    };
    const x = wave([4, 64]);
    assert.deepEqual(x.quantize("q4s").scheme, defaults);
    assert.deepEqual(x.quantize("Q4S", { block: [2, 4], packedDim: -2, scaleDtype: "F16" }).scheme, {
      ...defaults,
      block: [2, 4],
      packedDim: 0,
      scaleDtype: "float16",
    });
    assert.deepEqual(x.quantize("q4s").transpose(0, 1).scheme, { ...defaults, block: [32, 1], packedDim: 0 });
    assert.equal(x.quantize("q4_0", x.quantize("q4_0").scheme).dtype, "q4_0");
    assert.equal(x.scheme, undefined);
  });
});

test("mistakes are errors that leak nothing", () => {
  scope(() => {
    const x = wave([4, 64]);
    const packed = x.quantize("q4s").toPacked();
    const [nan, infinite, huge] = [NaN, -Infinity, 1e30].map((value) => tensor([...new Array(40).fill(1), value]));
    const before = memory();
    for (const [call, error] of [
      [() => x.quantize("q3s"), fails("dtype", /q4s/)],
      [() => x.quantize("float16"), fails("dtype")],
      [() => x.quantize("q4_k"), fails("dtype", /read but not written/)],
      [() => x.quantize("q4_0", { block: 16 }), fails("packing", /fixes its scheme/)],
      [() => x.quantize("q4s", { store: "packedNative" }), fails("packing", /e2m1/)],
      [() => x.quantize("q4s", { block: 0 }), fails("value")],
      [() => x.quantize("q4s", { block: 1.5 }), fails("value")],
      [() => x.quantize("q4s", { block: "row" }), fails("value", /tensor/)],
      [() => x.quantize("q4s", { block: [2, 2, 2] }), fails("shape", /\[4, 64\]/)],
      [() => x.quantize("q4s", { packedDim: 2 }), fails("index")],
      [() => x.quantize("q4s", { scaleDtype: "int8" }), fails("dtype", /ue8m0/)],
      [() => x.quantize("q4s", { blocks: 32 }), fails("value", /block/)],
      [() => nan.quantize("q4s"), fails("value", /NaN/)],
      [() => nan.quantize("q4_1"), fails("value", /NaN/)],
      [() => nan.quantize("e4m3", { calibration: "absMean" }), fails("value", /NaN/)],
      [() => infinite.quantize("q8s", { tensorScale: true, scaleDtype: "float16" }), fails("value", /infinity/)],
      [() => huge.quantize("q8_0"), fails("value", /too large/)],
      [() => x.toPacked(), fails("dtype", /quantize/)],
      [() => fromPacked({ ...packed, bytes: packed.bytes.subarray(1) }), fails("packing", /160 bytes.*159/)],
      [() => fromPacked({ ...packed, shape: [2 ** 15, 2 ** 15] }), fails("packing")],
      [() => fromPacked({ ...packed, bytes: "text" }), fails("value")],
      [
        () =>
          fromPacked({ dtype: "q4s", shape: [1], scheme: { store: "native" }, bytes: Uint8Array.of(99, 0, 0, 0, 0) }),
        fails("packing"),
      ],
      [() => fromPacked(null), fails("value")],
    ]) {
      assert.throws(call, error, String(call));
    }
    assert.deepEqual([memory().tensors, memory().bytes], [before.tensors, before.bytes]);
  });
});
