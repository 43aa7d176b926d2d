// `Classifier`: gives a text a score for each of a model's labels.

import { readOptions } from "../options.js";
import { scope } from "../scope.js";
import { DISPOSE, type Tensor } from "../tensor.js";
import { readBert } from "./bert-files.js";
import type { Config } from "./config.js";
import { type Model, withModelFiles } from "./files.js";
import { calling, LOAD_OPTIONS, type ModelOptions, takeTurn } from "./network.js";
import {
  BATCH_OPTIONS,
  type BatchOptions,
  type Long,
  matrixOf,
  meanByTokens,
  type Row,
  type TextNetwork,
  textsOf,
} from "./text-network.js";

export interface ClassifierOptions extends ModelOptions {
  /** What becomes of a text past `maxTokens`. Default: "error". */
  long?: Long | undefined;
}

export interface LabelScore {
  label: string;
  score: number;
}

/** @internal */
export const CLASSIFIER_OPTIONS = [...LOAD_OPTIONS, "long"] as const;

type ToScores = (logits: Tensor) => Tensor;

/** What transformers' text-classification pipeline makes of the logits. */
function scoringOf(config: Config, labels: number): ToScores {
  const type = config.get("problem_type");
  if (type === "regression") return (logits) => logits;
  if (type === "multi_label_classification" || labels === 1) return (logits) => logits.sigmoid();
  return (logits) => logits.softmax(1);
}

export interface Classifier {
  /** `dispose`, for `using` declarations. */
  [Symbol.dispose](): void;
}

/** Gives texts a score for each label. Make one with `loadClassifier`. */
// biome-ignore lint/suspicious/noUnsafeDeclarationMerging: the method is installed below.
export class Classifier {
  readonly #network: TextNetwork;
  readonly #labels: readonly string[];
  readonly #toScores: ToScores;

  /** @internal */
  constructor(network: TextNetwork, labels: string[], toScores: ToScores) {
    this.#network = network;
    this.#labels = Object.freeze(labels);
    this.#toScores = toScores;
  }

  /** In the model's own order. */
  get labels(): readonly string[] {
    return this.#labels;
  }

  /** The most tokens of a text, with the special tokens around it. */
  get maxTokens(): number {
    return this.#network.description.maxTokens;
  }

  /** For each text, every label with its score, best first. One string counts as a list of one. Overlapping calls queue. */
  async classify(texts: string | readonly string[], options?: BatchOptions): Promise<LabelScore[][]> {
    const op = "classify";
    const rows = await this.#network.runTexts(op, textsOf(op, texts), "", readOptions(op, options, BATCH_OPTIONS));
    const results: LabelScore[][] = [];
    for (const own of rows) {
      await takeTurn();
      results.push(calling(op, () => this.#labelled(own)));
    }
    return results;
  }

  #labelled(rows: Row[]): LabelScore[] {
    const logits = rows.map((row) => row.values);
    const scores = scope(() => meanByTokens(this.#toScores(matrixOf(logits, this.#labels.length)), rows).data());
    return this.#labels.map((label, id) => ({ label, score: scores[id] as number })).sort((a, b) => b.score - a.score);
  }

  /** Frees the weights. Calls that are under way fail, and a second call does nothing. */
  dispose(): void {
    this.#network.dispose("classify");
  }
}

Classifier.prototype[DISPOSE] = Classifier.prototype.dispose;

/** Loads a sequence classifier of the BERT family, from a Hugging Face id or a folder laid out like one. */
export async function loadClassifier(model: Model, options?: ClassifierOptions): Promise<Classifier> {
  const op = "loadClassifier";
  const given = readOptions(op, options, CLASSIFIER_OPTIONS);
  return withModelFiles(op, model, given, async (files) => {
    const { network, config, labels } = await readBert(op, files, given);
    return new Classifier(network, labels, scoringOf(config, labels.length));
  });
}
