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

const heading = (title) => `## ${title}\n`;
const entry = (name, declaration, doc) => `### ${name}\n\n\`\`\`ts\n${declaration}\n\`\`\`\n\n${doc}\n`;

function operatorEntry({ name, kind, signature, returns, doc, params, options }) {
  const call = kind === "getter" ? name : `${name}(${signature})`;
  const defaults = [...params, ...options].filter((param) => param.default).map((p) => `\`${p.name}\` = ${p.default}`);
  const text = defaults.length > 0 ? `${doc}\nDefaults: ${defaults.join(", ")}.` : doc;
  return entry(name, `${kind === "function" ? "" : "t."}${call}: ${returns}`, text);
}

/** The top-level declarations that a .d.ts file exports, with those that it exports from other files. */
function exportsOf(file) {
  const text = readFileSync(file, "utf8");
  const declaration =
    /^(?:\/\*\*((?:(?!\*\/).)*)\*\/\n)?export (?:declare )?((function|const|class|interface|type) (\w+).*?)\n(?![\s}])/gms;
  const own = [...`${text}\0`.matchAll(declaration)].map(([, comment = "", code, kind, name]) => ({
    name,
    kind,
    code: code.replaceAll("    ", "  ").replace("  #private;\n", ""),
    doc: comment.replace(/^ \* ?/gm, "").trim(),
  }));
  const passed = [...text.matchAll(/^export (?:type )?(\*|\{.*?\}) from "(.*)\.js"/gm)].flatMap(([, names, path]) =>
    exportsOf(join(dirname(file), `${path}.d.ts`)).filter(
      ({ name }) => names === "*" || names.match(/\w+/g).includes(name),
    ),
  );
  return [...own, ...passed];
}

const isType = ({ kind }) => kind === "type" || kind === "interface";

function declared(declarations) {
  return declarations.map(({ name, code, doc }) =>
    entry(name, code.replace(/^(function|const) |;$/g, ""), doc).replace(/\n+$/, "\n"),
  );
}

function typeBlock(types) {
  const commented = types.map(({ code, doc }) => `${doc.replace(/^(?=.)/gm, "// ")}\n${code}`.trim());
  return `\`\`\`ts\n${commented.join("\n\n")}\n\`\`\`\n`;
}

export function referencePage() {
  const operators = operatorTable();
  const untitled = operators.find(({ family }) => !TITLES[family]);
  if (untitled) throw new Error(`Give the family "${untitled.family}" a title in scripts/docs/reference.mjs.`);
  const [main, models] = ["index", "models/index"].map((name) => exportsOf(join(root, `pkg/${name}.d.ts`)));
  const listed = main.filter(({ name }) => name !== "Tensor" && name !== "Operators");

  const sections = [
    ["Start-up, memory and files", listed.filter((item) => !isType(item)), declared],
    ...[...new Set(Object.values(TITLES))].map((title) => [
      title,
      operators.filter(({ family }) => TITLES[family] === title),
      (members) => members.map(operatorEntry),
    ]),
    ["Models", models.filter((item) => !isType(item)), declared],
  ];
  const link = (name) => `[${name}](#${name.toLowerCase()})`;
  return [
    `# API reference

<!-- Made by \`npm run docs\` from the doc comments in src/bindings/operators and js/. Do not edit. -->

\`t.name\` is a member of \`Tensor\`. Everything else is exported by \`"tensorlet"\`, or under Models by \`"tensorlet/models"\`.
Every tensor also has \`t.dispose()\`, \`t[Symbol.dispose]()\`, and [\`t.toJSON()\` and an iterator](tensors.md#in-and-out).
An operator does what PyTorch's of the same name does, but for the [differences](pytorch.md); [Operators by dtype](dtypes.md) gives the dtype of each result.

| section | names |
|---|---|
${sections.map(([title, members]) => `| ${title} | ${members.map(({ name }) => link(name)).join(" ")} |`).join("\n")}
`,
    ...sections.flatMap(([title, members, write]) => [heading(title), ...write(members)]),
    heading("Types"),
    typeBlock(listed.filter(isType)),
    heading("Types of the models entry"),
    typeBlock(models.filter(isType)),
  ].join("\n");
}
