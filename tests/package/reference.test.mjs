import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { dtypesPage } from "../../scripts/docs/dtypes.mjs";
import { operatorTable, referencePage } from "../../scripts/docs/reference.mjs";
import { root } from "../../scripts/lib/run.mjs";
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

const referenceBlocks = () => Array.from(referencePage().matchAll(/^```ts\n(.*?)\n```/gms), ([, code]) => code);

/** Inside the checkout, "tensorlet" names the built package. */
function assertCompiles(name, code) {
  const folder = join(root, "target/reference");
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, name), code);
  const flags = "--ignoreConfig --noEmit --strict --module nodenext --lib esnext,dom".split(" ");
  const { status, stdout } = spawnSync(join(root, "node_modules/.bin/tsc"), [...flags, join(folder, name)]);
  assert.equal(status, 0, String(stdout));
}

test("the reference defines every type that it names", () => {
  const declarations = referenceBlocks().map((code) => {
    if (code.startsWith("t.")) return `interface Tensor {\n${code.replace(/^t\./gm, "")}\n}`;
    return code.replace(/^(?=\w+[<(])/, "function ").replace(/^(?=\w+:)/, "const ");
  });
  assertCompiles("page.d.ts", `declare namespace page {\n${declarations.join("\n")}\n}\n`);
});

test("no name in the reference has two definitions", () => {
  const types = referenceBlocks().flatMap((code) => code.match(/(?<=^(?:class|interface|type) )\w+/gm) ?? []);
  for (const names of [types, referencePage().match(/(?<=^### ).*/gm)]) {
    assert.deepEqual(
      names.filter((name, place) => names.indexOf(name) !== place),
      [],
    );
  }
});

test("tensorlet/onnx has the types that the reference gives it", () => {
  assertCompiles(
    "onnx.ts",
    `import * as real from "tensorlet/onnx";
    import type * as shown from "../../scripts/docs/onnx-api.js";

    declare const options: Required<shown.InferenceSession.SessionOptions>;
    const create: typeof shown.InferenceSession.create = real.InferenceSession.create;
    const tensor: shown.OnnxTensor = new real.Tensor("float32", [1], [1]);
    const env: typeof shown.env = real.env;
    const accepted: Pick<real.InferenceSession.SessionOptions, keyof typeof options> = options;
    const type: real.Tensor.Type = tensor.type;`,
  );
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
