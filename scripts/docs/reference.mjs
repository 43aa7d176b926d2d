// docs/api.md, from the operator tables and the package's type declarations.
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { root } from "../lib/run.mjs";

export const operatorTable = () => JSON.parse(readFileSync(join(root, "js/generated/operators.json"), "utf8"));

/** The title of each family of src/bindings/operators, in the page's order. Families may share one. */
const TITLES = {
  create: "Making tensors",
  read: "Reading and converting",
  quant: "Quantized tensors",
  reduce: "Reductions, scans and sorting",
  statistics: "Statistics",
  mask: "Masks and indexing",
  index: "Masks and indexing",
  view: "Shape",
  shape: "Shape",
  elementwise: "Element-wise",
  matmul: "Products and transforms",
  transform: "Products and transforms",
  linalg: "Linear algebra",
  activation: "Activations and norms",
  norm: "Activations and norms",
  conv: "Layers",
  resample: "Layers",
  attention: "Layers",
};

const codeBlock = (code) => `\`\`\`ts\n${code}\n\`\`\`\n`;
const entry = ({ name, code, doc }) => `### ${name}\n\n${codeBlock(code)}\n${doc}\n`;

/** The top-level declarations that a .d.ts file exports, with those that it exports from other files. */
function exportsOf(file) {
  const text = readFileSync(join(root, file), "utf8");
  const declaration =
    /^(?:\/\*\*((?:(?!\*\/).)*)\*\/\n)?export (?:declare )?((function|const|class|interface|namespace|type) (\w+).*?)\n+(?![\s}])/gms;
  const own = [...`${text}\0`.matchAll(declaration)].map(([, comment = "", code, kind, name]) => ({
    name,
    kind,
    // tsc indents by four spaces.
    code: file.startsWith("pkg") ? code.replaceAll("    ", "  ").replace("  #private;\n", "") : code,
    doc: comment.replace(/^ \* ?/gm, "").trim(),
  }));
  const passed = [...text.matchAll(/^export (?:type )?(\*|\{.*?\}) from "(.*)\.js"/gm)].flatMap(([, names, path]) =>
    exportsOf(join(dirname(file), `${path}.d.ts`)).filter(
      ({ name }) => names === "*" || names.match(/\w+/g).includes(name),
    ),
  );
  return [...own, ...passed];
}

/** The entry of a function, constant or class. A class's also has the interface or namespace of its name. */
function valueEntry({ name, kind, code, doc }, declarations) {
  if (kind !== "class") return { name, doc, code: code.replace(/^(function|const) |;$/g, "") };
  const part = (kind) => declarations.find((other) => other.name === name && other.kind === kind)?.code;
  const members = part("interface")?.replace(/^.*\n/, "") ?? "}";
  return { name, doc, code: [code.slice(0, -1) + members, part("namespace")].filter(Boolean).join("\n\n") };
}

/** An entry point's exports, as entries for its values and the types that are no part of those. */
function entryPoint(...files) {
  const declarations = files.flatMap(exportsOf);
  const values = declarations.filter(({ kind }) => ["function", "const", "class"].includes(kind));
  return {
    values: values.map((value) => valueEntry(value, declarations)),
    types: declarations.filter(({ name }) => !values.some((value) => value.name === name)),
  };
}

/** A method that `Tensor` declares by hand, with overloads, is shown with those. */
function operatorEntry({ name, kind, signature, returns, doc, params, options }, tensorClass) {
  const overloads = tensorClass.match(new RegExp(`(?<=^  )${name}[<(].*?\\): [^;]*`, "gms"));
  const calls = overloads?.map((call) => call.replace(/;?\n *(?=\})|\n */g, " ")) ?? [
    `${kind === "getter" ? name : `${name}(${signature})`}: ${returns}`,
  ];
  const defaults = [...params, ...options].filter((param) => param.default).map((p) => `\`${p.name}\` = ${p.default}`);
  return {
    name,
    code: calls.map((call) => (kind === "function" ? call : `t.${call}`)).join("\n"),
    doc: defaults.length > 0 ? `${doc}\nDefaults: ${defaults.join(", ")}.` : doc,
  };
}

