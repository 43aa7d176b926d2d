// docs/dtypes.md: the dtype that each operator gives, found by calling it with the arguments of its PyTorch cases.
import { readFile } from "node:fs/promises";
import { Input, loadCases, mapLeaves } from "../../tests/oracle/fixture.mjs";
import { invoke } from "../../tests/oracle/run.mjs";
import { DTYPES } from "../../tests/oracle/values.mjs";

const QUANTIZED = "q8s";
const COLUMNS = [...DTYPES, QUANTIZED];

const short = (dtype) => dtype.replace(/^(b?f|u|i)(loat|int|nt)/, "$1").replace(QUANTIZED, "packed");

/** The tensors among a case's arguments, from the one whose dtype decides. */
function operandsOf({ op, args }) {
  const inputs = [];
  mapLeaves(args, (value) => value instanceof Input && inputs.push(value));
  return op === "where" ? inputs.slice(1) : inputs;
}

function resultDtype(library, cases, column) {
  const dtype = column === QUANTIZED ? "float32" : column;
  const fitting = cases
    .filter((entry) => entry.want || entry.error === "dtype")
    .filter((entry) => operandsOf(entry)[0]?.dtype === dtype);
  // The first cases of `clamp` have scalar bounds, which take part in promotion.
  const entry = fitting.find((entry) => entry.op !== "clamp" || operandsOf(entry).length > 1);
  const make = (value) => {
    if (!(value instanceof Input)) return value;
    const t = library.fromBytes(value.bytes, { dtype: value.dtype, shape: value.shape });
    const isPacked = column === QUANTIZED && operandsOf(entry).includes(value) && value.dtype === dtype;
    // Infinities cannot be quantized. With a scale for each value the others stay, so a matrix keeps its inverse.
    return isPacked ? t.nanToNum({ nan: 1, posinf: 1, neginf: 1 }).quantize(column, { block: 1 }) : t;
  };
  try {
    return library.scope(() => {
      const args = mapLeaves(entry.args, make);
      const result = invoke(library, entry.op, args) ?? args[0];
      if (typeof result === "boolean") return "bool";
      return short((result instanceof library.Tensor ? result : Object.values(result)[0]).dtype);
    });
  } catch (error) {
    if (error.code === "dtype") return "–";
    throw error;
  }
}

export async function dtypesPage(library) {
  const rows = new Map();
  for (const [op, cases] of await loadCases(readFile)) {
    if (op === "to" || operandsOf(cases[0]).length === 0) continue;
    const cells = COLUMNS.map((column) => resultDtype(library, cases, column)).join(" | ");
    rows.set(cells, [...(rows.get(cells) ?? []), op]);
  }
  return `# Operators by dtype

<!-- Made by \`npm run docs\`, which calls each operator. Do not edit. -->

To find the dtype of a result, look up the operator's row and the column of your tensor's dtype. For example, \`mean\` of a
\`uint8\` tensor (column u8) gives \`float32\` (f32).

- The columns have the dtypes' [short names](tensors.md#dtypes), and "packed" is any [quantized](quantization.md) dtype.
- A dash means that the operator has no meaning for that dtype, and throws a \`dtype\` error.
- Where an operator gives several tensors, the cell is for the first.
- \`interpolate\` is shown in its nearest mode. Its smooth modes go with \`mean\`, but keep \`uint8\` images.
- \`to\` converts between all of these.

| operators | ${COLUMNS.map(short).join(" | ")} |
|---|${"---|".repeat(COLUMNS.length)}
${[...rows]
  .map(
    ([cells, ops]) =>
      `| ${ops
        .sort()
        .map((op) => `\`${op}\``)
        .join(" ")} | ${cells} |`,
  )
  .join("\n")}

For operands of different dtypes, see [Mixing dtypes](numerics.md#mixing-dtypes).
`;
}
