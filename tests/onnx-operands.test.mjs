import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { onnxDropInPage, operatorNames } from "../scripts/docs/onnx-operators.mjs";
import { EXAMPLES } from "./support/onnx-examples.mjs";
import { sweepFeeds } from "./support/onnx-sweep.mjs";

test("every ONNX operator answers a wrong feed with a result or a clear error", sweepFeeds);

test("the table of operators in docs/onnx-drop-in.md is current (npm run docs)", () => {
  assert.equal(readFileSync(new URL("../docs/onnx-drop-in.md", import.meta.url), "utf8"), onnxDropInPage());
  const names = operatorNames();
  assert.deepEqual(
    [...EXAMPLES.keys()].filter((name) => !names.includes(name)),
    [],
  );
});
