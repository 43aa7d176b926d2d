import assert from "node:assert/strict";
import { test } from "node:test";
import { loadClassifier, loadReranker } from "../../pkg/models/index.js";
import { assertSameOrder, loaded } from "../support/encoders.mjs";
import "../support/library.mjs";
import { readJson } from "../support/models.mjs";
import { classifierFolder, rerankerFolder } from "./real-models.mjs";

const expected = readJson(new URL("../fixtures/models/encoders.json", import.meta.url));

for (const [quantize, tolerance] of [
  [undefined, 1e-4],
  ["q8s", 0.2],
]) {
  test(`ms-marco-MiniLM-L6-v2, ${quantize ?? "float32"}: PyTorch's order, with logits within ${tolerance}`, async (t) => {
    const reranker = await loaded(t, loadReranker, await rerankerFolder(), { quantize });
    const ranked = await reranker.rank(expected.query, expected.passages);
    t.diagnostic(ranked.map(({ score }, place) => score - expected.ranked[place].score).join(" "));
    assertSameOrder(ranked, expected.ranked, tolerance);
    for (const { index, score } of ranked) {
      assert.deepEqual(await reranker.rank(expected.query, expected.passages[index]), [{ index: 0, score }]);
    }
  });
}

test("an answer that lies past the reranker's 512 tokens is found", async (t) => {
  const reranker = await loaded(t, loadReranker, await rerankerFolder(), { quantize: "q8s" });
  const [filler, answer] = [expected.texts.at(-1), expected.passages[expected.ranked[0].index]];
  const [best, other] = await reranker.rank(expected.query, [filler, `${filler} ${answer}`]);
  assert.equal(best.index, 1);
  assert.ok(best.score > other.score + 5, `${best.score} and ${other.score}`);
});

for (const [quantize, tolerance] of [
  [undefined, 1e-5],
  ["q8s", 0.02],
]) {
  test(`the SST-2 DistilBERT, ${quantize ?? "float32"}: PyTorch's labels, with scores within ${tolerance}`, async (t) => {
    const classifier = await loaded(t, loadClassifier, await classifierFolder(), { quantize });
    const results = await classifier.classify(expected.reviews);
    t.diagnostic(results.map(([{ score }], index) => score - expected.classified[index][0].score).join(" "));
    for (const [index, labels] of expected.classified.entries()) assertSameOrder(results[index], labels, tolerance);
  });
}
