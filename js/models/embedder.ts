// `Embedder`: turns texts into vectors, and cuts long texts into passages that fit the model.

import { TensorError } from "../errors.js";
import { host } from "../host.js";
import { readOptions } from "../options.js";
import { scope } from "../scope.js";
import { DISPOSE, type Tensor } from "../tensor.js";
import { readBert } from "./bert-files.js";
import { type Model, withModelFiles } from "./files.js";
import { calling, LOAD_OPTIONS, type ModelOptions } from "./network.js";
import {
  BATCH_OPTIONS,
  type BatchOptions,
  checkText,
  type Long,
  matrixOf,
  meanByTokens,
  type Row,
  type TextNetwork,
  textsOf,
} from "./text-network.js";

export interface EmbedderOptions extends ModelOptions {
  /** What becomes of a text past `maxTokens`. Default: "error". */
  long?: Long | undefined;
}

export interface PromptOptions {
  /** Goes before each text, in place of the model's default prompt. */
  prompt?: string | undefined;
  /** Chooses one of the prompts in the model's files, such as "query". */
  promptName?: string | undefined;
}

export interface EmbedOptions extends BatchOptions, PromptOptions {}

export interface SplitOptions extends PromptOptions {
  /** Each passage begins with up to this many tokens from the end of the one before. Default: 0. */
  overlap?: number | undefined;
  /** For shorter passages than the model takes. It counts the prompt and the special tokens. */
  maxTokens?: number | undefined;
  signal?: AbortSignal | undefined;
}

/** @internal */
export const EMBEDDER_OPTIONS = [...LOAD_OPTIONS, "long"] as const;
const PROMPT_OPTIONS = ["prompt", "promptName"] as const;

function checkCount(name: string, value: number, least: number, most: number): void {
  if (Number.isInteger(value) && value >= least && value <= most) return;
  const expected = `a whole number of tokens from ${least} to ${most}`;
  throw new TensorError("value", "split", `${name} must be ${expected}, not ${host.describe(value)}`);
}

export interface Embedder {
  /** `dispose`, for `using` declarations. */
  [Symbol.dispose](): void;
}

/** Turns texts into vectors. Make one with `loadEmbedder`. */
// biome-ignore lint/suspicious/noUnsafeDeclarationMerging: the method is installed below.
export class Embedder {
  readonly #network: TextNetwork;

  /** @internal */
  constructor(network: TextNetwork) {
    this.#network = network;
  }

  /** The length of an embedding. */
  get size(): number {
    const { size, maxSize } = this.#network.description;
    return Math.min(size, maxSize);
  }

  /** The most tokens of a text, with its prompt and the special tokens around it. */
  get maxTokens(): number {
    return this.#network.description.maxTokens;
  }

  /** Gives `[texts, size]`, a vector for each text, made as the model's files say. Overlapping calls queue. */
  async embed(texts: string | readonly string[], options?: EmbedOptions): Promise<Tensor> {
    const list = textsOf("embed", texts);
    const given = readOptions("embed", options, [...BATCH_OPTIONS, ...PROMPT_OPTIONS]);
    const rows = await this.#network.runTexts("embed", list, this.#prompt("embed", given), given);
    const embeddingOf = (own: Row[]) => (own.length === 1 ? own[0].values : this.#average(own));
    return calling("embed", () => matrixOf(rows.map(embeddingOf), this.size));
  }

  #average(rows: Row[]): Float32Array {
    const { size, modules } = this.#network.description;
    const passages = rows.map((row) => row.values);
    return scope(() => {
      const mean = meanByTokens(matrixOf(passages, size), rows);
      return (modules.at(-1)?.[0] === "Normalize" ? mean.normalize(0) : mean).data() as Float32Array;
    });
  }

  #prompt(op: string, { prompt, promptName }: PromptOptions): string {
    const { prompts, defaultPrompt } = this.#network.description;
    if (prompt !== undefined) checkText(op, "prompt", prompt);
    if (promptName === undefined) return prompt ?? defaultPrompt;
    if (prompt !== undefined) throw new TensorError("value", op, "pass prompt or promptName, not both");
    const named = prompts.get(promptName);
    if (named !== undefined) return named;
    const remedy = prompts.size > 0 ? `it has ${[...prompts.keys()].join(", ")}` : "pass the text itself as prompt";
    throw new TensorError("value", op, `the model has no prompt named ${host.describe(promptName)}; ${remedy}`);
  }

  /** Cuts a text into passages that fit, at paragraphs or sentences where it can. Only blanks between them are left out. */
  async split(text: string, options?: SplitOptions): Promise<string[]> {
    const [op, network] = ["split", this.#network];
    checkText(op, "text", text);
    const given = readOptions(op, options, ["overlap", "maxTokens", "signal", ...PROMPT_OPTIONS]);
    const { overlap = 0, maxTokens = this.maxTokens } = given;
    const turn = network.turnOf(op, given.signal);
    checkCount("maxTokens", maxTokens, 1 - network.capacity({ maxTokens: 0 }), this.maxTokens);
    const capacity = network.capacity({ maxTokens });
    checkCount("overlap", overlap, 0, capacity - 1);
    return network.split(op, text, this.#prompt(op, given), capacity, overlap, turn);
  }

  /** A vector for each of one text's tokens (the last hidden state), `[ids, size]`. */
  forward(ids: readonly number[]): Tensor {
    return this.#network.forward(ids);
  }

  /** A text's tokens, with the prompt and the special tokens. Only `long: "truncate"` cuts them to `maxTokens`. */
  encode(text: string, options?: PromptOptions): number[] {
    const [op, network] = ["encode", this.#network];
    checkText(op, "text", text);
    if (typeof options === "string") {
      throw new TensorError(
        "value",
        op,
        "an embedder reads one text at a time; loadReranker scores pairs, and loadTokenizer encodes them",
      );
    }
    const { tokenizer, long } = network.description;
    const whole = this.#prompt(op, readOptions(op, options, PROMPT_OPTIONS)) + text;
    if (long !== "truncate") return network.frame([tokenizer.encode(op, whole)]).ids;
    return network.frame([network.truncate(op, tokenizer.encode(op, whole, { limit: network.truncationLimit }))]).ids;
  }

  /** Frees the weights. Calls that are under way fail, and a second call does nothing. */
  dispose(): void {
    this.#network.dispose("embed");
  }
}

Embedder.prototype[DISPOSE] = Embedder.prototype.dispose;

/** Loads a sentence-transformers model of the BERT family, from a Hugging Face id or a folder laid out like one. */
export async function loadEmbedder(model: Model, options?: EmbedderOptions): Promise<Embedder> {
  const op = "loadEmbedder";
  const given = readOptions(op, options, EMBEDDER_OPTIONS);
  return withModelFiles(op, model, given, async (files) => new Embedder((await readBert(op, files, given)).network));
}
