// Key/value caches that stay in wasm between runs. Their expected contents are the rows that were fed, in order.
import assert from "node:assert/strict";
import { test } from "node:test";
import { memory } from "./support/library.mjs";
import { failure } from "./support/models.mjs";
import { model, node } from "./support/onnx.mjs";
import { assertFrees, float32, InferenceSession, sessionFor } from "./support/onnx-session.mjs";

const [HEADS, SIZE] = [2, 8];
const ROWS = ["float32", [1, HEADS, "rows", SIZE]];
const DECODER = model({
  opset: 23,
  nodes: [node("Attention", ["x", "x", "x", "", "pastKeys", "pastValues"], ["y", "keys", "values"])],
  inputs: { x: ROWS, pastKeys: ROWS, pastValues: ROWS },
  outputs: { y: ROWS, keys: ROWS, values: ROWS },
});

/** A row for each token in each head. */
function rowsOf(tokens) {
  const row = (head, token) => Array.from({ length: SIZE }, (_, i) => Math.sin(token + head * 0.3 + i));
  const values = Array.from({ length: HEADS }, (_, head) => tokens.map((token) => row(head, token)));
  return float32(values.flat(2), [1, HEADS, tokens.length, SIZE]);
}

const pastOf = (tokens) => ({ keys: rowsOf(tokens), values: rowsOf(tokens) });
const step = (session, { keys, values }, token) =>
  session.run({ x: rowsOf([token]), pastKeys: keys, pastValues: values });
const range = (count, start = 0) => Array.from({ length: count }, (_, i) => start + i);
const assertHolds = (cache, tokens) => assert.deepEqual({ ...cache }, { ...rowsOf(tokens) });

/** The outputs of each step. */
async function converse(session, tokens) {
  const history = [];
  for (const token of tokens) history.push(await step(session, history.at(-1) ?? pastOf([]), token));
  return history;
}

test("a cache stays in wasm, and every earlier output keeps its rows, also after release", async () => {
  await assertFrees(async () => {
    const session = await InferenceSession.create(DECODER);
    const { tensors } = memory();
    const history = await converse(session, range(300));
    assert.equal(memory().tensors - tensors, 2, "only the keys and values that are still growing are in wasm");
    assert.deepEqual(history[299].y, (await step(session, pastOf(range(299)), 299)).y);
    for (const count of [1, 70, 290, 300]) assertHolds(history[count - 1].keys, range(count));
    await session.release();
    for (const count of [1, 70, 290, 300]) assertHolds(history[count - 1].values, range(count));
  });
});

test("conversations that are dropped do not pile up", async (t) => {
  const session = await sessionFor(t, DECODER);
  const first = await converse(session, range(3));
  for (let i = 0; i < 5; i++) await converse(session, range(3));
  await assertFrees(async () => {
    for (let i = 0; i < 200; i++) await converse(session, range(3, i));
  });
  assertHolds((await step(session, first[2], 9)).keys, [0, 1, 2, 9]);
});

test("2,000 tokens hold only their cache, and 10,000 runs do not grow the heap", async (t) => {
  const session = await sessionFor(t, DECODER);
  const x = rowsOf([1]);
  let last = await step(session, pastOf([]), 0);
  const before = memory();
  for (let i = 1; i < 2000; i++) last = await session.run({ x, pastKeys: last.keys, pastValues: last.values });
  const live = 4 * (last.keys.size + last.values.size);
  assert.ok(memory().bytes - before.bytes <= 1.3 * live);
  const { keys, values } = pastOf([1, 2]);
  const { heapBytes } = memory();
  for (let i = 0; i < 10_000; i++) await session.run({ x, pastKeys: keys, pastValues: values });
  assert.equal(memory().heapBytes, heapBytes);
});

test("a history can fork, at its end or earlier, and in overlapping runs", async (t) => {
  const session = await sessionFor(t, DECODER);
  const history = await converse(session, range(5));
  const [a, b, c] = await Promise.all([
    step(session, history[4], 7),
    step(session, history[4], 8),
    step(session, history[1], 9),
  ]);
  assertHolds(a.keys, [0, 1, 2, 3, 4, 7]);
  assertHolds((await step(session, b, 6)).keys, [0, 1, 2, 3, 4, 8, 6]);
  assertHolds(c.values, [0, 1, 9]);
  assertHolds(history[4].values, range(5));
});

test("what the caller writes to a cache's data or dims is what the next run gets", async (t) => {
  const session = await sessionFor(t, DECODER);
  const [earlier, last] = await converse(session, [1, 2]);
  last.keys.data.set(rowsOf([5, 6]).data);
  assertHolds((await step(session, last, 3)).keys, [5, 6, 3]);
  assertHolds(earlier.keys, [1]);
  earlier.values.dims = [1, 1, HEADS, SIZE];
  await assert.rejects(step(session, earlier, 3), failure("shape", /pastValues/));
});

test("another session takes a cache, and dispose frees it", async (t) => {
  const [one, other] = [await sessionFor(t, DECODER), await sessionFor(t, DECODER)];
  await assertFrees(async () => {
    const first = await step(one, pastOf([1]), 2);
    const second = await step(other, first, 3);
    for (const cache of [first.keys, first.values, second.values]) cache.dispose();
    assertHolds(second.keys, [1, 2, 3]);
  });
});
