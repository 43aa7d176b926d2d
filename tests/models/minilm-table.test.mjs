// The installed package on the real embedding table of all-MiniLM-L6-v2, against NumPy (scripts/oracle/minilm_table.py).
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { launchChromium, openPage } from "../support/browser.mjs";
import { serve } from "../support/server.mjs";
import { installTarball } from "../support/tarball.mjs";
import { download } from "./download.mjs";

const numpy = JSON.parse(readFileSync(new URL("../fixtures/models/minilm-table.json", import.meta.url), "utf8"));
const folder = await download("sentence-transformers/all-MiniLM-L6-v2", ["model.safetensors"]);
const project = await installTarball();

/** Runs in the engine under test, so it may use nothing from this file. */
async function work([entry, source]) {
  const { loadWeights, memory } = await import(entry);
  const weights = await loadWeights(source);
  const { bytes, heapBytes } = memory();
  const table = weights.tensors.get("embeddings.word_embeddings.weight");
  const mask = table.gt(0.1);
  const masked = table.maskedFill(mask, 0);
  const reshaped = masked.quantize("q4s").reshape([-1, 96]);
  const packed = masked.quantize("q4s").toPacked().bytes;
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", packed));
  const [exact, restored] = [table.data(), table.quantize("q4s").data()];
  const squares = (value) => exact.reduce((sum, _, i) => sum + value(i) ** 2, 0);
  return {
    overhead: heapBytes - bytes,
    reshapedDtype: reshaped.dtype,
    shape: table.shape,
    sum: table.sum().item(),
    maskedCount: mask.sum().item(),
    maskedSum: masked.sum().item(),
    defaultError: Math.sqrt(squares((i) => restored[i] - exact[i]) / squares((i) => exact[i])),
    packedBytes: packed.length,
    packedSha256: Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join(""),
    packedSum: reshaped.sum().item(),
    columnSums: reshaped.sum(0).toArray(),
    everyThousandthRowSum: reshaped.sum(1).slice(0, 0, undefined, 1000).toArray(),
  };
}

function check(actual) {
  for (const key of ["shape", "maskedCount", "packedBytes", "packedSha256"])
    assert.deepEqual(actual[key], numpy[key], key);
  for (const key of ["sum", "maskedSum", "defaultError", "packedSum", "columnSums", "everyThousandthRowSum"]) {
    const [ours, theirs] = [[actual[key]].flat(), [numpy[key]].flat()];
    const tolerance = 1e-5 * Math.max(...theirs.map(Math.abs));
    assert.equal(ours.length, theirs.length, key);
    for (const [i, value] of theirs.entries())
      assert.ok(Math.abs(ours[i] - value) <= tolerance, `${key}: ${ours[i]} for ${value}`);
  }
  assert.equal(actual.reshapedDtype, "q4s");
  assert.ok(actual.defaultError > 0.08 && actual.defaultError < 0.12);
  assert.ok(actual.overhead < 16e6, `the heap holds ${actual.overhead} bytes beside the 91 MB of weights`);
}

test("MiniLM's table in Node", async () => {
  const input = JSON.stringify(["tensorlet", join(folder, "model.safetensors")]);
  project.write({ "table.mjs": `console.log(JSON.stringify(await (${work})(${input})));` });
  check(JSON.parse(await project.run(process.execPath, ["table.mjs"])));
});

test("MiniLM's table in Chromium", async (t) => {
  const server = await serve({ "/": project.folder, "/model/": folder });
  t.after(server.close);
  const browser = await launchChromium();
  t.after(() => browser.close());
  const page = await openPage(browser, `${server.url}/blank.html`);
  check(await page.evaluate(work, ["/node_modules/tensorlet/index.js", "/model/model.safetensors"]));
});