function typeBlock(types) {
  const sorted = types.toSorted((a, b) => a.name.localeCompare(b.name, "en"));
  const commented = sorted.map(({ code, doc }) => `${doc.replace(/^(?=.)/gm, "// ")}\n${code}`.trim());
  return codeBlock(commented.join("\n\n"));
}

const INTRODUCTION = `# API reference

<!-- Made by \`npm run docs\` from the doc comments in src/bindings/operators and js/, and scripts/docs/onnx-api.d.ts. Do not edit. -->

Every function, class and type of the package. [Terms](terms.md) explains words such as dim, dtype and broadcast.

- \`t.name\` is a member of a tensor \`t\`. Other names are imported from \`"tensorlet"\`, unless their section says otherwise.
- An operator does what PyTorch's of the same name does, but for the [differences](pytorch.md).
  [Operators by dtype](dtypes.md) gives the dtype of each result.
- The types in the signatures are defined [at the end](#types), in alphabetical order for each entry point. The rest,
  such as \`Response\` and \`Partial\`, are built into TypeScript.
`;

const ONNX_NOTE = `Import these from \`"tensorlet/onnx"\`. It has the rest of onnxruntime-web's names and options too, so that programs written
for that compile. Its \`Tensor\` is another class than that of \`"tensorlet"\`, so this page calls it \`OnnxTensor\`:
\`import { Tensor as OnnxTensor } from "tensorlet/onnx"\`.
`;

export function referencePage() {
  const operators = operatorTable();
  const untitled = operators.find(({ family }) => !TITLES[family]);
  if (untitled) throw new Error(`Give the family "${untitled.family}" a title in scripts/docs/reference.mjs.`);
  const isOperator = (name) => operators.some((operator) => operator.name === name);

  const main = entryPoint("pkg/index.d.ts");
  const models = entryPoint("pkg/models/index.d.ts");
  const onnx = entryPoint("scripts/docs/onnx-api.d.ts", "pkg/onnx/types.d.ts");
  const tensorClass = main.values.find(({ name }) => name === "Tensor");
  // The methods that it declares by hand have entries of their own.
  const ownMembers = tensorClass.code.replace(
    /^(?: {2}\/\*\*(?:(?!\*\/).)*\*\/\n)? {2}(\w+)[<(].*?\): [^;]*;\n/gms,
    (member, name) => (isOperator(name) ? "" : member),
  );
  const mainTypes = main.types.filter(({ name }) => name !== "Operators");
  // Both entry points export some types, such as `Progress`.
  const modelTypes = models.types.filter((type) => !main.types.some(({ code }) => code === type.code));

  const sections = [
    {
      title: "Start-up, memory and files",
      entries: main.values.filter((v) => v !== tensorClass && !isOperator(v.name)),
    },
    ...[...new Set(Object.values(TITLES))].map((title) => ({
      title,
      entries: operators
        .filter(({ family }) => TITLES[family] === title)
        .map((o) => operatorEntry(o, tensorClass.code)),
    })),
    { title: "Models", note: 'Import these from `"tensorlet/models"`.\n', entries: models.values },
    { title: "ONNX", note: ONNX_NOTE, entries: onnx.values },
  ];
  const link = ({ name }) => `[${name}](#${name.toLowerCase()})`;
  const contents = sections.map(({ title, entries }) => `| ${title} | ${entries.map(link).join(" ")} |\n`);
  return [
    INTRODUCTION,
    `| section | names |\n|---|---|\n${contents.join("")}`,
    "## The Tensor class\n",
    codeBlock(ownMembers),
    `${tensorClass.doc} Its other members are the \`t.name\` below.\n`,
    ...sections.flatMap(({ title, note = [], entries }) => [`## ${title}\n`, note, entries.map(entry)].flat()),
    "## Types\n",
    typeBlock(mainTypes),
    "## Types of tensorlet/models\n",
    typeBlock(modelTypes),
    "## Types of tensorlet/onnx\n",
    typeBlock(onnx.types),
  ].join("\n");
}
