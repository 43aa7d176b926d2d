// Rewrites the pages of docs/ that are made from the built package: npm run docs
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import * as library from "../../pkg/index.js";
import { root } from "../lib/run.mjs";
import { dtypesPage } from "./dtypes.mjs";
import { onnxDropInPage } from "./onnx-operators.mjs";
import { referencePage } from "./reference.mjs";

await library.init();
writeFileSync(join(root, "docs/api.md"), referencePage());
writeFileSync(join(root, "docs/dtypes.md"), await dtypesPage(library));
writeFileSync(join(root, "docs/onnx-drop-in.md"), onnxDropInPage());
