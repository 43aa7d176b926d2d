// The build for `npm start`: only what the demos run, in a fraction of the time of the build that ships.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { assembleCode, writeManifest } from "./assemble.mjs";
import { cachedBuild } from "./build-cache.mjs";
import { root, run } from "./run.mjs";
import { addStackCheck } from "./stack-check.mjs";
import { digest } from "./stamp.mjs";
import { makeGlueRepeatable, textCrates } from "./text.mjs";
import { TARGET } from "./toolchain.mjs";
import { ATOMICS_FLAG, cargoSettings, SHARED_MEMORY_FLAGS, variantNamed } from "./variants.mjs";

/** Not pkg/, so that it is never published, tested or timed in place of the package. */
const PACKAGE = join(root, "target/demo/pkg");
/** The crates of text/ that the pages fetch. */
const TEXT = ["tokenizer", "template"];

const INPUTS = [
  ...["src", "Cargo.toml", ".cargo", "scripts/demo"],
  ...["Cargo.toml", "heap", ...TEXT].map((name) => `text/${name}`),
  ...["demo", "stack-check", "text", "variants", "wasm-file"].map((name) => `scripts/lib/${name}.mjs`),
];

async function compileInto(folder) {
  // All the crates use one standard library, and so its atomics. Only the core's memory is shared.
  const { args, env } = cargoSettings({ name: "demo" }, { ships: true, flags: [ATOMICS_FLAG] });
  args.push("--config", `profile.release.package.tensorlet.rustflags=${JSON.stringify(SHARED_MEMORY_FLAGS)}`);
  await run("cargo", ["build", "--release", "--target", TARGET, ...args], {
    cwd: join(root, "scripts/demo"),
    env: { ...env, GLUE_DIR: folder },
  });
  addStackCheck(join(folder, "core/glue_bg.wasm"));
  for (const name of TEXT) await makeGlueRepeatable(join(folder, name, "glue.js"));
}

/** Gives the folder of a package whose core is the `shared` variant, which has threads and runs in Safari too. */
export async function buildForDemos() {
  const folder = await cachedBuild("demo", digest(INPUTS), compileInto);
  const core = { variant: variantNamed("shared"), folder: join(folder, "core") };
  const text = TEXT.map((name) => ({ name, folder: join(folder, name) }));
  // The other crates' types are missing, so nothing is checked. Their glue is imported, but never called.
  await assembleCode(PACKAGE, [core], text, ["--noCheck"]);
  for (const { name } of textCrates().filter(({ name }) => !TEXT.includes(name))) {
    writeFileSync(join(PACKAGE, `generated/${name}-glue.js`), "export default undefined;\n");
  }
  writeManifest(PACKAGE, { private: true });
  return PACKAGE;
}
