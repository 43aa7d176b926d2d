import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { root } from "../../scripts/lib/run.mjs";

/**
 * Calls `body(library, argument)` in a new Node process, where the library has not been started, and gives its result
 * by way of JSON. `body` travels as text, so it can use only globals, among them `assert`, `fs` and `wasmFile(variant)`.
 * The process must end by itself.
 */
export async function inFreshProcess(body, argument, { node = process.execPath, cwd = root } = {}) {
  const program = `
    import assert from "node:assert/strict";
    import fs from "node:fs";
    import * as library from "tensorlet";
    const wasmFile = (variant) => new URL(import.meta.resolve("tensorlet/tensorlet-" + variant + ".wasm"));
    console.log(JSON.stringify((await (${body})(library, ${JSON.stringify(argument)})) ?? null));`;
  const { stdout } = await promisify(execFile)(node, ["--input-type=module", "--eval", program], {
    cwd,
    timeout: 120_000,
  });
  return JSON.parse(stdout);
}
