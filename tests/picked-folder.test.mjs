// A model as a list of files. The oracle is the same folder, read by its path.
import assert from "node:assert/strict";
import { test } from "node:test";
import "./support/library.mjs";
import { loadEmbedder, loadLanguageModel } from "../pkg/models/index.js";
import { convertToGguf } from "./support/convert-to-gguf.mjs";
import { failure, filesOf, take, tinyModel } from "./support/models.mjs";

const bert = filesOf(tinyModel("bert"));
const byPath = (files, rename) => new Map(files.map((file) => [rename(file.webkitRelativePath), file]));

async function embedding(model, options) {
  const embedder = await loadEmbedder(model, options);
  return take(await embedder.embed("the cat sleeps").finally(() => embedder.dispose()));
}

test("a folder's files load as the folder does, at any depth and under any name", async () => {
  const expected = await embedding(tinyModel("bert"));
  const reports = [];
  assert.deepEqual(await embedding(bert, { onProgress: (report) => reports.push(report) }), expected);
  assert.equal(reports.at(-1).loaded, reports.at(-1).total);
  for (const folder of ["", "/", "./", "a/b/", "my model #1 (100%)?/"]) {
    assert.deepEqual(await embedding(byPath(bert, (path) => path.replace("bert/", folder))), expected, folder);
  }
});

test("the one GGUF file among picked files is the model", async () => {
  const gguf = new File([await convertToGguf(tinyModel("llama"), "smollm")], "my model.gguf");
  const logits = async (source) => {
    const model = await loadLanguageModel(source);
    const values = take(model.forward([1, 2, 3]));
    model.dispose();
    return values;
  };
  assert.deepEqual(await logits([new File(["{}"], "config.json"), gguf]), await logits(gguf));
  await assert.rejects(logits([gguf, new File([], "b.gguf")]), failure("value", /2 models.*my model\.gguf, b\.gguf/));
});

test("files that are not one whole model are refused, with the reason", async () => {
  const cases = [
    [[], "value", /empty/],
    [["config.json"], "value", /list of Files/],
    [new Array(2 ** 32 - 1), "value", /list of Files/],
    [bert.map((file) => new File([file], file.name)), "value", /two of the files are named "config\.json"/],
    [[new File([], "cat.jpg")], "load", /no model/],
    [[...bert, ...filesOf(tinyModel("roberta"))], "value", /2 models.*bert\/, roberta\//],
    [bert.filter(({ name }) => name !== "model.safetensors"), "load", /model\.safetensors/],
    [bert.filter((file) => !file.webkitRelativePath.includes("Pooling")), "load", /Pooling.*not among the picked/],
  ];
  for (const [files, code, message] of cases) await assert.rejects(loadEmbedder(files), failure(code, message));
  await assert.rejects(loadEmbedder(bert, { revision: "v1" }), failure("value", /revision/));
});
