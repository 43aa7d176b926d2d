// Makes the core's wasm file smaller, and smaller still once it is gzipped.
import assert from "node:assert/strict";
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { nameBySimilarity } from "./function-order.mjs";
import { run } from "./run.mjs";

const OPTIMIZE = [
  // Lets small additions to an address become offsets. The first kilobyte is the far end of Rust's 1 MiB stack.
  "--low-memory-unused",
  // A second round finds a little more.
  ...["-O2", "-O2"],
  // A kernel is a function of its own so that V8 swaps in its optimized code: nothing may be inlined for having one caller.
  "--one-caller-inline-max-function-size=0",
  ...["--reorder-functions", "--debuginfo"],
];
// The list of target features stays: `init` tells the builds apart by it.
const SORT = ["--reorder-functions-by-name", "--strip-debug", "--strip-producers"];
// Leaves values on wasm's stack instead of in locals. Reading the file again would undo that, so it comes last.
const USE_STACK = ["--generate-stack-ir", "--optimize-stack-ir", "--shrink-level=1"];
const ATOMIC_PREFIX = 0xfe;

async function wasmOpt(options, from, to) {
  await run("wasm-opt", [...options, from, "-o", to]);
  return readFileSync(to);
}

/**
 * Engines ignore the alignment hints of loads and stores, and equal ones compress better. wasm-opt also clears those of
 * atomic instructions, which makes them invalid, so these are put back. A hint follows the prefix and the opcode.
 */
async function clearAlignment(file) {
  const copy = `${file}.aligned`;
  const aligned = await wasmOpt(["--debuginfo", "--quiet"], file, copy);
  const unaligned = await wasmOpt(["--debuginfo", "--dealign", "--no-validation"], file, copy);
  rmSync(copy);
  assert.equal(unaligned.length, aligned.length);
  const merged = unaligned.map((byte, at) => (aligned[at - 2] === ATOMIC_PREFIX ? aligned[at] : byte));
  writeFileSync(file, merged);
}

export async function shrink(from, to) {
  await wasmOpt(OPTIMIZE, from, to);
  await clearAlignment(to);
  nameBySimilarity(to, to);
  await wasmOpt([...SORT, ...USE_STACK], to, to);
}
