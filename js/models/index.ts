// The entry point `tensorlet/models`: ready-made models that take and give text.

export { clearModelCache } from "../files/storage.js";
export type { Progress } from "../files/transfer.js";
export { Classifier, type ClassifierOptions, type LabelScore } from "./classifier.js";
export {
  Embedder,
  type EmbedderOptions,
  type EmbedOptions,
  type PromptOptions,
  type SplitOptions,
} from "./embedder.js";
export type { DownloadOptions, Model } from "./files.js";
export type { GenerateOptions } from "./generate-options.js";
export type { Generation, Logprob } from "./generation.js";
export type { Loader, ModelWorkerOptions } from "./in-worker.js";
export { LanguageModel, type LanguageModelOptions } from "./language-model.js";
export { TextTokenizer, type TokenizerEncodeOptions } from "./load-tokenizer.js";
export * from "./loaders.js";
export type { JsonSchema, Message, Tool, ToolCall, ToolChoice } from "./messages.js";
export type { ModelOptions } from "./network.js";
export type { PickedFolder } from "./picked-folder.js";
export type { ChatOptions, Prompt } from "./prompts.js";
export type { InWorker } from "./remote-model.js";
export { type Ranked, Reranker } from "./reranker.js";
export type { BatchOptions, Long } from "./text-network.js";
export { setTextWasm, type TextWasmName, type TextWasmSources } from "./text-wasm.js";
