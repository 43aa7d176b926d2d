// Single operators against onnxruntime's recorded results: old opsets, com.microsoft, and inputs with channels last.
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { LEVELS, readCases } from "./support/onnx-cases.mjs";

for (const { name, create, check } of readCases(fileURLToPath(new URL("fixtures/onnx-operators", import.meta.url)))) {
  test(name, async () => {
    for (const level of LEVELS) {
      const session = await create(level);
      await check(session).finally(() => session.release());
    }
  });
}
