// Rust to wasm. Each function gives a folder holding glue.js, glue.d.ts and glue_bg.wasm.
import { join } from "node:path";
import { run } from "./run.mjs";
import { digest, unlessFresh } from "./stamp.mjs";
import { TARGET } from "./toolchain.mjs";
import { cargoSettings, targetFolder } from "./variants.mjs";

/** Incremental, with function names kept for profilers; no LTO and no wasm-opt. */
export async function compileQuickly(variant) {
  const { args, env } = cargoSettings(variant);
  await run("cargo", ["build", "--lib", "--profile", "quick", "--target", TARGET, ...args], { env });
  const wasm = join(targetFolder(variant), TARGET, "quick/tensorlet.wasm");
  const out = join(targetFolder(variant), "bindgen-quick");
  const options = ["--target", "web", "--omit-default-module-path", "--out-name", "glue", "--out-dir", out];
  await unlessFresh(join(out, "stamp"), digest([wasm]), () => run("wasm-bindgen", [...options, wasm]));
  return out;
}
