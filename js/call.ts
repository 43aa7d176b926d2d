// Turns the operator tables of src/bindings/operators into methods and functions.
import { type Engine, engine, setEngine } from "./engine.js";
import { type ErrorCode, TensorError } from "./errors.js";
import { SIGNATURES } from "./generated/signatures.js";
import { calls, checkAlive, checkEntry, faults, rethrow, wasm } from "./guard.js";
import { host } from "./host.js";
import { pushOptions } from "./options.js";
import { handleOf, Tensor, wrap } from "./tensor.js";

/**
 * Name, kind, the number of parameters (a receiver is one), the option keys, and the keys of a result that is an object
 * of tensors. @internal
 */
export type Signature = [name: string, kind: OperatorKind, count: number, keys?: string[] | null, fields?: string[]];

/** A variadic method hands Rust its arguments as one array. */
type OperatorKind = "method" | "variadic" | "getter" | "function";
type Callable = (this: unknown, ...args: unknown[]) => unknown;

const functions = new Map<string, Callable>();

const liveHandle = (value: unknown): number => (typeof value === "object" && value !== null && handleOf(value)) || 0;

/** `call` in src/bindings/mod.rs describes the arguments and the answer. */
function run(name: string, family: number, operator: number, list: unknown[], given: number, fields?: string[]) {
  const first = given & 1 && liveHandle(list[0]);
  // This is `guarded`, inlined for an export that checks the stack itself. Calling it would slow small operators by a
  // tenth.
  if (calls.open > 0) checkEntry(name);
  let answer: number;
  calls.open++;
  try {
    answer = wasm.call(family, operator, list, given, first, first && given & 2 && liveHandle(list[1]));
  } catch (cause) {
    faults[faults.length] = cause;
    rethrow(name, cause);
  }
  // A getter may have made a call that trapped.
  if (--calls.open > 0) checkAlive(name);
  if (answer > 0) return wrap(answer);
  if (answer === 0) return list[0];
  if (answer === -1) throw new TensorError(list[0] as ErrorCode, name, list[1] as string);
  if (answer === -2) return wasm.number();
  if (answer > -5) return answer === -4;
  if (fields) {
    const record: Record<string, Tensor> = {};
    for (const field of fields) record[field] = wrap(wasm.claim());
    return record;
  }
  const tensors: Tensor[] = new Array(-5 - answer);
  for (let i = 0; i < tensors.length; i++) tensors[i] = wrap(wasm.claim());
  return tensors;
}

function refuseExtra(name: string, most: number, extra: unknown): never {
  const limit = `takes ${most} ${most === 1 ? "argument" : "arguments"} at most`;
  throw new TensorError("value", name, `${limit}, so it cannot use ${host.describe(extra)}`);
}

function bind([name, kind, count, keys, fields]: Signature, family: number, operator: number): Callable {
  if (kind === "variadic") {
    return function (...args) {
      return run(name, family, operator, [this, args], 0b11);
    };
  }
  const receivers = kind === "function" ? 0 : 1;
  const positional = count - receivers;
  const most = keys ? positional + 1 : positional;
  const places = count + (keys?.length ?? 0);
  return function (...args) {
    for (let i = most; i < args.length; i++) if (args[i] !== undefined) refuseExtra(name, most, args[i]);
    const options = keys && args.length > positional ? (args[positional] ?? undefined) : undefined;
    // Every parameter and option gets its index up front, given or not, because Rust appends to the list when it reads
    // an array.
    const list: unknown[] = new Array(options === undefined ? places : count);
    if (receivers) list[0] = this;
    let given = receivers;
    for (let i = 0; i < positional && i < args.length; i++) {
      if (args[i] === undefined) continue;
      list[receivers + i] = args[i];
      given |= 1 << (receivers + i);
    }
    if (keys && options !== undefined) {
      pushOptions(name, options, keys, list);
      for (let i = count; i < places; i++) if (list[i] !== undefined) given |= 1 << i;
    }
    return run(name, family, operator, list, given, fields);
  };
}

/** Starts using a wasm module that has just been instantiated. @internal */
export function connect(loaded: Engine): void {
  loaded.connect(host);
  host.dtypes = loaded.dtypes();
  setEngine(loaded);
  loaded.families().forEach((familyName: string, family: number) => {
    SIGNATURES[familyName].forEach((signature, operator) => {
      const [name, kind] = signature;
      const callable = bind(signature, family, operator);
      const property = kind === "getter" ? { get: callable } : { value: callable, writable: true };
      if (kind === "function") functions.set(name, callable);
      else Object.defineProperty(Tensor.prototype, name, { ...property, configurable: true });
    });
  });
}

/** The exported function `name`, which exists before the wasm is loaded. @internal */
export function operator<F>(name: string): F {
  return ((...args: unknown[]) => {
    engine(name);
    return (functions.get(name) as Callable)(...args);
  }) as F;
}
