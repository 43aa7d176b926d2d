// The tiny models that scripts/oracle/tiny_models.py makes, and ways to compare a model's answers.
import assert from "node:assert/strict";
import { cpSync, mkdtempSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, isAbsolute, join } from "node:path";
import { fileURLToPath } from "node:url";

export const tinyModel = (name) => fileURLToPath(new URL(`../fixtures/tiny/${name}`, import.meta.url));
export const readJson = (path) => JSON.parse(readFileSync(path, "utf8"));
export const floats = (base64) => new Float32Array(new Uint8Array(Buffer.from(base64, "base64")).buffer);

/** A copy of a tiny model for one test. Each change is merged into a JSON file, or replaces it, or (null) removes it. */
export function changedModel(test, name, changes) {
  const folder = mkdtempSync(join(tmpdir(), "tensorlet-"));
  test.after(() => rmSync(folder, { recursive: true }));
  cpSync(isAbsolute(name) ? name : tinyModel(name), folder, { recursive: true });
  for (const [file, change] of Object.entries(changes)) {
    const path = join(folder, file);
    if (change === null) rmSync(path);
    else if (change.constructor !== Object) writeFileSync(path, change);
    else writeFileSync(path, JSON.stringify({ ...readJson(path), ...change }));
  }
  return folder;
}

/** A folder's files, as `<input type="file" webkitdirectory>` gives them. */
export function filesOf(folder) {
  const paths = readdirSync(folder, { recursive: true }).filter((path) => statSync(join(folder, path)).isFile());
  return paths.map((path) => {
    const file = new File([readFileSync(join(folder, path))], basename(path));
    return Object.defineProperty(file, "webkitRelativePath", { value: `${basename(folder)}/${path}` });
  });
}

/** A tensor's values. It is disposed. */
export function take(tensor) {
  const values = tensor.data();
  tensor.dispose();
  return values;
}

export async function piecesOf(generation) {
  const pieces = [];
  for await (const piece of generation) pieces.push(piece);
  return pieces;
}

export const textOf = async (generation) => (await piecesOf(generation)).join("");

/** The error's length is at most `tolerance` times that of `expected`. */
export function assertClose(actual, expected, tolerance = 2e-5) {
  assert.equal(actual.length, expected.length);
  const error = Math.hypot(...expected.map((value, i) => value - actual[i])) / Math.hypot(...expected);
  assert.ok(error <= tolerance, `the relative error is ${error}`);
}

/** Matches a TensorError in `assert.throws` and `assert.rejects`. */
export const failure = (code, message = /./) => ({ name: "TensorError", code, message });
