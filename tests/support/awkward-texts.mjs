// Texts that tokenizers tend to get wrong. scripts/oracle/tokenizer_answers.py gives the same ones to Python and llama.cpp.
import { Random } from "../oracle/random.mjs";

const WORDS = `the The THE river mill cat's it's IT'S we'll WE'LL don't they've I'm he'd camelCase HTTPServer snake_case
  e-mail naïve café cafe\u0301 CAFÉ Ångström straße İstanbul ǅ ﬁn Ａｂ ΚΑΛΟΣ ΚΟΣΜΟΣ καλός Привет мир שלום مرحبا नमस्ते
  ภาษาไทย 私は𠮷田です 川の猫 中文 カタカナ ｶﾀｶﾅ 한국어 \u1112\u1161\u11ab 🐈 👩‍👩‍👧 🇸🇪 ❤️ 0 7 12 123 1234 2025 3.14 1,000,000 ²½ ٣٤ Ⅷ
  . , ! ?! ... ...... -- — ' " “ ” ( ) [ ] {} <> </ / \\ $ % + = _ # ## ##ing @ ~ ^ | \` ▁ ▁▁ Ġ <0x0A> aaaaaaa a\u0323\u0307 a\u0307\u0323
  [UNK] [CLS] [SEP] [MASK] [mask] <s> </s> <unk> <mask> <pad> <bos> <eos> <|endoftext|> <|im_start|> <|im_end|> <|im_ <end_of_turn>
  [NEW] ing <tool> Extra extra <x> <y>`.split(/[ \n]+/);
const GAPS = ["", "", " ", " ", " ", " ", "  ", "   ", "\n", "\n\n", "\r\n", " \n ", "\t", "\u00a0", "\u3000"];
const ODD = [..."\0\x01\v\f\r\x1c\x7f\x85\u00ad\u0301\u200b\u200d\u2028\u2009\ufeff\ufffd\ue000\ufdd0\ufdd1\u{10ffff}"];

const BY_HAND = ["", " ", "\n", "a", " a ", "私は𠮷田です", "ΚΑΛΟΣ ΚΟΣΜΟΣ", "ing sing ing. _ing", "x".repeat(101)];

function awkwardText(random, words) {
  const next = () => random.pick(WORDS) + (random.chance(0.06) ? random.pick(ODD) : "") + random.pick(GAPS);
  return (random.chance(0.2) ? random.pick(GAPS) : "") + Array.from({ length: words }, next).join("");
}

export function awkwardTexts(count = 200) {
  const random = new Random(14);
  return [...BY_HAND, ...Array.from({ length: count - BY_HAND.length }, () => awkwardText(random, random.int(1, 16)))];
}

function chineseText(length) {
  const random = new Random(16);
  return Array.from({ length }, () => String.fromCodePoint(0x4e00 + random.int(0, 2999))).join("");
}

function imageText(length) {
  const random = new Random(17);
  const bytes = Uint8Array.from({ length: (length * 3) / 4 }, () => random.int(0, 255));
  return `data:image/png;base64,${Buffer.from(bytes).toString("base64")}`;
}

/** Texts that are encoded in several slices: `scale` is about the length of each. */
export function longTexts(scale) {
  const random = new Random(15);
  const units = ["a", "ab", "a+", " ", "\n ", "1", "the ", ".", "\u200b", "中"];
  const run = () => random.pick(units).repeat(random.int(1, 900)) + awkwardText(random, random.int(0, 2));
  return {
    awkward: awkwardText(random, scale / 5),
    chinese: chineseText(scale),
    image: imageText(scale),
    runs: Array.from({ length: scale / 700 }, run).join(""),
  };
}

export const hugeTexts = () => ({ ...longTexts(100_000), chinese: chineseText(216_000), image: imageText(2_000_000) });

/** Python's build knows these cuneiform numerals, which are newer than Rust's Unicode 17. */
const isTooNew = (code) =>
  code === 0x1246f || (code >= 0x12475 && code <= 0x1247f) || (code >= 0x12550 && code <= 0x12686);
const isSurrogate = (code) => code >= 0xd800 && code <= 0xdfff;

/** Every code point, 256 to a text, in surroundings that show how it is normalized and what it is split from. */
export function codePointTexts() {
  const around = (character) => `a${character}'s ${character}1 `;
  return Array.from({ length: 0x1100 }, (_, block) => {
    const codes = Array.from({ length: 256 }, (_, low) => 256 * block + low);
    const known = codes.filter((code) => !isSurrogate(code) && !isTooNew(code));
    return known.map((code) => around(String.fromCodePoint(code))).join("");
  });
}
