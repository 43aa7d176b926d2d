// Usage: node scripts/test.mjs [--no-build] [part...]
// With no part, runs those of `npm test`. "models" (downloads real models) and "slow" run only when named.
import { copyFileSync, existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { build } from "./lib/build.mjs";
import { setUpChromium } from "./lib/chromium.mjs";
import { compileQuickly } from "./lib/compile.mjs";
import { nodeWithRelaxedSimd } from "./lib/nodes.mjs";
import { main, root, run } from "./lib/run.mjs";
import { npmPackages, setUp } from "./lib/toolchain.mjs";
import { variantNamed } from "./lib/variants.mjs";
import { testInBrowser } from "./lib/wasm-test.mjs";

function testsIn(folder) {
  const files = existsSync(join(root, folder)) ? readdirSync(join(root, folder)) : [];
  const tests = files.filter((file) => file.endsWith(".test.mjs")).map((file) => join(folder, file));
  if (tests.length === 0) throw new Error(`There are no tests in ${folder}.`);
  return tests;
}

function nodeTests(folder, { node = process.execPath, flags = [], env, atOnce = 2 } = {}) {
  const options = ["--test", `--test-concurrency=${atOnce}`, "--test-reporter=./scripts/lib/reporter.mjs"];
  return run(node, [...flags, ...options, ...testsIn(folder)], { env });
}

async function suite({ relaxed, threads = 1, flags, wasm }) {
  const node = relaxed ? await nodeWithRelaxedSimd() : process.execPath;
  if (!node) {
    const problem = "relaxed SIMD needs Node 22 or later: run with it, set NODE_24 to its path, or install micromamba";
    if (process.env.CI) throw new Error(problem);
    return console.log(`SKIPPED: ${problem}`);
  }
  return nodeTests("tests", {
    node,
    flags,
    env: { TENSORLET_RELAXED: relaxed ? "1" : "0", TENSORLET_THREADS: threads, TENSORLET_WASM: wasm },
  });
}

/** The checked wasm reports panics through imports that the package's own glue lacks, so its glue stands in. */
async function checkedSuite() {
  const folder = await compileQuickly(variantNamed("relaxed"), "checked");
  const glue = join(root, "pkg/generated/glue.js");
  const original = readFileSync(glue);
  copyFileSync(join(folder, "glue.js"), glue);
  try {
    await suite({ relaxed: true, wasm: join(folder, "glue_bg.wasm") });
  } finally {
    writeFileSync(glue, original);
  }
}

const USUAL = {
  rust: () => run("cargo", ["test", "--locked", "--quiet"]),
  web: testInBrowser,
  plain: () => suite({ relaxed: false }),
  relaxed: () => suite({ relaxed: true }),
  // Without this instruction set, V8 lowers the relaxed dot products to code that reads their operands differently.
  "no-vnni": () => suite({ relaxed: true, flags: ["--no-enable-avx-vnni"] }),
  shared: () => suite({ relaxed: false, threads: 3 }),
  "relaxed-shared": () => suite({ relaxed: true, threads: 2 }),
  checked: checkedSuite,
  package: () => nodeTests("tests/package"),
  browser: () => setUpChromium().then(() => nodeTests("tests/browser")),
};

const PARTS = {
  ...USUAL,
  models: async () => {
    await setUpChromium();
    await nodeTests("tests/models", { atOnce: 1 });
  },
  slow: () => setUpChromium().then(() => nodeTests("tests/slow", { atOnce: 1 })),
};

await main(async () => {
  const { values, positionals } = parseArgs({ options: { "no-build": { type: "boolean" } }, allowPositionals: true });
  const unknown = positionals.find((name) => !Object.hasOwn(PARTS, name));
  if (unknown) throw new Error(`There is no part "${unknown}": choose from ${Object.keys(PARTS).join(", ")}.`);
  await (values["no-build"] ? setUp() : build());
  await npmPackages(join(root, "www"));

  const failed = [];
  for (const name of positionals.length > 0 ? positionals : Object.keys(USUAL)) {
    console.log(`\n== ${name}`);
    const start = performance.now();
    await PARTS[name]().catch((error) => {
      console.error(error.message.slice(0, 200));
      failed.push(name);
    });
    console.log(`== ${name} took ${Math.round((performance.now() - start) / 1000)} s`);
  }
  if (failed.length > 0) throw new Error(`Failed: ${failed.join(", ")}. Run one again with: npm test -- ${failed[0]}`);
  console.log("\nAll parts passed.");
});
