// Runs the PyTorch cases of some operators: node tests/oracle/check.mjs [--show N] [sum 'conv.*' ...]
import { readFile } from "node:fs/promises";
import { parseArgs } from "node:util";
import * as library from "../support/library.mjs";
import { loadCases } from "./fixture.mjs";
import { runCases } from "./run.mjs";

const { values, positionals } = parseArgs({
  options: { show: { type: "string", default: "5" } },
  allowPositionals: true,
});
const wanted = new RegExp(`^(${positionals.join("|") || ".*"})$`);
const chosen = [...(await loadCases(readFile))].filter(([op]) => wanted.test(op));
if (chosen.length === 0) throw new Error(`No operator matches ${wanted}`);

const passed = [];
for (const [op, cases] of chosen) {
  const { failures } = runCases(library, cases);
  if (failures.length === 0) {
    passed.push(op);
    continue;
  }
  process.exitCode = 1;
  console.log(`FAIL ${op}: ${failures.length} of ${cases.length} cases`);
  for (const failure of failures.slice(0, Number(values.show))) console.log(`  ${failure}`);
}
console.log(`${passed.length} of ${chosen.length} operators pass: ${passed.join(" ")}`);
