// Folders and GGUF files around the four small vocabularies of tests/fixtures/tokenizers, one for each way in which
// files can describe a tokenizer. scripts/oracle/tokenizer_answers.py records what transformers and llama.cpp make of them.
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { awkwardTexts } from "./awkward-texts.mjs";
import { gguf, typed } from "./weight-files.mjs";

export const tokenizerFixture = (name) =>
  JSON.parse(readFileSync(new URL(`../fixtures/tokenizers/${name}.json`, import.meta.url), "utf8"));

const [WORD_PIECE, BYTES, UNIGRAM, CHARACTERS] = ["word-piece", "bytes", "unigram", "characters"].map(tokenizerFixture);

const FLAGS = { single_word: false, lstrip: false, rstrip: false, normalized: false, special: false };
const token = (content, flags) => ({ content, ...FLAGS, ...flags });
const sizeOf = ({ model }) => Object.keys(model.vocab).length;
const mergesOf = ({ model }) => model.merges.map((pair) => pair.join(" "));

export const withModel = (file, changes) => ({ ...file, model: { ...file.model, ...changes } });

function withAdded(file, ...tokens) {
  const added = tokens.map((entry, index) => ({ id: sizeOf(file) + index, ...entry }));
  return { ...file, added_tokens: [...file.added_tokens, ...added] };
}

const FLAGGED = [
  token("ing", { single_word: true }),
  token("[NEW]", { lstrip: true }),
  token("<tool>", { rstrip: true }),
  token("Extra", { normalized: true }),
];

const folder = (file, config = {}, others = {}) => ({
  "tokenizer.json": file,
  "tokenizer_config.json": config,
  ...others,
});
const named = (name, file, config, others) => folder(file, { tokenizer_class: name, ...config }, others);
const asItIs = (file, config, others) => named("PreTrainedTokenizerFast", file, config, others);
const modelType = (model_type) => ({ "config.json": { model_type } });

const VOCAB_TXT = { "vocab.txt": `${Object.keys(WORD_PIECE.model.vocab).join("\n")}\n` };
const VOCAB_JSON = { "vocab.json": BYTES.model.vocab, "merges.txt": `#version: 0.2\n${mergesOf(BYTES).join("\n")}\n` };
const splitting = (...pretokenizers) => ({ ...BYTES, pre_tokenizer: { type: "Sequence", pretokenizers } });
const BYTE_LEVEL = { type: "ByteLevel", add_prefix_space: false, trim_offsets: true, use_regex: true };
const DIGITS = { type: "Digits", individual_digits: true };
const OWN_PATTERN = {
  type: "Split",
  pattern: { Regex: "\\p{Lu}\\p{Ll}*|\\d{2}(?!\\d)|\\s+$" },
  behavior: "Isolated",
  invert: false,
};
const BYTE_TOKENS = Object.keys(CHARACTERS.model.vocab).filter((text) => /^<0x..>$/.test(text));
const AFFIXED_TOKENS =
  "[PAD] [UNK] [CLS] [SEP] [MASK] t c a</w> ##h ##a ##e</w> ##t</w> th the</w> ##at</w> cat</w>".split(" ");
const AFFIXED = {
  type: "BPE",
  end_of_word_suffix: "</w>",
  vocab: Object.fromEntries(AFFIXED_TOKENS.map((text, id) => [text, id])),
  merges: ["t ##h", "th ##e</w>", "##a ##t</w>", "c ##at</w>"],
};
const LEFT = { direction: "Left", max_length: 8, strategy: "LongestFirst", stride: 0 };

