// The loaders that make a model on the thread that calls them. js/models/loaders.ts gives each the option `worker`.
import { loadClassifier } from "./classifier.js";
import { loadEmbedder } from "./embedder.js";
import { loadLanguageModel } from "./language-model.js";
import { loadTokenizer } from "./load-tokenizer.js";
import { loadReranker } from "./reranker.js";

/** @internal */
export const LOCAL_LOADERS = { loadEmbedder, loadReranker, loadClassifier, loadLanguageModel, loadTokenizer };

/** @internal */
export type LoaderName = keyof typeof LOCAL_LOADERS;
