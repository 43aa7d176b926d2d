// `tensorlet/onnx` as the API reference shows it: the part of onnxruntime-common's declarations that has an effect
// here, with the additions of js/onnx/types.ts. tests/package/reference.test.mjs checks it against the real ones.
import type { QuantizedDType, Source, TransferOptions, TypedArray } from "tensorlet";
import type { Feeds, ProfiledStep } from "tensorlet/onnx";

/** A loaded model. [Running ONNX models](onnx.md) has examples and the details. */
export declare class InferenceSession {
  /** Loads a model, and starts the library if need be. */
  static create(model: Source, options?: InferenceSession.SessionOptions): Promise<InferenceSession>;
  readonly inputNames: readonly string[];
  readonly outputNames: readonly string[];
  readonly inputMetadata: readonly InferenceSession.ValueMetadata[];
  readonly outputMetadata: readonly InferenceSession.ValueMetadata[];
  /** Runs the model, and gives its outputs by name. */
  run(feeds: Feeds, options?: InferenceSession.RunOptions): Promise<InferenceSession.ReturnType>;
  /** Gives only the outputs that `fetches` names. */
  run(
    feeds: Feeds,
    fetches: InferenceSession.FetchesType,
    options?: InferenceSession.RunOptions,
  ): Promise<InferenceSession.ReturnType>;
  /** Runs the model once, and gives the time of each step in the order that they ran. */
  profile(feeds: Feeds, options?: InferenceSession.RunOptions): Promise<ProfiledStep[]>;
  /** Waits for the runs under way, and frees the model. */
  release(): Promise<void>;
}

export declare namespace InferenceSession {
  interface SessionOptions extends TransferOptions {
    /** Files of weights, by the `path` that the model names. By default they are found beside the model. */
    externalData?: readonly (string | { path: string; data: string | Blob | Uint8Array | ArrayBufferLike })[];
    /** Sizes for named dims, as in `{ batch_size: 1 }`. */
    freeDimensionOverrides?: Readonly<Record<string, number>>;
    /** "disabled" merges no operators. Every other level means "all", the default. */
    graphOptimizationLevel?: "disabled" | "basic" | "extended" | "layout" | "all";
    /** Must be empty, or include "wasm" or "cpu". */
    executionProviders?: readonly (string | { readonly name: string })[];
    /** Stores a float model's weights in this dtype, such as "q8s", which takes less memory. */
    quantize?: QuantizedDType | undefined;
    /** Keeps downloaded files, so that the next load needs no network. Default false. */
    cache?: boolean | undefined;
  }
  interface RunOptions {
    /** Cancels the run, which then rejects with the signal's reason. */
    signal?: AbortSignal | undefined;
  }
  /** The names of outputs; or by name, `null` or a tensor to write the output into. */
  type FetchesType = readonly string[] | Readonly<Record<string, OnnxTensor | null>>;
  type ReturnType = Readonly<Record<string, OnnxTensor>>;
  /** In `shape`, a dim of no fixed size is a string. */
  type ValueMetadata =
    | { name: string; isTensor: true; type: OnnxTensor.Type; shape: readonly (number | string)[] }
    | { name: string; isTensor: false };
}

/**
 * An input or output of a model, in JavaScript's memory. [Types](onnx.md#types) says which array each `type` has.
 * In browsers, onnxruntime-web's `fromImage`, `toImageData` and `toDataURL` convert images too.
 */
export declare class OnnxTensor {
  constructor(
    type: OnnxTensor.Type,
    data: TypedArray | readonly (number | bigint | boolean)[],
    dims?: readonly number[],
  );
  readonly type: OnnxTensor.Type;
  /** The values, row after row. */
  readonly data: TypedArray | string[];
  /** The shape. */
  readonly dims: readonly number[];
  /** The number of values. */
  readonly size: number;
  reshape(dims: readonly number[]): OnnxTensor;
}

export declare namespace OnnxTensor {
  /** A model that uses "string" is refused. */
  type Type =
    | ("bool" | "float16" | "bfloat16" | "float32" | "float64" | "string")
    | `${"int" | "uint"}${2 | 4 | 8 | 16 | 32 | 64}`
    | `float8${"e4m3fn" | "e4m3fnuz" | "e5m2" | "e5m2fnuz" | "e8m0"}`
    | ("float6e2m3" | "float6e3m2" | "float4e2m1");
}

/** Settings for all sessions. Set them before the first `create`. */
export declare const env: {
  /** "error" and "fatal" silence the warning that `numThreads` cannot apply. */
  logLevel?: "verbose" | "info" | "warning" | "error" | "fatal";
  readonly wasm: {
    /** How many threads compute. Default: half the cores, up to 4. */
    numThreads?: number;
    /** Creates and runs sessions in a worker. Default false. */
    proxy?: boolean;
    /** "fixed" does what `relaxedSimd: false` does for `init`. */
    simd?: boolean | "fixed" | "relaxed";
  };
};
