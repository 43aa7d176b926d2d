// The benchmark's rows, run once each without a clock.
import assert from "node:assert/strict";

import { test } from "node:test";
import { OPERATORS } from "../bench/operators/index.mjs";
import { load, prepare } from "../bench/page/libraries/tensorlet.mjs";
import { costRows } from "../bench/rows/costs.mjs";
import { sweepRows } from "../bench/rows/sweep.mjs";
import { judge } from "../bench/runner/verdict.mjs";
import { build, memory } from "./support/library.mjs";

test("two passes of the sweep run, and leave no tensor behind", async () => {
  await load({ entry: new URL("../pkg/index.js", import.meta.url).href, ...build });
  const [rows, before] = [sweepRows({ seed: 1, mostValues: 3000 }), memory().tensors];
  for (let i = 0; i < 2 * Object.keys(OPERATORS).length; i++) {
    const row = rows.next().value;
    const prepared = prepare(row);
    prepared.answer();
    prepared.release();
    assert.equal(memory().tensors, before, row.name);
  }
});

test("a cost counts for each byte, and a reason excuses only what it states", () => {
  const row = [...costRows({ seed: 1 })].find(({ name }) => name.startsWith("add float16"));
  const verdictAt = (time, reason) => {
    const ours = { role: "ours", time, read: 4, written: 2 };
    const against = { role: "against", time: 10, read: 8, written: 4 };
    return judge({ ...row, reason }, { contenders: [ours, against] }, {}).verdict;
  };
  assert.deepEqual([verdictAt(14), verdictAt(16)], ["met", "missed"]);
  assert.deepEqual([verdictAt(39, { most: 4 }), verdictAt(41, { most: 4 })], ["explained", "missed"]);
});
