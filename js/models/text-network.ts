// What embedders, rerankers and classifiers share: from texts to the tokens that fit, and through the network in batches.
import { TensorError } from "../errors.js";
import type { Encoder } from "../generated/glue.js";
import { tensor } from "../generated/operators.js";
import { host } from "../host.js";
import { checkSignal } from "../queue.js";
import type { Tensor } from "../tensor.js";
import { listOf } from "./arguments.js";
import { type Network, takeTurn } from "./network.js";
import { splitIntoPassages } from "./passages.js";
import type { SentenceModel } from "./sentence-files.js";
import type { Tokenizer } from "./tokenizer.js";

/** What becomes of a text past `maxTokens`: an error, its first tokens alone, or the mean over its passages. */
export type Long = "error" | "truncate" | "average";

export interface BatchOptions {
  signal?: AbortSignal | undefined;
  /** Called after each batch, with how many of the texts are done. */
  onProgress?: ((progress: { done: number; total: number }) => void) | undefined;
}

/** @internal */
export const BATCH_OPTIONS = ["signal", "onProgress"] as const;

/** Texts go through the network together until they have this many tokens. More would only take more memory. */
const BATCH_TOKENS = 256;
/** How long the network works between two looks at the event loop's clock. */
const STEP_MILLISECONDS = 10;

interface EncoderDescription extends SentenceModel {
  tokenizer: Tokenizer;
  long: Long;
  /** The length of the network's result for a text. */
  size: number;
  maxTokens: number;
}

/** What the network reads at once: the tokens of a text or a pair, without the special ones around them. @internal */
export type Window = [first: number[], second?: number[]];

/** The network's result for a window, and how many tokens that has. @internal */
export interface Row {
  values: Float32Array;
  tokens: number;
}

/** Gives the event loop its turn, and throws once the call is cancelled. @internal */
export type Turn = () => Promise<void>;

/** @internal */
export function checkLong(op: string, long: unknown): void {
  if (["error", "truncate", "average"].includes(long as string)) return;
  throw new TensorError("value", op, `long must be "error", "truncate" or "average", not ${host.describe(long)}`);
}

/** @internal */
export function checkText(op: string, name: string, text: unknown): asserts text is string {
  if (typeof text !== "string")
    throw new TensorError("value", op, `${name} must be a string, not ${host.describe(text)}`);
}

/** @internal */
export const textsOf = (op: string, texts: unknown): string[] =>
  listOf(op, texts, "a string or a list of them", (text) => (typeof text === "string" ? text : undefined));

/** `[rows, size]`, of the first `size` values of each. @internal */
export function matrixOf(rows: readonly Float32Array[], size: number): Tensor {
  const values = new Float32Array(rows.length * size);
  for (const [index, row] of rows.entries()) values.set(row.subarray(0, size), index * size);
  return tensor(values, { shape: [rows.length, size] });
}

/** The mean of `matrix`, in which each of the `rows` counts as much as it has tokens. Call it in a scope. @internal */
export function meanByTokens(matrix: Tensor, rows: readonly Row[]): Tensor {
  const counts = tensor(rows.map((row) => Math.max(row.tokens, 1)));
  return counts.div(counts.sum()).matmul(matrix);
}

/** A network of the BERT family with its tokenizer. @internal */
export class TextNetwork {
  readonly description: EncoderDescription;
  readonly #network: Network<Encoder, EncoderDescription>;

  constructor(network: Network<Encoder, EncoderDescription>) {
    this.#network = network;
    this.description = network.description;
  }

  /** How many tokens fit between the special ones. */
  capacity({ isPair = false, maxTokens = this.description.maxTokens } = {}): number {
    const { tokenizer, framed } = this.description;
    return maxTokens - (framed ? tokenizer.frameLength(isPair) : 0);
  }

  frame([first, second]: Window): { ids: number[]; typeIds: number[] } {
    const { tokenizer, framed } = this.description;
    const plain = () => ({
      ids: first.concat(second ?? []),
      typeIds: first.map(() => 0).concat(second?.map(() => 1) ?? []),
    });
    const { ids, typeIds } = framed
      ? { ids: tokenizer.frame(first, second), typeIds: tokenizer.typeIds(first, second) }
      : plain();
    return { ids, typeIds: tokenizer.usesTypeIds ? typeIds : ids.map(() => 0) };
  }

  /** Past so many tokens a text need not be read, if it is to be truncated. */
  get truncationLimit(): number | undefined {
    return this.description.tokenizer.truncationSide === "right" ? this.capacity() : undefined;
  }

  /** The tokens that fit, from the side that the tokenizer's files say. */
  truncate(op: string, ids: number[]): number[] {
    const { tokenizer, maxTokens } = this.description;
    if (this.capacity() < 0) {
      throw new TensorError("context", op, `the model's limit of ${maxTokens} is too low even for its special tokens`);
    }
    return tokenizer.truncate(ids, this.capacity());
  }

  /** Passages that fit after `prompt`. */
  async split(
    op: string,
    text: string,
    prompt: string,
    capacity: number,
    overlap: number,
    turn: Turn,
  ): Promise<string[]> {
    const count = (text: string) => this.description.tokenizer.encode(op, text).length;
    return splitIntoPassages(text, {
      capacity,
      count: (passage) => count(prompt + passage),
      mayRepeat: overlap > 0 ? (end) => count(end) <= overlap : undefined,
      takeTurn: turn,
      refuse: (character) => {
        const what = `${prompt ? "the prompt and " : ""}the character ${host.describe(character)}`;
        return new TensorError(
          "context",
          op,
          `a passage has room for ${Math.max(capacity, 0)} tokens, which is too few for ${what}`,
        );
      },
    });
  }

