import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { test } from "node:test";
import { loadCases } from "./oracle/fixture.mjs";
import { runCases } from "./oracle/run.mjs";
import * as library from "./support/library.mjs";

const operators = await loadCases(readFile);

for (const [op, cases] of operators) {
  test(`${op} agrees with PyTorch on ${cases.length} cases`, () => {
    const { failures } = runCases(library, cases);
    assert.ok(failures.length === 0, `${failures.length} cases fail:\n${failures.slice(0, 5).join("\n")}`);
  });
}
