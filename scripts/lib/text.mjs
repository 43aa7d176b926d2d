// The crates of text/ to wasm. Each has one build, which needs neither threads nor relaxed SIMD.
import { createHash } from "node:crypto";
import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { cachedBuild, isCached } from "./build-cache.mjs";
import { anonymousPaths } from "./compile.mjs";
import { output, root, run } from "./run.mjs";
import { digest } from "./stamp.mjs";
import { TARGET } from "./toolchain.mjs";
import { cargoSettings, targetFolder } from "./variants.mjs";

const WORKSPACE = { name: "text", relaxed: false, shared: false };
// Engines compile a function when it is first called, so one that has swallowed its callees delays the start.
const OPTIMIZE = ["-O2", "--one-caller-inline-max-function-size=0"];
const MANIFEST = ["--manifest-path", "text/Cargo.toml"];

/** `{ name, budget }` of each crate that becomes a wasm file: those whose manifest gives a size in gzipped KB. */
export function textCrates() {
  return readdirSync(join(root, "text")).flatMap((name) => {
    const manifest = join(root, "text", name, "Cargo.toml");
    const budget = existsSync(manifest) && readFileSync(manifest, "utf8").match(/^budget-kb = (\d+)/m)?.[1];
    return budget ? [{ name, budget: Number(budget) }] : [];
  });
}

function selectionOf(name, { dev }) {
  return [...MANIFEST, "--package", `tensorlet-${name}`, "--target", TARGET, ...(dev ? [] : ["--locked"])];
}

/** Of the lock file, only a crate's own dependencies count, so that a change to one crate rebuilds no other. */
function inputsOf(name, selection) {
  const tree = output("cargo", ["tree", ...selection, "--edges", "normal,build", "--prefix", "none"]);
  if (tree === undefined) throw new Error(`This failed: cargo tree ${selection.join(" ")}`);
  const scripts = ["scripts/lib/text.mjs", "scripts/lib/variants.mjs", "node_modules/binaryen/package.json"];
  const files = digest([`text/${name}`, "text/heap", "text/Cargo.toml", ".cargo", ...scripts]);
  return createHash("sha256").update(files).update(tree.replaceAll(root, "")).digest("hex");
}

/** wasm-bindgen's script serves one instance. As the body of a function, it serves one for each call. */
export async function makeGlueRepeatable(file) {
  const { transform } = await import("esbuild");
  const { code } = await transform(readFileSync(file, "utf8"), { format: "iife", globalName: "glue", minify: true });
  writeFileSync(file, `export default function createGlue() {\n${code}return glue;\n}\n`);
}

export const isTextCached = ({ name }) =>
  isCached(`${name}-release`, inputsOf(name, selectionOf(name, { dev: false })));

/** Gives a folder holding glue.js, glue.d.ts and glue_bg.wasm. A `dev` build has no LTO and no wasm-opt. */
export function compileText(name, { dev }) {
  const selection = selectionOf(name, { dev });
  const profile = dev ? "quick" : "release";
  return cachedBuild(`${name}-${profile}`, inputsOf(name, selection), async (folder) => {
    const shipping = () => ({ ships: true, flags: anonymousPaths() });
    const { args, env } = cargoSettings(WORKSPACE, dev ? {} : shipping());
    await run("cargo", ["build", ...selection, "--profile", profile, ...args], { env });
    const compiled = join(targetFolder(WORKSPACE), TARGET, profile, `tensorlet_${name}.wasm`);
    const options = ["--target", "web", "--omit-default-module-path", "--out-name", "glue", "--out-dir", folder];
    await run("wasm-bindgen", [...options, compiled]);
    await makeGlueRepeatable(join(folder, "glue.js"));
    const wasm = join(folder, "glue_bg.wasm");
    if (!dev) await run("wasm-opt", [...OPTIMIZE, "--strip-debug", "--strip-producers", wasm, "-o", wasm]);
  });
}
