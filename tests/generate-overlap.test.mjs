// Several generations on one model: what they share, and what they leave behind.
import assert from "node:assert/strict";
import { test } from "node:test";
import { engine } from "../pkg/engine.js";
import { TensorError } from "../pkg/index.js";
import { loadChanged } from "./support/chats.mjs";
import { memory } from "./support/library.mjs";
import { assertClose, failure, readJson, take, textOf, tinyModel } from "./support/models.mjs";

const { chat, decoders } = readJson(tinyModel("expected.json"));
const SAMPLED = { maxTokens: 12, temperature: 1, seed: 3, logitBias: { 2: Number.NEGATIVE_INFINITY } };
const promptOf = (number, length = 30) => [3 + (number % 300), 3 + Math.floor(number / 300), ...Array(length).fill(70)];

/** Reads one piece. `rest` reads on, and gives the whole text. */
async function paused(generation) {
  const { value } = await generation[Symbol.asyncIterator]().next();
  return { rest: async () => value + (await textOf(generation)) };
}

test("a chat computes only what is new, even after many side requests", async (t) => {
  const lm = await loadChanged(t, {});
  const opening = [{ role: "user", content: "the river ".repeat(80) }];
  const longer = [...opening, { role: "assistant", content: "Yes." }, { role: "user", content: "Again?" }];
  const fresh = await textOf(lm.generate(longer, SAMPLED));
  lm.reset();
  await textOf(lm.generate(opening, SAMPLED));
  for (let side = 0; side < 40; side++) await textOf(lm.generate([{ role: "user", content: `${side}?` }], SAMPLED));
  const { prototype } = engine().DecoderContext;
  const { replace } = prototype;
  const kept = [];
  t.mock.method(prototype, "replace", function (list) {
    kept.push(this.shared(list));
    return replace.call(this, list);
  });
  assert.equal(await textOf(lm.generate(longer, SAMPLED)), fresh);
  assert.equal(kept.length, 1);
  assert.ok(kept[0] >= lm.encode(opening).length, `${kept}`);
});

test("forward goes on from the last generation that ended, whatever is paused", async (t) => {
  const lm = await loadChanged(t, {});
  const expected = take(lm.forward([...lm.encode(chat), ...decoders.llama3.greedy.ids.slice(0, 3), 9]));
  await textOf(lm.generate(chat, { maxTokens: 3 }));
  await paused(lm.generate(chat, SAMPLED));
  assertClose(take(lm.forward([9])), expected);
});

test("overlapping generations give the texts that they give alone", async (t) => {
  const lm = await loadChanged(t, {});
  const prompts = Array.from({ length: 12 }, (_, index) => [...promptOf(index % 3), 3 + index]);
  const alone = [];
  for (const prompt of prompts) alone.push(await textOf(lm.generate(prompt, SAMPLED)));
  const together = prompts.map((prompt) => lm.generate(prompt, SAMPLED));
  prompts[1].pop();
  assert.deepEqual(await Promise.all(together.map(textOf)), alone);

  let outer = "";
  for await (const piece of lm.generate(prompts[0], SAMPLED)) {
    outer += piece;
    assert.equal(await textOf(lm.generate(prompts[3], SAMPLED)), alone[3]);
  }
  assert.equal(outer, alone[0]);
});

test("abandoned generations block nothing, take bounded memory, and can still be finished", async (t) => {
  const lm = await loadChanged(t, {});
  const whole = await textOf(lm.generate(promptOf(0), SAMPLED));
  lm.reset();
  const [empty, first] = [memory().bytes, await paused(lm.generate(promptOf(0), SAMPLED))];
  const taken = [];
  for (let number = 1; number <= 240; number++) {
    await paused(lm.generate(promptOf(number), SAMPLED));
    if (number % 80 === 0) taken.push(memory().bytes - empty);
  }
  assert.ok(taken[2] <= 1.1 * taken[0], `${taken}`);
  assert.equal(await first.rest(), whole);
  lm.reset();
  assert.equal(memory().bytes, empty);
});

test("an abort, reset and dispose each fail a paused generation", async (t) => {
  const [lm, controller] = [await loadChanged(t, {}), new AbortController()];
  for (const [end, error] of [
    [() => controller.abort("enough"), (reason) => reason === "enough"],
    [() => lm.reset(), failure("value", /reset/)],
    [() => lm.dispose(), failure("disposed")],
  ]) {
    const signal = controller.signal.aborted ? undefined : controller.signal;
    const { rest } = await paused(lm.generate(chat, { ...SAMPLED, signal }));
    end();
    await assert.rejects(rest(), error);
  }
});

test("short of memory, a generation frees idle contexts, and if it fails, all that it took", async (t) => {
  const lm = await loadChanged(t, {});
  const whole = await textOf(lm.generate(promptOf(1), SAMPLED));
  lm.reset();
  const empty = memory().bytes;
  const { prototype } = engine().DecoderContext;
  const { replace } = prototype;
  await textOf(lm.generate(promptOf(1), SAMPLED));
  // Room for one context.
  let limit = memory().bytes;
  t.mock.method(prototype, "replace", function (list) {
    replace.call(this, list);
    take(this.advance(1e6));
    if (memory().bytes <= limit + 0.5 * (limit - empty)) return;
    this.truncate(0);
    throw new TensorError("memory", "", "out of memory");
  });
  const together = [2, 3, 1].map((number) => textOf(lm.generate(promptOf(number), SAMPLED)));
  assert.equal((await Promise.all(together))[2], whole);
  limit = empty;
  await assert.rejects(textOf(lm.generate(promptOf(4), SAMPLED)), failure("memory"));
  assert.equal(memory().bytes, empty);
});
