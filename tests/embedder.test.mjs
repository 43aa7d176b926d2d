import assert from "node:assert/strict";
import { test } from "node:test";
import { loadEmbedder } from "../pkg/models/index.js";
import { loadWeights, memory, saveSafetensors } from "./support/library.mjs";
import { assertClose, changedModel, failure, floats, readJson, take, tinyModel } from "./support/models.mjs";

const { texts, encoders } = readJson(tinyModel("expected.json"));
const SIZE = 32;

async function load(t, model, options) {
  const embedder = await loadEmbedder(model, { long: "truncate", ...options });
  t.after(() => embedder.dispose());
  return embedder;
}

for (const [name, expected] of Object.entries(encoders)) {
  test(`${name}: hidden states are PyTorch's, and embeddings those of sentence-transformers`, async (t) => {
    const embedder = await load(t, tinyModel(name));
    const states = embedder.forward(expected.ids);
    assert.deepEqual(states.shape, [expected.ids.length, SIZE]);
    const everyNinth = take(states).filter((_, i) => Math.floor(i / SIZE) % 9 === 0);
    assertClose(everyNinth, floats(expected.everyNinthState));
    const vectors = await embedder.embed(texts);
    assert.deepEqual(vectors.shape, [texts.length, SIZE]);
    assertClose(take(vectors), floats(expected.embeddings));
    assert.throws(() => embedder.forward([...expected.ids, 0, 0, 0]), failure("context"));
  });
}

test("each pooling, alone and joined, is that of sentence-transformers", async (t) => {
  const modes = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"];
  const joined = floats(encoders.bert.everyPooling);
  const only = (index) => joined.filter((_, i) => Math.floor(i / SIZE) % modes.length === index);
  const embed = async (changes) => take(await (await load(t, changedModel(t, "bert", changes))).embed(texts));
  const unnormalized = { "modules.json": JSON.stringify(readJson(tinyModel("bert/modules.json")).slice(0, 2)) };
  const flags = Object.keys(readJson(tinyModel("bert/1_Pooling/config.json"))).filter((key) => /^pooling/.test(key));
  const everyFlag = Object.fromEntries(flags.map((key) => [key, true]));
  assertClose(await embed({ ...unnormalized, "1_Pooling/config.json": everyFlag }), joined);
  for (const [index, pooling_mode] of modes.entries()) {
    assertClose(await embed({ ...unnormalized, "1_Pooling/config.json": { pooling_mode } }), only(index));
  }
});

for (const quantize of [undefined, "q8s", "q4_0"]) {
  test(`a mixed batch gives the very bits of single calls, even overlapping ones (${quantize ?? "float"})`, async (t) => {
    const embedder = await load(t, tinyModel("bert"), { quantize });
    const many = Array.from({ length: 40 }, (_, i) => "the old cat ".repeat((i * 7) % 13));
    const singles = await Promise.all(many.map((text) => embedder.embed(text)));
    assert.deepEqual(singles[0].shape, [1, SIZE]);
    assert.deepEqual(
      [...take(await embedder.embed(many))],
      singles.flatMap((single) => [...take(single)]),
    );
    const tolerance = { q8s: 0.05, q4_0: 0.5 }[quantize];
    assertClose(take(await embedder.embed(texts)), floats(encoders.bert.embeddings), tolerance);
  });
}

test("a truncated text keeps its closing token, and a default prompt goes in front", async (t) => {
  const embedder = await load(t, tinyModel("bert"));
  const [opening, word, closing] = embedder.encode("the");
  assert.deepEqual(embedder.encode("the ".repeat(1e6)), [
    opening,
    ...Array(embedder.maxTokens - 2).fill(word),
    closing,
  ]);
  const prompts = JSON.stringify({ prompts: { query: "the " }, default_prompt_name: "query" });
  const prompted = await load(t, changedModel(t, "bert", { "config_sentence_transformers.json": prompts }));
  assert.deepEqual(prompted.encode("cat"), embedder.encode("the cat"));
});

test("weights saved with a head's prefix and the old names of norms load", async (t) => {
  const weights = await loadWeights(tinyModel("bert/model.safetensors"));
  const oldName = (name) => `bert.${name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")}`;
  const file = saveSafetensors(new Map([...weights.tensors].map(([name, weight]) => [oldName(name), weight])));
  weights.dispose();
  const embedder = await load(t, changedModel(t, "bert", { "model.safetensors": file }));
  assertClose(take(await embedder.embed(texts)), floats(encoders.bert.embeddings));
});

