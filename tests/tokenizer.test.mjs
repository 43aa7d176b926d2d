// Tokens against those of transformers and llama.cpp, which scripts/oracle/tokenizer_answers.py recorded.
import assert from "node:assert/strict";
import { test } from "node:test";
import { loadTokenizer } from "../pkg/models/index.js";
import { awkwardTexts, longTexts } from "./support/awkward-texts.mjs";
import "./support/library.mjs";
import { FOLDERS, GGUF_FILES, ggufTexts, tokenizerFixture } from "./support/tokenizer-cases.mjs";
import { digest, digests, innerTokenizer, pickedFolder } from "./support/tokenizers.mjs";

const [GROUP, MAX_TOKENS, LONG] = [50, 21, 80_000];
const expected = tokenizerFixture("expected");
const texts = awkwardTexts();
const long = longTexts(LONG);

for (const [name, files] of Object.entries(FOLDERS)) {
  test(`a folder is read as transformers reads it: ${name}`, async () => {
    const answers = expected.folders[name];
    const [tokenizer, inner] = [await loadTokenizer(pickedFolder(files)), await innerTokenizer(pickedFolder(files))];
    const ids = texts.map((text) => tokenizer.encode(text));
    assert.equal(digests(ids, GROUP), answers.tokens);
    assert.equal(
      digests(
        ids.map((each) => tokenizer.decode(each)),
        GROUP,
      ),
      answers.decoded,
      "decoded",
    );

    const bare = texts.map((text) => inner.encode("test", text));
    const ofPairs = (method) => bare.slice(1).map((first, index) => inner[method](first, bare[index]));
    assert.equal(digest([ofPairs("frame"), ofPairs("typeIds")]), answers.pairs, "pairs");
    const truncated = bare.map((each) => inner.frame(inner.truncate(each, MAX_TOKENS - inner.frameLength(false))));
    assert.equal(digest(truncated), answers.truncated, "truncated");
    assert.deepEqual(inner.named, answers.named);
    assert.deepEqual([inner.usesTypeIds, inner.maxLength ?? null], [answers.usesTypeIds, answers.maxLength]);

    const asText = texts.map((text) => inner.encode("test", inner.escape(text), { escaped: true }));
    const unknown = [inner.idOf("<unk>"), inner.idOf("[UNK]")];
    assert.ok(asText.flat().every((id) => !inner.isSpecial(id) || unknown.includes(id)));
    if (answers.asText) assert.equal(digest(asText), answers.asText, "as text");

    for (const [kind, answer] of Object.entries(answers.long ?? {})) {
      assert.equal(digest(tokenizer.encode(long[kind])), answer, kind);
    }
  });
}

test("a GGUF file is read as llama.cpp reads it", async () => {
  const answers = {};
  for (const [name, make] of Object.entries(GGUF_FILES)) {
    const tokenizer = await loadTokenizer(make());
    answers[name] = ggufTexts(name)
      .map((text) => digest(tokenizer.encode(text)))
      .join(" ");
    tokenizer.dispose();
  }
  assert.deepEqual(answers, expected.gguf);
});
