// The loaders as users get them, with the option `worker`.
import * as classifier from "./classifier.js";
import * as embedder from "./embedder.js";
import type { ModelOptions } from "./files.js";
import { type Loader, withWorker } from "./in-worker.js";
import * as languageModel from "./language-model.js";
import * as tokenizer from "./load-tokenizer.js";
import type { LoadOptions } from "./network.js";
import * as reranker from "./reranker.js";

/** Loads a sentence-transformers model, from a Hugging Face id or a folder laid out like one. */
export const loadEmbedder: Loader<embedder.Embedder, embedder.EmbedderOptions> = /* @__PURE__ */ withWorker(
  "loadEmbedder",
  embedder.loadEmbedder,
);

/** Loads a cross-encoder, from a Hugging Face id or a folder laid out like one. */
export const loadReranker: Loader<reranker.Reranker, LoadOptions> = /* @__PURE__ */ withWorker(
  "loadReranker",
  reranker.loadReranker,
);

/** Loads a sequence classifier, from a Hugging Face id or a folder laid out like one. */
export const loadClassifier: Loader<classifier.Classifier, classifier.ClassifierOptions> = /* @__PURE__ */ withWorker(
  "loadClassifier",
  classifier.loadClassifier,
);

/** Loads a model that generates text, from a Hugging Face id, a folder laid out like one, or a GGUF file. */
export const loadLanguageModel: Loader<languageModel.LanguageModel, languageModel.LanguageModelOptions> =
  /* @__PURE__ */ withWorker("loadLanguageModel", languageModel.loadLanguageModel);

/** Loads only a model's tokenizer, from a Hugging Face id, a folder laid out like one, or a GGUF file. */
export const loadTokenizer: Loader<tokenizer.TextTokenizer, ModelOptions> = /* @__PURE__ */ withWorker(
  "loadTokenizer",
  tokenizer.loadTokenizer,
);
