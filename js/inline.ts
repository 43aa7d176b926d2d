/**
 * The main entry with the plain wasm build inside the script, for tools that cannot follow a wasm URL.
 * It runs on one thread and without relaxed SIMD.
 * @module
 */
import base64 from "./generated/plain-base64.js";
import { fromBase64 } from "./init/compile.js";
import { setDefaultWasm } from "./init.js";

setDefaultWasm(() => fromBase64(base64));

export * from "./index.js";