test("onProgress counts the texts that are done, and can abort the rest", async (t) => {
  const embedder = await load(t, tinyModel("bert"));
  const many = Array(100).fill(texts[0]);
  const reports = [];
  take(await embedder.embed(many, { onProgress: (progress) => reports.push(progress) }));
  assert.ok(reports.length > 1 && reports.every(({ done }, i) => done > (reports[i - 1]?.done ?? 0)));
  assert.deepEqual(reports.at(-1), { done: 100, total: 100 });
  const controller = new AbortController();
  const options = { signal: controller.signal, onProgress: () => controller.abort("enough") };
  await assert.rejects(embedder.embed(many, options), (reason) => reason === "enough");
  assertClose(take(await embedder.embed(texts)), floats(encoders.bert.embeddings));
});

test("what is not implemented is an error that names it, and frees everything", async (t) => {
  const before = memory().bytes;
  const withModule = (type) => JSON.stringify([...readJson(tinyModel("bert/modules.json")), { type, path: "3" }]);
  for (const [changes, message] of [
    [{ "config.json": { model_type: "albert" } }, /model_type to "albert"/],
    [{ "config.json": { position_embedding_type: "relative_key" } }, /relative_key/],
    [{ "config.json": { hidden_act: "mish" } }, /mish/],
    [{ "config.json": { num_attention_heads: 5 } }, /5 heads/],
    [{ "config.json": { num_hidden_layers: 3 } }, /lack encoder\.layer\.2/],
    [{ "config.json": { num_hidden_layers: 1 } }, /hold encoder\.layer\.1/],
    [{ "config.json": { intermediate_size: 65 } }, /\[64, 32\].*\[65, 32\]/],
    [{ "config.json": { is_decoder: true } }, /is_decoder/],
    [{ "modules.json": withModule("sentence_transformers.models.LSTM") }, /LSTM/],
    [{ "modules.json": withModule("own_code.Normalize") }, /own_code/],
    [{ "1_Pooling/config.json": { pooling_mode: "median" } }, /median/],
    [{ "tokenizer.json": { normalizer: { type: "Rot13" } } }, /Rot13/],
  ]) {
    await assert.rejects(loadEmbedder(changedModel(t, "bert", changes)), failure("format", message));
  }
  await assert.rejects(loadEmbedder(tinyModel("llama")), failure("format", /"llama"/));
  await assert.rejects(loadEmbedder(tinyModel("bert"), { quantize: "q4_k" }), failure("dtype", /q4_k/));
  await assert.rejects(loadEmbedder(tinyModel("bert"), { quantise: "q8s" }), failure("value", /"quantize"/));
  assert.equal(memory().bytes, before);
});

test("bad arguments, an abort and disposal are clear errors that leave nothing behind", async () => {
  const before = memory();
  const embedder = await loadEmbedder(tinyModel("bert"));
  const none = await embedder.embed([]);
  assert.deepEqual(none.shape, [0, SIZE]);
  none.dispose();
  await assert.rejects(embedder.embed(["a", 1]), failure("value", /not 1/));
  await assert.rejects(embedder.embed("a", "b"), failure("value", /options/));
  await assert.rejects(embedder.embed("a", { onProgress: 1 }), failure("value", /onProgress/));
  await assert.rejects(embedder.embed("a", { promptName: "query" }), failure("value", /no prompt named "query"/));
  assert.throws(() => embedder.encode("a", "b"), failure("value", /loadReranker/));
  assert.throws(() => embedder.forward([]), failure("shape"));
  assert.throws(() => embedder.forward([320]), { ...failure("index", /^forward: token 320/), op: "forward" });
  assert.throws(() => embedder.forward([1.5]), failure("value"));

  // Only a real task can fire this timer.
  const endless = Array(1e6).fill(texts[0]);
  const controller = new AbortController();
  setTimeout(() => controller.abort("enough"));
  await assert.rejects(embedder.embed(endless, { signal: controller.signal }), (reason) => reason === "enough");
  setTimeout(() => embedder.dispose());
  await assert.rejects(embedder.embed(endless), failure("disposed"));
  await assert.rejects(embedder.embed("a"), failure("disposed"));
  await assert.rejects(embedder.split("a"), failure("disposed"));
  assert.deepEqual({ ...memory(), heapBytes: 0 }, { ...before, heapBytes: 0 });
});
