// The loaders as users get them, with the option `worker`.
import type { Classifier, ClassifierOptions } from "./classifier.js";
import * as classifier from "./classifier.js";
import type { Embedder, EmbedderOptions } from "./embedder.js";
import * as embedder from "./embedder.js";
import type { DownloadOptions } from "./files.js";
import { type Loader, withWorker } from "./in-worker.js";
import type { LanguageModel, LanguageModelOptions } from "./language-model.js";
import * as languageModel from "./language-model.js";
import type { TextTokenizer } from "./load-tokenizer.js";
import * as tokenizer from "./load-tokenizer.js";
import type { ModelOptions } from "./network.js";
import type { Reranker } from "./reranker.js";
import * as reranker from "./reranker.js";

/** Loads a model that turns texts into vectors, from a Hugging Face id or a folder laid out like one. */
export const loadEmbedder: Loader<Embedder, EmbedderOptions> = /* @__PURE__ */ withWorker(
  "loadEmbedder",
  embedder.loadEmbedder,
);

/** Loads a model that orders texts by how well they answer a query, from a Hugging Face id or a folder laid out like one. */
export const loadReranker: Loader<Reranker, ModelOptions> = /* @__PURE__ */ withWorker(
  "loadReranker",
  reranker.loadReranker,
);

/** Loads a model that gives texts labels, from a Hugging Face id or a folder laid out like one. */
export const loadClassifier: Loader<Classifier, ClassifierOptions> = /* @__PURE__ */ withWorker(
  "loadClassifier",
  classifier.loadClassifier,
);

/** Loads a model that generates text, from a Hugging Face id, a folder laid out like one, or a GGUF file. */
export const loadLanguageModel: Loader<LanguageModel, LanguageModelOptions> = /* @__PURE__ */ withWorker(
  "loadLanguageModel",
  languageModel.loadLanguageModel,
);

/** Loads only a model's tokenizer, from a Hugging Face id, a folder laid out like one, or a GGUF file. */
export const loadTokenizer: Loader<TextTokenizer, DownloadOptions> = /* @__PURE__ */ withWorker(
  "loadTokenizer",
  tokenizer.loadTokenizer,
);
