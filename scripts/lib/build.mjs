import { readFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { assemble } from "./assemble.mjs";
import { compileForRelease, compileQuickly, isCoreCached } from "./compile.mjs";
import { mapOnCores } from "./run.mjs";
import { compileText, isTextCached, textCrates } from "./text.mjs";
import { setUp } from "./toolchain.mjs";
import { VARIANTS } from "./variants.mjs";

const BUDGET_KB = 650;

function checkSizes(files) {
  const over = files.filter(({ name, folder, budget }) => {
    const wasm = readFileSync(join(folder, "glue_bg.wasm"));
    const [raw, gzipped] = [wasm, gzipSync(wasm, { level: 9 })].map((bytes) => bytes.length / 1000);
    console.log(`${`tensorlet-${name}.wasm`.padEnd(30)} ${raw.toFixed(0)} KB, ${gzipped.toFixed(1)} KB gzipped`);
    return gzipped > budget;
  });
  if (over.length > 0) {
    throw new Error(
      `Above the budget: ${over.map(({ name, budget }) => `${name} (${budget} KB gzipped)`).join(", ")}.`,
    );
  }
}

/** Whether the whole package can be made with nothing to compile. */
export const isReleaseCached = () => VARIANTS.every(isCoreCached) && textCrates().every(isTextCached);

/** Writes pkg/. */
export async function build({ variants = VARIANTS, dev = false, checked = false } = {}) {
  await setUp();
  const compile = dev ? (variant) => compileQuickly(variant, checked ? "checked" : "quick") : compileForRelease;
  const built = await mapOnCores(variants, async (variant) => ({ variant, folder: await compile(variant) }));
  const text = [];
  for (const crate of textCrates()) text.push({ ...crate, folder: await compileText(crate.name, { dev }) });
  await assemble(built, text);
  const core = built.map(({ variant, folder }) => ({ name: variant.name, folder, budget: BUDGET_KB }));
  if (!dev) checkSizes([...core, ...text]);
}
