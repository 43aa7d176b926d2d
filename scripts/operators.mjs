// Writes the TypeScript side of the operator tables from the descriptions that src/bindings/macros.rs leaves in
// wasm-bindgen's declaration file.
import { readFileSync, writeFileSync } from "node:fs";

const generated = (name) => new URL(`../js/generated/${name}`, import.meta.url);
const glue = readFileSync(generated("glue.d.ts"), "utf8");

const camelCase = (name) => name.replace("r#", "").replace(/_(.)/g, (_, letter) => letter.toUpperCase());

const RENAMED = {
  bool: "boolean",
  f64: "number",
  i64: "number",
  isize: "number",
  usize: "number",
  String: "string",
  Target: "Tensor",
  Weight: "Tensor",
  Buffer: "ArrayBufferLike | ArrayBufferView",
  Uint8Array: "Uint8Array<ArrayBuffer>",
  "()": "void",
};
/** One tensor's `dtype` must do as another's, although only running the code tells whether it is quantized. */
const RENAMED_ARGUMENTS = {
  DType: "DType | TensorDType",
  QuantizedDType: "QuantizedDType | TensorDType",
  TypedArray: "AnyTypedArray",
};
/** Their overloads are written by hand in js/tensor.ts. */
const OVERLOADED = ["data", "item", "toArray"];

function typeOf(rust, isArgument) {
  const [, wrapper, inner] = rust.match(/^(Option|Vec)<(.+)>$/) ?? [];
  if (wrapper === "Option") return `${typeOf(inner, isArgument)} | ${isArgument ? "null" : "undefined"}`;
  if (wrapper === "Vec") {
    const item = typeOf(inner, isArgument);
    return `${isArgument ? "readonly " : ""}${item.includes("|") ? `(${item})` : item}[]`;
  }
  return (isArgument && RENAMED_ARGUMENTS[rust]) || (RENAMED[rust] ?? rust);
}

/** How a Rust default is written in JavaScript, where that is plain. */
function defaultOf(rust = "") {
  if (/^(true|false|-?[\d.]+(e-?\d+)?)$/.test(rust)) return String(JSON.parse(rust));
  const [, letters, bits] = rust.match(/^DType::([FIU])(\d+)$/) ?? [];
  if (letters) return `"${{ F: "float", I: "int", U: "uint" }[letters]}${bits}"`;
  const [, type, variant] = rust.match(/^(\w+)::([A-Z]\w*)$/) ?? [];
  const choices = glue.match(new RegExp(`export type ${type} =(.*);`))?.[1].match(/"[^"]+"/g);
  return choices?.find((choice) => choice.replace(/\W|_/g, "").toLowerCase() === variant.toLowerCase());
}

function parameterOf(text) {
  const [, name, rust, fallback] = text.match(/^(\S+): (.+?)(?: = (.+))?$/);
  const optional = fallback !== undefined || rust.startsWith("Option<");
  const [, rest] = rust.match(/^Rest<(.+)>$/) ?? [];
  if (rest) return { name: `...${camelCase(name)}`, type: `${typeOf(rest, true)}[]`, optional: false };
  const type = typeOf(rust.replace(/\s/g, "").replace(/^Option<(.+)>$/, "$1"), true);
  return { name: camelCase(name), type, optional, default: defaultOf(fallback) };
}

function entryOf(family, text) {
  const fields = `@entry ${text}`.split(/^@/m).map((field) => field.trim().replace(/\s*\n\s*/g, " "));
  const all = (tag) => fields.filter((field) => field.startsWith(tag)).map((field) => field.slice(tag.length).trim());
  const [kind, name] = all("entry")[0].split(" ");
  const params = all("param").slice(kind === "function" ? 0 : 1);
  const entry = {
    family,
    name: camelCase(name),
    kind,
    params: params.map(parameterOf),
    options: all("option").map(parameterOf),
    returns: typeOf(all("returns")[0].replace(/\s/g, ""), false),
    doc: all("doc").join("\n"),
  };
  return { ...entry, signature: parameterList(entry) };
}

