// The JavaScript half of src/bindings/host.rs.
import { type ErrorCode, TensorError } from "./errors.js";
import { flatten, nest } from "./nested.js";
import { unknownOption } from "./options.js";
import { handleOf, isForeign, wrap } from "./tensor.js";

/** @internal */
export const ARRAYS = {
  bool: Uint8Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
  float32: Float32Array,
  float64: Float64Array,
};

/** Longer lists than any argument needs are refused before they are copied. */
const MAX_ITEMS = 2 ** 22;

/** The built-in getters see through a subclass and into another realm, and cannot be fooled by a look-alike. */
const typedArrayPrototype: object = Object.getPrototypeOf(Uint8Array.prototype);
const typedArrayName = (value: unknown): string | undefined =>
  Reflect.get(typedArrayPrototype, Symbol.toStringTag, value);

function describe(value: unknown): string {
  if (typeof value === "string") return JSON.stringify(value.length > 40 ? `${value.slice(0, 40)}…` : value);
  if (typeof value === "bigint") return BigInt.asIntN(128, value) === value ? `${value}n` : "a huge bigint";
  if (typeof value === "function" || typeof value === "symbol") return `a ${typeof value}`;
  if (typeof value !== "object" || value === null) return String(value);
  try {
    if (isForeign(value))
      return "a tensor from a second copy of tensorlet (load only one, or copy it with tensor(t.toObject()))";
    if (value instanceof Error) return String(value.message).slice(0, 200);
    if (Object.getPrototypeOf(value) === Object.prototype)
      return "an object (options come last: pass null to skip an argument)";
    return `a value of type ${Object.prototype.toString.call(value).slice(8, -1).slice(0, 40)}`;
  } catch {
    return "an object";
  }
}

/** @internal */
export const host = {
  /** The usual names of the dtypes, which Rust gives at the start. */
  dtypes: [] as unknown[],

  /**
   * A tensor's handle (0 once disposed), or the negative number that src/bindings/value.rs gives the type. A small whole
   * number is given less 2^29, which spares the call that would fetch it.
   */
  kindAt(list: unknown[], index: number): number {
    const value = list[index];
    if (value === undefined || value === null) return -1;
    if (typeof value === "object") return handleOf(value) ?? -7;
    if (typeof value === "number") return Object.is((value << 3) >> 3, value) ? value - 2 ** 29 : -2;
    if (typeof value === "boolean") return value ? -4 : -3;
    if (typeof value === "bigint") return -5;
    return typeof value === "string" ? -6 : -7;
  },

  numberAt: (list: unknown[], index: number): number => Number(list[index]),

  dtypeAt: (list: unknown[], index: number): number => host.dtypes.indexOf(list[index]),

  /**
   * Appends the entries of the array at `index` to `list`, and gives where they start, plus their number times
   * `MAX_ITEMS`. Gives -1 if it is no array, and -2 if reading it threw, leaving the exception at `index`.
   */
  appendItems(list: unknown[], index: number): number {
    const [value, start] = [list[index] as ArrayLike<unknown>, list.length];
    try {
      if (!Array.isArray(value) && !typedArrayName(value)) return -1;
      const length = value.length;
      if (start + length >= MAX_ITEMS) throw new RangeError(`it has ${length} entries, and a call takes ${MAX_ITEMS}`);
      for (let i = 0; i < length; i++) list.push(value[i]);
      return start + (list.length - start) * MAX_ITEMS;
    } catch (thrown) {
      list[index] = thrown;
      return -2;
    }
  },

  fields(value: unknown, keys: string): unknown[] | undefined {
    if (typeof value !== "object" || value === null) return undefined;
    return keys.split(" ").map((key) => (value as Record<string, unknown>)[key]);
  },

  dtypeOf: (value: unknown): string | undefined => typedArrayName(value)?.replace(/^Big|(Clamped)?Array$/g, ""),

  /** Throws for a detached buffer. */
  bytesOf(value: unknown): Uint8Array | undefined {
    let bytes: Uint8Array;
    if (ArrayBuffer.isView(value)) {
      const prototype = typedArrayName(value) ? typedArrayPrototype : DataView.prototype;
      const read = (key: string) => Reflect.get(prototype, key, value);
      bytes = new Uint8Array(read("buffer") as ArrayBuffer, read("byteOffset"), read("byteLength"));
    } else if (/^\[object (Shared)?ArrayBuffer]$/.test(Object.prototype.toString.call(value))) {
      bytes = new Uint8Array(new DataView(value as ArrayBuffer).buffer);
    } else {
      return undefined;
    }
    // Wasm would see a length of 4 GiB or more wrapped. This one is too long for a tensor as well.
    return bytes.length < 2 ** 32 ? bytes : bytes.subarray(0, 2 ** 32 - 8);
  },

  copyOut: (dtype: number, bytes: Uint8Array): unknown =>
    new ARRAYS[host.dtypes[dtype] as keyof typeof ARRAYS](new Uint8Array(bytes).buffer),

  error: (code: ErrorCode, op: string, message: string): TensorError => new TensorError(code, op, message),

  unknownOption: (key: string, known: string): string => unknownOption(key, known.split(" ")),

  describe,
  flatten,
  nest,
  wrap,
};
