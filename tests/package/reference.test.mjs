import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { test } from "node:test";
import { dtypesPage } from "../../scripts/docs/dtypes.mjs";
import { operatorTable, referencePage } from "../../scripts/docs/reference.mjs";
import { loadCases } from "../oracle/fixture.mjs";
import * as library from "../support/library.mjs";

async function assertCurrent(page, text) {
  const committed = await readFile(new URL(`../../docs/${page}`, import.meta.url), "utf8");
  assert.ok(committed === text, `docs/${page} is out of date: run npm run docs`);
}

test("the API reference is current", () => assertCurrent("api.md", referencePage()));

test("the table of operators by dtype is current", async () => assertCurrent("dtypes.md", await dtypesPage(library)));

test("the reference has an entry with a description for everything that the package exports", async () => {
  const entries = referencePage().matchAll(/^### (\w+)\n\n```ts\n.*?\n```\n(\n[^#\n])?/gms);
  const described = new Set([...entries].filter(([, , text]) => text).map(([, name]) => name));
  const exported = await Promise.all(["tensorlet", "tensorlet/models"].map((name) => import(name)));
  const names = [...exported.flatMap(Object.keys), ...Object.getOwnPropertyNames(library.Tensor.prototype)];
  const missing = names.filter((name) => !described.has(name));
  assert.deepEqual(missing.sort(), ["Tensor", "constructor", "dispose", "toJSON"]);
});

/** PyTorch has nothing to compare these with; in-and-out, packing and file tests cover them. */
const WITHOUT_COUNTERPART = [
  ..."tensor fromBytes data bytes item toArray toObject toString set memory rand randn randint".split(" "),
  ..."randperm multinomial".split(" "),
  ..."quantize dequantize toPacked fromPacked".split(" "),
];

test("every operator has cases from PyTorch", async () => {
  const cases = await loadCases(readFile);
  const untested = operatorTable().filter(({ name, kind }) => kind !== "getter" && !cases.has(name));
  const names = untested.map(({ name }) => name).filter((name) => !WITHOUT_COUNTERPART.includes(name));
  assert.deepEqual(names, [], "add them to a family in scripts/oracle/families");
});
