import { existsSync } from "node:fs";
import { join } from "node:path";
import { pythonWith } from "../../../scripts/lib/python.mjs";
import { cache, run } from "../../../scripts/lib/run.mjs";

const PACKAGES = ["onnx==1.24.0", "numpy==2.4.6", "ml_dtypes==0.7.0"];

/** The folder of ONNX's own tests of its operators, which are generated once. */
export async function nodeTestsFolder() {
  const folder = join(cache, `node-tests-${PACKAGES[0].replace("==", "-")}`);
  if (!existsSync(join(folder, "index.json"))) {
    await run(await pythonWith("onnx-nodes", PACKAGES), ["-B", "scripts/oracle/onnx_node_tests.py", folder]);
  }
  return folder;
}
