// Reads the tokenizer of a GGUF file, as llama.cpp does.
import type { Config } from "./config.js";
import { Tokenizer } from "./tokenizer.js";
import {
  type AddedToken,
  byteLevel,
  framedBy,
  metaspace,
  packMerges,
  replace,
  type Stage,
  type Stages,
  sentencePieceDecoder,
  split,
  type Tables,
  WORDS,
} from "./tokenizer-definition.js";

interface Family {
  steps: Stage[];
  /** Whether a word that is in the vocabulary skips the merges, and texts start with a token unless the file says no. */
  isLikeLlama3?: boolean;
}

const DIGITS = { type: "Digits", individual_digits: true };

const DEEPSEEK_V3 = [
  split("\\p{N}{1,3}"),
  split("[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+"),
  split(
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+" +
      "| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
  ),
];
const DEEPSEEK_CODER = ["[\r\n]", "\\s?\\p{L}+", "\\s?\\p{P}+", "[\u0800-\u9fa5\uac00-\ud7ff]+"].map(split);

/** A GGUF file only names its pre-tokenizer. Each line has the names of one. */
const NAMES: [string, Family][] = [
  ["gpt-2 phi-2 mpt olmo jais trillion exaone4 granite-docling", { steps: [WORDS.gpt2] }],
  ["smollm starcoder refact command-r codeshell exaone minerva-7b", { steps: [DIGITS, WORDS.gpt2] }],
  ["llama-bpe llama3 llama-v3 falcon3 falcon-h1 lfm2", { steps: [WORDS.llama3], isLikeLlama3: true }],
  ["dbrx smaug-bpe", { steps: [WORDS.llama3] }],
  ["qwen2 deepseek-r1-qwen stablelm2 megrez hunyuan", { steps: [WORDS.qwen2] }],
  ["qwen35", { steps: [WORDS.qwen35] }],
  ["tekken", { steps: [WORDS.tekken], isLikeLlama3: true }],
  ["gpt-4o llama4", { steps: [WORDS.gpt4o] }],
  ["deepseek-v3", { steps: DEEPSEEK_V3 }],
  ["deepseek-coder", { steps: [...DEEPSEEK_CODER, DIGITS] }],
  ["falcon", { steps: [split("[\\p{P}$+<=>^~|`]+"), WORDS.gpt2, split("[0-9][0-9][0-9]")] }],
];
const FAMILIES = Object.fromEntries(NAMES.flatMap(([names, family]) => names.split(" ").map((name) => [name, family])));

/** What depends on the file's kind of model. */
interface GgufVocabulary extends Pick<Tables, "scores" | "merges"> {
  stages: Stages;
  addsBos: boolean;
  /** The ids of special tokens that the file does not state. */
  usualIds: Record<string, number>;
}

function bytePairs(metadata: Config): GgufVocabulary {
  const { steps, isLikeLlama3 = false } = metadata.choice("tokenizer.ggml.pre", FAMILIES);
  return {
    stages: {
      normalizer: metadata.flag("tokenizer.ggml.normalizer.nfc") ? { type: "NFC" } : undefined,
      pre_tokenizer: byteLevel(...steps),
      model: { type: "BPE", ignore_merges: isLikeLlama3 },
      decoder: { type: "ByteLevel" },
    },
    merges: packMerges(metadata, metadata.strings("tokenizer.ggml.merges")),
    addsBos: isLikeLlama3,
    usualIds: { bos: 11, eos: 11 },
  };
}

/** A list with a number for each token. */
function numbersIn(metadata: Config, key: string, count: number): number[] {
  const fits = (value: unknown) => Array.isArray(value) && value.length >= count && value.every(Number.isFinite);
  return metadata.has(key) ? metadata.checked(key, "a number for each token", fits) : new Array(count).fill(0);
}

