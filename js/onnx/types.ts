// What this package adds to the types of onnxruntime-common.
import type { Source } from "../files/source.js";
import type { Progress } from "../files/transfer.js";
import type { Tensor as OnnxTensor } from "../generated/onnxruntime-common/tensor.js";
import type { Tensor } from "../tensor.js";
import type { QuantizedDType } from "../types.js";

/** A tensor of `tensorlet/onnx`, of onnxruntime or of `tensorlet`. */
export type FeedTensor = Pick<OnnxTensor, "type" | "data" | "dims"> | Tensor;

/** A model's inputs, by name. A sequence is an array, and an empty optional is `null` or left out. */
export type Feeds = Readonly<Record<string, FeedTensor | readonly FeedTensor[] | null>>;

/** One step of the optimized graph, which may stand for several nodes. */
export interface ProfiledStep {
  name: string;
  operator: string;
  /** More than one inside a loop. */
  calls: number;
  /** Over all calls. */
  milliseconds: number;
}

declare module "../generated/onnxruntime-common/tensor.js" {
  namespace Tensor {
    /** These hold their bits, packed as in an ONNX file. */
    interface DataTypeMap {
      bfloat16: Uint16Array;
      float8e4m3fn: Uint8Array;
      float8e4m3fnuz: Uint8Array;
      float8e5m2: Uint8Array;
      float8e5m2fnuz: Uint8Array;
      float8e8m0: Uint8Array;
      float6e2m3: Uint8Array;
      float6e3m2: Uint8Array;
      float4e2m1: Uint8Array;
      int2: Uint8Array;
      uint2: Uint8Array;
    }
    interface ElementTypeMap extends Record<"bfloat16" | "int2" | "uint2", number> {}
    interface ElementTypeMap extends Record<Extract<keyof DataTypeMap, `float${4 | 6 | 8}e${string}`>, number> {}
  }
}

declare module "../generated/onnxruntime-common/inference-session.js" {
  namespace InferenceSession {
    interface SessionOptions {
      /** Quantizes the weights of a float model's products, in blocks, while they stream in. */
      quantize?: QuantizedDType | undefined;
      /** Called as bytes arrive. `total` grows if the model turns out to have external data. */
      onProgress?: ((progress: Progress) => void) | undefined;
      /** Cancels the load, which then frees everything and rejects with the signal's reason. */
      signal?: AbortSignal | undefined;
      /** Keeps downloaded files, so that the next load needs no network. Default false. */
      cache?: boolean | undefined;
    }
    interface RunOptions {
      /** Cancels the run, which then frees everything and rejects with the signal's reason. */
      signal?: AbortSignal | undefined;
    }
  }

  interface InferenceSession {
    run(feeds: Feeds, options?: InferenceSession.RunOptions): Promise<InferenceSession.ReturnType>;
    run(
      feeds: Feeds,
      fetches: InferenceSession.FetchesType,
      options?: InferenceSession.RunOptions,
    ): Promise<InferenceSession.ReturnType>;
    /** Runs the model once, and gives the time of each step in the order that they ran. */
    profile(feeds: Feeds, options?: InferenceSession.RunOptions): Promise<ProfiledStep[]>;
  }

  interface InferenceSessionFactory {
    create(model: Source, options?: InferenceSession.SessionOptions): Promise<InferenceSession>;
  }
}
