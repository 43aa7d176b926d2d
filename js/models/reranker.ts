// `Reranker`: scores texts by how well they answer a query, reading the query with each text.

import { TensorError } from "../errors.js";
import { readOptions } from "../options.js";
import { DISPOSE } from "../tensor.js";
import { readBert } from "./bert-files.js";
import { type Model, withModelFiles } from "./files.js";
import { LOAD_OPTIONS, type ModelOptions } from "./network.js";
import {
  BATCH_OPTIONS,
  type BatchOptions,
  checkText,
  type TextNetwork,
  type Turn,
  textsOf,
  type Window,
} from "./text-network.js";

/** A text's place in the list that was given, and the model's score for it: the higher, the better. */
export interface Ranked {
  index: number;
  score: number;
}

/** @internal */
export const RERANKER_OPTIONS = LOAD_OPTIONS;

/** Runs of up to `length` tokens that cover `ids`. Each repeats a quarter of the one before, so that a phrase stays whole. */
function* runsOf(ids: number[], length: number): Generator<number[]> {
  for (let start = 0; ; start += length - Math.floor(length / 4)) {
    yield ids.slice(start, start + length);
    if (start + length >= ids.length) return;
  }
}

/** The query stays whole unless it would leave a long text less than a quarter of the `capacity`. */
function* windowsOf(query: number[], text: number[], capacity: number): Generator<Window> {
  const forQuery = Math.min(query.length, capacity - Math.min(text.length, Math.ceil(capacity / 4)));
  for (const first of runsOf(query, forQuery)) {
    for (const second of runsOf(text, capacity - forQuery)) yield [first, second];
  }
}

export interface Reranker {
  /** `dispose`, for `using` declarations. */
  [Symbol.dispose](): void;
}

/** Scores how well texts answer a query, reading each together with it. Make one with `loadReranker`. */
// biome-ignore lint/suspicious/noUnsafeDeclarationMerging: the method is installed below.
export class Reranker {
  readonly #network: TextNetwork;

  /** @internal */
  constructor(network: TextNetwork) {
    this.#network = network;
  }

  /** The most tokens of a query and a text that are read at once. */
  get maxTokens(): number {
    return this.#network.description.maxTokens;
  }

  /** Best first. A pair past `maxTokens` is read in windows, and gets the best one's score. Overlapping calls queue. */
  async rank(query: string, texts: string | readonly string[], options?: BatchOptions): Promise<Ranked[]> {
    const [op, network] = ["rank", this.#network];
    checkText(op, "query", query);
    const { tokenizer, defaultPrompt } = network.description;
    const capacity = network.capacity({ isPair: true });
    if (capacity < 2)
      throw new TensorError("context", op, `the model's ${this.maxTokens} tokens are too few for a pair`);
    let queryIds: number[] | undefined;
    const pairsOf = async (text: string, _: number, takeTurn: Turn) => {
      queryIds ??= await tokenizer.encodeAsync(op, defaultPrompt + query, { takeTurn });
      return windowsOf(queryIds, await tokenizer.encodeAsync(op, text, { takeTurn }), capacity);
    };
    const given = readOptions(op, options, BATCH_OPTIONS);
    const rows = await network.run(op, textsOf(op, texts), given, pairsOf, defaultPrompt);
    const scores = rows.map((own) => own.reduce((best, { values }) => Math.max(best, values[0]), -Infinity));
    return scores.map((score, index) => ({ index, score })).sort((a, b) => b.score - a.score);
  }

  /** Frees the weights. Calls that are under way fail, and a second call does nothing. */
  dispose(): void {
    this.#network.dispose("rank");
  }
}

Reranker.prototype[DISPOSE] = Reranker.prototype.dispose;

/** Loads a cross-encoder of the BERT family, from a Hugging Face id or a folder laid out like one. */
export async function loadReranker(model: Model, options?: ModelOptions): Promise<Reranker> {
  const op = "loadReranker";
  const given = readOptions(op, options, RERANKER_OPTIONS);
  return withModelFiles(op, model, given, async (files) => new Reranker((await readBert(op, files, given)).network));
}
