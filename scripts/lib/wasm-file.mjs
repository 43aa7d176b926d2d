// As much of wasm's binary format as the build's last steps need.
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";

export const SECTION = { custom: 0, type: 1, import: 2, function: 3, global: 6, export: 7, code: 10 };
export const KIND = { function: 0, memory: 2, global: 3 };

export const leb128 = (number) => (number < 128 ? [number] : [(number & 127) | 128, ...leb128(number >>> 7)]);
export const concat = (...parts) => Buffer.concat(parts.map((part) => Buffer.from(part)));
export const sized = (bytes) => concat(leb128(bytes.length), bytes);

export class Reader {
  at = 0;
  constructor(bytes) {
    this.bytes = bytes;
  }
  take(count) {
    this.at += count;
    return this.bytes.subarray(this.at - count, this.at);
  }
  number() {
    const [byte] = this.take(1);
    return byte < 128 ? byte : (byte & 127) + 128 * this.number();
  }
  sized() {
    return this.take(this.number());
  }
  list(readItem) {
    return Array.from({ length: this.number() }, () => readItem(this));
  }
  rest() {
    return this.bytes.subarray(this.at);
  }
}

/** Gives the import's kind. The builds import only functions and a memory with both limits. */
function readImport(reader) {
  reader.sized();
  reader.sized();
  const kind = reader.number();
  assert.ok(kind === KIND.function || kind === KIND.memory);
  for (let left = kind === KIND.memory ? 3 : 1; left > 0; left--) reader.number();
  return kind;
}

export class WasmFile {
  sections = [];

  constructor(path) {
    const reader = new Reader(readFileSync(path));
    this.header = reader.take(8);
    while (reader.rest().length > 0) this.sections.push({ id: reader.number(), bytes: reader.sized() });
  }
  section(name) {
    return this.sections.find(({ id }) => id === SECTION[name]);
  }
  entries(name, readItem) {
    return new Reader(this.section(name).bytes).list(readItem);
  }
  /** They are numbered before the functions that have bodies. */
  importedFunctions() {
    return this.entries("import", readImport).filter((kind) => kind === KIND.function).length;
  }
  bodies() {
    return this.entries("code", (code) => code.sized());
  }
  write(path) {
    writeFileSync(path, concat(this.header, ...this.sections.flatMap(({ id, bytes }) => [[id], sized(bytes)])));
  }
}
