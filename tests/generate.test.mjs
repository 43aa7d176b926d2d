import assert from "node:assert/strict";
import { after, test } from "node:test";
import { loadLanguageModel } from "../pkg/models/index.js";
import { PlainText, StopFilter } from "../pkg/models/text-stream.js";
import { loadChanged } from "./support/chats.mjs";
import { assertClose, changedModel, failure, piecesOf, readJson, take, textOf, tinyModel } from "./support/models.mjs";

const { chat, decoders } = readJson(tinyModel("expected.json"));
const { greedy } = decoders.llama3;
const lm = await loadLanguageModel(tinyModel("llama3"));
after(() => lm.dispose());
const reply = (options, model = lm) => textOf(model.generate(chat, { maxTokens: 24, ...options }));

const withConfig = (t, config) => loadChanged(t, { "generation_config.json": config });

/** The chance of each first piece of text, by the definitions of the options. */
function chances(logits, { temperature, topK, topP = 1, minP = 0 }) {
  const ranked = [...logits.entries()].sort((a, b) => b[1] - a[1]).slice(0, topK || undefined);
  const weights = ranked.map(([, logit]) => Math.exp((logit - ranked[0][1]) / temperature));
  const sum = (values) => values.reduce((total, value) => total + value, 0);
  const kept = weights.filter((weight, i) => weight >= minP && sum(weights.slice(0, i)) < topP * sum(weights));
  const byText = new Map();
  for (const [i, weight] of kept.entries()) {
    const text = lm.decode([ranked[i][0]]).replace(/\ufffd$|^<\|.*/, "");
    byText.set(text, (byText.get(text) ?? 0) + weight / sum(kept));
  }
  return byText;
}

for (const options of [
  { temperature: 0.5, topK: 0 },
  { temperature: 2, topK: 6 },
  { temperature: 0.7, topK: 0, topP: 0.6 },
  { temperature: 9, topK: 0, topP: 0.9 },
  { temperature: 1.5, topK: 20, topP: 0.5 },
  { temperature: 1, topK: 0, minP: 0.2 },
]) {
  test(`samples follow the distribution of ${JSON.stringify(options)}`, async () => {
    const DRAWS = 600;
    lm.reset();
    const expected = chances(take(lm.forward(lm.encode("The"))), options);
    const counts = new Map();
    for (let seed = 0; seed < DRAWS; seed++) {
      const text = await textOf(lm.generate("The", { ...options, seed, maxTokens: 1 }));
      assert.ok(expected.has(text), `${JSON.stringify(text)} should have been cut`);
      counts.set(text, (counts.get(text) ?? 0) + 1);
    }
    for (const [text, chance] of expected) {
      const [count, mean] = [counts.get(text) ?? 0, chance * DRAWS];
      assert.ok(Math.abs(count - mean) <= 4 * Math.sqrt(mean * (1 - chance)) + 2, `${count} of ${text}, not ${mean}`);
    }
  });
}

test("a seed fixes the text, and the defaults are the generation config's", async (t) => {
  const options = { temperature: 1.5, topK: 30, topP: 0.9, repetitionPenalty: 1.2, maxTokens: 12 };
  const text = await reply({ ...options, seed: 7 });
  assert.notEqual(await reply({ ...options, seed: 8 }), text);
  assert.notEqual(await reply({ temperature: 5 }), await reply({ temperature: 5 }));
  const config = {
    do_sample: true,
    temperature: 1.5,
    top_k: 30,
    top_p: 0.9,
    repetition_penalty: 1.2,
    max_new_tokens: 12,
  };
  const model = await withConfig(t, config);
  assert.equal(await textOf(model.generate(chat, { seed: 7 })), text);
  assert.equal(await reply({ temperature: 0, repetitionPenalty: 1 }, model), await reply());
  for (const narrow of [{ topK: 1 }, { topP: 0 }, { temperature: 1e-40 }])
    assert.equal(await reply(narrow), await reply());
});

