// docs/benchmarks.tsv: the latest figures of every row, for each browser, build and kind of CPU.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { titleOf } from "./report.mjs";
import { ROOT, readJson } from "./set-up.mjs";

const FILE = join(ROOT, "docs/benchmarks.tsv");
const SETTING = ["int8Dot", "browser", "build", "group"];
const NUMBERS = ["microseconds", "rivalMicroseconds", "ratio", "target", "limitMicroseconds"];
const COLUMNS = ["version", ...SETTING, "work", "rival", ...NUMBERS, "result"];

export function readResults() {
  const lines = readFileSync(FILE, "utf8").split("\n").slice(1, -1);
  const entry = (cell, i) => [COLUMNS[i], NUMBERS.includes(COLUMNS[i]) ? Number(cell) || undefined : cell];
  return lines.map((line) => Object.fromEntries(line.split("\t").map(entry)));
}

export function writeResults(results) {
  const cell = (value) => (typeof value === "number" ? Number(value.toPrecision(3)) : (value ?? ""));
  const lines = [COLUMNS, ...results.map((result) => COLUMNS.map((column) => cell(result[column])))];
  writeFileSync(FILE, lines.map((cells) => `${cells.join("\t")}\n`).join(""));
}

function resultsOf({ machine, rows }) {
  if (machine.threads !== 1)
    throw new Error("a run with --threads cannot be published; its rows would pass for one thread's");
  const isReleased = !readFileSync(join(ROOT, "CHANGELOG.md"), "utf8").includes("## Unreleased");
  const version = isReleased ? readJson(ROOT, "package.json").version : "unreleased";
  return rows.map((row) => ({
    version,
    int8Dot: machine.int8Dot ? "yes" : "no",
    browser: /firefox/i.test(machine.browser) ? "Firefox" : "Chromium",
    build: machine.relaxedSimd ? "relaxed" : "plain",
    group: row.group,
    work: row.name,
    rival: row.rival && titleOf(row.rival.name),
    microseconds: row.time,
    rivalMicroseconds: row.rival?.time,
    ratio: row.ratio,
    target: row.target,
    limitMicroseconds: row.limit,
    result: row.verdict,
  }));
}

/** A run's rows take the places of their earlier figures. A sweep draws other rows each time, so it replaces them all. */
export function withRun(results, run) {
  const keyOf = (result, columns) => columns.map((column) => result[column]).join("\t");
  const fresh = resultsOf(run);
  const swept = new Set(run.sweep ? fresh.map((result) => keyOf(result, SETTING)) : []);
  const kept = results.filter((result) => !swept.has(keyOf(result, SETTING)));
  return [...new Map([...kept, ...fresh].map((result) => [keyOf(result, [...SETTING, "work"]), result])).values()];
}
