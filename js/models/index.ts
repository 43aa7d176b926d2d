export { clearModelCache } from "../files/storage.js";
export type { Progress } from "../files/transfer.js";
export { Embedder, loadEmbedder } from "./embedder.js";
export type { Model } from "./files.js";
export type { GenerateOptions } from "./generate-options.js";
export { type Generation, LanguageModel, type LanguageModelOptions, loadLanguageModel } from "./language-model.js";
export type { LoadOptions } from "./network.js";
export type { Message } from "./prompts.js";
