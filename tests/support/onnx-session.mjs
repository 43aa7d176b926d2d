// `tensorlet/onnx` on the build under test, and what its tests share.
import assert from "node:assert/strict";
import { InferenceSession, Tensor } from "../../pkg/onnx/index.js";
import { memory } from "./library.mjs";

export * from "../../pkg/onnx/index.js";

export const float32 = (values, dims) => new Tensor("float32", values, dims);

/** A session that is released when the test ends. */
export async function sessionFor(test, source, options) {
  const session = await InferenceSession.create(source, options);
  test.after(() => session.release());
  return session;
}

/** The outputs of one run of a model. */
export async function runOnce(source, feeds = {}, options = {}) {
  const session = await InferenceSession.create(source, options);
  return session.run(feeds).finally(() => session.release());
}

/** Checks that `action` leaves in wasm what was there before. */
export async function assertFrees(action) {
  const usage = () => [memory().tensors, memory().bytes];
  const before = usage();
  await action();
  assert.deepEqual(usage(), before);
}
