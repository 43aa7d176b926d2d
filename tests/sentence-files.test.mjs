// An embedder's files mean what they mean to sentence-transformers, or are refused by name.
import assert from "node:assert/strict";
import { mkdirSync, readdirSync, renameSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { loadEmbedder } from "../pkg/models/index.js";
import { folderOf, loaded, recorded } from "./support/encoders.mjs";
import { memory } from "./support/library.mjs";
import { assertClose, failure, filesOf, floats, readJson, take } from "./support/models.mjs";

const SENTENCE = "sentence_bert_config.json";

for (const [name, recipe] of Object.entries(recorded.embedders)) {
  test(`${name}: the embeddings are those of sentence-transformers, in a batch or alone`, async (t) => {
    const embedder = await loaded(t, loadEmbedder, recipe, { long: "truncate" });
    const { texts = recorded.texts, ...options } = recipe.options;
    const batch = take(await embedder.embed(texts, options));
    assert.equal(batch.length, texts.length * embedder.size);
    assertClose(batch, floats(recipe.expected));
    assert.deepEqual(take(await embedder.embed(texts[0], options)), batch.subarray(0, embedder.size));
  });
}

test("the network may lie in a folder of its own", async (t) => {
  const list = readJson(join(folderOf(t, { model: "dense" }), "modules.json"));
  list[0].path = "0_Transformer";
  const folder = folderOf(t, { model: "dense", changes: { "modules.json": JSON.stringify(list) } });
  const own = readdirSync(folder).filter((file) => /^(config\.json|model\.|tokenizer|sentence_)/.test(file));
  mkdirSync(join(folder, list[0].path));
  for (const file of own) renameSync(join(folder, file), join(folder, list[0].path, file));
  const { expected } = recorded.embedders["Dense, Dropout and LayerNorm modules"];
  for (const source of [folder, filesOf(folder)]) {
    const embedder = await loadEmbedder(source);
    t.after(() => embedder.dispose());
    assertClose(take(await embedder.embed(recorded.texts)), floats(expected));
  }
});

test("use_safetensors changes nothing", async (t) => {
  const embedWith = async (model_args) => {
    const embedder = await loaded(t, loadEmbedder, { model: "dense", changes: { [SENTENCE]: { model_args } } });
    return take(await embedder.embed("cat"));
  };
  assert.deepEqual(await embedWith({ use_safetensors: true }), await embedWith({}));
  await assert.rejects(embedWith({ use_safetensors: false }), failure("format", /use_safetensors/));
});

test("no text can be truncated to fewer tokens than the special ones", async (t) => {
  const changes = { [SENTENCE]: { max_seq_length: 1 } };
  const embedder = await loaded(t, loadEmbedder, { model: "dense", changes }, { long: "truncate" });
  assert.throws(() => embedder.encode("the cat"), failure("context", /special tokens/));
  await assert.rejects(embedder.embed("the cat"), failure("context", /special tokens/));
});

test("a setting that is not implemented is an error that names it, and frees everything", async (t) => {
  const before = memory().bytes;
  const text = { method: "forward", method_output_name: "last_hidden_state" };
  for (const [changes, message] of [
    [{ [SENTENCE]: { transformer_task: "fill-mask" } }, /transformer_task to "fill-mask"/],
    [{ [SENTENCE]: { modality_config: { text, message: text } } }, /message/],
    [{ [SENTENCE]: { modality_config: { text: { ...text, method_output_name: "pooler_output" } } } }, /pooler_output/],
    [{ [SENTENCE]: { processing_kwargs: { text: { split_special_tokens: true } } } }, /split_special_tokens/],
    [{ [SENTENCE]: { processor_kwargs: { add_prefix_space: true } } }, /add_prefix_space/],
    [{ [SENTENCE]: { model_args: { variant: "fp16" } } }, /variant/],
    [{ [SENTENCE]: { query_length: 32 } }, /query_length/],
    [{ [SENTENCE]: { tokenizer_name_or_path: "other/model" } }, /tokenizer_name_or_path/],
    [{ "config_sentence_transformers.json": { model_type: "SparseEncoder" } }, /SparseEncoder/],
    [{ "config_sentence_transformers.json": { default_prompt_name: "title" } }, /default_prompt_name to "title"/],
    [{ "config_sentence_transformers.json": { truncate_dim: 0 } }, /truncate_dim/],
    [{ "2_Dense/config.json": { activation_function: "torch.nn.modules.activation.Mish" } }, /2_Dense.*activation_f/],
    [{ "2_Dense/config.json": { module_input_name: "token_embeddings" } }, /token_embeddings/],
    [{ "2_Dense/config.json": { out_features: 25 } }, /2_Dense\/linear\.weight.*\[25, 16\]/],
    [{ "6_Dense/config.json": { use_residual: false } }, /hold 6_Dense\/residual/],
    [{ "7_Normalize/config.json": { module_output_name: "other" } }, /module_output_name/],
  ]) {
    await assert.rejects(loadEmbedder(folderOf(t, { model: "dense", changes })), failure("format", message));
  }
  assert.equal(memory().bytes, before);
});
