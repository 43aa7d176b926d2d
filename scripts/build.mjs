// Usage: node scripts/build.mjs [--dev] [plain] [relaxed] [shared] [relaxed-shared]
// With no names: all four, or with --dev the plain one.
import { parseArgs } from "node:util";
import { build } from "./lib/build.mjs";
import { main } from "./lib/run.mjs";
import { VARIANTS, variantNamed } from "./lib/variants.mjs";

await main(async () => {
  const { values, positionals } = parseArgs({ options: { dev: { type: "boolean" } }, allowPositionals: true });
  const usual = values.dev ? [variantNamed("plain")] : VARIANTS;
  await build({ dev: values.dev, variants: positionals.length > 0 ? positionals.map(variantNamed) : usual });
});
