// ONNX's element types, and the TypedArrays that hold them.
import { TensorError } from "../errors.js";
import { kindOf } from "../files/source.js";
import type { Tensor } from "../generated/onnxruntime-common/tensor.js";
import { host, ARRAYS as PLAIN_ARRAYS } from "../host.js";

type NumericData = Exclude<Tensor.DataType, string[]>;

interface ArrayClass {
  new (buffer: ArrayBufferLike, byteOffset: number, length: number): NumericData;
  from(values: unknown[], convert?: (value: never) => unknown): NumericData;
  BYTES_PER_ELEMENT: number;
}

/** The types whose array holds their values. */
const ARRAYS: Record<string, unknown> = PLAIN_ARRAYS;

/** The bits in an element of each of the others, whose array holds those bits. */
const BITS: Record<string, number> = {
  float16: 16,
  bfloat16: 16,
  float8e4m3fn: 8,
  float8e4m3fnuz: 8,
  float8e5m2: 8,
  float8e5m2fnuz: 8,
  float8e8m0: 8,
  float6e2m3: 6,
  float6e3m2: 6,
  float4e2m1: 4,
  int4: 4,
  uint4: 4,
  int2: 2,
  uint2: 2,
};

/** Looked up at each use, as a polyfill may be installed after this module has loaded. */
const float16Array = () => (globalThis as { Float16Array?: ArrayClass }).Float16Array;

function arrayOfValues(type: string): ArrayClass | undefined {
  return type === "float16" ? float16Array() : Object.hasOwn(ARRAYS, type) ? (ARRAYS[type] as ArrayClass) : undefined;
}

function arrayOf(type: string): ArrayClass {
  return arrayOfValues(type) ?? ((BITS[type] === 16 ? Uint16Array : Uint8Array) as unknown as ArrayClass);
}

/** A tensor's `data` over `bytes`. @internal */
export function viewAs(type: string, { buffer, byteOffset, byteLength }: NumericData): NumericData {
  const Elements = arrayOf(type);
  return new Elements(buffer, byteOffset, byteLength / Elements.BYTES_PER_ELEMENT);
}

/** How long `data` is for `size` elements. @internal */
export const dataLength = (type: string, size: number): number =>
  BITS[type] < 8 ? Math.ceil((size * BITS[type]) / 8) : size;

const refuse = (message: string) => new TensorError("dtype", "Tensor", message);

/** The type of a tensor that is made from `data` alone. @internal */
export function inferType(data: unknown): string {
  if (Array.isArray(data)) {
    if (typeof data[0] === "string") return "string";
    if (typeof data[0] === "boolean") return "bool";
    throw refuse('an array of numbers needs a type, as in new Tensor("float32", data)');
  }
  const type = host.dtypeOf(data)?.toLowerCase();
  if (!type) throw refuse(`data must be a TypedArray or an array, not ${host.describe(data)}`);
  return type;
}

/** `data` as a tensor of `type` holds it. A TypedArray of the right kind is not copied. @internal */
export function checkedData(type: string, data: unknown): Tensor.DataType {
  if (type === "string") {
    if (Array.isArray(data)) return data;
    throw refuse("the data of a string tensor must be an array");
  }
  if (!Object.hasOwn(ARRAYS, type) && !Object.hasOwn(BITS, type))
    throw refuse(`there is no type ${host.describe(type)}`);
  const Elements = arrayOf(type);
  const { name } = Elements as unknown as { name: string };
  if (data instanceof Elements) return data;
  if (Array.isArray(data) && arrayOfValues(type)) return fromValues(type, data);
  const kind = ArrayBuffer.isView(data) ? kindOf(data) : undefined;
  const alternative = { float16: "Uint16Array", uint8: "Uint8ClampedArray", int4: "Int8Array" }[type];
  // Another realm's array is no instance of this realm's class.
  if (kind !== undefined && (kind === name || kind === alternative)) return viewAs(type, data as NumericData);
  throw refuse(`the data of a ${type} tensor must be a ${name}, not ${host.describe(data)}`);
}

function fromValues(type: string, values: unknown[]): NumericData {
  try {
    return arrayOf(type).from(values, type.endsWith("int64") ? BigInt : undefined);
  } catch (cause) {
    throw new TensorError("value", "Tensor", `the data does not fit ${type}: ${host.describe(cause)}`, { cause });
  }
}
