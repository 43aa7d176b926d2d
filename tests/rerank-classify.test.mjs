import assert from "node:assert/strict";
import { test } from "node:test";
import { loadClassifier, loadEmbedder, loadReranker } from "../pkg/models/index.js";
import { assertSameOrder, folderOf, loaded, recorded } from "./support/encoders.mjs";
import { memory } from "./support/library.mjs";
import { failure } from "./support/models.mjs";

const { query, texts, paragraphs } = recorded;
const limitedTo = (model, model_max_length) => ({ model, changes: { "tokenizer_config.json": { model_max_length } } });

for (const [name, recipe] of Object.entries(recorded.rerankers)) {
  test(`reranker, ${name}: the order and logits are those of sentence-transformers`, async (t) => {
    const reranker = await loaded(t, loadReranker, recipe);
    assertSameOrder(await reranker.rank(query, texts), recipe.expected);
  });
}

for (const [name, recipe] of Object.entries(recorded.classifiers)) {
  test(`classifier, ${name}: the labels and scores are those of transformers' pipeline`, async (t) => {
    const classifier = await loaded(t, loadClassifier, recipe, { long: "truncate" });
    const results = await classifier.classify(texts);
    assert.equal(results.length, texts.length);
    for (const [index, result] of results.entries()) assertSameOrder(result, recipe.expected[index]);
    assert.deepEqual(await classifier.classify(texts[0]), [results[0]]);
  });
}

for (const quantize of [undefined, "q8s", "q4_0"]) {
  test(`a text has the very same score in a batch and alone (${quantize ?? "float"})`, async (t) => {
    const reranker = await loaded(t, loadReranker, { model: "bert" }, { quantize });
    const many = Array.from({ length: 40 }, (_, i) => "the old mill ".repeat(i % 5) + "cat ".repeat(i % 7));
    const singles = await Promise.all(many.map((text) => reranker.rank(query, text)));
    const ranked = await reranker.rank(query, many);
    assert.equal(new Set(ranked.map(({ index }) => index)).size, many.length);
    for (const { index, score } of ranked) assert.deepEqual(singles[index], [{ index: 0, score }]);
  });
}

test("a long pair gets the best score of transformers' overflowing windows", async (t) => {
  const reranker = await loaded(t, loadReranker, recorded.windows);
  const best = Math.max(...recorded.windows.expected);
  assert.ok(recorded.windows.expected.length > 2);
  assertSameOrder(await reranker.rank(query, [texts.at(-1)]), [{ index: 0, score: best }]);
});

test("a long query is read in windows too", async (t) => {
  // 9 tokens are left for the query, and each window repeats 2.
  const reranker = await loaded(t, loadReranker, limitedTo("bert", 13));
  const words = "the river runs past the old mill and the miller cat sleeps in the sun".split(" ");
  const scoreOf = async (part) => (await reranker.rank(part.join(" "), ["cat"]))[0].score;
  assert.equal(await scoreOf(words), Math.max(await scoreOf(words.slice(0, 9)), await scoreOf(words.slice(7))));
});

test("a classifier refuses a long text, or averages the scores of its passages by their tokens", async (t) => {
  const text = paragraphs.join("\n\n");
  const strict = await loaded(t, loadClassifier, limitedTo("distilbert", 24));
  assert.deepEqual([strict.labels, strict.maxTokens], [["sad", "glad"], 24]);
  await assert.rejects(
    strict.classify(["a", text]),
    failure("context", /text 1, "The river runs.*24 tokens.*"average"/),
  );
  const [first, second] = await strict.classify(paragraphs);
  const other = (label) => second.find((each) => each.label === label).score;
  // The paragraphs have 16 and 8 words and marks.
  const expected = first.map(({ label, score }) => ({ label, score: (16 * score + 8 * other(label)) / 24 }));
  expected.sort((a, b) => b.score - a.score);
  const averaging = await loaded(t, loadClassifier, limitedTo("distilbert", 24), { long: "average" });
  assertSameOrder((await averaging.classify(text))[0], expected, 1e-6);
});

test("each loader refuses the others' models, and says which to use", async (t) => {
  const before = memory().bytes;
  const named = (architectures) => ({ "config.json": { architectures } });
  for (const [loader, model, changes, message] of [
    [loadEmbedder, "bert", undefined, /BertForSequenceClassification.*loadReranker.*loadClassifier/],
    [loadEmbedder, "distilbert", undefined, /loadClassifier/],
    [loadEmbedder, "pooled-scores", undefined, /CrossEncoder.*loadReranker/],
    [loadEmbedder, "bert", named(null), /classifier\.(weight|bias).*loadReranker/],
    [loadReranker, "dense", undefined, /loadEmbedder/],
    [loadReranker, "roberta", undefined, /3 scores.*loadClassifier/],
    [loadClassifier, "relative", undefined, /loadEmbedder/],
    [loadClassifier, "relative", named(null), /lack classifier\.dense/],
    [loadClassifier, "bert", named(["BertForTokenClassification"]), /BertForTokenClassification/],
    [loadClassifier, "roberta", { "config.json": { id2label: { 0: "a", 1: "b" } } }, /\[3, 16\].*\[2, 16\]/],
  ]) {
    await assert.rejects(loader(folderOf(t, { model, changes })), failure("format", message));
  }
  assert.equal(memory().bytes, before);
});

test("empty lists, bad arguments and disposal", async (t) => {
  const before = memory();
  const reranker = await loadReranker(folderOf(t, { model: "bert" }));
  const classifier = await loadClassifier(folderOf(t, { model: "mpnet" }));
  assert.deepEqual([await reranker.rank(query, []), await classifier.classify([])], [[], []]);
  await assert.rejects(reranker.rank([query], texts), failure("value", /^rank: query must be a string/));
  await assert.rejects(reranker.rank(query), failure("value", /not undefined/));
  await assert.rejects(reranker.rank(query, "a", "b"), failure("value", /options/));
  await assert.rejects(classifier.classify([["a", "b"]]), failure("value", /^classify: expected a string/));
  await assert.rejects(loadClassifier(folderOf(t, { model: "bert" }), { long: "cut" }), failure("value", /"cut"/));
  await assert.rejects(reranker.rank(query, texts, { signal: AbortSignal.abort("no") }), (reason) => reason === "no");
  const pending = [reranker.rank(query, texts), classifier.classify(texts)];
  reranker.dispose();
  classifier.dispose();
  await Promise.all(pending.map((call) => assert.rejects(call, failure("disposed"))));
  assert.deepEqual({ ...memory(), heapBytes: 0 }, { ...before, heapBytes: 0 });
});