/** `absent` is what else an optional key may hold. */
function parameterList({ params, options }, absent = "") {
  const key = ({ name, type, optional }) => `${name}${optional ? "?" : ""}: ${type}`;
  const list = params.map((param) => ({ ...param, type: param.optional ? `${param.type} | null` : param.type }));
  if (options.length > 0) {
    list.push({
      name: "options",
      type: `{ ${options.map((o) => key(o) + (o.optional ? absent : "")).join("; ")} }`,
      optional: options.every((o) => o.optional),
    });
  }
  const lastRequired = list.findLastIndex((param) => !param.optional);
  return list.map((param, place) => key({ ...param, optional: place > lastRequired })).join(", ");
}

function docComment({ doc, params, options }) {
  const defaults = [...params, ...options].filter((param) => param.default).map((p) => `\`${p.name}\` = ${p.default}`);
  const lines = doc.split("\n").concat(defaults.length > 0 ? ["", `Defaults: ${defaults.join(", ")}.`] : []);
  return `/**\n${lines.map((line) => ` * ${line}\n`).join("")} */\n`;
}

const families = [...glue.matchAll(/\/\*tensorlet family\n\S*?(\w+)\n(.*?)\n *\*\//gs)]
  .map(([, family, text]) => [
    family,
    text
      .split(/^@entry /m)
      .slice(1)
      .map((entry) => entryOf(family, entry)),
  ])
  .sort(([a], [b]) => a.localeCompare(b));
const entries = families.flatMap(([, members]) => members);
const declarations = [...glue.matchAll(/\/\/tensorlet begin\n(.*?)\n\/\/tensorlet end/gs)]
  .map(([, text]) => text)
  .sort();

const declared = (entry) => parameterList(entry, " | null | undefined");
const members = entries
  .filter(({ kind, name }) => kind !== "function" && !OVERLOADED.includes(name))
  .map(
    (e) => `${docComment(e)}${e.kind === "getter" ? `readonly ${e.name}` : `${e.name}(${declared(e)})`}: ${e.returns};`,
  );
const functions = entries
  .filter(({ kind }) => kind === "function")
  .map((e) => `${docComment(e)}export const ${e.name}: (${declared(e)}) => ${e.returns} = operator("${e.name}");`);
const body = [
  ...declarations,
  "/** The operators of a `Tensor`. */\nexport interface Operators {",
  ...members,
  "}",
  ...functions,
].join("\n");
const code = body.replace(/\/\*.*?\*\//gs, "");
const typeNames = [...readFileSync(generated("../types.ts"), "utf8").matchAll(/^export \w+ (\w+)/gm)].map(
  ([, name]) => name,
);

writeFileSync(
  generated("operators.ts"),
  `import { operator } from "../call.js";
import type { Tensor } from "../tensor.js";
import type { ${typeNames.filter((name) => new RegExp(`\\b${name}\\b`).test(code)).join(", ")} } from "../types.js";
${body}
`,
);

function signatureOf({ name, kind, params, options, returns }) {
  const record = declarations.find((text) => text.startsWith(`export interface ${returns} `));
  const fields = record?.match(/\w+(?=: Tensor;)/g);
  const keys = options.length > 0 ? options.map((option) => option.name) : null;
  if (params[0]?.name.startsWith("...")) return [name, "variadic", 2];
  return [name, kind, params.length + (kind === "function" ? 0 : 1), ...(fields ? [keys, fields] : keys ? [keys] : [])];
}

const signatures = Object.fromEntries(families.map(([family, members]) => [family, members.map(signatureOf)]));
writeFileSync(
  generated("signatures.ts"),
  `import type { Signature } from "../call.js";
/** @internal */
export const SIGNATURES: Record<string, Signature[]> = ${JSON.stringify(signatures)};
`,
);
writeFileSync(generated("operators.json"), JSON.stringify(entries, null, 2));
