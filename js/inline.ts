/**
 * The main entry with the plain wasm build inside the script, for tools that cannot follow a wasm URL.
 * It runs on one thread and without relaxed SIMD.
 * @module
 */
import base64 from "./generated/plain-base64.js";
import { setDefaultWasm } from "./init.js";

setDefaultWasm(() => {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return bytes;
});

export * from "./index.js";
