import assert from "node:assert/strict";
import { test } from "node:test";
import { loadEmbedder } from "../../pkg/models/index.js";
import "../support/library.mjs";
import { floats, readJson, take } from "../support/models.mjs";
import { embedderFolder } from "./real-models.mjs";

const { texts, embeddings } = readJson(new URL("../fixtures/models/encoders.json", import.meta.url));

const dot = (a, b) => a.reduce((total, value, i) => total + value * b[i], 0);

for (const [id, expected] of Object.entries(embeddings)) {
  for (const [quantize, least] of [
    [undefined, 0.99999],
    ["q8s", 0.994],
  ]) {
    test(`${id}, ${quantize ?? "float32"}: each cosine against PyTorch is at least ${least}, in a batch or alone`, async (t) => {
      const embedder = await loadEmbedder(await embedderFolder(id), { quantize, long: "truncate" });
      t.after(() => embedder.dispose());
      const batch = take(await embedder.embed(texts));
      const row = (values, index) => values.subarray(index * embedder.size, (index + 1) * embedder.size);
      // Both are unit vectors, so this checks the normalization too.
      const cosines = texts.map((_, index) => dot(row(batch, index), row(floats(expected), index)));
      t.diagnostic(cosines.join(" "));
      assert.ok(
        cosines.every((cosine) => cosine >= least && cosine < 1.00001),
        `${cosines}`,
      );
      for (const [index, text] of texts.entries())
        assert.deepEqual(take(await embedder.embed(text)), row(batch, index));
    });
  }
}

test("q8s keeps a cosine of 0.994 on the shortest texts, which suffer most", async (t) => {
  const short = ["...", "?", ".", "no", "ok", "I", "1", "川", "[SEP]"];
  const vectors = [];
  for (const quantize of [undefined, "q8s"]) {
    const embedder = await loadEmbedder(await embedderFolder("sentence-transformers/all-MiniLM-L6-v2"), { quantize });
    t.after(() => embedder.dispose());
    for (const text of short) vectors.push(take(await embedder.embed(text)));
  }
  for (const [index, text] of short.entries())
    assert.ok(dot(vectors[index], vectors[short.length + index]) >= 0.994, text);
});
