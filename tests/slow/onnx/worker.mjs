// Loads and runs one mutated model for each seed. It posts what went wrong, and stops if the instance may have died.
import { parentPort, workerData } from "node:worker_threads";
import { Random } from "../../oracle/random.mjs";
import { memory, TensorError } from "../../support/library.mjs";
import { LEVELS, readCases } from "../../support/onnx-cases.mjs";
import * as ownModels from "../../support/onnx-models.mjs";
import { InferenceSession, Tensor } from "../../support/onnx-session.mjs";
import { dropShapes, mutate, parse, serialize, spoil } from "./mutate.mjs";

/** A mutated loop may never end, which is no fault as long as it can be aborted. */
const RUN_MILLISECONDS = 300;

const { folders, first, end, progress } = workerData;
const own = Object.entries(ownModels).map(([name, file]) => ({ name, file: () => file, feeds: () => ({}) }));
const isUsable = (each) => each.file().length < 50_000 && !each.hasStrings;
const groups = [own, ...folders.map((folder) => readCases(folder).filter(isUsable))];
const externalData = [{ path: "data", data: new Uint8Array(64) }];

function draw(random) {
  const pick = () => random.pick(groups[random.chance(0.05) ? 0 : random.int(1, groups.length - 1)]);
  const [source, donor] = [pick(), pick()];
  const [model, feeds] = [parse(source.file()), source.feeds()];
  if (random.chance()) dropShapes(model);
  for (let count = random.int(0, 3); count > 0; count--) mutate(model, parse(donor.file()), random);
  for (const name of Object.keys(feeds)) {
    if (feeds[name] instanceof Tensor && random.chance(0.2)) feeds[name] = spoil(feeds[name], Tensor, random);
  }
  return { name: source.name, file: serialize(model), feeds, graphOptimizationLevel: random.pick(LEVELS) };
}

async function exercise({ file, feeds, graphOptimizationLevel }) {
  const session = await InferenceSession.create(file, { externalData, graphOptimizationLevel });
  progress.created[0]++;
  try {
    const known = Object.entries(feeds).filter(([name]) => session.inputNames.includes(name));
    await session.run(Object.fromEntries(known), { signal: AbortSignal.timeout(RUN_MILLISECONDS) });
    progress.ran[0]++;
  } finally {
    await session.release();
  }
}

const usage = () => `${memory().tensors} tensors and ${memory().bytes} bytes`;

for (let seed = first; seed < end; seed++) {
  Atomics.store(progress.seed, 0, seed);
  const [mutant, before] = [draw(new Random(seed)), usage()];
  try {
    await exercise(mutant);
  } catch (error) {
    if (error.name !== "TimeoutError" && !(error instanceof TensorError && error.code !== "internal")) {
      parentPort.postMessage(`seed ${seed}, from ${mutant.name}: ${error.stack}`);
      break;
    }
  }
  if (usage() !== before)
    parentPort.postMessage(`seed ${seed}, from ${mutant.name}: it left ${usage()} in use, from ${before}`);
}
