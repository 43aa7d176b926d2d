import { readFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { assemble } from "./assemble.mjs";
import { compileForRelease, compileQuickly } from "./compile.mjs";
import { mapOnCores } from "./run.mjs";
import { setUp } from "./toolchain.mjs";
import { VARIANTS } from "./variants.mjs";

const BUDGET_KB = 650;

function checkSizes(built) {
  const over = built.filter(({ variant, folder }) => {
    const wasm = readFileSync(join(folder, "glue_bg.wasm"));
    const [raw, gzipped] = [wasm, gzipSync(wasm, { level: 9 })].map((bytes) => bytes.length / 1000);
    console.log(
      `${`tensorlet-${variant.name}.wasm`.padEnd(30)} ${raw.toFixed(0)} KB, ${gzipped.toFixed(1)} KB gzipped`,
    );
    return gzipped > BUDGET_KB;
  });
  if (over.length > 0) {
    throw new Error(
      `Above the budget of ${BUDGET_KB} KB gzipped: ${over.map(({ variant }) => variant.name).join(", ")}.`,
    );
  }
}

/** Writes pkg/. */
export async function build({ variants = VARIANTS, dev = false, checked = false } = {}) {
  await setUp();
  const compile = dev ? (variant) => compileQuickly(variant, checked ? "checked" : "quick") : compileForRelease;
  const built = await mapOnCores(variants, async (variant) => ({ variant, folder: await compile(variant) }));
  await assemble(built);
  if (!dev) checkSizes(built);
}