  /** For a call that does not need the network to itself. */
  turnOf(op: string, signal: AbortSignal | undefined): Turn {
    const check = () => this.#network.call(op, () => {});
    checkSignal(op, signal);
    check();
    return async () => {
      await takeTurn();
      signal?.throwIfAborted();
      check();
    };
  }

  /** One window for a text that fits, and for any other what `long` says. */
  async #windowsOf(op: string, text: string, index: number, prompt: string, turn: Turn): Promise<Window[]> {
    const { tokenizer, long, maxTokens } = this.description;
    const capacity = this.capacity();
    const limit = long === "truncate" ? this.truncationLimit : capacity;
    const ids = await tokenizer.encodeAsync(op, prompt + text, { takeTurn: turn, limit });
    if (ids.length <= capacity || long === "truncate") return [[this.truncate(op, ids)]];
    if (long === "error") {
      const remedy = `${op === "embed" ? "cut it with split(), or " : ""}load the model with long: "average" or "truncate"`;
      const problem = `text ${index}, ${host.describe(text)}, has more than the model's ${maxTokens} tokens`;
      throw new TensorError("context", op, `${problem}; ${remedy}`);
    }
    const passages = await this.split(op, text, prompt, capacity, 0, turn);
    const windows: Window[] = [];
    // Blanks alone may be too many tokens, and yet give no passage.
    for (const passage of passages.length > 0 ? passages : [""]) {
      await turn();
      windows.push([this.truncate(op, tokenizer.encode(op, prompt + passage))]);
    }
    return windows;
  }

  /** The rows of each text: one, unless it is long and `long` is "average". */
  runTexts(op: string, texts: string[], prompt: string, options: BatchOptions): Promise<Row[][]> {
    return this.run(op, texts, options, (text, index, turn) => this.#windowsOf(op, text, index, prompt, turn), prompt);
  }

  /** The rows of each text's windows. All texts are tokenized first, so that a bad one is refused early. */
  async run(
    op: string,
    texts: string[],
    { signal, onProgress }: BatchOptions,
    windowsOf: (text: string, index: number, turn: Turn) => Promise<Iterable<Window>>,
    prompt = "",
  ): Promise<Row[][]> {
    if (onProgress !== undefined && typeof onProgress !== "function") {
      throw new TensorError("value", op, `onProgress must be a function, not ${host.describe(onProgress)}`);
    }
    const ticket = this.#network.join(op, signal);
    const turn = async () => {
      await takeTurn();
      ticket.check();
    };
    try {
      await ticket.ready;
      const promptLength = ticket.call(() => this.#promptLength(op, prompt));
      const windows: Iterable<Window>[] = [];
      for (const [index, text] of texts.entries()) {
        await turn();
        windows.push(await windowsOf(text, index, turn));
      }
      const rows = texts.map((): Row[] => []);
      const { size } = this.description;
      for (const { ids, typeIds, members, done } of this.#batches(op, texts, windows)) {
        ticket.call((encoder) => encoder.start([ids, typeIds, members.map(({ length }) => length)], promptLength));
        let values: Float32Array | undefined;
        while (!values) {
          await takeTurn();
          values = ticket.call((encoder) => taken(encoder.advance(STEP_MILLISECONDS)));
        }
        for (const [place, { index, tokens }] of members.entries()) {
          rows[index].push({ values: values.subarray(place * size, (place + 1) * size), tokens });
        }
        onProgress?.({ done, total: texts.length });
      }
      ticket.check();
      return rows;
    } finally {
      ticket.leave();
    }
  }

  /** As sentence-transformers counts it: with the special tokens before it, but not the one after it. */
  #promptLength(op: string, prompt: string): number {
    if (!prompt) return 0;
    const { tokenizer } = this.description;
    const { ids } = this.frame([tokenizer.encode(op, prompt)]);
    return ids.length - Number(ids.length > 0 && tokenizer.isSpecial(ids[ids.length - 1]));
  }

  /** `done` texts are finished after a batch. */
  *#batches(op: string, texts: string[], windows: Iterable<Window>[]) {
    type Member = { index: number; length: number; tokens: number };
    const empty = () => ({ ids: [] as number[], typeIds: [] as number[], members: [] as Member[] });
    let batch = empty();
    for (const [index, own] of windows.entries()) {
      for (const window of own) {
        if (batch.ids.length >= BATCH_TOKENS) {
          yield { ...batch, done: index };
          batch = empty();
        }
        const { ids, typeIds } = this.frame(window);
        if (ids.length === 0)
          throw new TensorError("value", op, `${host.describe(texts[index])} has no tokens in this model`);
        batch.ids = batch.ids.concat(ids);
        batch.typeIds = batch.typeIds.concat(typeIds);
        batch.members.push({ index, length: ids.length, tokens: window[0].length });
      }
    }
    if (batch.members.length > 0) yield { ...batch, done: texts.length };
  }

  forward(ids: readonly number[]): Tensor {
    return this.#network.call("forward", (encoder) => encoder.forward([ids]));
  }

  /** Calls that are under way fail, as `op`. */
  dispose(op: string): void {
    this.#network.dispose(op);
    this.description.tokenizer.dispose();
  }
}

function taken(rows: Tensor | undefined): Float32Array | undefined {
  try {
    return rows?.data() as Float32Array | undefined;
  } finally {
    rows?.dispose();
  }
}
