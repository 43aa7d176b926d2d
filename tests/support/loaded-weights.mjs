import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { loadWeights, memory } from "./library.mjs";
import { streamOf } from "./weight-files.mjs";

/** Each tensor's dtype, shape and digest, as the scripts of scripts/oracle record them. It disposes the weights. */
export function describeAll({ tensors, dispose }) {
  const digest = (t) => createHash("sha256").update(t.data()).digest("hex");
  const described = [...tensors].map(([name, t]) => [name, { dtype: t.dtype, shape: t.shape, sha256: digest(t) }]);
  dispose();
  return Object.fromEntries(described);
}

/** Checks that the bytes are refused and nothing leaks, whether or not their size is known beforehand. */
export async function refused(bytes, message, code = "format", options = undefined) {
  const before = memory();
  for (const source of [bytes, streamOf(bytes, 1000)]) {
    await assert.rejects(loadWeights(source, options), { name: "TensorError", op: "loadWeights", code, message });
  }
  assert.ok(memory().tensors <= before.tensors && memory().bytes <= before.bytes);
}
