// The tiny embedders, rerankers and classifiers that scripts/oracle/tiny_encoders.py makes.
import assert from "node:assert/strict";
import { changedModel, readJson, tinyModel } from "./models.mjs";

const nameOf = (model) => `../tiny-encoders/${model}`;

export const recorded = readJson(tinyModel(nameOf("expected.json")));

/** The folder of a model, with the changes of a recorded case or of a test. */
export const folderOf = (test, { model, changes }) =>
  changes ? changedModel(test, nameOf(model), changes) : tinyModel(nameOf(model));

/** Loads a model for one test. */
export async function loaded(test, loader, source, options) {
  const model = await loader(typeof source === "string" ? source : folderOf(test, source), options);
  test.after(() => model.dispose());
  return model;
}

/** The same labels or indices in the same order, with nearly the same scores. */
export function assertSameOrder(actual, expected, tolerance = 2e-5) {
  const unscored = (list) => list.map(({ score, ...rest }) => rest);
  assert.deepEqual(unscored(actual), unscored(expected));
  for (const [place, { score }] of expected.entries()) {
    assert.ok(Math.abs(actual[place].score - score) <= tolerance, `${actual[place].score} is not ${score}`);
  }
}
