// Usage: node scripts/build.mjs [--dev] [plain] [relaxed] [shared] [relaxed-shared]
import { parseArgs } from "node:util";
import { assemble } from "./lib/assemble.mjs";
import { compileQuickly } from "./lib/compile.mjs";
import { main } from "./lib/run.mjs";
import { setUp } from "./lib/toolchain.mjs";
import { variantNamed } from "./lib/variants.mjs";

await main(async () => {
  const { positionals } = parseArgs({ options: { dev: { type: "boolean" } }, allowPositionals: true });
  const variants = (positionals.length > 0 ? positionals : ["plain"]).map(variantNamed);
  await setUp();
  const built = [];
  for (const variant of variants) built.push({ variant, folder: await compileQuickly(variant) });
  await assemble(built);
});