export const FOLDERS = {
  "WordPiece as it is": asItIs(withAdded(WORD_PIECE, ...FLAGGED), { do_lower_case: false }),
  "byte-level BPE as it is": asItIs(withAdded(BYTES, ...FLAGGED)),
  "Unigram as it is": asItIs(withAdded(UNIGRAM, ...FLAGGED)),
  "SentencePiece BPE as it is": asItIs(withAdded(CHARACTERS, ...FLAGGED)),
  "digits first": asItIs(splitting(DIGITS, BYTE_LEVEL)),
  "a pattern of its own": asItIs(splitting(OWN_PATTERN, { ...BYTE_LEVEL, use_regex: false })),
  "BPE with fused unknown characters": asItIs(withModel(CHARACTERS, { byte_fallback: false })),
  "BPE with single unknown characters": asItIs(withModel(CHARACTERS, { byte_fallback: false, fuse_unk: false })),
  "BPE that drops unknown characters": asItIs(withModel(CHARACTERS, { byte_fallback: false, unk_token: null })),
  "BPE that ignores merges": asItIs(withModel(BYTES, { ignore_merges: true, merges: BYTES.model.merges.slice(0, 99) })),
  "BPE with a prefix and a suffix": asItIs({ ...withModel(WORD_PIECE, AFFIXED), decoder: null }),
  "Unigram that falls back to bytes": asItIs(
    withModel(UNIGRAM, {
      byte_fallback: true,
      vocab: [...UNIGRAM.model.vocab, ...BYTE_TOKENS.map((text) => [text, 0])],
    }),
  ),
  WordLevel: asItIs({ ...WORD_PIECE, model: { type: "WordLevel", vocab: WORD_PIECE.model.vocab, unk_token: "[UNK]" } }),
  "padding and truncation in tokenizer.json": asItIs({
    ...WORD_PIECE,
    truncation: LEFT,
    padding: { strategy: { Fixed: 9 }, direction: "Right", pad_id: 0, pad_type_id: 0, pad_token: "[PAD]" },
  }),
  split_special_tokens: asItIs(withAdded(BYTES, ...FLAGGED), { split_special_tokens: true }),
  "add_bos_token beside tokenizer.json": asItIs(BYTES, { add_bos_token: true, bos_token: "<s>" }),
  "roles and extra tokens": asItIs(BYTES, {
    eos_token: { __type: "AddedToken", ...token("<x>", { lstrip: true }) },
    image_token: "<y>",
    extra_special_tokens: { tool_token: "<tool>" },
    max_len: 77,
  }),
  "special_tokens_map.json": asItIs(
    BYTES,
    { bos_token: "<s>" },
    { "special_tokens_map.json": { bos_token: token("<x>", { rstrip: true }), additional_special_tokens: ["<y>"] } },
  ),
  "added_tokens_decoder, which hides special_tokens_map.json": named(
    "GPT2Tokenizer",
    BYTES,
    { added_tokens_decoder: { [sizeOf(BYTES)]: FLAGGED[1], [sizeOf(BYTES) + 1]: token("<x>") }, eos_token: "<x>" },
    { "special_tokens_map.json": { bos_token: "<y>" } },
  ),
  BERT: named("BertTokenizerFast", withAdded(WORD_PIECE, ...FLAGGED), { model_max_length: 512 }),
  "BERT by its model type": folder(WORD_PIECE, { truncation_side: "left" }, modelType("bert")),
  "cased BERT": named("BertTokenizer", WORD_PIECE, { do_lower_case: false, clean_up_tokenization_spaces: true }),
  "BERT with accents": named("BertTokenizer", WORD_PIECE, { strip_accents: false, tokenize_chinese_chars: false }),
  "cased BERT without accents": named("BertTokenizer", WORD_PIECE, { do_lower_case: false, strip_accents: true }),
  "DistilBERT from vocab.txt": {
    ...VOCAB_TXT,
    "tokenizer_config.json": { tokenizer_class: "DistilBertTokenizer", additional_special_tokens: ["<x>"] },
    "added_tokens.json": { "<x>": sizeOf(WORD_PIECE) + 1, extra: sizeOf(WORD_PIECE) },
  },
  "vocab.txt alone": { ...VOCAB_TXT, ...modelType("distilbert") },
  MPNet: named("MPNetTokenizer", WORD_PIECE),
  RoBERTa: named("RobertaTokenizer", BYTES, { add_prefix_space: true }),
  "RoBERTa from vocab.json": { ...VOCAB_JSON, ...modelType("roberta") },
  "GPT-2 from vocab.json": {
    ...VOCAB_JSON,
    "tokenizer_config.json": { tokenizer_class: "GPT2Tokenizer", add_bos_token: true, add_eos_token: true },
  },
  "GPT-NeoX": named("GPTNeoXTokenizer", BYTES),
  "Qwen2, whatever the class": asItIs(BYTES, { unk_token: null }, modelType("qwen2")),
  "Qwen2 from vocab.json": { ...VOCAB_JSON, ...modelType("qwen3") },
  Llama: named("LlamaTokenizer", withAdded(CHARACTERS, ...FLAGGED)),
  "legacy Llama": named("LlamaTokenizer", CHARACTERS, { legacy: true }),
  "Llama without a first space": named("LlamaTokenizer", CHARACTERS, { add_prefix_space: false }),
  "Llama's name on a byte-level file": named("LlamaTokenizerFast", BYTES),
  "Mistral, whatever the class": named("LlamaTokenizer", CHARACTERS, {}, modelType("mistral")),
  Gemma: folder(CHARACTERS, {}, modelType("gemma3_text")),
  "XLM-RoBERTa": named("XLMRobertaTokenizer", UNIGRAM),
  CamemBERT: named("CamembertTokenizer", UNIGRAM),
};

