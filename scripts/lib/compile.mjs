// Rust to wasm. Each function gives a folder holding glue.js, glue.d.ts and glue_bg.wasm.
import { copyFileSync, readdirSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { cachedBuild, isCached } from "./build-cache.mjs";
import { output, root, run } from "./run.mjs";
import { shrink } from "./shrink.mjs";
import { addStackCheck } from "./stack-check.mjs";
import { digest, unlessFresh } from "./stamp.mjs";
import { TARGET } from "./toolchain.mjs";
import { cargoSettings, targetFolder } from "./variants.mjs";

/**
 * Incremental, with function names kept for profilers; no LTO and no wasm-opt.
 * @param profile "quick", or "checked" for poisoned buffers and bounds checks in the kernels
 */
export async function compileQuickly(variant, profile) {
  const { args, env } = cargoSettings(variant);
  await run("cargo", ["build", "--lib", "--profile", profile, "--target", TARGET, ...args], { env });
  const wasm = join(targetFolder(variant), TARGET, profile, "tensorlet.wasm");
  const out = join(targetFolder(variant), `bindgen-${profile}`);
  const options = ["--target", "web", "--omit-default-module-path", "--out-name", "glue", "--out-dir", out];
  await unlessFresh(join(out, "stamp"), digest([wasm, "scripts/lib/stack-check.mjs"]), async () => {
    await run("wasm-bindgen", [...options, wasm]);
    addStackCheck(join(out, "glue_bg.wasm"));
  });
  return out;
}

const INPUTS = [
  ...["src", "Cargo.toml", "Cargo.lock", ".cargo", "node_modules/binaryen/package.json"],
  ...[
    "cold-functions.mjs",
    "compile.mjs",
    "function-order.mjs",
    "shrink.mjs",
    "stack-check.mjs",
    "wasm-file.mjs",
    "variants.mjs",
    "rustc-release.sh",
  ].map((file) => `scripts/lib/${file}`),
];

const RELEASE_FLAGS = [
  "-Cembed-bitcode=yes",
  // LLVM inlines a function that is marked `#[inline]` up to a cost of 325, even at opt-level "s", where others get 50.
  "-Cllvm-args=-inlinehint-threshold=50",
  // Only a library's messages use `{:?}`, which brings tables of Unicode with it.
  "-Zfmt-debug=none",
];

/** A few messages name source files; this keeps the builder's folders out of them. */
export function anonymousPaths() {
  const registry = join(process.env.CARGO_HOME ?? join(homedir(), ".cargo"), "registry/src");
  const crates = readdirSync(registry).map((index) => join(registry, index));
  const standardLibrary = join(output("rustc", ["--print", "sysroot"]), "lib/rustlib/src/rust");
  return [root, ...crates, standardLibrary].map((folder) => `--remap-path-prefix=${folder}=`);
}

async function compileInto(variant, folder) {
  await run("cargo", ["fetch", "--quiet", "--locked", "--target", TARGET]);
  const { args, env } = cargoSettings(variant, { ships: true, flags: [...RELEASE_FLAGS, ...anonymousPaths()] });
  args.push("-Zbuild-std-features=optimize_for_size");
  const out = join(targetFolder(variant), "bindgen-release");
  const options = [
    "--mode",
    "no-install",
    "--target",
    "web",
    "--no-pack",
    "--no-opt",
    "--out-name",
    "glue",
    "--out-dir",
    out,
  ];
  await run("wasm-pack", ["--quiet", "build", ...options, ".", "--", "--locked", ...args], {
    env: { ...env, RUSTC_WORKSPACE_WRAPPER: join(root, "scripts/lib/rustc-release.sh") },
  });
  const wasm = join(folder, "glue_bg.wasm");
  await shrink(join(out, "glue_bg.wasm"), wasm);
  addStackCheck(wasm);
  for (const file of ["glue.js", "glue.d.ts"]) copyFileSync(join(out, file), join(folder, file));
}

export const isCoreCached = (variant) => isCached(variant.name, digest(INPUTS));

/** The build that ships. */
export function compileForRelease(variant) {
  return cachedBuild(variant.name, digest(INPUTS), (folder) => compileInto(variant, folder));
}
