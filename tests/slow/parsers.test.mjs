// A short, seeded run of each cargo-fuzz target in fuzz/. FUZZ_RUNS makes it longer, and FUZZ_SEED different.
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { root, run } from "../../scripts/lib/run.mjs";
import { cargoInstall, setUp } from "../../scripts/lib/toolchain.mjs";
import * as onnxModels from "../support/onnx-models.mjs";

const { FUZZ_RUNS = 50_000, FUZZ_SEED = 1 } = process.env;

const SEEDS = { gguf: "files", safetensors: "files", numpy: "numpy" };

await setUp();
await cargoInstall("cargo-fuzz", "cargo-fuzz", ["cargo-fuzz"]);

for (const target of ["gguf", "safetensors", "numpy", "packed", "onnx"]) {
  test(`the ${target} parser survives ${FUZZ_RUNS} inputs`, async (t) => {
    const corpus = mkdtempSync(join(tmpdir(), "tensorlet-"));
    t.after(() => rmSync(corpus, { recursive: true }));
    // Sanitizers need nightly Rust. Overflow checks and debug assertions do not.
    const build = ["--sanitizer", "none", "--debug-assertions", "--codegen-units", "16"];
    const limits = [`-runs=${FUZZ_RUNS}`, `-seed=${FUZZ_SEED}`, "-timeout=20", "-verbosity=0", "-print_funcs=0"];
    const seeds = target in SEEDS ? [join(root, "tests/fixtures", SEEDS[target])] : [];
    if (target === "onnx")
      for (const [name, file] of Object.entries(onnxModels)) writeFileSync(join(corpus, name), file);
    await run("cargo", ["fuzz", "run", ...build, target, corpus, ...seeds, "--", ...limits]);
  });
}
