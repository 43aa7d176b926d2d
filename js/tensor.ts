// The `Tensor` class: a handle to a tensor in wasm memory, and the lists of owners that decide when it is freed.

import { TensorError } from "./errors.js";
import type { Operators } from "./generated/operators.js";
import { release } from "./guard.js";
import { toJSON } from "./json.js";
import type { Nested, TensorJSON, TypedArray } from "./types.js";

/** The tensors that one scope is to free. Each knows its place, so that leaving the list takes constant time. @internal */
export type Owner = Tensor[];

/**
 * Tensors outside every scope wait here for a microtask. The garbage collector cannot free them sooner, and most are
 * disposed by then, which saves registering them.
 */
const unwatched: Owner = [];
let watchQueued = false;
let collector: FinalizationRegistry<number> | undefined;

/** The owners of new tensors, innermost last. @internal */
export const owners: Owner[] = [unwatched];

/** @internal */
export let wrap: (handle: number) => Tensor;
/** The handle of a live tensor, 0 for a disposed one and undefined for another object. @internal */
export let handleOf: (value: object) => number | undefined;
/** Moves a live tensor to the owner `to`; with `from`, only if that is its owner. @internal */
export let transfer: (tensor: Tensor, to: Owner, from?: Owner) => void;
/** Frees the tensors of a scope that has ended. If the stack is full it throws, and can be called again. @internal */
export let disposeAll: (owner: Owner) => void;

/** A method that is passed as a callback loses its `this`. */
function checkReceiver(op: string, receiver: unknown): void {
  if (typeof receiver !== "object" || receiver === null || handleOf(receiver) === undefined) {
    throw new TensorError("value", op, `\`this\` must be a tensor; call it as t.${op}()`);
  }
}

/** Whether another copy of the library made it, so that its elements lie in another wasm memory. @internal */
export const isForeign = (value: object): boolean =>
  !(value instanceof Tensor) && Object.prototype.toString.call(value) === "[object Tensor]" && "toPacked" in value;

const INTERNAL = Symbol();
// Node 20 and Safari lack `using`, and compilers that lower it fall back to this registered symbol.
/** @internal */
export const DISPOSE: typeof Symbol.dispose = Symbol.dispose ?? (Symbol.for("Symbol.dispose") as typeof Symbol.dispose);

export interface Tensor extends Operators {
  /** `dispose`, for `using` declarations. */
  [Symbol.dispose](): void;
  /**
   * A flat copy, row after row, as the dtype's TypedArray: bool as `Uint8Array`, half and quantized dtypes as `Float32Array`.
   * `T` only tells TypeScript which one that is.
   */
  data<T extends TypedArray = TypedArray>(): T;
  /** The only element; for a bool tensor a boolean. An integer past 2^53 is a `value` error unless `bigint` is true. */
  item<T extends number | boolean = number>(options?: { bigint?: false }): T;
  item(options: { bigint: true }): bigint;
  item(options?: { bigint?: boolean }): number | bigint | boolean;
  /** The elements as nested arrays, under the rules of `item`. */
  toArray<T = Nested<number>>(options?: { bigint?: false }): T;
  toArray<T = Nested<bigint>>(options: { bigint: boolean }): T;
}

/** An array of any number of dims, held in wasm memory. Make one with `tensor()`. */
// biome-ignore lint/suspicious/noUnsafeDeclarationMerging: js/call.ts installs the operators on the prototype.
export class Tensor {
  #handle: number;
  #owner: Owner | undefined;
  #place = 0;

  private constructor(key: symbol, handle: number) {
    if (key !== INTERNAL) throw new TensorError("value", "Tensor", "the constructor is private; use tensor()");
    this.#handle = handle;
    Tensor.#join(this, owners[owners.length - 1]);
  }

  /** Frees the tensor. Its views stay valid, and a second call does nothing. */
  dispose(): void {
    checkReceiver("dispose", this);
    const handle = this.#handle;
    if (handle === 0) return;
    Tensor.#leave(this);
    this.#handle = 0;
    try {
      release(handle);
    } catch {
      // The stack has overflowed, so free it later, in a microtask.
      void Promise.resolve(handle).then(release);
    }
  }

  /** What `JSON.stringify` writes, and `tensor()` takes back exactly. A quantized tensor gives its float32 values. */
  toJSON(): TensorJSON {
    checkReceiver("toJSON", this);
    return toJSON(this);
  }

  /** The slices along dim 0, as `select` gives them, one at a time. */
  *[Symbol.iterator](): Generator<Tensor, void, undefined> {
    if (this.ndim === 0) throw new TensorError("shape", "Tensor", "a 0-d tensor has no dim to iterate; use item()");
    const [length] = this.shape;
    for (let index = 0; index < length; index++) yield this.select(0, index);
  }

  // Static, since a private method would add a hidden field to every tensor.
  static #join(tensor: Tensor, owner: Owner): void {
    tensor.#place = owner.push(tensor) - 1;
    tensor.#owner = owner;
    if (owner === unwatched && !watchQueued) {
      void Promise.resolve().then(Tensor.#watchAll);
      watchQueued = true;
    }
  }

  static #leave(tensor: Tensor): void {
    const owner = tensor.#owner;
    if (owner === undefined) {
      collector?.unregister(tensor);
      return;
    }
    const last = owner.pop() as Tensor;
    tensor.#owner = undefined;
    if (last !== tensor) {
      owner[tensor.#place] = last;
      last.#place = tensor.#place;
    }
  }

  static #watchAll(): void {
    watchQueued = false;
    collector ??= new FinalizationRegistry(release);
    for (const tensor of unwatched.splice(0)) {
      tensor.#owner = undefined;
      // The sign tells Rust that the tensor was forgotten, and not disposed.
      collector.register(tensor, -tensor.#handle, tensor);
    }
  }

  static {
    wrap = (handle) => new Tensor(INTERNAL, handle);
    handleOf = (value) => (#handle in value ? value.#handle : undefined);
    transfer = (tensor, to, from = tensor.#owner) => {
      if (tensor.#handle === 0 || tensor.#owner !== from) return;
      Tensor.#leave(tensor);
      Tensor.#join(tensor, to);
    };
    disposeAll = (owner) => {
      while (owner.length > 0) {
        const tensor = owner[owner.length - 1];
        release(tensor.#handle);
        tensor.#handle = 0;
        tensor.#owner = undefined;
        owner.pop();
      }
    };
  }
}

Object.defineProperties(Tensor.prototype, {
  [DISPOSE]: { value: Tensor.prototype.dispose },
  [Symbol.toStringTag]: { value: "Tensor" },
  // Otherwise `t.sum() > 0` would be false and `t * 2` NaN, without a word.
  [Symbol.toPrimitive]: {
    value(this: Tensor, hint: string) {
      if (hint !== "number") return this.toString();
      throw new TensorError(
        "value",
        "Tensor",
        "a tensor is not a number; use item(), or methods such as gt() and mul()",
      );
    },
  },
  [Symbol.for("nodejs.util.inspect.custom")]: {
    value(this: Tensor) {
      return handleOf(this) ? this.toString() : "tensor(disposed)";
    },
  },
});
