/**
 * Runs ONNX models, behind the API of onnxruntime-web.
 * @module
 */
import * as api from "../generated/onnxruntime-common/index.js";

export * from "../generated/onnxruntime-common/index.js";
export type * from "./types.js";
export default api;
