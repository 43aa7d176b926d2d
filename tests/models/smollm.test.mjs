import assert from "node:assert/strict";
import { test } from "node:test";
import { loadLanguageModel } from "../../pkg/models/index.js";
import { inFreshProcess } from "../support/fresh.mjs";
import { scope } from "../support/library.mjs";
import { assertClose, floats, piecesOf, readJson, take, textOf } from "../support/models.mjs";
import { chatFolder, chatGguf, embedderFolder } from "./real-models.mjs";

const pytorch = readJson(new URL("../fixtures/models/pytorch.json", import.meta.url));
const llamaCpp = readJson(new URL("../fixtures/models/llama-cpp.json", import.meta.url));

async function load(t, model, options) {
  const lm = await loadLanguageModel(await model, options);
  t.after(() => lm.dispose());
  return lm;
}

function meanLogLikelihood(lm, ids) {
  const terms = ids.slice(1).map((id, i) => scope(() => lm.forward([ids[i]]).logSoftmax(0).select(0, id).item()));
  return terms.reduce((total, term) => total + term) / terms.length;
}

test("unquantized, SmolLM2's tokens, logits and greedy text are PyTorch's", async (t) => {
  const lm = await load(t, chatFolder());
  assert.equal(lm.context, 4096);
  for (const [index, ids] of pytorch.tokens.entries()) assert.deepEqual(lm.encode(pytorch.texts[index]), ids);
  for (const { prompt, ids, text, everyHundredthLogit } of pytorch.replies) {
    assert.deepEqual(lm.encode(prompt), ids);
    lm.reset();
    assertClose(
      take(lm.forward(ids)).filter((_, i) => i % 100 === 0),
      floats(everyHundredthLogit),
      1e-4,
    );
    const pieces = await piecesOf(lm.generate(prompt, { maxTokens: 32 }));
    assert.equal(pieces.join(""), text.replace(/\ufffd$/, ""));
    assert.ok(pieces.every((piece) => piece.isWellFormed()));
  }
});

for (const [type, expected] of Object.entries(llamaCpp.meanLogLikelihood)) {
  test(`${type}: the mean log-likelihood is within 0.04 of llama.cpp's`, async (t) => {
    const lm = await load(t, chatGguf(type));
    assert.deepEqual(lm.encode(llamaCpp.text), llamaCpp.ids);
    for (const { prompt, ids } of pytorch.replies) assert.deepEqual(lm.encode(prompt), ids);
    const mean = meanLogLikelihood(lm, llamaCpp.ids);
    t.diagnostic(`${mean} against ${expected}`);
    assert.ok(Math.abs(mean - expected) <= 0.04, `${mean} against ${expected}`);
    const reply = lm.generate([{ role: "user", content: "What is the capital of France?" }]);
    assert.match(await textOf(reply), /Paris/);
    assert.equal(reply.finishReason, "stop");
  });
}

test("quantized to 4 bits while it streams, it is about as good as llama.cpp's Q4_0", async (t) => {
  const mean = meanLogLikelihood(await load(t, chatFolder(), { quantize: "q4_0" }), llamaCpp.ids);
  assert.ok(Math.abs(mean - llamaCpp.meanLogLikelihood.Q4_0) <= 0.04, `${mean}`);
});

test("a long prefill hears an abort", async (t) => {
  const lm = await load(t, chatGguf("Q4_0"));
  const reply = lm.generate("word ".repeat(4000), { signal: AbortSignal.timeout(100) });
  await assert.rejects(textOf(reply), { name: "TimeoutError" });
  assert.equal(reply.tokens, 0);
});

/** Runs in a process of its own. Gives the weights' bytes and the heap's size after each load and use. */
async function heapSizes({ memory }, { model, quantize, tokens, rounds = 1 }) {
  const { loadEmbedder, loadLanguageModel } = await import("tensorlet/models");
  const heaps = [];
  let weights;
  for (let round = 0; round < rounds; round++) {
    const loaded = await (tokens ? loadLanguageModel : loadEmbedder)(model, { quantize });
    weights = memory().bytes;
    if (tokens)
      for (let done = 0; done < tokens; done += 25) loaded.forward(Array(Math.min(25, tokens)).fill(9)).dispose();
    else (await loaded.embed(Array(3).fill("word ".repeat(254)))).dispose();
    loaded.dispose();
    heaps.push(memory().heapBytes);
  }
  return { weights, heaps };
}

/** Keys and values, in 30 layers of three heads of 64 floats. */
const CACHE_BYTES_A_TOKEN = 2 * 30 * 3 * 64 * 4;

for (const [name, source, options] of [
  ["MiniLM", () => embedderFolder("sentence-transformers/all-MiniLM-L6-v2"), {}],
  ["SmolLM2", chatFolder, { tokens: 1 }],
  ["SmolLM2 as q4s", chatFolder, { tokens: 1, quantize: "q4s" }],
  ["Q4_K_M with 500 tokens", () => chatGguf("Q4_K_M"), { tokens: 500 }],
  ["Q4_0, loaded 20 times", () => chatGguf("Q4_0"), { tokens: 1, rounds: 20 }],
]) {
  test(`${name}: the heap stays within 1.25 times the weights, the cache and 48 MB`, async (t) => {
    const { weights, heaps } = await inFreshProcess(heapSizes, { model: await source(), ...options });
    t.diagnostic(`weights ${weights}, heap ${heaps[0]}`);
    assert.ok(
      heaps[0] <= 1.25 * weights + (options.tokens ?? 0) * CACHE_BYTES_A_TOKEN + 48e6,
      `${heaps} for ${weights}`,
    );
    assert.equal(heaps.at(-1), heaps[0]);
  });
}
