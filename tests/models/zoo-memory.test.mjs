// The size of wasm's memory after each model of the zoo has loaded and run, in a process of its own.
import assert from "node:assert/strict";
import { statSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { inFreshProcess } from "../support/fresh.mjs";
import { CASES } from "./zoo/cases.mjs";
import { zooWith } from "./zoo/files.mjs";

const zoo = await zooWith(CASES.map(({ model }) => model));
const sizeOf = (path) => statSync(path, { throwIfNoEntry: false })?.size ?? 0;

async function measure({ init, memory }, { path, feeds }) {
  const { InferenceSession, Tensor } = await import("tensorlet/onnx");
  const { feedsOf } = await import(`${process.cwd()}/tests/models/zoo/feeds.mjs`);
  await init({ threads: 1 });
  const session = await InferenceSession.create(path);
  const [idle, now] = [memory().bytes, performance.now.bind(performance)];
  let activations = 0;
  // A run reads the clock between its steps.
  performance.now = () => {
    activations = Math.max(activations, memory().bytes - idle);
    return now();
  };
  await session.run(feedsOf(feeds, Tensor));
  return { heapBytes: memory().heapBytes, activations };
}

for (const { name, file, feeds } of new Map(CASES.toReversed().map((each) => [each.file, each])).values()) {
  test(`${name} takes at most 1.25 times its weights, its activations and 48 MB`, async (t) => {
    const path = join(zoo, file);
    const { heapBytes, activations } = await inFreshProcess(measure, { path, feeds });
    const limit = 1.25 * (sizeOf(path) + sizeOf(`${path}.data`)) + activations + 48e6;
    t.diagnostic(`${Math.round((100 * heapBytes) / limit)}% of ${Math.round(limit / 1e6)} MB`);
    assert.ok(heapBytes <= limit, `the heap has ${heapBytes} bytes, over ${limit}`);
  });
}
