// The arguments and results of a model's methods. Cloning alone would empty a tensor, and refuse a signal, a function
// and the proxies that frameworks keep their state in.
import { TensorError } from "../errors.js";
import { kindOf } from "../files/source.js";
import type { Progress } from "../files/transfer.js";
import { fromBytes } from "../generated/operators.js";
import { host } from "../host.js";
import { handleOf, type Tensor } from "../tensor.js";
import type { DType } from "../types.js";
import { type CopiedTensor, copyOut } from "./tensors.js";

/** @internal */
export type PackedValue =
  | undefined
  | null
  | boolean
  | number
  | bigint
  | string
  | PackedValue[]
  | { kind: "object" | "map"; entries: [PackedValue, PackedValue][] }
  | { kind: "tensor"; tensor: CopiedTensor }
  | { kind: "clone"; clone: unknown }
  | { kind: "signal" | "onProgress" | "function" | "symbol" };

/** The parts of a call's arguments that stay on their own thread. @internal */
export interface Live {
  signal?: AbortSignal | undefined;
  onProgress?: ((progress: Progress) => void) | undefined;
}

/** @internal */
export interface Parcel extends Live {
  packed: PackedValue;
  /** The tensors that were copied, and the buffers of the copies. */
  tensors: Tensor[];
  transfer: ArrayBuffer[];
}

const MAX_DEPTH = 256;
/** A sparse array can claim four billion items and take no memory. */
const MAX_ITEMS = 2 ** 25;

function packValue(value: unknown, key: unknown, parcel: Parcel, depth: number): PackedValue {
  if (typeof value === "symbol") return { kind: "symbol" };
  if (typeof value === "function") {
    if (key !== "onProgress") return { kind: "function" };
    parcel.onProgress = value as Live["onProgress"];
    return { kind: "onProgress" };
  }
  if (typeof value !== "object" || value === null) return value as PackedValue;
  if (depth > MAX_DEPTH) throw new RangeError(`it contains itself, or is nested more than ${MAX_DEPTH} deep`);
  if (handleOf(value) !== undefined) {
    const tensor = copyOut(value as Tensor);
    parcel.tensors.push(value as Tensor);
    parcel.transfer.push(tensor[2].buffer as ArrayBuffer);
    return { kind: "tensor", tensor };
  }
  const packEntries = (entries: Iterable<[unknown, unknown]>) =>
    Array.from(entries, ([name, item]): [PackedValue, PackedValue] => [
      packValue(name, undefined, parcel, depth + 1),
      packValue(item, name, parcel, depth + 1),
    ]);
  switch (kindOf(value)) {
    case "Array": {
      const items = value as unknown[];
      if (items.length > MAX_ITEMS) throw new RangeError(`a list has more than ${MAX_ITEMS} items`);
      return Array.from(items, (item) => packValue(item, undefined, parcel, depth + 1));
    }
    case "Object":
      return { kind: "object", entries: packEntries(Object.entries(value)) };
    case "Map":
      return { kind: "map", entries: packEntries(value as Map<unknown, unknown>) };
    case "AbortSignal":
      parcel.signal = value as AbortSignal;
      return { kind: "signal" };
    default:
      return { kind: "clone", clone: structuredClone(value) };
  }
}

/** A deep copy of `value` that can be sent. @internal */
export function pack(op: string, value: unknown): Parcel {
  const parcel: Parcel = { packed: undefined, tensors: [], transfer: [] };
  try {
    parcel.packed = packValue(value, undefined, parcel, 0);
    return parcel;
  } catch (cause) {
    if (cause instanceof TensorError) throw cause;
    throw new TensorError("value", op, `an argument cannot be sent to a worker: ${host.describe(cause)}`, { cause });
  }
}

/**
 * The value that was packed, with its tensors in this thread's instance. Other functions than `onProgress` become ones
 * that do nothing, which a model refuses or ignores as it would the originals.
 * @internal
 */
export function unpack(packed: PackedValue, live: Live = {}): unknown {
  if (typeof packed !== "object" || packed === null) return packed;
  if (Array.isArray(packed)) return packed.map((item) => unpack(item, live));
  switch (packed.kind) {
    case "object":
    case "map": {
      const entries = unpack(packed.entries, live) as [string, unknown][];
      return packed.kind === "map" ? new Map(entries) : Object.fromEntries(entries);
    }
    case "tensor": {
      const [dtype, shape, bytes] = packed.tensor;
      return fromBytes(bytes, { dtype: dtype as DType, shape });
    }
    case "clone":
      return packed.clone;
    case "function":
      return () => {};
    case "symbol":
      return Symbol();
    default:
      return live[packed.kind];
  }
}
