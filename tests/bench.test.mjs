// The benchmark's rows, run once each without a clock.
import assert from "node:assert/strict";

import { test } from "node:test";
import { OPERATORS } from "../bench/operators/index.mjs";
import { load, prepare } from "../bench/page/libraries/tensorlet.mjs";
import { costRows } from "../bench/rows/costs.mjs";
import { sweepRows } from "../bench/rows/sweep.mjs";
import { withRun } from "../bench/runner/results.mjs";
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

test("a cost counts for each byte, and a row under its regression ceiling is still a miss", () => {
  const row = [...costRows({ seed: 1 })].find(({ name }) => name.startsWith("add float16"));
  const judgeAt = (time, ceiling) => {
    const ours = { role: "ours", time, read: 4, written: 2 };
    const against = { role: "against", time: 10, read: 8, written: 4 };
    return judge({ ...row, ceiling }, { contenders: [ours, against] }, {});
  };
  assert.deepEqual([judgeAt(14).verdict, judgeAt(16).verdict], ["met", "missed"]);
  const [under, over] = [39, 41].map((time) => judgeAt(time, { most: 4 }));
  assert.deepEqual(
    [under.verdict, under.ceiling, over.verdict, over.ceiling],
    ["missed", { most: 4 }, "missed", undefined],
  );
});

test("a published run replaces its own rows, and a sweep its whole group", () => {
  const machine = { browser: "Chrome/1", threads: 1, relaxedSimd: true, int8Dot: false };
  const run = (group, names, time, more) => ({ machine, rows: names.map((name) => ({ group, name, time })), ...more });
  const runs = [
    run("headline", ["a", "b"], 1),
    run("sweep", ["c"], 2, { sweep: {} }),
    run("headline", ["a"], 3),
    run("headline", ["a"], 4, { machine: { ...machine, int8Dot: true } }),
    run("sweep", ["d"], 5, { sweep: {} }),
  ];
  const figures = runs.reduce(withRun, []).map(({ work, microseconds }) => work + microseconds);
  assert.deepEqual(figures, ["a3", "b1", "a4", "d5"]);
});
