// Adds to a wasm file what js/guard.ts needs and Rust cannot express.
//
// An engine checks its stack as a function starts, for the whole of that function's frame. So calling a function with
// a large frame that does nothing proves, in about a nanosecond, that the caller's work will fit. The frame here holds
// the results of calls that are never made.
import assert from "node:assert/strict";
import { concat, KIND, leb128, Reader, sized, WasmFile } from "./wasm-file.mjs";

/** The exports that start with the check. They are called too often to be `guarded`. */
const CHECKED_EXPORTS = ["call", "release"];
/** The most results that a function may have. As vectors they take 16 KB. */
const RESULTS = 1000;
/** The results of so many calls are held at once. With one, JavaScriptCore has overflowed in a convolution. */
const CALLS = 2;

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
  const file = new WasmFile(path);
  const checkType = append(
    file.section("type"),
    [TYPE.function, 1, TYPE.i32, 0],
    concat([TYPE.function, 0], sized(Array(RESULTS).fill(TYPE.v128))),
    concat([TYPE.function], sized(Array(RESULTS).fill(TYPE.v128)), [0]),
  );
  const imported = file.importedFunctions();
  const check = imported + append(file.section("function"), leb128(checkType));

  const bodies = file.bodies();
  const exports = file.entries("export", readExport);
  for (const wanted of CHECKED_EXPORTS) {
    const place = exports.find(({ name }) => name === wanted).index - imported;
    bodies[place] = prepend(bodies[place], [OP.i32Const, 0, OP.call, ...leb128(check)]);
  }
  bodies.push(checkBody(check, checkType + 1));
  file.section("code").bytes = concat(leb128(bodies.length), Buffer.concat(bodies.map(sized)));

  // The linker makes the stack pointer the first global: a mutable i32 that starts at 1 MiB.
  const stackPointer = concat([TYPE.i32, 1, OP.i32Const, 0x80, 0x80, 0xc0, 0, OP.end]);
  assert.deepEqual(file.section("global").bytes.subarray(1, 1 + stackPointer.length), stackPointer);
  append(
    file.section("export"),
    concat(sized(Buffer.from("checkStack")), [KIND.function], leb128(check)),
    concat(sized(Buffer.from("stackPointer")), [KIND.global, 0]),
  );

  file.write(path);
}
