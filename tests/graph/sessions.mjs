// Running small ONNX models, with the passes on and off.
import assert from "node:assert/strict";
import "../support/library.mjs";
import { InferenceSession, Tensor } from "../../pkg/onnx/index.js";

export { InferenceSession, Tensor };

const count = (dims) => dims.reduce((all, size) => all * size, 1);

/** Seeded values from -1 to 1. */
export const noise = (random, dims) => Float32Array.from({ length: count(dims) }, () => 2 * random.float() - 1);
export const noiseTensor = (random, dims) => new Tensor("float32", noise(random, dims), dims);

/** The outputs for each of some feeds, and the operators that ran for the first. */
export async function runAll(bytes, feedsList, graphOptimizationLevel = "all") {
  const session = await InferenceSession.create(bytes, { graphOptimizationLevel });
  try {
    const results = [];
    for (const feeds of feedsList) results.push(await session.run(feeds));
    const operators = (await session.profile(feedsList[0])).map((step) => step.operator);
    return { results, operators };
  } finally {
    await session.release();
  }
}

/** No element is further off than `tolerance` times the largest that is expected, or than `tolerance`. */
export function assertNear(actual, expected, tolerance, label = "") {
  assert.equal(actual.length, expected.length, label);
  const limit = tolerance * Array.from(expected).reduce((most, value) => Math.max(most, Math.abs(Number(value))), 1);
  const at = Array.from(expected).findIndex(
    (value, index) => !(Math.abs(Number(actual[index]) - Number(value)) <= limit),
  );
  assert.equal(at, -1, `${label}: element ${at} is ${actual[at]}, not ${expected[at]}`);
}

/** Checks that the passes change no result, and gives the operators that are left. */
export async function assertUnchanged(bytes, feedsList, tolerance = 1e-5, label = "") {
  const [plain, optimized] = [await runAll(bytes, feedsList, "disabled"), await runAll(bytes, feedsList)];
  plain.results.forEach((outputs, run) => {
    for (const [name, { type, dims, data }] of Object.entries(outputs)) {
      const other = optimized.results[run][name];
      assert.deepEqual([other.type, other.dims], [type, dims], `${label} ${name}`);
      assertNear(other.data, data, tolerance, `${label} ${name}`);
    }
  });
  return optimized.operators;
}
