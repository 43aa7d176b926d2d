// Real tokenizers, and every code point, against what scripts/oracle/real_tokenizers.py recorded.
import assert from "node:assert/strict";
import { test } from "node:test";
import { loadTokenizer } from "../../pkg/models/index.js";
import { awkwardTexts, codePointTexts, hugeTexts } from "../support/awkward-texts.mjs";
import "../support/library.mjs";
import { readJson } from "../support/models.mjs";
import { FOLDERS } from "../support/tokenizer-cases.mjs";
import { digest, digests, pickedFolder } from "../support/tokenizers.mjs";
import { chatGguf } from "./real-models.mjs";
import { tokenizerFolders } from "./real-tokenizers.mjs";

const [GROUP, PLANE] = [200, 256];
const expected = readJson(new URL("../fixtures/models/tokenizers.json", import.meta.url));
const folders = await tokenizerFolders();
const [texts, huge, codePoints] = [awkwardTexts(1000), hugeTexts(), codePointTexts()];

for (const [name, answers] of Object.entries(expected.folders)) {
  test(`${name} gives Python's tokens`, async (t) => {
    const tokenizer = await loadTokenizer(folders[name] ?? pickedFolder(FOLDERS[name]));
    t.after(() => tokenizer.dispose());
    const ids = texts.map((text) => tokenizer.encode(text));
    assert.equal(digests(ids, GROUP), answers.tokens);
    assert.equal(digest(ids.map((each) => tokenizer.decode(each))), answers.decoded, "decoded");
    const pairs = texts.slice(1).map((text, index) => tokenizer.encode(text, { pair: texts[index] }));
    assert.equal(digest(pairs), answers.pairs, "pairs");
    if (!answers.huge) return;
    for (const [kind, text] of Object.entries(huge))
      assert.equal(digest(tokenizer.encode(text)), answers.huge[kind], kind);
    const planes = codePoints.map((text) => tokenizer.encode(text));
    assert.equal(digests(planes, PLANE), answers.codePoints);
  });
}

test("SmolLM2's GGUF file gives llama.cpp's tokens", async () => {
  const tokenizer = await loadTokenizer(await chatGguf("Q4_0"));
  assert.equal(digest(tokenizer.encode(texts.join(""))), expected.gguf);
});
