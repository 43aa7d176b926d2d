// Runs the docs' own lines against transformers' WhisperFeatureExtractor (scripts/oracle/examples.py).
import assert from "node:assert/strict";
import { test } from "node:test";
import { runExample } from "./support/examples.mjs";
import { loadWeights, scope } from "./support/library.mjs";

const { logMel } = await runExample("docs/signals.md", ["logMel"]);
const { tensors } = await loadWeights(new URL("./fixtures/log-mel.npz", import.meta.url));

for (const [name, seconds] of Object.entries({ short: 1, long: 31 })) {
  test(`the log-mel features of ${seconds} s of sound are Whisper's`, (t) => {
    scope(() => {
      const features = logMel(tensors.get("audio").repeat([seconds]).div(32768).data());
      assert.deepEqual([features.shape, features.dtype], [[80, 3000], "float32"]);
      const error = features.indexSelect(1, tensors.get("frames")).sub(tensors.get(name)).abs().max().item();
      t.diagnostic(`the largest error is ${error}`);
      assert.ok(error < 1e-4);
    });
  });
}
