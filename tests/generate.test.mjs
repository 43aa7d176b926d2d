import assert from "node:assert/strict";
import { after, test } from "node:test";
import { loadLanguageModel } from "../pkg/models/index.js";
import { TextStream } from "../pkg/models/text-stream.js";
import "./support/library.mjs";
import { assertClose, changedModel, failure, piecesOf, readJson, take, textOf, tinyModel } from "./support/models.mjs";
import { innerTokenizer } from "./support/tokenizers.mjs";

const { chat, decoders } = readJson(tinyModel("expected.json"));
const { greedy } = decoders.llama3;
const lm = await loadLanguageModel(tinyModel("llama3"));
after(() => lm.dispose());
const reply = (options, model = lm) => textOf(model.generate(chat, { maxTokens: 24, ...options }));

async function withConfig(t, config, options) {
  const model = await loadLanguageModel(changedModel(t, "llama3", { "generation_config.json": config }), options);
  t.after(() => model.dispose());
  return model;
}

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

test("pieces hold whole characters, and nothing of a stop string", async () => {
  const tokenizer = await innerTokenizer(tinyModel("llama"));
  const streamed = (text, stops) => {
    const stream = new TextStream(tokenizer, tokenizer.encode("test", "𝄞"), stops);
    const pieces = tokenizer.encode("test", text).map((id) => (stream.stopped ? "" : stream.push(id)));
    return [...pieces, stream.finish()].filter(Boolean);
  };
  assert.deepEqual(streamed("ж🙂語<|im_start|>!", []), ["ж", "🙂", "語", "!"]);
  assert.deepEqual(streamed("XYXYZQ", ["XYZ"]), ["XY"]);
  assert.deepEqual(streamed("QXY", ["XYZ"]), ["Q", "XY"]);
  assert.deepEqual(streamed("Q🙂🙃Z", ["🙃"]), ["Q", "🙂"]);
});

test("a chat computes only what its context lacks, and gets the same text", async (t) => {
  const { Sampler } = (await import("../pkg/engine.js")).engine();
  const step = t.mock.method(Sampler.prototype, "next");
  // With a clock that races, each call does one step of the graph.
  let time = performance.now();
  t.mock.method(performance, "now", () => {
    time += 20;
    return time;
  });
  const stepsOf = async (messages) => {
    step.mock.resetCalls();
    return [await textOf(lm.generate(messages, { maxTokens: 1, topK: 50, seed: 1 })), step.mock.callCount()];
  };
  const opening = [
    { role: "user", content: "the river ".repeat(80) },
    { role: "assistant", content: "Yes." },
  ];
  const longer = [...opening, { role: "user", content: "Again?" }];
  lm.reset();
  const [text, fresh] = await stepsOf(longer);
  await stepsOf(opening);
  const [again, oneChunk] = [await stepsOf(longer), (await stepsOf([opening[1]]))[1]];
  assert.deepEqual(again, [text, oneChunk]);
  assert.ok(fresh > oneChunk);

  await reply({ maxTokens: 3 });
  const continued = take(lm.forward([9]));
  lm.reset();
  assertClose(continued, take(lm.forward([...lm.encode(chat), ...greedy.ids.slice(0, 3), 9])));
});

test("overlapping calls queue, and break, abort and reset each let the next one run", async () => {
  const [whole, other] = [await reply(), await textOf(lm.generate("The", { maxTokens: 9 }))];
  const messages = [...chat];
  const calls = [lm.generate("The", { maxTokens: 9 }), lm.generate(messages, { maxTokens: 24 })].map(textOf);
  messages.pop();
  assert.deepEqual(await Promise.all(calls), [other, whole]);

  for await (const _ of lm.generate(chat)) {
    assert.throws(() => lm.forward([1]), failure("value", /generate\(\) is using/));
    break;
  }
  assert.equal(await reply(), whole);

  const [running, waiting] = [new AbortController(), new AbortController()];
  const suspended = lm.generate(chat, { signal: running.signal })[Symbol.asyncIterator]();
  await suspended.next();
  const [cancelled, last] = [reply({ signal: waiting.signal }), reply()];
  waiting.abort("while waiting");
  await assert.rejects(cancelled, (reason) => reason === "while waiting");
  running.abort("while running");
  assert.equal(await last, whole);
  await assert.rejects(suspended.next(), (reason) => reason === "while running");

  const abandoned = lm.generate(chat)[Symbol.asyncIterator]();
  await abandoned.next();
  lm.reset();
  assert.equal(await reply(), whole);
  await assert.rejects(abandoned.next(), failure("value", /reset/));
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
