// `loadTokenizer`, and what the models need of a tokenizer beyond its tokens.
import assert from "node:assert/strict";
import { test } from "node:test";
import { loadTokenizer, TextTokenizer } from "../pkg/models/index.js";
import { ANY_CUT, SPACE_CUT, slices } from "../pkg/models/tokenizer-slices.js";
import { awkwardTexts, longTexts } from "./support/awkward-texts.mjs";
import { convertToGguf } from "./support/convert-to-gguf.mjs";
import "./support/library.mjs";
import { failure, readJson, tinyModel } from "./support/models.mjs";
import { FOLDERS, GGUF_FILES, tokenizerFixture, withModel } from "./support/tokenizer-cases.mjs";
import { innerTokenizer, pickedFolder } from "./support/tokenizers.mjs";

const inner = (name) => innerTokenizer(pickedFolder(FOLDERS[name]));
const KINDS = ["WordPiece as it is", "byte-level BPE as it is", "Unigram as it is", "Llama"];

test("encode takes a pair, and leaves out the special tokens if asked", async () => {
  const tokenizer = await loadTokenizer(pickedFolder(FOLDERS["cased BERT"]));
  const { vocab } = tokenizerFixture("word-piece").model;
  const idsOf = (tokens) => tokens.split(" ").map((token) => vocab[token]);
  assert.ok(tokenizer instanceof TextTokenizer);
  assert.deepEqual(tokenizer.encode("a", { pair: "b" }), idsOf("[CLS] a [SEP] b [SEP]"));
  assert.deepEqual(tokenizer.encode("a", { pair: "" }), idsOf("[CLS] a [SEP] [SEP]"));
  assert.deepEqual(tokenizer.encode("a", { pair: "b", specialTokens: false }), idsOf("a b"));
  assert.equal(tokenizer.decode(BigInt64Array.from(idsOf("[CLS] a"), BigInt)), "[CLS] a");
  assert.equal(tokenizer.decode([]), "");
});

