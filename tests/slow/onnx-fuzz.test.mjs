// Mutated models through `create` and `run`: each gives outputs or a TensorError, in time, and leaves nothing behind.
// FUZZ_FIRST and FUZZ_MODELS choose other seeds, for instance the one that a failure names.
import assert from "node:assert/strict";
import { once } from "node:events";
import { join } from "node:path";
import { test } from "node:test";
import { Worker } from "node:worker_threads";
import { root } from "../../scripts/lib/run.mjs";
import { nodeTestsFolder } from "./onnx/node-tests.mjs";

const FIRST = Number(process.env.FUZZ_FIRST ?? 0);
const END = FIRST + Number(process.env.FUZZ_MODELS ?? 20_000);
const MAX_FAILURES = 20;
/** A worker that spends between one and two of these on a model hangs. */
const PATIENCE_MILLISECONDS = 30_000;

const folders = [await nodeTestsFolder(), join(root, "tests/fixtures/onnx-operators")];
const counter = () => new Int32Array(new SharedArrayBuffer(4));

/** Works from seed `first` until the end, a trap or a hang. */
async function work(first, progress, failures) {
  progress.seed[0] = first;
  const worker = new Worker(new URL("onnx/worker.mjs", import.meta.url), {
    workerData: { folders, first, end: END, progress },
  });
  worker.on("message", (failure) => failures.push(failure));
  let lastSeed;
  const watchdog = setInterval(() => {
    if (progress.seed[0] === lastSeed) {
      failures.push(`seed ${lastSeed} hangs`);
      clearInterval(watchdog);
      worker.terminate();
    }
    lastSeed = progress.seed[0];
  }, PATIENCE_MILLISECONDS);
  await once(worker, "exit").finally(() => clearInterval(watchdog));
}

test("mutated models never trap, hang or leak", async (t) => {
  const [progress, failures] = [{ seed: counter(), created: counter(), ran: counter() }, []];
  for (let seed = FIRST; seed < END && failures.length < MAX_FAILURES; seed = progress.seed[0] + 1) {
    await work(seed, progress, failures);
  }
  t.diagnostic(`of ${END - FIRST} models, ${progress.created[0]} loaded and ${progress.ran[0]} ran`);
  assert.ok(failures.length === 0, `${failures.length} models failed:\n${failures.join("\n")}`);
  assert.ok(progress.ran[0] >= Math.floor((END - FIRST) / 5), "too few mutants get as far as their operators");
});