/** Writes files, each given as its text or its JSON, into a new folder. */
export function writeFolder(path, files) {
  mkdirSync(path, { recursive: true });
  for (const [name, contents] of Object.entries(files)) {
    writeFileSync(join(path, name), typeof contents === "string" ? contents : JSON.stringify(contents));
  }
  return path;
}

const [NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE] = [1, 2, 3, 4, 5, 6];

/** A GGUF file with a vocabulary and no tensors. */
function vocabularyFile(file, settings, name = "tiny") {
  const controls = file.added_tokens.map(({ content }) => content);
  const typeOf = (text) => {
    if (text === "<unk>") return UNKNOWN;
    return controls.includes(text) ? CONTROL : /^<0x..>$/.test(text) ? BYTE : NORMAL;
  };
  const own = Object.keys(file.model.vocab).sort((a, b) => file.model.vocab[a] - file.model.vocab[b]);
  const more = { "<tool>": USER_DEFINED, "   ": USER_DEFINED, "<end_of_turn>": NORMAL, "[PAD9]": UNUSED };
  if (!own.includes("<|endoftext|>")) more["<|endoftext|>"] = CONTROL;
  const tokens = [...own, ...Object.keys(more)];
  const values = { tokens, token_type: [...own.map(typeOf), ...Object.values(more)], ...settings(tokens) };
  const keys = Object.entries(values).map(([key, value]) => [`tokenizer.ggml.${key}`, value]);
  keys.push(["general.architecture", "llama"], ["general.name", name]);
  return gguf({ keys: keys.map(([key, value]) => [key, ...typed(value)]) });
}

const bytePairs = (pre, settings) => () =>
  vocabularyFile(BYTES, () => ({ model: "gpt2", pre, merges: mergesOf(BYTES), bos_token_id: 0, ...settings }));

/** Several tokens share each score, as in real files. */
const sentencePiece = (settings, name) => () => {
  const scores = (tokens) => Float32Array.from(tokens, (_, id) => -Math.floor(id / 3));
  return vocabularyFile(CHARACTERS, (tokens) => ({ model: "llama", scores: scores(tokens), ...settings }), name);
};

const PRE_TOKENIZERS = `gpt-2 phi-2 mpt olmo jais trillion exaone4 granite-docling smollm starcoder refact command-r
  codeshell exaone minerva-7b llama-bpe llama3 llama-v3 falcon3 falcon-h1 lfm2 dbrx smaug-bpe qwen2 deepseek-r1-qwen
  stablelm2 megrez hunyuan qwen35 tekken gpt-4o llama4 deepseek-v3 deepseek-coder falcon`.split(/\s+/);

/** Each makes a file's bytes. */
export const GGUF_FILES = {
  ...Object.fromEntries(PRE_TOKENIZERS.map((pre) => [pre, bytePairs(pre)])),
  "llama-bpe without BOS": bytePairs("llama-bpe", { add_bos_token: false }),
  "qwen2 with BOS and EOS": bytePairs("qwen2", { add_bos_token: true, add_eos_token: true, eos_token_id: 2 }),
  SentencePiece: sentencePiece(),
  "SentencePiece without a first space": sentencePiece({ add_space_prefix: false, bos_token_id: 2 }),
  "SentencePiece with EOS": sentencePiece({ add_eos_token: true }),
  "SentencePiece without BOS": sentencePiece({ add_bos_token: false }),
  "SentencePiece of Phi-3": sentencePiece({}, "Phi-3 mini"),
};

const WIDE_SPACES = /[\x85\xa0\u2009\u2028\u3000]/g;
/** With these characters llama.cpp departs from the model's own tokenizer.json, which tensorlet keeps to. */
const LEFT_OUT = {
  tekken: /\p{M}/gu,
  "gpt-4o": /\p{M}/gu,
  llama4: /\p{M}/gu,
  "deepseek-coder": WIDE_SPACES,
  "SentencePiece of Phi-3": WIDE_SPACES,
};
const JOINED = awkwardTexts().join("");

/** The texts for one of those files. They are few, as llama.cpp takes a process for each. */
export const ggufTexts = (name) => [" a", LEFT_OUT[name] ? JOINED.replace(LEFT_OUT[name], "") : JOINED];
