// The package's main entry point: tensors, their operations, and weight files.

export { type ErrorCode, TensorError } from "./errors.js";
export * from "./files/index.js";
export * from "./generated/operators.js";
export type { WasmSource } from "./init/compile.js";
export { type InitOptions, type InitResult, init, initSync } from "./init.js";
export { keep, scope } from "./scope.js";
export { Tensor } from "./tensor.js";
export type * from "./types.js";
