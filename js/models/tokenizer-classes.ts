// The tokenizer classes of transformers 5. Each takes only the vocabulary from tokenizer.json, and builds its own
// stages from the settings in tokenizer_config.json.
import type { Config } from "./config.js";
import {
  byteLevel,
  framedBy,
  metaspace,
  type NamedFrame,
  replace,
  type Stage,
  type Stages,
  sentencePieceDecoder,
  TEXT,
  WORDS,
} from "./tokenizer-definition.js";

/** The kinds of vocabulary. A BPE is of bytes or, as SentencePiece makes it, of characters. @internal */
export type TokenizerKind = "WordPiece" | "Unigram" | "bytes" | "characters";

/** What a class builds from. @internal */
export interface Given {
  config: Config;
  named: Record<string, string>;
  tokens: string[];
  /** Those of tokenizer.json, if there is one. */
  stages: Stages | undefined;
}

/** @internal */
export interface TokenizerClass {
  kind: TokenizerKind;
  /** The special tokens, where the files name none. */
  named: Record<string, string | { content: string; lstrip: boolean; normalized: boolean }>;
  extra?: string[];
  usesTypeIds?: boolean;
  /** Whether special tokens lose the flags that the files give them. */
  resetsSpecialTokens?: boolean;
  build(given: Given): Stages & { frame?: NamedFrame | undefined };
}

/** The special token of a role that the class cannot do without. */
const required = ({ config, named }: Given, role: string): string => named[role] ?? config.fail(`has no ${role}`);

/** RoBERTa's frame, with two ending tokens between the texts of a pair. */
function doubled(given: Given, startRole: string, endRole: string): NamedFrame {
  const [start, end] = [required(given, startRole), required(given, endRole)];
  return { first: [start, TEXT, end], second: [end, TEXT, end], secondType: 0 };
}

/** With a tokenizer.json, its post-processor counts and these settings do not. */
function statedFrame({ config, named, stages }: Given) {
  if (stages) return { post_processor: stages.post_processor };
  const added = (end: string) => (config.flag(`add_${end}_token`) ? named[`${end}_token`] : undefined);
  return { frame: framedBy(added("bos"), added("eos")) };
}

const wordPiece = ({ config, named }: Given): Stages => ({
  normalizer: {
    type: "BertNormalizer",
    clean_text: true,
    handle_chinese_chars: config.flag("tokenize_chinese_chars", true),
    strip_accents: config.has("strip_accents") ? config.flag("strip_accents") : null,
    lowercase: config.flag("do_lower_case", true),
  },
  pre_tokenizer: { type: "BertPreTokenizer" },
  model: { type: "WordPiece", unk_token: named.unk_token },
  decoder: { type: "WordPiece", prefix: "##", cleanup: true },
});

const BERT: TokenizerClass = {
  kind: "WordPiece",
  named: { unk_token: "[UNK]", sep_token: "[SEP]", pad_token: "[PAD]", cls_token: "[CLS]", mask_token: "[MASK]" },
  usesTypeIds: true,
  build: (given) => {
    const [start, end] = [required(given, "cls_token"), required(given, "sep_token")];
    const frame = { first: [start, TEXT, end], second: [TEXT, end], secondType: 1 };
    return { ...wordPiece(given), frame };
  },
};

const FAIRSEQ_TOKENS = {
  bos_token: "<s>",
  eos_token: "</s>",
  unk_token: "<unk>",
  sep_token: "</s>",
  pad_token: "<pad>",
  cls_token: "<s>",
  mask_token: "<mask>",
};
const MASK_AS_WORD = { content: "<mask>", lstrip: true, normalized: false };

const MPNET: TokenizerClass = {
  kind: "WordPiece",
  named: { ...FAIRSEQ_TOKENS, unk_token: "[UNK]", mask_token: MASK_AS_WORD },
  build: (given) => ({ ...wordPiece(given), frame: doubled(given, "cls_token", "sep_token") }),
};

const bytePairs = ({ config }: Given): Stages => ({
  pre_tokenizer: { type: "ByteLevel", add_prefix_space: config.flag("add_prefix_space"), use_regex: true },
  model: { type: "BPE" },
  decoder: { type: "ByteLevel" },
});

const ROBERTA: TokenizerClass = {
  kind: "bytes",
  named: FAIRSEQ_TOKENS,
  build: (given) => ({ ...bytePairs(given), frame: doubled(given, "cls_token", "sep_token") }),
};

const END_OF_TEXT = "<|endoftext|>";

const GPT2: TokenizerClass = {
  kind: "bytes",
  named: { bos_token: END_OF_TEXT, eos_token: END_OF_TEXT, unk_token: END_OF_TEXT },
  // SmolLM2 and others name this class, but were trained with further splits, which transformers 5 loses.
  build: (given) =>
    given.stages?.pre_tokenizer?.type === "Sequence" ? given.stages : { ...bytePairs(given), ...statedFrame(given) },
};

