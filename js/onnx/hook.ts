/**
 * Makes a prebundled transformers.js, which no alias can reach, use this runtime. Import it before transformers.js.
 * @module
 */
import * as api from "./index.js";

Object.assign(globalThis, { [Symbol.for("onnxruntime")]: api });
