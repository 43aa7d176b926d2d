// Adds runs to the data file, and remakes from it the tables and the chart of docs/benchmarks.md.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { FAMILIES } from "../operators/index.mjs";
import { chart } from "./chart.mjs";
import { geometricMean, grid, rounded } from "./report.mjs";
import { readResults, withRun, writeResults } from "./results.mjs";
import { ROOT } from "./set-up.mjs";

const PAGE = join(ROOT, "docs/benchmarks.md");
const USUAL = { browser: "Chromium", build: "relaxed" };

const select = (results, wanted) =>
  results.filter((result) => Object.entries(wanted).every(([column, value]) => result[column] === value));

/** Bold if it misses its target. */
function ratioOf(result) {
  const text = result?.ratio ? `${rounded(result.ratio)}x` : "";
  return result?.result === "missed" ? `**${text}**` : text;
}

function onnxTable(results) {
  const measured = select(results, { int8Dot: "no" });
  const milliseconds = (microseconds) => rounded(microseconds / 1000);
  const line = (result) => {
    const other = (changes) => ratioOf(select(measured, { ...USUAL, group: "onnx", work: result.work, ...changes })[0]);
    return [
      result.work,
      milliseconds(result.microseconds),
      milliseconds(result.rivalMicroseconds),
      ratioOf(result),
      other({ group: "onnx on two threads" }),
      other({ build: "plain" }),
      other({ browser: "Firefox" }),
      other({ group: "onnx create" }),
    ];
  };
  const titles = [
    "tensorlet, ms",
    "onnxruntime-web, ms",
    "as fast",
    "on two threads",
    "plain build",
    "Firefox",
    "`create`",
  ];
  return grid(["case", ...titles], select(measured, { ...USUAL, group: "onnx" }).map(line));
}

/** The works of a group, on both kinds of CPU. */
function ratioTable(results, group, isShown = () => true) {
  const rows = select(results, { ...USUAL, group }).filter(isShown);
  const line = (work) => {
    const [without, having] = ["no", "yes"].map((int8Dot) => select(rows, { work, int8Dot })[0]);
    return [work.replace(/, against [^,]+/, ""), (without ?? having).rival, ratioOf(without), ratioOf(having)];
  };
  return grid(["work", "against", "without VNNI", "with VNNI"], [...new Set(rows.map(({ work }) => work))].map(line));
}

function overview(results) {
  const labelOf = ({ group, browser, build, int8Dot, version }) =>
    [group in FAMILIES ? "every operator" : group, browser, build, int8Dot, version].join("\t");
  const line = (label) => {
    const rows = results.filter((result) => labelOf(result) === label);
    const count = (word) => rows.filter(({ result }) => result?.startsWith(word)).length;
    const ratios = rows.filter(({ ratio, target }) => ratio && target).map(({ ratio }) => ratio);
    const mean = ratios.length > 0 ? `${rounded(geometricMean(ratios))}x` : "";
    return [...label.split("\t"), rows.length, count("met"), count("missed"), mean];
  };
  const titles = ["group", "browser", "build", "VNNI", "version", "rows", "met", "missed", "geometric mean"];
  return grid(titles, [...new Set(results.map(labelOf))].map(line));
}

export function publish(runs) {
  writeResults(runs.reduce(withRun, readResults()));
  const results = readResults();
  const tables = {
    onnx: onnxTable(results),
    models: ratioTable(results, "models", ({ rival, work }) => rival !== "wllama" && !work.endsWith("two threads")),
    operators: ratioTable(results, "headline"),
    overview: overview(results),
  };
  const marked = /(<!-- table: (\w+) -->)[\s\S]*?(<!-- end -->)/g;
  const page = readFileSync(PAGE, "utf8").replace(marked, (_, start, name, end) => `${start}\n${tables[name]}\n${end}`);
  writeFileSync(PAGE, page);
  writeFileSync(join(ROOT, "docs/benchmarks.svg"), chart(select(results, { ...USUAL, int8Dot: "no", group: "onnx" })));
}
