// The ```js blocks of Markdown files, as programs that check what their comments claim.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { root } from "./run.mjs";

/** `{ line, code }` for each block of a file in the checkout. The blocks that Node cannot run are marked "js no-run". */
export function examplesIn(file, fence = "js") {
  const text = readFileSync(join(root, file), "utf8");
  return [...text.matchAll(new RegExp(`^\`\`\`${fence}\n(.*?)^\`\`\``, "gms"))].map((match) => ({
    line: text.slice(0, match.index).split("\n").length,
    code: match[1],
  }));
}

// On one line, so that line numbers in failures stay those of the block.
const PRELUDE = `import $assert from "node:assert/strict"; import { inspect as $inspect } from "node:util";
  const $show = (source, result) => globalThis.quietExamples || console.log(source, "// " + result);
  const $gives = (source, actual, expected) => { $assert.deepEqual(actual, expected); $show(source, "=> " + $inspect(actual)); };
  const $throws = async (source, action, code) => $assert.rejects(action, (error) => {
    $assert.equal(error.name, "TensorError");
    if (code) $assert.equal(error.code, code);
    $show(source, "throws " + error.message);
    return true;
  });`.replaceAll("\n", "");

function checkedLine(line) {
  const [, statement, claim] = line.match(/^\s*(\S.*?);\s*\/\/ ((?:=>|throws) .+)$/) ?? [];
  if (!statement) return line;
  const source = JSON.stringify(`${statement};`);
  if (claim.startsWith("throws")) {
    return `await $throws(${source}, async () => { ${statement} }, ${claim.match(/code ("\w+")/)?.[1]});`;
  }
  const declared = statement.match(/^(?:const|let) (\w+) =/)?.[1];
  const value = declared ?? statement.replace(/^console\.log/, "");
  return `${declared ? `${statement};` : ""} $gives(${source}, ${value}, ${claim.slice(2)});`;
}

/** A Node module in which `expression; // => value` and `statement; // throws … code "x"` are checked and printed. */
export function checkedProgram(code) {
  return PRELUDE + code.split("\n").map(checkedLine).join("\n");
}

export const readmeExample = () => checkedProgram(examplesIn("README.md")[0].code);
