// Turns the operator tables of src/bindings/operators into methods and functions.
import { type Engine, engine, setEngine, wasm } from "./engine.js";
import { type ErrorCode, TensorError } from "./errors.js";
import { SIGNATURES } from "./generated/signatures.js";
import { host } from "./host.js";
import { pushOptions } from "./options.js";
import { Tensor, wrap } from "./tensor.js";

/** Name, kind, the number of parameters (a receiver is one), and the option keys. @internal */
export type Signature = [name: string, kind: "method" | "getter" | "function", count: number, keys?: string[]];

type Callable = (this: unknown, ...args: unknown[]) => unknown;

const functions = new Map<string, Callable>();

function run(name: string, family: number, operator: number, list: unknown[]): unknown {
  let answer: number;
  try {
    answer = wasm.call(family, operator, list);
  } catch (cause) {
    throw new TensorError("internal", name, `${host.describe(cause)}; this is a bug in tensorlet`, { cause });
  }
  if (answer > 0) return wrap(answer);
  if (answer === 0) return list[0];
  throw new TensorError(list[0] as ErrorCode, name, list[1] as string);
}

/** Replaces what follows the parameters in `list` with the value of each option. */
function spreadOptions([name, kind, count, keys]: Signature, list: unknown[]): void {
  const options = keys && list[count];
  const taken = keys ? count + 1 : count;
  for (let place = taken; place < list.length; place++) {
    if (list[place] === undefined) continue;
    const most = kind === "function" ? taken : taken - 1;
    const message = `takes ${most} ${most === 1 ? "argument" : "arguments"} at most, so it cannot use`;
    throw new TensorError("value", name, `${message} ${host.describe(list[place])}`);
  }
  while (list.length > count) list.pop();
  if (keys && options !== undefined && options !== null) pushOptions(name, options, keys, list);
}

function bind(signature: Signature, family: number, operator: number): Callable {
  const [name, kind, count] = signature;
  const isFunction = kind === "function";
  return function (...args) {
    const list = isFunction ? args : [this, ...args];
    if (list.length > count) spreadOptions(signature, list);
    return run(name, family, operator, list);
  };
}

/** Starts using a wasm module that has just been instantiated. @internal */
export function connect(loaded: Engine): void {
  loaded.connect(host);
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
