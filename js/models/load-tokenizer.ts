// `TextTokenizer`: a model's tokenizer, loaded without its weights.

import { TensorError } from "../errors.js";
import { host } from "../host.js";
import { readOptions } from "../options.js";
import { DISPOSE } from "../tensor.js";
import { idsIn } from "./arguments.js";
import { Config } from "./config.js";
import { type DownloadOptions, type Model, withModelFiles } from "./files.js";
import { LOAD_OPTIONS } from "./network.js";
import type { Tokenizer } from "./tokenizer.js";
import { readTokenizer } from "./tokenizer-files.js";
import { ggufTokenizer } from "./tokenizer-gguf.js";

export interface TokenizerEncodeOptions {
  /** A second text, as a reranker takes one. */
  pair?: string | undefined;
  /** Whether the tokens that the model expects around a text are added, such as `[CLS]` and `[SEP]`. Default: true. */
  specialTokens?: boolean | undefined;
}

/** What `clean_up_tokenization_spaces` takes the spaces out of, in transformers' order. */
const SPACED = [" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"];

export interface TextTokenizer {
  /** `dispose`, for `using` declarations. */
  [Symbol.dispose](): void;
}

/** Turns text into a model's token ids, and back. Make one with `loadTokenizer`. */
// biome-ignore lint/suspicious/noUnsafeDeclarationMerging: the method is installed below.
export class TextTokenizer {
  readonly #tokenizer: Tokenizer;

  /** @internal */
  constructor(tokenizer: Tokenizer) {
    this.#tokenizer = tokenizer;
  }

  /** The highest id, plus one. */
  get size(): number {
    return this.#tokenizer.size;
  }

  /** All the tokens of a text. A special token that the text spells out is read as that token. */
  encode(text: string, options?: TokenizerEncodeOptions): number[] {
    const op = "encode";
    if (typeof options === "string") throw new TensorError("value", op, "pass a second text as { pair: text }");
    const { pair, specialTokens = true } = readOptions(op, options, ["pair", "specialTokens"]);
    if (typeof specialTokens !== "boolean") throw new TensorError("value", op, "specialTokens must be true or false");
    const [first, second] = (pair === undefined ? [text] : [text, pair]).map((each) => {
      if (typeof each !== "string") throw new TensorError("value", op, `expected a string, not ${host.describe(each)}`);
      return this.#tokenizer.encode(op, each);
    });
    return specialTokens ? this.#tokenizer.frame(first, second) : first.concat(second ?? []);
  }

  /** The text of some tokens, special ones included. */
  decode(ids: ArrayLike<number | bigint>): string {
    const text = this.#tokenizer.decode("decode", idsIn("decode", ids, this.size));
    if (!this.#tokenizer.cleansUpSpaces) return text;
    return SPACED.reduce((cleaned, spaced) => cleaned.replaceAll(spaced, spaced.trim()), text);
  }

  /** Frees the tokenizer's memory. A second call does nothing. */
  dispose(): void {
    this.#tokenizer.dispose();
  }
}

TextTokenizer.prototype[DISPOSE] = TextTokenizer.prototype.dispose;

/** @internal */
export async function loadTokenizer(model: Model, options?: DownloadOptions): Promise<TextTokenizer> {
  const op = "loadTokenizer";
  const known = LOAD_OPTIONS.filter((name) => name !== "quantize");
  return withModelFiles(op, model, readOptions(op, options, known), async (files) => {
    if (files.kind === "folder") return new TextTokenizer(await readTokenizer(op, files));
    return new TextTokenizer(await ggufTokenizer(op, new Config(files, "the GGUF file", await files.metadata())));
  });
}
