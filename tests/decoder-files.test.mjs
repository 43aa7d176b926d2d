// A language model's files mean what they mean to transformers and llama.cpp. See scripts/oracle/tiny_decoders.py.
import assert from "node:assert/strict";
import { cpSync, readdirSync, readFileSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { loadWeights, saveSafetensors } from "../pkg/index.js";
import { loadLanguageModel } from "../pkg/models/index.js";
import { convertToGguf } from "./support/convert-to-gguf.mjs";
import { memory } from "./support/library.mjs";
import { assertClose, changedModel, failure, floats, readJson, take, tinyModel } from "./support/models.mjs";

const fixture = (name) => fileURLToPath(new URL(`fixtures/tiny-decoders/${name}`, import.meta.url));
const folderOf = (model) => (model === "gemma3" ? fixture(model) : tinyModel(model));
const expected = readJson(fixture("expected.json"));

async function load(t, model, options) {
  const lm = await loadLanguageModel(model, options);
  t.after(() => lm.dispose());
  return lm;
}

function checkLogits(lm, { ids = expected.ids, logits }, tolerance) {
  let done = 0;
  for (const [length, wanted] of Object.entries(logits)) {
    assertClose(take(lm.forward(ids.slice(done, Number(length)))), floats(wanted), tolerance);
    done = Number(length);
  }
}

for (const [name, { model, changes, logits }] of Object.entries(expected.folders)) {
  test(`${name}: the logits of transformers`, async (t) => {
    checkLogits(await load(t, changedModel(t, folderOf(model), { "config.json": changes })), { logits }, 1e-4);
  });
}

for (const [name, { model, changes, ...answer }] of Object.entries(expected.ggufs)) {
  test(`GGUF, ${name}: the logits of llama.cpp`, async (t) => {
    const file = await convertToGguf(folderOf(model), "qwen2", { dtype: "float32", changes });
    // llama.cpp looks Gemma's activation up in a table of halves.
    checkLogits(await load(t, file), answer, model === "gemma3" ? 3e-3 : 1e-4);
  });
}

test("YaRN stretches the context", async (t) => {
  const rope_scaling = { type: "yarn", factor: 4, original_max_position_embeddings: 512 };
  assert.equal((await load(t, changedModel(t, "qwen2", { "config.json": { rope_scaling } }))).context, 2048);
});

/** The tiny tied Llama with its table under each of these names. */
async function withTableAs(t, names, config = {}) {
  const { tensors, dispose } = await loadWeights(tinyModel("llama/model.safetensors"));
  const { "model.embed_tokens.weight": table, ...others } = Object.fromEntries(tensors);
  const file = saveSafetensors({ ...others, ...Object.fromEntries(names.map((name) => [`${name}.weight`, table])) });
  dispose();
  return changedModel(t, "llama", { "model.safetensors": file, "config.json": config });
}

test("a tied model may store its table, its head or both, and holds one", async (t) => {
  const sizes = [];
  for (const names of [["model.embed_tokens"], ["lm_head"], ["lm_head", "model.embed_tokens"]]) {
    const [folder, before] = [await withTableAs(t, names), memory().bytes];
    const lm = await load(t, folder);
    sizes.push(memory().bytes - before);
    checkLogits(lm, { logits: expected.onlyHead }, 1e-4);
  }
  assert.deepEqual(sizes, [sizes[0], sizes[0], sizes[0]]);
  const untied = await withTableAs(t, ["lm_head"], { tie_word_embeddings: false });
  await assert.rejects(loadLanguageModel(untied), failure("format", /lack model\.embed_tokens\.weight/));
});

test("a bias that the config does not call for is refused", async (t) => {
  const folder = changedModel(t, "qwen2", { "config.json": { model_type: "llama" } });
  await assert.rejects(loadLanguageModel(folder), failure("format", /hold model\.layers\.0\.self_attn\.q_proj\.bias/));
});

const parts = readdirSync(fixture("")).filter((name) => name.includes("-of-"));

test("iq4_nl and iq4_xs, split or merged: the logits of llama.cpp", async (t) => {
  const { tensors, metadata, dispose } = await loadWeights(fixture("iq4-merged.gguf"));
  const dtypes = new Set([...tensors.values()].map(({ dtype }) => dtype));
  dispose();
  assert.ok(dtypes.has("iq4_nl") && dtypes.has("iq4_xs") && metadata["split.count"] === 0 && parts.length > 2);
  const picked = parts.map((name) => new File([readFileSync(fixture(name))], name));
  for (const source of [fixture("iq4-merged.gguf"), fixture(parts[0]), fixture(parts[1]), picked]) {
    // The activations are rounded to 8 bits.
    checkLogits(await load(t, source), expected.split, 0.03);
  }
});

test("the parts of a split file must all be there, in their order", async (t) => {
  const before = memory().bytes;
  const folder = changedModel(t, fixture(""), {});
  const [first, second, third] = parts.map((name) => join(folder, name));
  await assert.rejects(loadLanguageModel(readFileSync(first)), failure("format", /split\.count to \d.*URL or path/));
  cpSync(third, second);
  await assert.rejects(loadLanguageModel(first), failure("format", /split\.no to 2/));
  rmSync(second);
  await assert.rejects(loadLanguageModel(first), failure("load", /00002-of/));
  renameSync(first, join(folder, "renamed.gguf"));
  await assert.rejects(loadLanguageModel(join(folder, "renamed.gguf")), failure("format", /split\.count/));
  assert.equal(memory().bytes, before);
});
