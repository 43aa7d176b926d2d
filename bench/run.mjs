import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { cpus } from "node:os";
import { OPERATORS } from "./operators/index.mjs";
import { costRows } from "./rows/costs.mjs";
import { familyRows } from "./rows/families.mjs";
import { growthRows } from "./rows/growth.mjs";
import { modelRows } from "./rows/models.mjs";
import { onnxRows } from "./rows/onnx.mjs";
import { sweepRows } from "./rows/sweep.mjs";
import { targetRows } from "./rows/targets.mjs";
import { moduleOf, PEERS } from "./runner/contenders.mjs";
import { readOptions } from "./runner/options.mjs";
import { markdown } from "./runner/report.mjs";
import { BENCH, readJson, setUpPackage, setUpPeers } from "./runner/set-up.mjs";
import { judge } from "./runner/verdict.mjs";

const SWEEPS = { sweep: sweepRows, costs: costRows, growth: growthRows };

const titleOf = (row) => `${row.group}/${row.name}`;

function* chosenRows({ sweep, patterns, everyDtype }) {
  const rows = sweep
    ? SWEEPS[sweep.mode](sweep)
    : [...targetRows, ...familyRows(everyDtype), ...modelRows, ...onnxRows];
  for (const row of rows)
    if (patterns.length === 0 || patterns.some((pattern) => pattern.test(titleOf(row)))) yield row;
}

function hasInt8Dot() {
  if (process.arch === "arm64") return true;
  return !existsSync("/proc/cpuinfo") || /\bavx_vnni\b/.test(readFileSync("/proc/cpuinfo", "utf8"));
}

async function measureAll(options) {
  const entry = options.peersOnly ? undefined : setUpPackage(options.pkg);
  // These need the packages that set-up installs.
  const { openBrowser } = await import("./runner/browser.mjs");
  const { rowMeasurer } = await import("./runner/measure.mjs");
  const folders = { "/bench/": BENCH, "/pkg/": options.pkg };
  const browser = await openBrowser(options, folders);
  try {
    const settings = { entry, threads: options.threads, relaxedSimd: options.relaxedSimd };
    const facts = options.peersOnly
      ? { relaxedSimd: options.relaxedSimd }
      : (await browser.page(moduleOf("tensorlet"), settings)).facts;
    const untimed = facts.operators?.filter((name) => !Object.hasOwn(OPERATORS, name)) ?? [];
    if (untimed.length > 0) console.error(`bench/operators has no entry for: ${untimed.join(", ")}`);
    const machine = {
      browser: browser.version,
      cpu: cpus()[0].model.trim(),
      cores: cpus().length,
      threads: options.threads,
      relaxedSimd: facts.relaxedSimd,
      int8Dot: options.vnni && hasInt8Dot(),
    };
    const measure = rowMeasurer(browser, { ...options, facts }, settings);
    const rows = [];
    for (const row of chosenRows(options)) {
      if (performance.now() > options.budget * 1000 && rows.length > 0) break;
      if (process.stderr.isTTY) process.stderr.write(`${titleOf(row)}\x1b[K\r`);
      Object.assign(folders, await row.setUp?.());
      const start = performance.now();
      rows.push({ ...judge(row, await measure(row), machine), seconds: (performance.now() - start) / 1000 });
    }
    const versions = Object.entries(PEERS).map(([name, peer]) => [
      name,
      readJson(BENCH, "node_modules", peer.package, "package.json").version,
    ]);
    return { command: options.command, machine, versions: Object.fromEntries(versions), sweep: options.sweep, rows };
  } finally {
    if (process.stderr.isTTY) process.stderr.write("\x1b[K");
    await browser.close();
  }
}

async function main() {
  const options = readOptions();
  if (options.help) return console.log(options.help);
  if (options.publish)
    return (await import("./runner/publish.mjs")).publish(options.publish.map((path) => readJson(path)));
  if (options.list) return console.log([...chosenRows({ ...options, sweep: undefined })].map(titleOf).join("\n"));
  if (chosenRows(options).next().done) throw new Error("no row matches; --list prints the rows");
  await setUpPeers();
  if (options.setUpOnly) return undefined;
  const run = await measureAll(options);
  if (options.json) writeFileSync(options.json, `${JSON.stringify(run, null, 1)}\n`);
  if (run.rows.some(({ verdict }) => verdict === "failed" || verdict === "differs")) process.exitCode = 1;
  return console.log(markdown(run, options));
}

await main().catch((error) => {
  console.error(`bench: ${error.message}`);
  process.exitCode = 2;
});
