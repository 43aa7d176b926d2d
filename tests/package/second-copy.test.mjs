import assert from "node:assert/strict";
import { cpSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { root } from "../../scripts/lib/run.mjs";
import { assertFails, assertTensor } from "../oracle/expect.mjs";
import { cat, keep, saveSafetensors, Tensor, tensor } from "../support/library.mjs";

test("a tensor from a second copy of the library is named as such", async (t) => {
  const folder = mkdtempSync(join(tmpdir(), "second-copy-"));
  t.after(() => rmSync(folder, { recursive: true }));
  cpSync(join(root, "pkg"), folder, { recursive: true });
  const other = await import(pathToFileURL(join(folder, "index.js")));
  await other.init();
  const [own, foreign] = [tensor([1, 0]), other.tensor([1, 0])];
  for (const call of [
    () => own.add(foreign),
    () => own.matmul(foreign),
    () => own.indexSelect(0, foreign),
    () => own.at(foreign),
    () => own.sum(0, { out: foreign }),
    () => cat([own, foreign]),
    () => tensor(foreign),
    () => keep(foreign),
    () => saveSafetensors({ foreign }),
    () => foreign.add(own),
  ])
    assertFails(call, "value", /second copy of tensorlet/);
  assertTensor(tensor(foreign.toObject()), "float32", [1, 0]);
  assert.doesNotMatch(assertFails(() => own.add(Object.create(Tensor.prototype)), "value").message, /second copy/);
});
