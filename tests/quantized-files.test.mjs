// Quantized tensors in safetensors files, which is a stored format: the fixtures must load in every later version.
import assert from "node:assert/strict";
import { test } from "node:test";
import { arange, fromPacked, loadWeights, ones, randn, saveSafetensors, scope } from "./support/library.mjs";
import { describeAll, refused } from "./support/loaded-weights.mjs";
import { failure } from "./support/models.mjs";
import { fixture, safetensors, streamOf } from "./support/weight-files.mjs";

const KEY = "tensorlet.quantized";

const SCHEMES = [
  ["q8s"],
  ["q4f", { block: [2, 4], scaleDtype: "float16" }],
  ["q2s", { block: "tensor", calibration: "absMean" }],
  ["e4m3", { block: "tensor", store: "native" }],
  ["e2m1", { store: "packedNative", scaleDtype: "ue4m3", tensorScale: true }],
  ["q4s", { packedDim: 0 }],
  ["nf4"],
  ["q4_0"],
];

const packedForms = (tensors) => Object.fromEntries([...tensors].map(([name, t]) => [name, t.toPacked()]));

test("the files of earlier versions load", async () => {
  const expected = JSON.parse(Buffer.from(fixture("saved/expected.json")));
  for (const [name, tensors] of Object.entries(expected)) {
    const weights = await loadWeights(fixture(`saved/${name}`));
    assert.deepEqual(weights.metadata, { note: "é" });
    assert.deepEqual(describeAll(weights), tensors);
  }
});

test("version 1 is written as it was", async () => {
  const bytes = fixture("saved/quantized-1.safetensors");
  const { tensors, metadata, dispose } = await loadWeights(bytes);
  assert.deepEqual(saveSafetensors(tensors, metadata), bytes);
  dispose();
});

test("every scheme comes back packed, with the same bytes", async () => {
  const [bytes, packed] = scope(() => {
    const x = randn([6, 37], { seed: 1 });
    const tensors = new Map(SCHEMES.map((scheme) => [scheme[0], x.quantize(...scheme)]));
    const reordered = randn([64, 256], { seed: 2 }).quantize("q4s");
    ones([256]).linear(reordered);
    tensors
      .set("__proto__", reordered)
      .set("rows", reordered.slice(0, 3, 9))
      .set("turned", reordered.transpose(0, 1));
    tensors.set("scalar", ones([]).quantize("q8s")).set("empty", ones([0, 5]).quantize("q4s"));
    tensors.set("read only", fromPacked({ dtype: "q4_k", shape: [256], bytes: new Uint8Array(144).fill(33) }));
    return [saveSafetensors(tensors), packedForms(tensors)];
  });
  for (const source of [bytes, streamOf(bytes, 13)]) {
    const weights = await loadWeights(source);
    assert.deepEqual([packedForms(weights.tensors), weights.metadata], [packed, {}]);
    weights.dispose();
  }
});

test("convert sees the quantized dtype and shape, and converts a large tensor", async () => {
  const table = scope(() => randn([1100, 1024], { seed: 3 }).quantize("q8s"));
  const asked = [];
  const weights = await loadWeights(saveSafetensors({ table }), {
    convert: (stored) => asked.push(stored) && "float32",
  });
  assert.deepEqual(asked, [{ name: "table", dtype: "q8s", shape: [1100, 1024] }]);
  assert.deepEqual([weights.tensors.get("table").dtype, weights.tensors.get("table").equal(table)], ["float32", true]);
  weights.dispose();
  table.dispose();
});

test("a view with no packed form, and the reserved key, are refused", () => {
  scope(() => {
    const cut = arange(64).quantize("q4s").slice(0, 5, 50);
    assert.throws(() => saveSafetensors({ cut }), failure("packing", /"cut".*cuts across blocks/));
    assert.throws(() => saveSafetensors({}, { [KEY]: "" }), failure("value", /reserved/));
  });
});

test("a description that does not fit its file is a format error", async () => {
  const file = (description, dtype = "U8") => {
    const text = typeof description === "string" ? description : JSON.stringify(description);
    return safetensors({ __metadata__: { [KEY]: text }, a: { dtype, shape: [18], data_offsets: [0, 18] } }, 18);
  };
  const described = (changes, name = "a") => ({
    version: 1,
    tensors: { [name]: { dtype: "q4_0", shape: [32], scheme: {}, ...changes } },
  });
  assert.equal(describeAll(await loadWeights(file(described()))).a.dtype, "q4_0");
  await refused(file("{"), /not JSON/);
  for (const damaged of [null, {}, { version: 1 }, { version: 1, tensors: { a: null } }])
    await refused(file(damaged), /damaged/);
  await refused(file({ version: 2 }), /version 2; update/);
  await refused(file(described({}, "b")), /"b", which the file lacks/);
  await refused(file(described(), "I8"), /18 values of U8/);
  const wrong = [{ shape: [64] }, { shape: [-1] }, { shape: [1e9, 1e9] }, { shape: "32" }, { dtype: "q3" }];
  for (const changes of [...wrong, { scheme: null }, { scheme: { block: 0 } }, { scheme: { novel: 1 } }])
    await refused(file(described(changes)), /quantized tensor "a"/);
});
