// Holds the loaded wasm module's exports, so that other modules reach them without importing the code that loads them.

import { TensorError } from "./errors.js";
import type * as glue from "./generated/glue.js";

/** @internal */
export type Engine = typeof glue;

/** The wasm module's exports, once it is loaded. Wherever a tensor exists, it is. @internal */
export let wasm: Engine;

/** @internal */
export function setEngine(loaded: Engine): void {
  wasm = loaded;
}

/** The wasm module's exports, or the error for using `op` too early. @internal */
export function engine(op = "tensorlet"): Engine {
  if (!wasm) throw new TensorError("load", op, "the wasm is not loaded yet; await init() first");
  return wasm;
}
