// The TypeScript names of the argument and result types in src/bindings.
import type { Tensor } from "./tensor.js";

/** The short name of a dtype, such as "u8" for "uint8". */
export type ShortDType = `${"i" | "u"}${8 | 16 | 32 | 64}` | "f16" | "bf16" | "f32" | "f64";

/** The long name of a dtype that is not quantized. */
export type PlainDType =
  "bool" | `${"int" | "uint"}${8 | 16 | 32 | 64}` | "float16" | "bfloat16" | "float32" | "float64";

/** A dtype that is not quantized, by its long or short name. */
export type DType = PlainDType | ShortDType | Uppercase<PlainDType | ShortDType>;

/** A packed dtype. `iq4_xs` and those that end in `_k` are read from GGUF files and cannot be made by `quantize`. */
export type QuantizedDType =
  | `q${8 | 4 | 2}${"f" | "s"}`
  | ("e4m3" | "e5m2" | "e2m1" | "nf4")
  | ("q8_0" | "q4_0" | "q4_1" | "q5_0" | "q5_1" | "iq4_nl" | "iq4_xs")
  | `q${2 | 3 | 4 | 5 | 6}_k`;

/** What `dtype` reports. */
export type TensorDType = PlainDType | QuantizedDType;

/** Any dtype. */
export type DTypeName = DType | QuantizedDType;

/** A single value. Beside a tensor, it takes the tensor's dtype where it can; a whole number counts as an integer. */
export type Scalar = number | bigint | boolean;

export type Operand = Tensor | Scalar;

/** One whole number or a list of them. */
export type Ints = number | readonly number[];

/** The size of each dim. */
export type Sizes = number | readonly number[];

/** One size for all pieces, or one for each. */
export type SplitSizes = number | readonly number[];

/** The same seed gives the same random values. */
export type Seed = number | bigint;

export type TypedArray =
  | Int8Array
  | Int16Array
  | Int32Array
  | BigInt64Array
  | Uint8Array
  | Uint8ClampedArray
  | Uint16Array
  | Uint32Array
  | BigUint64Array
  | Float32Array
  | Float64Array;

/** A TypedArray, including the `Float16Array` that older TypeScript libraries do not declare. */
export type AnyTypedArray = ArrayBufferView & ArrayLike<number | bigint>;

/** A value, or arrays of them to any depth. */
export type Nested<T> = T | Nested<T>[];

export type NestedValues = Scalar | AnyTypedArray | readonly NestedValues[];

/** What `toObject` gives. */
export interface TensorObject {
  dtype: PlainDType;
  shape: number[];
  data: TypedArray;
}

/** What `toJSON` gives. */
export interface TensorJSON {
  dtype: PlainDType;
  shape: number[];
  /** Row after row. NaN, the infinities, -0 and integers from 2^53 on are strings. */
  data: (number | string | boolean)[];
}

/** What `tensor` takes. `{ data, dims, type }` is a tensor of onnxruntime-web or transformers.js. */
export type Data =
  | NestedValues
  | TensorJSON
  | Tensor
  | { readonly data: NestedValues; readonly shape?: readonly number[]; readonly dtype?: string }
  | { readonly data: ArrayLike<unknown>; readonly dims: readonly number[]; readonly type: string };

/** Positions: a tensor, a TypedArray or an array of whole numbers. */
export type Indices = Tensor | NestedValues;

/** What `memory` gives. */
export interface MemoryUsage {
  /** Live tensors. */
  tensors: number;
  /** Bytes of storage that they and loaded models hold. */
  bytes: number;
  /** The size of wasm memory, which never shrinks. */
  heapBytes: number;
}
