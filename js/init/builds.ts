// The four wasm builds, with or without relaxed SIMD and shared memory: where each is, and how to tell them apart.

import { locate } from "./locate.js";

/** What sets the four wasm builds apart. */
export interface Build {
  relaxedSimd: boolean;
  sharedMemory: boolean;
}

/** Each URL is spelled out, because that is the form that bundlers follow. */
const FILES = {
  plain: () => new URL("../tensorlet-plain.wasm", import.meta.url),
  relaxed: () => new URL("../tensorlet-relaxed.wasm", import.meta.url),
  shared: () => new URL("../tensorlet-shared.wasm", import.meta.url),
  "relaxed-shared": () => new URL("../tensorlet-relaxed-shared.wasm", import.meta.url),
};

export function urlOf({ relaxedSimd, sharedMemory }: Build): URL | string {
  const [single, shared] = relaxedSimd ? (["relaxed", "relaxed-shared"] as const) : (["plain", "shared"] as const);
  const name = sharedMemory ? shared : single;
  return locate(`tensorlet-${name}.wasm`, FILES[name]);
}

/** Reads the list of features that the compiler left in the module. */
export function buildOf(module: WebAssembly.Module): Build {
  const features = new TextDecoder().decode(WebAssembly.Module.customSections(module, "target_features")[0]);
  return { relaxedSimd: features.includes("relaxed-simd"), sharedMemory: features.includes("atomics") };
}

/** Validates `(module (func (param v128) (result v128) local.get 0 local.get 0 i8x16.relaxed_swizzle))`. */
export function engineHasRelaxedSimd(): boolean {
  const header = [0, 97, 115, 109, 1, 0, 0, 0];
  const types = [1, 6, 1, 96, 1, 123, 1, 123];
  const functions = [3, 2, 1, 0];
  const code = [10, 11, 1, 9, 0, 32, 0, 32, 0, 253, 128, 2, 11];
  return WebAssembly.validate(new Uint8Array([...header, ...types, ...functions, ...code]));
}
