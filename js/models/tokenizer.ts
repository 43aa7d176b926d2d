import { Tokenizer as Library } from "@huggingface/tokenizers";
import { host } from "../host.js";
import type { Config } from "./config.js";

/** The library's own declarations do not resolve under `nodenext`. */
interface Codec {
  encode(text: string, options: { add_special_tokens: boolean }): { ids: number[] };
  decode(ids: number[]): string;
  id_to_token(id: number): string | undefined;
  get_added_tokens_decoder(): Map<number, { special: boolean }>;
  model: { vocab: string[]; tokens_to_ids: Map<string, number> };
  post_processor: ((tokens: string[], pair: null, special: boolean) => { tokens: string[] }) | null;
}

type Step = { type?: string; individual_digits?: boolean; pretokenizers?: Step[] } | null;

const split = (Regex: string) => ({ type: "Split", pattern: { Regex }, behavior: "Isolated", invert: false });

/** The library takes only 0 to 9 for digits, but the models were trained with every Unicode number as one. */
function withUnicodeDigits(step: Step): Step {
  if (step?.type === "Digits") return split(step.individual_digits ? "\\p{N}" : "\\p{N}+");
  return step?.pretokenizers ? { ...step, pretokenizers: step.pretokenizers.map(withUnicodeDigits) } : step;
}

/** Text to token ids and back. @internal */
export class Tokenizer {
  readonly #codec: Codec;
  readonly #special: Set<number>;

  /** `definition` is what tokenizer.json holds. `source` takes the blame for it. */
  constructor(source: Config, definition = source.values) {
    try {
      const pre_tokenizer = withUnicodeDigits(definition.pre_tokenizer as Step);
      this.#codec = new Library({ ...definition, pre_tokenizer }, { clean_up_tokenization_spaces: false });
      this.encode("a");
    } catch (error) {
      source.fail(`holds a tokenizer that cannot be used: ${host.describe(error)}`);
    }
    const added = [...this.#codec.get_added_tokens_decoder()];
    this.#special = new Set(added.filter(([, token]) => token.special).map(([id]) => id));
  }

  /** Adds to the vocabulary of a model that has no unknown token. */
  define(token: string, id: number): void {
    this.#codec.model.vocab[id] = token;
    this.#codec.model.tokens_to_ids.set(token, id);
  }

  /** With `framed`, between the special tokens that the model expects around a text. */
  encode(text: string, framed = true): number[] {
    return this.#codec.encode(text, { add_special_tokens: framed }).ids;
  }

  /** Cuts the text, not its frame, to `most` tokens in all. */
  encodeAtMost(text: string, most: number): number[] {
    // A space ends a word in every tokenizer, so the tokens of a text's start are the start of its tokens.
    for (let length = 8 * most; ; length *= 4) {
      const end = text.indexOf(" ", length);
      const ids = this.encode(end < 0 ? text : text.slice(0, end));
      if (ids.length > most) {
        const frame = this.#codec.post_processor?.([""], null, true).tokens ?? [""];
        const closing = frame.length - 1 - frame.indexOf("");
        ids.splice(Math.max(0, most - closing), ids.length - most);
        return ids;
      }
      if (end < 0) return ids;
    }
  }

  /** A model may have more rows than its tokenizer has tokens. Those give no text. */
  decode(ids: number[]): string {
    const known = ids.filter((id) => this.#codec.id_to_token(id) !== undefined);
    return known.length > 0 ? this.#codec.decode(known) : "";
  }

  isSpecial(id: number): boolean {
    return this.#special.has(id);
  }
}

const bytes = (use_regex: boolean) => ({ type: "ByteLevel", add_prefix_space: false, use_regex });

/** How Llama 3 and Qwen cut text into words. They differ in the digits that go together. */
const words = (digits: string) =>
  split(
    `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|${digits}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+`,
  );

interface Family {
  steps: object[];
  normalizer?: object;
  /** Whether a word that is in the vocabulary skips the merges, and texts start with a token unless the file says no. */
  isLlama3?: boolean;
}

const LLAMA3: Family = { steps: [words("\\p{N}{1,3}"), bytes(false)], isLlama3: true };
const QWEN: Family = { steps: [words("\\p{N}"), bytes(false)], normalizer: { type: "NFC" } };

/** A GGUF file only names its pre-tokenizer. */
const FAMILIES: Record<string, Family> = {
  "gpt-2": { steps: [bytes(true)] },
  smollm: { steps: [split("\\p{N}"), bytes(true)] },
  "llama-bpe": LLAMA3,
  llama3: LLAMA3,
  "llama-v3": LLAMA3,
  qwen2: QWEN,
  "deepseek-r1-qwen": QWEN,
};

const TOKEN_TYPES = { unknown: 2, control: 3, userDefined: 4, unused: 5 };

/** The byte-level BPE tokenizer of a GGUF file. @internal */
export function ggufTokenizer(metadata: Config): Tokenizer {
  metadata.choice("tokenizer.ggml.model", { gpt2: true });
  const { steps, normalizer = null, isLlama3 = false } = metadata.choice("tokenizer.ggml.pre", FAMILIES);
  const tokens = metadata.strings("tokenizer.ggml.tokens");
  const types = metadata.checked<number[]>("tokenizer.ggml.token_type", "a list", Array.isArray, []);
  const added_tokens: object[] = [];
  tokens.forEach((content, id) => {
    const special = types[id] === TOKEN_TYPES.control || types[id] === TOKEN_TYPES.unknown;
    if (special || types[id] === TOKEN_TYPES.userDefined)
      added_tokens.push({ id, content, special, normalized: false });
  });
  const frame = (end: string, fallback: boolean) =>
    metadata.flag(`tokenizer.ggml.add_${end}_token`, fallback)
      ? [{ SpecialToken: { id: tokens[metadata.integer(`tokenizer.ggml.${end}_token_id`, undefined, 0)] } }]
      : [];
  const single = [...frame("bos", isLlama3), { Sequence: { id: "A" } }, ...frame("eos", false)];
  const tokenizer = new Tokenizer(metadata, {
    added_tokens,
    normalizer,
    pre_tokenizer: { type: "Sequence", pretokenizers: steps },
    model: { type: "BPE", vocab: {}, merges: metadata.strings("tokenizer.ggml.merges"), ignore_merges: isLlama3 },
    post_processor: { type: "TemplateProcessing", single },
    decoder: { type: "ByteLevel" },
  });
  // Going through one huge object, as in tokenizer.json, would take a quarter of a small model's load.
  tokens.forEach((token, id) => {
    if (types[id] !== TOKEN_TYPES.unused) tokenizer.define(token, id);
  });
  return tokenizer;
}
