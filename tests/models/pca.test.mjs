// Runs the docs' own lines against sentence-transformers and NumPy (scripts/oracle/examples.py).
import { test } from "node:test";
import { loadEmbedder } from "../../pkg/models/index.js";
import { runExample } from "../support/examples.mjs";
import { assertClose, readJson, take } from "../support/models.mjs";
import { embedderFolder } from "./real-models.mjs";

const { parts, ...expected } = readJson(new URL("../fixtures/models/pca.json", import.meta.url));

test("the two principal components of 1,000 MiniLM embeddings are NumPy's", async () => {
  const texts = parts.reduce((starts, words) => starts.flatMap((start) => words.map((word) => `${start} ${word}`)));
  const found = await runExample("docs/linear-algebra.md", Object.keys(expected), {
    texts,
    loadEmbedder: async (id) => loadEmbedder(await embedderFolder(id)),
  });
  for (const [name, values] of Object.entries(expected)) assertClose(take(found[name]), values, 1e-4);
});