test("tokens and finishReason tell how a reply ended", async (t) => {
  const ending = async (model, options) => {
    const generation = model.generate(chat, options);
    return [await textOf(generation), generation.tokens, generation.finishReason];
  };
  const whole = await reply();
  assert.deepEqual(await ending(lm, { maxTokens: 24 }), [whole, 24, "length"]);
  assert.deepEqual(await ending(lm, { maxTokens: 0 }), ["", 0, "length"]);
  const stop = whole.slice(9, 13);
  const [text, , reason] = await ending(lm, { stop: ["never", stop] });
  assert.deepEqual([text, reason], [whole.slice(0, whole.indexOf(stop)), "stop"]);
  const model = await withConfig(t, { eos_token_id: [2, greedy.ids[5]] });
  assert.deepEqual((await ending(model)).slice(1), [greedy.ids.indexOf(greedy.ids[5]), "stop"]);
});

test("pieces hold whole characters, and nothing of a stop string", () => {
  const tokenizer = { isSpecial: (id) => id < 3, decode: (_, ids) => lm.decode(ids) };
  const streamed = (text, stops) => {
    const [plain, filter] = [new PlainText(tokenizer, lm.encode("𝄞")), new StopFilter(stops)];
    const push = (id) => filter.push(plain.push(id)) + (id < 3 ? filter.pushSpecial(lm.decode([id])) : "");
    const pieces = lm.encode(text).map((id) => (filter.stopped ? "" : push(id)));
    return [...pieces, filter.finish(plain.finish())].filter(Boolean);
  };
  assert.deepEqual(streamed("ж🙂語<|im_start|>!", ["start"]), ["ж", "🙂", "語", "!"]);
  assert.deepEqual(streamed("XYXYZQ", ["XYZ"]), ["XY"]);
  assert.deepEqual(streamed("QXY", ["XYZ"]), ["Q", "XY"]);
  assert.deepEqual(streamed("Q🙂🙃Z", ["🙃"]), ["Q", "🙂"]);
  assert.deepEqual(streamed("X<|im_start|>YX<|im_start|>ZQ", ["X<|im_start|>Z"]), ["XY"]);
});

test("a stop string may spell a special token", async () => {
  const generation = lm.generate(chat, { logitBias: { 1: 100 }, stop: "<|im_start|><|im_start|>", maxTokens: 9 });
  assert.deepEqual([await textOf(generation), generation.tokens, generation.finishReason], ["", 2, "stop"]);
});

test("a stop string may end in the token that ends the reply", async (t) => {
  const ending = greedy.ids[5];
  const model = await withConfig(t, { eos_token_id: ending });
  const whole = await reply({}, model);
  const last = [...whole].at(-1);
  assert.equal(await reply({ stop: last + lm.decode([ending]) }, model), whole.slice(0, -last.length));
  const filter = new StopFilter(["?<|im_end|>", "end"]);
  assert.equal(filter.push("Why?") + filter.finish("", "<|im_end|>"), "Why");
});

test("token ids are a prompt as they are", async () => {
  const ids = lm.encode(chat);
  for (const prompt of [ids, Uint32Array.from(ids)])
    assert.equal(await textOf(lm.generate(prompt, { maxTokens: 24 })), await reply());
  await assert.rejects(textOf(lm.generate([1, 320])), failure("index"));
});