const GPT_NEOX: TokenizerClass = {
  kind: "bytes",
  named: { ...GPT2.named, pad_token: "<|padding|>" },
  build: (given) => ({
    ...bytePairs(given),
    ...statedFrame(given),
    normalizer: { type: "NFC" },
    post_processor: undefined,
  }),
};

const QWEN2: TokenizerClass = {
  kind: "bytes",
  named: { eos_token: END_OF_TEXT, unk_token: END_OF_TEXT, pad_token: END_OF_TEXT },
  resetsSpecialTokens: true,
  build: (given) => {
    given.config.allowOnly({ add_prefix_space: false });
    const stages = { normalizer: { type: "NFC" }, pre_tokenizer: byteLevel(WORDS.qwen2) };
    return { ...bytePairs(given), ...statedFrame(given), ...stages };
  },
};

const LLAMA: TokenizerClass = {
  kind: "characters",
  named: { bos_token: "<s>", eos_token: "</s>", unk_token: "<unk>" },
  build: (given) => {
    const isPrefixed = given.config.flag("add_prefix_space", true);
    const prefixed = given.config.flag("legacy") ? "always" : "first";
    return {
      pre_tokenizer: metaspace(isPrefixed ? prefixed : "never", false),
      model: { type: "BPE", fuse_unk: true, byte_fallback: true },
      decoder: sentencePieceDecoder(isPrefixed),
      ...statedFrame(given),
    };
  },
};

const GEMMA: TokenizerClass = {
  kind: "characters",
  named: { bos_token: "<bos>", eos_token: "<eos>", unk_token: "<unk>", pad_token: "<pad>", mask_token: "<mask>" },
  build: (given) => ({
    normalizer: replace(" ", "▁"),
    model: { type: "BPE", fuse_unk: true, byte_fallback: true, unk_token: given.named.unk_token },
    decoder: sentencePieceDecoder(false),
    ...statedFrame(given),
  }),
};

/** The steps of a normalizer. @internal */
export const stepsOf = (normalizer: Stage | undefined): Stage[] =>
  [normalizer?.normalizers ?? normalizer ?? []].flat() as Stage[];

function unigram(given: Given, unk_id: number) {
  given.config.allowOnly({ add_prefix_space: true });
  return {
    normalizer: stepsOf(given.stages?.normalizer).find((step) => step?.type === "Precompiled"),
    pre_tokenizer: { type: "Sequence", pretokenizers: [{ type: "WhitespaceSplit" }, metaspace("always", true)] },
    model: { type: "Unigram", unk_id, exact_scores: true },
    decoder: metaspace("always", true),
    frame: doubled(given, "bos_token", "eos_token"),
  };
}

const XLM_ROBERTA: TokenizerClass = { kind: "Unigram", named: FAIRSEQ_TOKENS, build: (given) => unigram(given, 3) };

const CAMEMBERT: TokenizerClass = {
  kind: "Unigram",
  named: { ...FAIRSEQ_TOKENS, mask_token: MASK_AS_WORD },
  extra: ["<s>NOTUSED", "</s>NOTUSED", "<unk>NOTUSED"],
  build: (given) => unigram(given, Math.max(0, given.tokens.indexOf(given.named.unk_token))),
};

const CLASSES = new Map<unknown, TokenizerClass>([
  ["BertTokenizer", BERT],
  ["ElectraTokenizer", BERT],
  ["DistilBertTokenizer", { ...BERT, usesTypeIds: false }],
  ["MPNetTokenizer", MPNET],
  ["RobertaTokenizer", ROBERTA],
  ["BartTokenizer", ROBERTA],
  ["GPT2Tokenizer", GPT2],
  ["GPTNeoXTokenizer", GPT_NEOX],
  ["Qwen2Tokenizer", QWEN2],
  ["LlamaTokenizer", LLAMA],
  ["GemmaTokenizer", GEMMA],
  ["XLMRobertaTokenizer", XLM_ROBERTA],
  ["CamembertTokenizer", CAMEMBERT],
]);

/** For files that name no class. */
const BY_MODEL_TYPE = new Map<unknown, TokenizerClass>([
  ["bert", BERT],
  ["distilbert", BERT],
  ["electra", BERT],
  ["mpnet", MPNET],
  ["roberta", ROBERTA],
  ["bart", ROBERTA],
  ["gpt2", GPT2],
  ["gpt_neox", GPT_NEOX],
  ["qwen3", QWEN2],
  ["gemma3", GEMMA],
  ["gemma3_text", GEMMA],
  ["xlm-roberta", XLM_ROBERTA],
  ["camembert", CAMEMBERT],
]);

/** The class that `AutoTokenizer` picks, or `undefined` where tokenizer.json is taken as it is. @internal */
export function classOf(config: Config, model: Config): TokenizerClass | undefined {
  const [name, modelType] = [config.get("tokenizer_class") ?? model.get("tokenizer_class"), model.get("model_type")];
  // For these two, it does not trust the name.
  if (modelType === "qwen2") return QWEN2;
  if (modelType === "mistral") return undefined;
  return typeof name === "string" ? CLASSES.get(name.replace(/Fast$/, "")) : BY_MODEL_TYPE.get(modelType);
}