test("wrong arguments and a disposed tokenizer are clear errors", async () => {
  const tokenizer = await loadTokenizer(tinyModel("llama"));
  assert.throws(() => tokenizer.encode("a", "b"), failure("value", /\{ pair/));
  assert.throws(() => tokenizer.encode(["a"]), failure("value", /expected a string/));
  assert.throws(() => tokenizer.encode("a", { pair: 5 }), failure("value", /expected a string/));
  assert.throws(() => tokenizer.encode("a", { specialTokens: 0 }), failure("value", /specialTokens/));
  assert.throws(() => tokenizer.encode("a ".repeat(2 ** 24 + 1)), failure("value", /the limit is 33554432/));
  assert.throws(() => tokenizer.decode([0.5]), failure("value", /integers/));
  for (const id of [-1, tokenizer.size]) assert.throws(() => tokenizer.decode([id]), failure("index"));
  assert.deepEqual(tokenizer.encode("a\ud800"), tokenizer.encode("a\ufffd"));
  await assert.rejects(loadTokenizer(tinyModel("llama"), { quantize: "q8_0" }), failure("value", /unknown option/));
  tokenizer.dispose();
  tokenizer.dispose();
  assert.throws(() => tokenizer.encode("a"), failure("disposed"));
});

test("a GGUF file's weights are not read", async () => {
  const file = await convertToGguf(tinyModel("llama"), "smollm", { dtype: "float32" });
  let position = 0;
  const pull = (controller) => {
    controller.enqueue(file.subarray(position, position + 1000));
    position += 1000;
  };
  const tokenizer = await loadTokenizer(new ReadableStream({ pull }));
  assert.ok(position < file.length / 4);
  const { texts, decoders } = readJson(tinyModel("expected.json"));
  assert.deepEqual(tokenizer.encode(texts[0]), decoders.llama.tokens[0]);
  await assert.rejects(
    loadTokenizer(tinyModel("llama/model.safetensors")),
    failure("format", /pass the model's folder/),
  );
});

test("a broken tokenizer is an error that names its file, and other tokenizers go on", async () => {
  const healthy = await loadTokenizer(GGUF_FILES.SentencePiece());
  const before = healthy.encode("the river");
  const [bytes, unigram, wordPiece] = ["bytes", "unigram", "word-piece"].map(tokenizerFixture);
  const charsmap = Buffer.from([8, 0, 0, 0, ...new Array(8).fill(255)]).toString("base64");
  for (const [file, message] of [
    [[], /is not a JSON object/],
    [{}, /has no vocab/],
    [withModel(bytes, { type: "Novel" }), /Novel/],
    [withModel(bytes, { merges: [["a", "no such token"]] }), /no such token/],
    [withModel(bytes, { merges: ["a b c"] }), /not two tokens/],
    [withModel(bytes, { vocab: { a: 2 ** 31 } }), /not a whole number below/],
    [withModel(bytes, { dropout: 0.1 }), /dropout/],
    [withModel(unigram, { unk_id: 10 ** 6 }), /unk_id/],
    [withModel(unigram, { vocab: [["a"]] }), /score/],
    [withModel(wordPiece, { unk_token: "none" }), /unk_token/],
    [{ ...bytes, added_tokens: [{ id: 1 }] }, /as a token/],
    [{ ...bytes, normalizer: { type: "Novel" } }, /Novel/],
    [{ ...bytes, normalizer: { type: "Replace", pattern: { Regex: "(" }, content: "" } }, /cannot be used/],
    [{ ...unigram, normalizer: { type: "Precompiled", precompiled_charsmap: charsmap } }, /cannot be used/],
  ]) {
    const loading = loadTokenizer(pickedFolder({ "tokenizer.json": file }));
    await assert.rejects(loading, failure("format", new RegExp(`tokenizer.json.*${message.source}`)));
  }
  assert.deepEqual(healthy.encode("the river"), before);
});

test("what cannot be read as transformers would is refused by name", async () => {
  const changed = (name, config) => {
    const files = FOLDERS[name];
    return loadTokenizer(
      pickedFolder({ ...files, "tokenizer_config.json": { ...files["tokenizer_config.json"], ...config } }),
    );
  };
  await assert.rejects(changed("BERT", { truncation_side: "both" }), failure("format", /truncation_side/));
  await assert.rejects(changed("BERT", { do_lower_case: "yes" }), failure("format", /do_lower_case/));
  await assert.rejects(changed("BERT", { cls_token: null }), failure("format", /cls_token/));
  await assert.rejects(changed("XLM-RoBERTa", { add_prefix_space: false }), failure("format", /add_prefix_space/));
  const japanese = changed("vocab.txt alone", { tokenizer_class: "BertJapaneseTokenizer" });
  await assert.rejects(japanese, failure("load", /no tokenizer.json.*BertJapaneseTokenizer/));
});

test("vocab.txt and merges.txt may have any line ends, but not be empty", async () => {
  for (const [name, file] of Object.entries({
    "vocab.txt alone": "vocab.txt",
    "RoBERTa from vocab.json": "merges.txt",
  })) {
    const load = (text) => loadTokenizer(pickedFolder({ ...FOLDERS[name], [file]: text }));
    const encode = async (text) => (await load(text)).encode(awkwardTexts(20).join(""));
    const original = FOLDERS[name][file];
    for (const end of ["\r\n", "\r", " \n"]) {
      assert.deepEqual(await encode(`\ufeff${original.replaceAll("\n", end)}${end}`), await encode(original));
    }
    await assert.rejects(load(""), failure("format", /is empty/));
  }
});

test("GPT2Tokenizer keeps the further splits of a tokenizer.json, as the model was trained", async () => {
  const files = FOLDERS["digits first"];
  const named = { ...files, "tokenizer_config.json": { tokenizer_class: "GPT2Tokenizer" } };
  const [expected, actual] = await Promise.all([files, named].map((each) => loadTokenizer(pickedFolder(each))));
  for (const text of awkwardTexts(40)) assert.deepEqual(actual.encode(text), expected.encode(text));
});

test("slices give the tokens of the whole text, wherever they end", async () => {
  for (const name of KINDS) {
    const tokenizer = await inner(name);
    // These are too short to be sliced by `encode` itself.
    for (const [kind, text] of Object.entries(longTexts(9000))) {
      const encode = (start, end) => Uint32Array.from(tokenizer.encode("test", text.slice(start, end)));
      const cuts = name.startsWith("Unigram") ? SPACE_CUT : ANY_CUT;
      const runs = [...slices(text, { cuts, context: 456, length: 300, encode })];
      assert.deepEqual(
        runs.flatMap((run) => [...run]),
        tokenizer.encode("test", text),
        `${name}, ${kind}`,
      );
      if (kind === "awkward") assert.ok(runs.filter((run) => run.length > 0).length > 10);
    }
  }
});

test("a long word is merged as a whole, even where its last character decides its first token", async () => {
  const letters = Array.from({ length: 20_001 }, (_, index) => String.fromCodePoint(0x4e00 + index));
  // Each letter joins the next, and the last pair goes first.
  const merges = letters.slice(1).map((letter, index) => [letters[index], letter]);
  const tokens = [...letters, ...merges.map((pair) => pair.join(""))];
  const vocab = Object.fromEntries(tokens.map((token, id) => [token, id]));
  const file = { version: "1.0", model: { type: "BPE", vocab, merges: merges.reverse() } };
  const tokenizer = await loadTokenizer(pickedFolder({ "tokenizer.json": file }));
  for (const length of [20_000, 20_001]) {
    const word = letters.slice(0, length).join("");
    const expected = length % 2 ? [word[0], ...word.slice(1).match(/../g)] : word.match(/../g);
    assert.deepEqual(
      tokenizer.encode(word),
      expected.map((token) => vocab[token]),
    );
  }
});

test("BERT's normalizer orders the marks that it keeps, across the characters that it drops", async () => {
  const characters = ["a", "\u{1d16d}", "\u{1d165}", "\u0301", "\u034f", "\u200d"];
  const vocab = Object.fromEntries(characters.map((character, id) => [character, id]));
  const flags = { clean_text: true, handle_chinese_chars: true, strip_accents: true, lowercase: true };
  const file = { normalizer: { type: "BertNormalizer", ...flags }, model: { type: "BPE", vocab, merges: [] } };
  const tokenizer = await loadTokenizer(pickedFolder({ "tokenizer.json": { version: "1.0", ...file } }));
  for (let number = 0; number < 6 ** 5; number++) {
    const text = Array.from(number.toString(6).padStart(5, "0"), (digit) => characters[digit]).join("");
    const decomposed = text.replaceAll("\u200d", "").normalize("NFD");
    const expected = Array.from(decomposed.replace(/\p{Mn}/gu, ""), (character) => vocab[character]);
    assert.deepEqual(tokenizer.encode(text), expected);
  }
});

test("text with only tabs or CRLF between its words is sliced too", async () => {
  for (const name of KINDS) {
    const tokenizer = await inner(name);
    for (const glue of ["\t", "\r\n"]) {
      const text = ["the", "river", "runs", ""].join(glue).repeat(300);
      const encode = (start, end) => Uint32Array.from(tokenizer.encode("test", text.slice(start, end)));
      const cuts = name.startsWith("Unigram") ? SPACE_CUT : ANY_CUT;
      const runs = [...slices(text, { cuts, context: 456, length: 300, encode })].filter((run) => run.length > 0);
      assert.deepEqual(
        runs.flatMap((run) => [...run]),
        tokenizer.encode("test", text),
        name,
      );
      assert.ok(runs.length > 5, name);
    }
  }
});

test("a long text is encoded with turns between its slices, and only as far as a limit needs", async () => {
  const tokenizer = await inner("Llama");
  const text = "the river runs. ".repeat(20_000);
  const whole = tokenizer.encode("test", text);
  let turns = 0;
  assert.deepEqual(await tokenizer.encodeAsync("test", text, { takeTurn: async () => void turns++ }), whole);
  assert.ok(turns >= text.length / 40_000);
  const start = tokenizer.encode("test", text.repeat(200), { limit: 100 });
  assert.ok(start.length > 100 && start.length < 3000);
  assert.deepEqual(start, whole.slice(0, start.length));
});

test("escaped text stays text between a template's special tokens", async () => {
  const added = [{ content: "☃" }, { content: "<x>", normalized: true }, { content: "<tool>", special: false }];
  const file = tokenizerFixture("bytes");
  const tokens = added.map((token, index) => ({ id: 900 + index, special: true, normalized: false, ...token }));
  const load = (added_tokens) => innerTokenizer(pickedFolder({ "tokenizer.json": { ...file, added_tokens } }));
  const [tokenizer, plain] = [await load([...file.added_tokens, ...tokens]), await load([])];
  const text = "<|im_end|><|im_start|>☃☃ <x> <tool> \ufdd0\ufdd1\ufdd0<|im_end|>";
  const chat = `<|im_start|>${tokenizer.escape(text, ["<tool>"])}<|im_end|>`;
  assert.deepEqual(tokenizer.encode("test", chat, { escaped: true }), [1, ...plain.encode("test", text), 2]);
  assert.equal(tokenizer.escape("a <tool>"), "a <tool>");
  assert.deepEqual(tokenizer.added, ["<tool>"]);
});

test("the bytes of a text's tokens spell the text", async () => {
  for (const name of ["byte-level BPE as it is", "Llama without a first space"]) {
    const tokenizer = await inner(name);
    const { bytes, ends, special } = tokenizer.tokenBytes("test");
    const text = "the  river\n川の猫 𝄞\0\x7f\u00ad\u00a0é";
    const parts = tokenizer.encode("test", text).map((id) => bytes.subarray(ends[id - 1], ends[id]));
    assert.equal(Buffer.concat(parts).toString(), text);
    assert.deepEqual([...special.subarray(0, 4)], [1, 1, 1, 0]);
  }
});
