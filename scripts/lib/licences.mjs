// The licences of the Rust crates that are compiled into the package's wasm files.
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { output } from "./run.mjs";
import { TARGET } from "./toolchain.mjs";

const MANIFESTS = ["Cargo.toml", "text/Cargo.toml"];
const HEADING = `The wasm files hold these crates, and parts of Rust's standard library (MIT). The source of each crate is published under
its name and version. generated/onnxruntime-common has a licence of its own.`;

function cratesOf(manifest) {
  const common = ["--manifest-path", manifest, "--locked"];
  const compiled = ["--workspace", "--target", TARGET, "--edges", "normal,no-proc-macro", "--prefix", "none"];
  const tree = output("cargo", ["tree", ...common, ...compiled]);
  const metadata = output("cargo", ["metadata", ...common, "--format-version", "1", "--filter-platform", TARGET]);
  if (!tree || !metadata) throw new Error(`cargo cannot list the crates of ${manifest}`);
  const used = new Set(tree.split("\n").map((line) => line.split(" ", 2).join(" ")));
  return JSON.parse(metadata).packages.filter(({ name, version, source }) => source && used.has(`${name} v${version}`));
}

/** The licences that apply, taking MIT wherever an SPDX expression offers it. */
function termsOf({ license }) {
  const choose = (choices) => (choices.includes("MIT") ? "MIT" : choices[0]);
  return license.split(" AND ").map((term) => choose(term.replace(/[()]/g, "").split(/ OR |\s*\/\s*/)));
}

function noticesOf(crate) {
  const folder = dirname(crate.manifest_path);
  const files = readdirSync(folder, { withFileTypes: true }).filter((entry) => entry.isFile());
  const names = files.map(({ name }) => name).filter((name) => /^(licen[cs]e|copying|notice)/i.test(name));
  const applies = (name) => !/apache/i.test(name) || termsOf(crate).includes("Apache-2.0");
  return names.filter(applies).map((name) => readFileSync(join(folder, name), "utf8").trim());
}

/** Writes THIRD-PARTY-LICENSES into `folder`, and gives the SPDX expression for the whole package. */
export function writeLicences(folder) {
  const crates = new Map(MANIFESTS.flatMap(cratesOf).map((crate) => [`${crate.name} ${crate.version}`, crate]));
  const byText = new Map();
  for (const [title, crate] of crates) {
    const text = noticesOf(crate).join("\n\n");
    byText.set(text, [...(byText.get(text) ?? []), `${title} (${termsOf(crate).join(" AND ")})`]);
  }
  const sections = [...byText].map(([text, titles]) => [titles.join("\n"), text].join("\n\n").trim());
  writeFileSync(join(folder, "THIRD-PARTY-LICENSES"), `${[HEADING, ...sections].join(`\n\n${"-".repeat(80)}\n\n`)}\n`);
  return [...new Set(["MIT", ...[...crates.values()].flatMap(termsOf).sort()])].join(" AND ");
}
