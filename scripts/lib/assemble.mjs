// Compiled wasm and TypeScript to the package in pkg/.
import { copyFileSync, cpSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { writeLicences } from "./licences.mjs";
import { bundleGlobalScript, vendorOnnxApi } from "./onnx-api.mjs";
import { root, run } from "./run.mjs";
import { VARIANTS } from "./variants.mjs";

const generated = join(root, "js/generated");
const GLUES = [
  ["glue", "plain"],
  ["glue-shared", "shared"],
];

/**
 * The folder of a variant, or of the nearest one that was built. `init` recognises a build by its contents, so a
 * package made from only some of the variants works with stand-ins under the other names.
 */
function folderFor(name, built) {
  const wanted = VARIANTS.find((variant) => variant.name === name);
  const distance = ({ variant }) => 2 * (variant.shared !== wanted.shared) + (variant.relaxed !== wanted.relaxed);
  return built.toSorted((a, b) => distance(a) - distance(b))[0].folder;
}

/** `changes` replace fields of the template, or add to them. */
export function writeManifest(pkg, changes) {
  const fields = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));
  const template = readFileSync(join(root, "pkg.json.template"), "utf8");
  const manifest = JSON.parse(template.replace(/"\{\{(\w+)\}\}"/g, (_, field) => JSON.stringify(fields[field])));
  writeFileSync(join(pkg, "package.json"), `${JSON.stringify({ ...manifest, ...changes }, null, 2)}\n`);
}

function writeInlineWasm(pkg, name) {
  const base64 = readFileSync(join(pkg, `tensorlet-${name}.wasm`), "base64");
  writeFileSync(join(pkg, `generated/${name}-base64.js`), `export default "${base64}";\n`);
  writeFileSync(join(generated, `${name}-base64.d.ts`), "declare const base64: string;\nexport default base64;\n");
}

function addTextWasm(pkg, { name, folder }) {
  copyFileSync(join(folder, "glue_bg.wasm"), join(pkg, `tensorlet-${name}.wasm`));
  writeInlineWasm(pkg, name);
  const factory = `export default function createGlue(): typeof import("./${name}-exports.js");\n`;
  for (const target of [generated, join(pkg, "generated")]) {
    copyFileSync(join(folder, "glue.js"), join(target, `${name}-glue.js`));
    copyFileSync(join(folder, "glue.d.ts"), join(target, `${name}-exports.d.ts`));
    writeFileSync(join(target, `${name}-glue.d.ts`), factory);
  }
}

/**
 * Fills the folder `pkg` with the wasm files and the JavaScript.
 * @param built `{ variant, folder }` for each compiled variant of the core
 * @param text `{ name, folder }` for each crate of text/
 */
export async function assembleCode(pkg, built, text, tscOptions = []) {
  rmSync(pkg, { recursive: true, force: true });
  for (const folder of [generated, join(pkg, "generated")]) mkdirSync(folder, { recursive: true });

  for (const { name } of VARIANTS) {
    copyFileSync(join(folderFor(name, built), "glue_bg.wasm"), join(pkg, `tensorlet-${name}.wasm`));
  }
  for (const [glue, name] of GLUES) {
    for (const extension of [".js", ".d.ts"]) {
      const source = join(folderFor(name, built), `glue${extension}`);
      for (const folder of [generated, join(pkg, "generated")]) copyFileSync(source, join(folder, glue + extension));
    }
  }
  writeInlineWasm(pkg, "plain");
  for (const crate of text) addTextWasm(pkg, crate);
  await run(process.execPath, ["scripts/operators.mjs"]);
  vendorOnnxApi([generated, join(pkg, "generated")]);
  await run("tsc", ["--outDir", pkg, ...tscOptions]);
}

/** Writes all of pkg/. */
export async function assemble(built, text) {
  const pkg = join(root, "pkg");
  await assembleCode(pkg, built, text);
  writeManifest(pkg, { license: writeLicences(pkg) });
  // With the pages that the README links to, and the examples that those do.
  for (const name of ["README.md", "CHANGELOG.md", "LICENSE", "docs", "examples"]) {
    cpSync(join(root, name), join(pkg, name), { recursive: true });
  }
  await bundleGlobalScript(pkg);
}
