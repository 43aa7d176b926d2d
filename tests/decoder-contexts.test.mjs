// Any number of contexts share one model, and parts of their caches, without disturbing each other.
import assert from "node:assert/strict";
import { test } from "node:test";
import { Random } from "./oracle/random.mjs";
import { contextMaker, logitsOf } from "./support/decoder.mjs";
import { memory } from "./support/library.mjs";
import { assertClose, floats, readJson, take, tinyModel } from "./support/models.mjs";

const { ids, logits } = readJson(tinyModel("expected.json")).decoders.qwen3;

test("contexts that are forked, cut and stepped in any order give the logits of their own tokens", async (t) => {
  const newContext = await contextMaker(t, tinyModel("qwen3"));
  const [before, random] = [memory().bytes, new Random(1)];
  const below = (limit) => random.int(0, limit - 1);
  // Every context holds a start of the known text, and then perhaps tokens of its own.
  const all = [{ context: newContext(), known: 0 }];
  for (let round = 0; round < 400; round++) {
    const own = random.pick(all);
    const { context } = own;
    const action = random.pick(["fork", "cut", "stray", "step", "step", "step", "check"]);
    const length = below(context.length + 1);
    if (action === "fork") {
      all.push({ context: context.fork(length), known: Math.min(own.known, length) });
      if (all.length > 5) all.splice(below(all.length), 1)[0].context.free();
    } else if (action === "cut") {
      context.truncate(length);
      own.known = Math.min(own.known, length);
    } else if (action === "stray" && context.length < 400) {
      context.push([Array.from({ length: 1 + below(9) }, () => below(320))]);
    } else if (action === "step" && context.length > 0) {
      // With no time to spend, each call does one step of the graph.
      for (let steps = below(14); steps > 0; steps--) context.advance(0)?.dispose();
    } else if (action === "check") {
      assert.ok(context.shared([ids]) >= own.known);
      own.known = random.pick([1, 7, 8, 300]);
      context.replace([ids.slice(0, own.known)]);
      assertClose(take(logitsOf(context)), floats(logits[own.known]), 1e-4);
    }
  }
  for (const { context } of all) context.free();
  assert.equal(memory().bytes, before);
});

test("a fork shares its cache until both go on, and a context that goes back reuses its own", async (t) => {
  const first = (await contextMaker(t, tinyModel("qwen3")))();
  take(first.forward([ids.slice(0, 200)]));
  const [alone, { bytes }] = [memory().bytes, first];
  const second = first.fork(200);
  take(second.forward([[1]]));
  assert.ok(memory().bytes - alone < bytes / 10);
  take(first.forward([[2]]));
  assert.ok(memory().bytes - alone >= bytes);
  second.free();

  const kept = first.bytes;
  first.truncate(7);
  assertClose(take(first.forward([[ids[7]]])), floats(logits[8]), 1e-4);
  assert.equal(first.bytes, kept);
  first.free();
});
