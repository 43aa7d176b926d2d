import assert from "node:assert/strict";
import { test } from "node:test";
import { contextMaker, logitsOf } from "../support/decoder.mjs";
import { memory, scope, zeros } from "../support/library.mjs";
import { assertClose, changedModel, failure, floats, readJson, take, tinyModel } from "../support/models.mjs";

test("a context that runs out of memory frees the room that it took, and goes on from its cached tokens", async (t) => {
  const { ids, logits } = readJson(tinyModel("expected.json")).decoders.qwen3;
  const folder = changedModel(t, "qwen3", { "config.json": { max_position_embeddings: 2 ** 24 } });
  const context = (await contextMaker(t, folder, { context: 2 ** 24 }))();
  take(context.forward([ids.slice(0, 7)]));
  // Each of the four caches would take 1.28 GB, so that the first ones do grow.
  scope(() => context.push([zeros([1e7], { dtype: "int32" })]));
  const before = memory().bytes;
  assert.throws(() => logitsOf(context), failure("memory"));
  assert.ok(memory().bytes <= before);
  assert.equal(context.length, 7);
  assertClose(take(context.forward([[ids[7]]])), floats(logits[8]), 1e-4);
  context.free();
});