test("logprobs are the model's own, and logitBias moves the choice", async (t) => {
  lm.reset();
  const logits = [...take(lm.forward(lm.encode(chat)))];
  const total = Math.log(logits.reduce((sum, logit) => sum + Math.exp(logit), 0));
  const ranked = [...logits.keys()].sort((a, b) => logits[b] - logits[a]);
  const first = async (options, model = lm) => {
    const generation = model.generate(chat, { maxTokens: 2, logprobs: true, ...options });
    await textOf(generation);
    return generation.logprobs[0];
  };
  const gap = logits[ranked[0]] - logits[ranked[5]];
  assert.deepEqual(
    [(await first({ logitBias: { [ranked[5]]: 0.99 * gap } })).id, (await first()).top],
    [ranked[0], []],
  );
  const { top, ...chosen } = await first({ logitBias: { [ranked[5]]: 1.01 * gap }, logprobs: 3 });
  const ids = [ranked[5], ...ranked.slice(0, 3)];
  assert.deepEqual(
    [chosen, ...top].map(({ id, text }) => [id, text]),
    ids.map((id) => [id, lm.decode([id])]),
  );
  assertClose(
    [chosen, ...top].map(({ logprob }) => logprob),
    ids.map((id) => logits[id] - total),
  );
  assert.equal(await first({ logprobs: false }), undefined);

  const banning = (ids) => Object.fromEntries(ids.map((id) => [id, Number.NEGATIVE_INFINITY]));
  const flat = { temperature: 1e6, topK: 0, repetitionPenalty: 2 };
  assert.equal((await first({ ...flat, logitBias: banning(ranked.filter((id) => id !== 70)) })).id, 70);
  await assert.rejects(first({ logitBias: banning(ranked) }), failure("value", /no token may come next/));
  assert.equal((await first({}, await withConfig(t, { suppress_tokens: [ranked[0]] }))).id, ranked[1]);
});

test("a setting that is not implemented fails only the calls that rely on it", async (t) => {
  for (const [config, override] of [
    [{ num_beams: 4 }, { temperature: 0 }],
    [{ typical_p: 0.5, do_sample: true }, { temperature: 0 }],
    [{ top_k: -1, do_sample: true }, { topK: 1 }],
    [{ no_repeat_ngram_size: 2 }, { repetitionPenalty: 1 }],
    [{ bad_words_ids: [[5, 6]] }, { logitBias: {} }],
  ]) {
    const model = await withConfig(t, config);
    await assert.rejects(
      reply({}, model),
      failure("format", RegExp(`${Object.keys(config)[0]}.*pass ${Object.keys(override)}`)),
    );
    assert.equal(await reply(override, model), await reply());
  }
  assert.equal(await reply({}, await withConfig(t, { typical_p: 0.5 })), await reply());
});

test("the event loop gets turns even between short calls, and disposal ends a reply", async (t) => {
  const model = await withConfig(t, {});
  setTimeout(() => model.dispose());
  await assert.rejects(async () => {
    for (;;) await reply({}, model);
  }, failure("disposed"));
});

test("bad arguments are clear errors", async (t) => {
  for (const [options, message] of [
    [{ temperature: -1 }, /temperature/],
    [{ topK: 1.5 }, /topK/],
    [{ topP: 2 }, /topP/],
    [{ maxTokens: "9" }, /maxTokens/],
    [{ repetitionPenalty: 0 }, /repetitionPenalty/],
    [{ seed: Number.NaN }, /seed/],
    [{ stop: [""] }, /stop/],
    [{ logitBias: { a: 1 } }, /key of logitBias/],
    [{ logitBias: { 1: Number.NaN } }, /logitBias\[1\]/],
    [{ logitBias: new Map() }, /plain object/],
    [{ logprobs: 101 }, /logprobs/],
    [{ signal: {} }, /signal/],
    [{ max_tokens: 1 }, /"maxTokens"/],
  ]) {
    await assert.rejects(reply(options), failure("value", message));
  }
  for (const prompt of [7, [], [{ role: "user" }]])
    await assert.rejects(piecesOf(lm.generate(prompt)), failure("value"));
  assert.throws(() => lm.encode([{ role: "narrator", content: "" }]), failure("value", /no narrators/));
  assert.throws(() => lm.decode([320]), failure("index"));
  assert.throws(() => lm.decode("a"), failure("value"));
  assert.equal(lm.decode([319]), "");
  const plain = await loadLanguageModel(changedModel(t, "llama", { "chat_template.jinja": null }));
  assert.throws(() => plain.encode(chat), failure("value", /no chat template/));
  await assert.rejects(piecesOf(plain.generate("")), failure("value", /no tokens/));
  plain.dispose();
});
