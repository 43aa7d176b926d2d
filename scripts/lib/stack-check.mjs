// Adds to a wasm file what js/guard.ts needs and Rust cannot express.
//
// An engine checks its stack as a function starts, for the whole of that function's frame. So calling a function with
// a large frame that does nothing proves, in about a nanosecond, that the caller's work will fit. The frame here holds
// the results of calls that are never made.
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";

/** The exports that start with the check. They are called too often to be `guarded`. */
const CHECKED_EXPORTS = ["call", "release"];
/** The most results that a function may have. As vectors they take 16 KB. */
const RESULTS = 1000;
/** The results of so many calls are held at once. With one, JavaScriptCore has overflowed in a convolution. */
const CALLS = 2;

const SECTION = { type: 1, import: 2, function: 3, global: 6, export: 7, code: 10 };
const KIND = { function: 0, memory: 2, global: 3 };
const TYPE = { i32: 0x7f, v128: 0x7b, function: 0x60, none: 0x40 };
const OP = {
  if: 0x04,
  end: 0x0b,
  call: 0x10,
  callIndirect: 0x11,
  nop: 0x01,
  localGet: 0x20,
  i32Const: 0x41,
  i32LessThan: 0x48,
  i32Sub: 0x6b,
};

const leb128 = (number) => (number < 128 ? [number] : [(number & 127) | 128, ...leb128(number >>> 7)]);
const concat = (...parts) => Buffer.concat(parts.map((part) => Buffer.from(part)));
const sized = (bytes) => concat(leb128(bytes.length), bytes);

class Reader {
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

const readExport = (reader) => ({ name: reader.sized().toString(), kind: reader.number(), index: reader.number() });

/** Adds `items` to a section that is a list, and gives the index of the first. */
function append(section, ...items) {
  const reader = new Reader(section.bytes);
  const count = reader.number();
  section.bytes = concat(leb128(count + items.length), reader.rest(), ...items);
  return count;
}

function prepend(body, instructions) {
  const reader = new Reader(body);
  reader.list(() => [reader.number(), reader.number()]);
  return concat(body.subarray(0, reader.at), instructions, reader.rest());
}

/**
 * `checkStack(more)` calls itself `more` times, and makes the wide calls if that is negative. The nops make it too
 * long for engines to inline, which would leave its frame in place during the work.
 */
function checkBody(self, wideType) {
  const more = [OP.localGet, 0];
  const when = (condition, instructions) => [...condition, OP.if, TYPE.none, ...instructions, OP.end];
  const calls = (type) =>
    Array(CALLS)
      .fill([...more, OP.callIndirect, ...leb128(type), 0])
      .flat();
  // The results must be used, or an optimizer would give them no room.
  const wideCalls = [...calls(wideType), ...calls(wideType + 1), ...Array(RESULTS).fill(OP.nop)];
  const recursion = [...more, OP.i32Const, 1, OP.i32Sub, OP.call, ...leb128(self)];
  const locals = [0];
  return [
    ...locals,
    ...when(more, [...when([...more, OP.i32Const, 0, OP.i32LessThan], wideCalls), ...recursion]),
    OP.end,
  ];
}

/** Adds the check to the wasm file at `path`, and exports that and the pointer into Rust's stack. */
export function addStackCheck(path) {
  const reader = new Reader(readFileSync(path));
  const header = reader.take(8);
  const sections = [];
  while (reader.rest().length > 0) sections.push({ id: reader.number(), bytes: reader.sized() });
  const section = (name) => sections.find(({ id }) => id === SECTION[name]);
  const entries = (name, readItem) => new Reader(section(name).bytes).list(readItem);

  const checkType = append(
    section("type"),
    [TYPE.function, 1, TYPE.i32, 0],
    concat([TYPE.function, 0], sized(Array(RESULTS).fill(TYPE.v128))),
    concat([TYPE.function], sized(Array(RESULTS).fill(TYPE.v128)), [0]),
  );
  const imported = entries("import", readImport).filter((kind) => kind === KIND.function).length;
  const check = imported + append(section("function"), leb128(checkType));

  const bodies = entries("code", (code) => code.sized());
  const exports = entries("export", readExport);
  for (const wanted of CHECKED_EXPORTS) {
    const place = exports.find(({ name }) => name === wanted).index - imported;
    bodies[place] = prepend(bodies[place], [OP.i32Const, 0, OP.call, ...leb128(check)]);
  }
  bodies.push(checkBody(check, checkType + 1));
  section("code").bytes = concat(leb128(bodies.length), Buffer.concat(bodies.map(sized)));

  // The linker makes the stack pointer the first global: a mutable i32 that starts at 1 MiB.
  const stackPointer = concat([TYPE.i32, 1, OP.i32Const, 0x80, 0x80, 0xc0, 0, OP.end]);
  assert.deepEqual(section("global").bytes.subarray(1, 1 + stackPointer.length), stackPointer);
  append(
    section("export"),
    concat(sized(Buffer.from("checkStack")), [KIND.function], leb128(check)),
    concat(sized(Buffer.from("stackPointer")), [KIND.global, 0]),
  );

  writeFileSync(path, concat(header, ...sections.flatMap(({ id, bytes }) => [[id], sized(bytes)])));
}
