// A tiny language model with other chat files, and an outside judge of JSON.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import Ajv from "ajv/dist/2020.js";
import addFormats from "ajv-formats";
import { loadLanguageModel } from "../../pkg/models/index.js";
import "./library.mjs";
import { changedModel, readJson, tinyModel } from "./models.mjs";

export const templateOf = (name) =>
  readFileSync(new URL(`../fixtures/templates/${name}.jinja`, import.meta.url), "utf8");

/** The tiny model with `changes` as in `changedModel`, for one test. */
export async function loadChanged(test, changes, options) {
  const lm = await loadLanguageModel(changedModel(test, "llama3", changes), options);
  test.after(() => lm.dispose());
  return lm;
}

/** The first id past the tiny tokenizer's. The model has four such rows. */
export const FIRST_SPARE_ID = 316;

/** The tiny model with a template, and up to four more added tokens. */
export function loadWithTemplate(test, template, tokens = [], special = false) {
  const { added_tokens } = readJson(tinyModel("llama3/tokenizer.json"));
  const more = tokens.map((content, index) => ({ ...added_tokens[0], id: FIRST_SPARE_ID + index, content, special }));
  const changes = { "chat_template.jinja": template, "tokenizer.json": { added_tokens: [...added_tokens, ...more] } };
  return loadChanged(test, { ...changes, "config.json": { max_position_embeddings: 2048 } });
}

const ajv = addFormats(new Ajv({ strict: false }));

export function assertValid(schema, value) {
  assert.ok(ajv.validate(schema, value), `${JSON.stringify(value)}: ${ajv.errorsText()}`);
}
