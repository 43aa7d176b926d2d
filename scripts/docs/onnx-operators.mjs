// The list of operators in docs/onnx-drop-in.md, from the tables in src/onnx/operators.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { root } from "../lib/run.mjs";

const CONTRIB = "com.microsoft.";

/** Every operator that has a lowering, named with its domain unless that is the default one. */
export function operatorNames() {
  const folder = join(root, "src/onnx/operators");
  const tableOf = (file) =>
    readFileSync(join(folder, file), "utf8").match(/const OPERATORS: OperatorTable =.*?\];\n/s)?.[0] ?? "";
  const tables = readdirSync(folder).map(tableOf).join("");
  // The attributes in a table are in lower case.
  return Array.from(tables.matchAll(/\(\s*"((?:[a-z]+\.)*[A-Z]\w*)",/g), ([, name]) => name).sort();
}

function byLetter(names) {
  const letters = [...new Set(names.map((name) => name[0]))];
  const row = (letter) => `| ${letter} | ${names.filter((name) => name[0] === letter).join(", ")} |`;
  return ["| | Operators |", "|---|---|", ...letters.map(row)].join("\n");
}

function operatorList() {
  const names = operatorNames();
  const standard = names.filter((name) => !name.includes("."));
  const contrib = names.filter((name) => name.startsWith(CONTRIB)).map((name) => name.slice(CONTRIB.length));
  const others = names.filter((name) => name.includes(".") && !name.startsWith(CONTRIB));
  return `There are ${names.length} in all. These are ONNX's standard ones:

${byLetter(standard)}

onnxruntime's tools add these when they optimize or quantize a model. Their domain is \`com.microsoft\`:

${byLetter(contrib)}

From other domains: ${others.join(", ")}.
`;
}

/** The page as it is, with the list between its two markers made anew. */
export function onnxDropInPage() {
  const page = readFileSync(join(root, "docs/onnx-drop-in.md"), "utf8");
  const [before, marker, , after] = page.split(/(<!-- operators.*?-->\n)(.*?)(?=<!-- end -->)/s);
  return before + marker + operatorList() + after;
}
