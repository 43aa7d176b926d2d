// Real ONNX models, made once in the user's cache folder.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { pythonWith } from "../../../scripts/lib/python.mjs";
import { cache, run } from "../../../scripts/lib/run.mjs";

/** What an exporter or a quantizer writes depends on its version. */
const PACKAGES = [
  "onnx==1.24.0",
  "onnxruntime==1.32.0",
  "onnxruntime-genai==0.18.0",
  "onnxscript==0.7.2",
  "optimum-onnx==0.1.0",
  "timm==1.0.32",
  "torch==2.16.0",
  "transformers==4.57.6",
];

/** Makes sure that the models of these names are there, and gives the folder that holds a folder for each. */
export async function zooWith(names) {
  const folder = join(cache, "zoo");
  const missing = [...new Set(names)].filter((name) => !existsSync(join(folder, name, ".done")));
  if (missing.length > 0) {
    const python = process.env.ZOO_PYTHON ?? (await pythonWith("zoo", PACKAGES));
    await run(python, ["scripts/zoo/make.py", folder, ...missing]);
  }
  return folder;
}
