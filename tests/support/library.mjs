// The built package, started. TENSORLET_RELAXED=0 keeps to SIMD128 where the engine has more, and TENSORLET_THREADS=N
// asks for N threads. TENSORLET_WASM names a wasm file to use instead of the package's.
import { readFileSync } from "node:fs";
import { init } from "../../pkg/index.js";

export const initOptions = {
  relaxedSimd: process.env.TENSORLET_RELAXED !== "0",
  threads: Number(process.env.TENSORLET_THREADS ?? 1),
  wasm: process.env.TENSORLET_WASM && readFileSync(process.env.TENSORLET_WASM),
};

/** `{ relaxedSimd, threads }` of the build under test. */
export const build = await init(initOptions);

export * from "../../pkg/index.js";
