// What a folder's files or a GGUF file say about a tokenizer, in one form.
import type { Config } from "./config.js";

/** A token that is found in a text before the text is split into words. @internal */
export interface AddedToken {
  content: string;
  special: boolean;
  normalized: boolean;
  single_word?: boolean;
  lstrip?: boolean;
  rstrip?: boolean;
}

/** Where the text goes in a frame. @internal */
export const TEXT = null;

/** The tokens around one text. A pair adds those around the second, which have a type id of their own. @internal */
export interface NamedFrame {
  first: (string | typeof TEXT)[];
  second: (string | typeof TEXT)[];
  secondType: number;
}

/** A normalizer, pre-tokenizer, model or decoder, as tokenizer.json writes it. @internal */
export type Stage = { type?: string; [setting: string]: unknown };

/** @internal */
export interface Stages {
  normalizer?: Stage | undefined;
  pre_tokenizer?: Stage | undefined;
  /** Without its vocabulary and merges. */
  model: Stage;
  post_processor?: Stage | undefined;
  decoder?: Stage | undefined;
}

/** Many strings as wasm takes them quickly: with a space between them, and the length of each. @internal */
export type PackedStrings = [text: string, lengths: Uint32Array];

/** @internal */
export interface Tables {
  tokens: string[];
  /** One for each of `tokens`. */
  ids: number[];
  /** By id. */
  scores?: number[];
  /** Left and right tokens in turn. */
  merges?: PackedStrings;
}

/** @internal */
export interface Definition {
  /** Takes the blame for a tokenizer that cannot be built. */
  source: Config;
  /** tokenizer_config.json, or the GGUF metadata. */
  config: Config;
  stages: Stages;
  tables: Tables;
  added: AddedToken[];
  /** Replaces the post-processor. */
  frame?: NamedFrame | undefined;
  /** The special tokens by their roles, such as `bos_token`. */
  named: Record<string, string>;
  /** The token that a chat starts with, even if its template does not write it. */
  chatStart?: string | undefined;
  splitsSpecialTokens?: boolean;
  truncationSide?: "left" | "right";
  maxLength?: number | undefined;
  usesTypeIds?: boolean;
  /** Whether whole decoded texts lose the spaces before their punctuation. */
  cleansUpSpaces?: boolean;
}

/** @internal */
export function framedBy(start: string | undefined, end: string | undefined): NamedFrame {
  const first = [start, TEXT, end].filter((part) => part !== undefined);
  return { first, second: first, secondType: 1 };
}

const isPairOfStrings = (value: unknown): value is [string, string] =>
  Array.isArray(value) && value.length === 2 && value.every((part) => typeof part === "string");

/** Merges are pairs, or their two tokens with a space between. @internal */
export function packMerges(source: Config, merges: unknown[]): PackedStrings {
  const lines = String(merges[0]).startsWith("#version") ? merges.slice(1) : merges;
  const lengths = new Uint32Array(2 * lines.length);
  const texts = new Array<string>(lines.length);
  // This runs once, before the engine has optimized it, and so calls as little as it can.
  for (let index = 0; index < lines.length; index++) {
    const merge = lines[index];
    const isPair = typeof merge !== "string" && isPairOfStrings(merge);
    const text = isPair ? `${merge[0]} ${merge[1]}` : `${merge}`;
    const left = isPair ? merge[0].length : text.indexOf(" ");
    if (left < 0 || (!isPair && text.includes(" ", left + 1))) {
      source.fail(`has a merge that is not two tokens: ${JSON.stringify(merge).slice(0, 80)}`);
    }
    lengths[2 * index] = left;
    lengths[2 * index + 1] = text.length - left - 1;
    texts[index] = text;
  }
  return [texts.join(" "), lengths];
}

/** @internal */
export function packTokens(tokens: string[]): PackedStrings {
  const lengths = new Uint32Array(tokens.length);
  for (let index = 0; index < tokens.length; index++) lengths[index] = tokens[index].length;
  return [tokens.join(" "), lengths];
}

/** @internal */
export const split = (Regex: string): Stage => ({
  type: "Split",
  pattern: { Regex },
  behavior: "Isolated",
  invert: false,
});

/** Splits by each of `steps` in turn, and then writes each byte as a character. @internal */
export const byteLevel = (...steps: Stage[]): Stage => ({
  type: "Sequence",
  pretokenizers: [...steps, { type: "ByteLevel", add_prefix_space: false, use_regex: false }],
});

const CONTRACTIONS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
const SPACES = String.raw`\s*[\r\n]+|\s+(?!\S)|\s+`;
const [UPPER, LOWER] = [String.raw`[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`, String.raw`[\p{Ll}\p{Lm}\p{Lo}\p{M}]`];
const LEAD = String.raw`[^\r\n\p{L}\p{N}]?`;

const words = (digits: string) =>
  split(String.raw`${CONTRACTIONS}|${LEAD}\p{L}+|${digits}| ?[^\s\p{L}\p{N}]+[\r\n]*|${SPACES}`);
const casedWords = (ending: string, digits: string) =>
  split(
    String.raw`${LEAD}${UPPER}*${LOWER}+${ending}|${LEAD}${UPPER}+${LOWER}*${ending}|${digits}| ?[^\s\p{L}\p{N}]+[\r\n/]*|${SPACES}`,
  );

/** How families of models split a text. The crate has faster code for these very spellings. @internal */
export const WORDS = {
  gpt2: split(String.raw`'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`),
  llama3: words(String.raw`\p{N}{1,3}`),
  qwen2: words(String.raw`\p{N}`),
  qwen35: split(String.raw`${CONTRACTIONS}|${LEAD}[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|${SPACES}`),
  gpt4o: casedWords(`${CONTRACTIONS}?`, String.raw`\p{N}{1,3}`),
  tekken: casedWords("", String.raw`\p{N}`),
};

/** @internal */
export const replace = (text: string, content: string): Stage => ({
  type: "Replace",
  pattern: { String: text },
  content,
});

/** @internal */
export const metaspace = (prepend_scheme: string, split: boolean): Stage => ({
  type: "Metaspace",
  replacement: "▁",
  prepend_scheme,
  split,
});

/** Undoes SentencePiece's `▁` and `<0x0A>`, and the space that was put before the text if there `isPrefixed`. @internal */
export function sentencePieceDecoder(isPrefixed: boolean): Stage {
  const decoders = [replace("▁", " "), { type: "ByteFallback" }, { type: "Fuse" }];
  if (isPrefixed) decoders.push({ type: "Strip", content: " ", start: 1, stop: 0 });
  return { type: "Sequence", decoders };
}
