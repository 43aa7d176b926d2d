// Usage: node scripts/build.mjs [--dev [--checked]] [plain] [relaxed] [shared] [relaxed-shared]
// With no names: all four, or with --dev the plain one.
import { parseArgs } from "node:util";
import { build } from "./lib/build.mjs";
import { main } from "./lib/run.mjs";
import { VARIANTS, variantNamed } from "./lib/variants.mjs";

await main(async () => {
  const options = { dev: { type: "boolean" }, checked: { type: "boolean" } };
  const { values, positionals } = parseArgs({ options, allowPositionals: true });
  const usual = values.dev ? [variantNamed("plain")] : VARIANTS;
  await build({ ...values, variants: positionals.length > 0 ? positionals.map(variantNamed) : usual });
});
