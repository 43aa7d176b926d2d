// The ways into wasm. An exception that passes through wasm runs no destructor, so it may leave a table borrowed or a
// lock held. Each way in therefore first makes sure that the engine's stack has room, and overflows there if it has
// none. What still gets through is a trap, which is the end of the instance, or comes from a call back into JavaScript,
// where Rust has nothing half done.
import { engine } from "./engine.js";
import { TensorError } from "./errors.js";
import type { InitOutput } from "./generated/glue.js";

/** Getters can call back in, and each level takes some of Rust's own stack, which has no guard. */
const MAX_DEPTH = 100;

/** `open` counts the calls that are under way and the `faults`, so that the usual case is one test. @internal */
export const calls = { open: 0 };
/**
 * The exceptions that have left wasm and are not yet dealt with. Their handlers may have no room to call even `push`.
 * @internal
 */
export const faults: unknown[] = [];
let death: { cause: unknown } | undefined;

/**
 * The instance's own exports, without the glue. scripts/lib/stack-check.mjs adds the last two: `checkStack` overflows
 * unless `1 + more` frames of 32 KB fit.
 * @internal
 */
export let wasm: InitOutput & { stackPointer: WebAssembly.Global; checkStack(more: number): void };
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
    return;
  }
  const underWay = calls.open - faults.length;
  if (underWay === 0) wasm.stackPointer.value = stackTop;
  // While outer calls are still using Rust's stack, it cannot be reset. One fault is kept so that this is done later.
  faults.length = Math.min(underWay, 1);
  calls.open = underWay + faults.length;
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
  if (calls.open >= MAX_DEPTH) throw new TensorError("value", op, `calls are nested more than ${MAX_DEPTH} deep`);
}

/** Throws what the user should see for the latest of the `faults`. @internal */
export function rethrow(op: string, cause: unknown): never {
  checkAlive(op);
  if (cause instanceof TensorError || isStackOverflow(cause)) throw cause;
  throw new TensorError("internal", op, `${messageOf(cause)}; this is a bug in tensorlet`, { cause });
}

/** The export `release`, which checks the stack itself, as `call` does. It throws only if that is full. @internal */
export function release(handle: number): void {
  if (calls.open > 0 && !isAlive()) return;
  try {
    wasm.release(handle);
  } catch (cause) {
    faults[faults.length] = cause;
    calls.open++;
    if (!(cause instanceof WebAssembly.RuntimeError)) throw cause;
  }
}

/**
 * Runs `action`, which uses any other exports. The methods of a class keep their object borrowed while they call
 * JavaScript, so this leaves room for that too: V8 wants 40 KiB to compile a function at its first call.
 * @internal
 */
export function guarded<T>(op: string, action: () => T): T {
  engine(op);
  checkEntry(op);
  wasm.checkStack(2);
  let result: T;
  calls.open++;
  try {
    result = action();
  } catch (cause) {
    faults[faults.length] = cause;
    rethrow(op, cause);
  }
  calls.open--;
  checkAlive(op);
  return result;
}

/** Like `guarded`, for freeing something. A dead instance has nothing left to free. @internal */
export function cleanUp(action: () => void): void {
  if (isAlive()) guarded("dispose", action);
}
