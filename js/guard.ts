// The ways into wasm. An exception that passes through wasm runs no destructor, so it may leave a table borrowed or a
// lock held. Each way in therefore first makes sure that the engine's stack has room, and overflows there if it has
// none. What still gets through is a trap, which is the end of the instance, or comes from a call back into JavaScript,
// where Rust has nothing half done.
import { TensorError } from "./errors.js";
import type { InitOutput } from "./generated/glue.js";

/** Getters can call back in, and each level takes some of Rust's own stack, which has no guard. */
const MAX_DEPTH = 100;

/** How many calls are under way. @internal */
export const calls = { depth: 0 };
/** The exceptions that have left wasm and are not yet dealt with. Their handlers may have no room to call. @internal */
export const faults: unknown[] = [];
let death: { cause: unknown } | undefined;

let wasm: InitOutput & { stackPointer: WebAssembly.Global };
/** Where Rust's stack begins. An exception leaves the pointer wherever it was. */
let stackTop: number;

/** Takes the exports of an instance that has just started. @internal */
export function guard(exports: InitOutput): void {
  wasm = exports as typeof wasm;
  stackTop = wasm.stackPointer.value;
}

const messageOf = (cause: unknown): string => String(cause instanceof Error ? cause.message : cause).slice(0, 200);

/** Firefox throws an InternalError, and the other engines a RangeError. */
const isStackOverflow = (cause: unknown): boolean =>
  cause instanceof Error &&
  (cause.name === "InternalError" || (cause.name === "RangeError" && cause.message.includes("call stack")));

function recover(): void {
  const trap = faults.find((cause) => cause instanceof WebAssembly.RuntimeError);
  if (trap || !wasm.isIntact()) {
    wasm.abandon();
    death = { cause: trap ?? faults.at(-1) };
  } else if (calls.depth === 0) {
    wasm.stackPointer.value = stackTop;
    faults.length = 0;
  } else {
    // The outer calls still use the stack.
    faults.length = 1;
  }
}

function isAlive(): boolean {
  if (faults.length > 0 && !death) recover();
  return !death;
}

/** Throws the error that every call gets once the instance is dead. @internal */
export function checkAlive(op: string): void {
  if (isAlive()) return;
  const message =
    `the WebAssembly instance is dead (${messageOf(death?.cause)}) and its tensors are lost; ` +
    "restart the page, worker or process. This is a bug in tensorlet";
  throw new TensorError("internal", op, message, death);
}

/** @internal */
export function checkEntry(op: string): void {
  checkAlive(op);
  if (calls.depth >= MAX_DEPTH) throw new TensorError("value", op, `calls are nested more than ${MAX_DEPTH} deep`);
}

/** Throws what the user should see for the latest of the `faults`. @internal */
export function rethrow(op: string, cause: unknown): never {
  checkAlive(op);
  if (cause instanceof TensorError || isStackOverflow(cause)) throw cause;
  throw new TensorError("internal", op, `${messageOf(cause)}; this is a bug in tensorlet`, { cause });
}

/**
 * The export `release`, which checks the stack itself, as `call` does (scripts/lib/stack-check.mjs).
 * It throws only if the stack is full.
 * @internal
 */
export function release(handle: number): void {
  if (faults.length > 0 && !isAlive()) return;
  try {
    wasm.release(handle);
  } catch (cause) {
    faults.push(cause);
    if (!(cause instanceof WebAssembly.RuntimeError)) throw cause;
  }
}

/** As arguments, these take 128 KiB of the stack. V8 wants 40 KiB to compile a function at its first call. */
const FILLER = new Array(2 ** 14).fill(0);

/**
 * Runs `action`, which uses any other exports. The methods of a class keep their object borrowed while they call
 * JavaScript, so this leaves room for that too, at the cost of some microseconds.
 * @internal
 */
export function guarded<T>(op: string, action: () => T): T {
  checkEntry(op);
  Reflect.apply(Function.prototype, undefined, FILLER);
  let result: T;
  calls.depth++;
  try {
    result = action();
  } catch (cause) {
    calls.depth--;
    faults.push(cause);
    rethrow(op, cause);
  }
  calls.depth--;
  checkAlive(op);
  return result;
}

/** Like `guarded`, for freeing something. A dead instance has nothing left to free. @internal */
export function cleanUp(action: () => void): void {
  if (isAlive()) guarded("dispose", action);
}
