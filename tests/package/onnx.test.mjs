// What `env.wasm` chooses, which takes a process of its own each time.
import assert from "node:assert/strict";
import { availableParallelism } from "node:os";
import { test } from "node:test";
import { inFreshProcess } from "../support/fresh.mjs";

/** Creates two sessions, and gives the number of threads and the warnings. */
async function startWith({ init }, { first, numThreads }) {
  const { InferenceSession, env } = await import("tensorlet/onnx");
  const { ARITHMETIC } = await import("./tests/support/onnx-models.mjs");
  const warnings = [];
  console.warn = (warning) => warnings.push(warning);
  if (first) await init(first);
  Object.assign(env.wasm, { numThreads, wasmPaths: "/onnxruntime/" });
  await Promise.all([InferenceSession.create(ARITHMETIC), InferenceSession.create(ARITHMETIC)]);
  return { threads: (await init()).threads, warnings };
}

test("numThreads defaults to half the cores, up to four", async () => {
  const threads = Math.min(4, Math.ceil(availableParallelism() / 2));
  assert.deepEqual(await inFreshProcess(startWith, {}), { threads, warnings: [] });
  assert.deepEqual(await inFreshProcess(startWith, { numThreads: 3 }), { threads: 3, warnings: [] });
});

test("an earlier init stands, with one warning if numThreads asks for something else", async () => {
  assert.deepEqual(await inFreshProcess(startWith, { first: { threads: 2 } }), { threads: 2, warnings: [] });
  const { threads, warnings } = await inFreshProcess(startWith, { first: {}, numThreads: 2 });
  assert.equal(threads, 1);
  assert.equal(warnings.length, 1);
  assert.match(warnings[0], /numThreads is 2, but 1 will compute/);
});

test("proxy runs sessions in a worker, which lets the process end", () =>
  inFreshProcess(async ({ init, memory, tensor }) => {
    const { InferenceSession, Tensor, env } = await import("tensorlet/onnx");
    const { ARITHMETIC, COUNTER } = await import("./tests/support/onnx-models.mjs");
    env.wasm.proxy = true;
    const reports = [];
    const session = await InferenceSession.create(new Response(ARITHMETIC), {
      onProgress: (each) => reports.push(each),
    });
    assert.equal(reports.at(-1).loaded, ARITHMETIC.length);
    assert.deepEqual(session.inputMetadata[0].shape, ["batch", 2]);
    const x = new Tensor("float32", [1, -2], [1, 2]);
    const running = session.run({ x });
    x.data.fill(7);
    assert.deepEqual((await running).sum, new Tensor("float32", [11, 18], [1, 2]));
    assert.deepEqual([...x.data], [7, 7]);
    assert.throws(() => memory(), { code: "load" }, "this thread has no wasm");

    await init();
    assert.deepEqual([...(await session.run({ x: tensor([[3, 4]]) })).sum.data], [13, 24]);
    assert.ok((await session.profile({ x })).length > 0);
    await assert.rejects(session.run({ x: x.reshape([2]) }), { name: "TensorError", code: "shape", op: "run" });
    await assert.rejects(InferenceSession.create(ARITHMETIC.subarray(0, 20)), { code: "format", op: "create" });
    await assert.rejects(InferenceSession.create(ARITHMETIC, { onProgress: () => assert.fail("own") }), /own/);

    const counter = await InferenceSession.create(COUNTER);
    const feeds = { count: new Tensor("int64", [2 ** 50], []), x: new Tensor("float32", [0]) };
    await assert.rejects(counter.run(feeds, { signal: AbortSignal.timeout(20) }), { name: "TimeoutError" });
    await counter.release();
  }));
