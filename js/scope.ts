// `scope` frees the tensors made within a function when it ends; `keep` exempts one.

import { TensorError } from "./errors.js";
import { host } from "./host.js";
import { disposeAll, handleOf, type Owner, owners, type Tensor, transfer } from "./tensor.js";

function refuseAsync(): never {
  const message = "the function is async, but a scope ends when it returns; use dispose(), or a scope between awaits";
  throw new TensorError("value", "scope", message);
}

/** Moves the tensors that `result` holds, at any depth, from one owner to another. */
function rescue(result: object, from: Owner, to: Owner): void {
  const found = new Set<object>([result]);
  for (const value of found) {
    if (from.length === 0) return;
    if (handleOf(value) !== undefined) {
      transfer(value as Tensor, to, from);
    } else if (!ArrayBuffer.isView(value)) {
      const iterable = Array.isArray(value) || value instanceof Set;
      const members = iterable ? value : value instanceof Map ? [...value].flat() : Object.values(value);
      for (const member of members) if (typeof member === "object" && member !== null) found.add(member);
    }
  }
}

/**
 * Runs `fn` and frees the tensors it made, but for those that it returns (also inside arrays, objects, Maps and Sets),
 * which join the enclosing scope. `fn` must not be async.
 */
export function scope<T>(fn: () => T): T {
  if (typeof fn !== "function") throw new TensorError("value", "scope", "the argument must be a function");
  if (Symbol.toStringTag in fn && String(fn[Symbol.toStringTag]).startsWith("Async")) refuseAsync();
  const made: Owner = [];
  const level = owners.length;
  const enclosing = owners[level - 1];
  owners.push(made);
  try {
    const result = fn();
    if (typeof result !== "object" || result === null) return result;
    if (handleOf(result) !== undefined) {
      transfer(result as unknown as Tensor, enclosing, made);
    } else if (typeof (result as { then?: unknown }).then === "function") {
      // The rest of the function will meet disposed tensors; this error already explains that.
      Promise.resolve(result).catch(() => {});
      refuseAsync();
    } else {
      rescue(result, made, enclosing);
    }
    return result;
  } finally {
    try {
      owners.pop();
      disposeAll(made);
    } catch {
      // The stack has overflowed, so free the tensors later, in a microtask.
      owners.length = level;
      void Promise.resolve(made).then(disposeAll);
    }
  }
}

/** Takes `tensor` out of every scope, so that it lives until it is disposed or forgotten. Returns it. */
export function keep(tensor: Tensor): Tensor {
  const handle = typeof tensor === "object" && tensor !== null ? handleOf(tensor) : undefined;
  if (handle === undefined)
    throw new TensorError("value", "keep", `the argument must be a tensor, not ${host.describe(tensor)}`);
  if (handle === 0)
    throw new TensorError("disposed", "keep", "the tensor was already disposed; keep() it inside its scope");
  transfer(tensor, owners[0]);
  return tensor;
}