function sentencePiece(metadata: Config, count: number): GgufVocabulary {
  const isPrefixed = metadata.flag("tokenizer.ggml.add_space_prefix", true);
  // Versions of llama.cpp spell this key in two ways.
  const schemes = ["_", "."].map((joint) => metadata.get(`tokenizer.ggml.metaspace${joint}prepend_scheme`));
  const onlyFirst = isPrefixed && schemes.includes("first");
  const normalizers = [replace(" ", "▁")];
  if (isPrefixed && !onlyFirst) normalizers.push({ type: "Prepend", prepend: "▁" });
  return {
    stages: {
      normalizer: { type: "Sequence", normalizers },
      pre_tokenizer: onlyFirst ? metaspace("first", false) : undefined,
      model: { type: "SentencePiece" },
      decoder: sentencePieceDecoder(isPrefixed),
    },
    scores: numbersIn(metadata, "tokenizer.ggml.scores", count),
    addsBos: true,
    usualIds: { bos: 1, eos: 2, unknown: 0 },
  };
}

const TOKEN_TYPES = { unknown: 2, control: 3, userDefined: 4, unused: 5 };

/** These end a turn, and are control tokens even where a converter gave them another type. */
const ENDINGS = new Set([
  ...["<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<|endoftext|>", "<|end_of_text|>"],
  ...["<end_of_turn>", "<eos>", "<EOT>", "<｜end▁of▁sentence｜>"],
]);

/** Each role's name in templates and in the file. */
const ROLES = { bos: "bos", eos: "eos", unk: "unknown", sep: "seperator", pad: "padding", mask: "mask" };

/** @internal */
export async function ggufTokenizer(op: string, metadata: Config): Promise<Tokenizer> {
  const read = metadata.choice("tokenizer.ggml.model", { gpt2: bytePairs, llama: sentencePiece });
  const tokens = metadata.strings("tokenizer.ggml.tokens");
  const { stages, addsBos, usualIds, ...lists } = read(metadata, tokens.length);
  const types = numbersIn(metadata, "tokenizer.ggml.token_type", tokens.length);
  // The format has no flag for tokens that take the spaces after them, so llama.cpp goes by the model's name.
  const isPhi3 = /phi-?3/i.test(String(metadata.get("general.name")));
  const added: AddedToken[] = [];
  const ids: number[] = [];
  for (let id = 0; id < tokens.length; id++) {
    const content = tokens[id];
    const type = types[id];
    // The first test spares most tokens from being hashed.
    const isEnding = content[0] === "<" && ENDINGS.has(content);
    const special = type === TOKEN_TYPES.control || type === TOKEN_TYPES.unknown || isEnding;
    if (special || type !== TOKEN_TYPES.unused) ids.push(id);
    // llama.cpp finds "</s>" as a whole in any vocabulary. Where it is just an HTML tag, it must still show in replies.
    if (!special && type !== TOKEN_TYPES.userDefined && content !== "</s>") continue;
    const rstrip = isPhi3 && !["<unk>", "<s>", "<|endoftext|>"].includes(content);
    added.push({ content, special, normalized: false, rstrip });
  }

  const named: Record<string, string> = {};
  for (const [role, key] of Object.entries(ROLES)) {
    const token = tokens[metadata.ids(`tokenizer.ggml.${key}_token_id`)[0]] ?? tokens[usualIds[key]];
    if (token !== undefined) named[`${role}_token`] = token;
  }
  const bos = metadata.flag("tokenizer.ggml.add_bos_token", addsBos) ? named.bos_token : undefined;
  const eos = metadata.flag("tokenizer.ggml.add_eos_token") ? named.eos_token : undefined;
  return Tokenizer.build(op, {
    source: metadata,
    config: metadata,
    stages,
    tables: { tokens: ids.length === tokens.length ? tokens : ids.map((id) => tokens[id]), ids, ...lists },
    added,
    frame: framedBy(bos, eos),
    named,
    chatStart: bos,
  });
}
