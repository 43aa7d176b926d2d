// What the models share: getting weights into a network in wasm, and calling it.
import { TensorError } from "../errors.js";
import type { Conversion, StoredTensor, Weights } from "../files/weights.js";
import { zeros } from "../generated/operators.js";
import { cleanUp, guarded } from "../guard.js";
import { Queue, type Ticket } from "../queue.js";
import { scope } from "../scope.js";
import type { Tensor } from "../tensor.js";
import { turnTaker } from "../turns.js";
import type { QuantizedDType } from "../types.js";
import type { DownloadOptions, ModelFiles } from "./files.js";

/** The options of every loader of a model with weights. */
export interface ModelOptions extends DownloadOptions {
  /** Stores the weights in this dtype, such as "q8_0", which takes less memory. They are converted as they arrive. */
  quantize?: QuantizedDType | undefined;
}

/** @internal */
export const LOAD_OPTIONS = ["quantize", "onProgress", "signal", "cache", "revision", "worker"] as const;

/** One clock for all calls, so that a run of short ones gives the event loop its turns too. @internal */
export const takeTurn = turnTaker();

/** Runs `action`, and blames its errors on `op`. @internal */
export function calling<T>(op: string, action: () => T): T {
  try {
    return guarded(op, action);
  } catch (error) {
    if (!(error instanceof TensorError) || error.op === op) throw error;
    throw new TensorError(error.code, op, error.message.slice(error.op.length + 2));
  }
}

/** Refuses a dtype that `quantize` cannot make, or that would ruin the model, before anything is downloaded. @internal */
export function checkQuantize(op: string, dtype: QuantizedDType | undefined): void {
  if (dtype === undefined) return;
  const name = calling(op, () => scope(() => zeros([1, 32]).quantize(dtype).dtype));
  if (/^i?q2/.test(name)) {
    const remedy = "use a dtype of 4 bits or more, or a GGUF file that was quantized with care";
    throw new TensorError(
      "value",
      op,
      `quantize cannot be ${name}, as rounding to 2 bits leaves only noise; ${remedy}`,
    );
  }
}

/** Whether a quantized dtype has fewer than 8 bits. @internal */
export const isNarrow = (dtype: string): boolean => /^(i?q[2-6]|e2m1|nf4)/i.test(dtype);

/** Quantizes a float matrix. One that is packed already stays as it is, as a second rounding only loses. @internal */
export function quantized({ dtype: stored, shape }: StoredTensor, dtype?: QuantizedDType, block = 32): Conversion {
  if (dtype === undefined || shape.length !== 2 || !stored.includes("float")) return undefined;
  // The name of a GGUF dtype fixes its scheme.
  if (dtype.includes("_")) return dtype;
  return { dtype, block, scaleDtype: isNarrow(dtype) ? "float16" : "float32" };
}

/** `Find` of src/models/builder.rs. @internal */
export type Find = (name: string) => Tensor | undefined;

/** Reorders a weight into panels now, which its first product would otherwise do. @internal */
export function reorder(op: string, weight: Tensor): void {
  if (weight.ndim === 2) calling(op, () => scope(() => void zeros([1, weight.shape[1]]).linear(weight)));
}

/** A network in wasm memory, what its files say about it, and the calls that wait for it. @internal */
export class Network<Native extends { free(): void }, Description> {
  readonly description: Description;
  readonly queue = new Queue();
  #native: Native | undefined;

  private constructor(native: Native, description: Description) {
    this.#native = native;
    this.description = description;
  }

  /** `isTable` tells the matrices that are only looked up in, and so keep their order. */
  static async build<Native extends { free(): void }, Description>(
    op: string,
    files: ModelFiles,
    tensors: Weights["tensors"],
    isTable: (name: string) => boolean,
    description: Description,
    create: (find: Find) => Native,
  ): Promise<Network<Native, Description>> {
    const unused = new Set(tensors.keys());
    const matrices = [...tensors].filter(([name]) => !isTable(name)).map(([, tensor]) => tensor);
    // Reordering needs a copy, and the network would make all of them at once. Done here one by one, largest first,
    // each copy fits into the memory that the last one freed.
    for (const matrix of matrices.sort((a, b) => b.nbytes - a.nbytes)) {
      if (matrix.ndim !== 2 || matrix.dtype === "bool") continue;
      await files.takeTurn();
      reorder(op, matrix);
    }
    const find: Find = (name) => {
      unused.delete(name);
      return tensors.get(name);
    };
    const native = calling(op, () => create(find));
    for (const name of unused) {
      cleanUp(() => native.free());
      throw files.error("format", `the weights hold ${name}, which is no part of the architecture as implemented`);
    }
    return new Network(native, description);
  }

  call<T>(op: string, action: (native: Native) => T): T {
    const native = this.#native;
    if (!native) throw disposedError(op);
    return calling(op, () => action(native));
  }

  /** Fails once the model is disposed. */
  checkLoaded(op: string): void {
    if (!this.#native) throw disposedError(op);
  }

  /** Joins the queue. The ticket's `call` fails once it is cancelled. */
  join(op: string, signal: AbortSignal | undefined): Ticket & { call<T>(action: (native: Native) => T): T } {
    const ticket = this.queue.join(op, signal);
    return {
      ...ticket,
      call: (action) => {
        ticket.check();
        return this.call(op, action);
      },
    };
  }

  /** The calls in the queue fail, as `op`. */
  dispose(op: string): void {
    this.queue.cancelAll(() => disposedError(op));
    cleanUp(() => this.#native?.free());
    this.#native = undefined;
  }
}

const disposedError = (op: string) => new TensorError("disposed", op, "the model was disposed; load it again");
