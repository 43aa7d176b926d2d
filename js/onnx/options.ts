// The arguments of `create` and `run`. Options that cannot change a result are ignored, and so are unknown ones, as
// libraries pass those of several runtimes.
import { TensorError } from "../errors.js";
import { kindOf } from "../files/source.js";
import type { TransferOptions } from "../files/transfer.js";
import { env } from "../generated/onnxruntime-common/env.js";
import type { InferenceSession } from "../generated/onnxruntime-common/inference-session.js";
import { host } from "../host.js";
import type { QuantizedDType } from "../types.js";

/** Everything about a load that can be sent to a worker. @internal */
export interface LoadSettings {
  model: unknown;
  /** The sources of external files, by their paths in the model. */
  externalData: [path: string, source: unknown][];
  dimensions: [name: string, size: number][];
  optimize: boolean;
  quantize: QuantizedDType | undefined;
  cache: boolean;
  /** Undefined for the default. */
  threads: number | undefined;
  relaxedSimd: boolean;
}

const MAX_SIZE = 2 ** 31 - 1;
const isSize = (value: unknown): value is number => Number.isSafeInteger(value) && (value as number) >= 0;
const invalid = (message: string) => new TensorError("value", "create", message);

/** @internal */
export const isRecord = (value: unknown): value is Record<string, unknown> =>
  typeof value === "object" && value !== null && !Array.isArray(value);

function optionsObject<Options>(op: string, options: unknown): Partial<Options> {
  if (options === undefined || options === null) return {};
  if (!isRecord(options))
    throw new TensorError("value", op, `options must be an object, not ${host.describe(options)}`);
  return options as Options & object;
}

function checkProviders(providers: unknown = []): void {
  if (!Array.isArray(providers)) throw invalid("executionProviders must be an array");
  const names = providers.map((provider) => (isRecord(provider) ? provider.name : provider));
  if (names.length === 0 || names.includes("wasm") || names.includes("cpu")) return;
  const asked = names.map(host.describe).join(", ");
  throw invalid(`tensorlet runs on the CPU, but executionProviders has only ${asked}; add "wasm" to the list`);
}

function externalFiles(files: unknown = []): LoadSettings["externalData"] {
  if (!Array.isArray(files)) throw invalid("externalData must be an array");
  return files.map((file) => {
    if (typeof file === "string") return [file, file];
    if (isRecord(file) && typeof file.path === "string" && file.data) return [file.path, file.data];
    throw invalid("an entry of externalData must be a URL, a path or { path, data }");
  });
}

function fixedDimensions(overrides: unknown = {}): LoadSettings["dimensions"] {
  if (!isRecord(overrides)) throw invalid("freeDimensionOverrides must be an object");
  return Object.entries(overrides).map(([name, size]) => {
    if (isSize(size) && size <= MAX_SIZE) return [name, size];
    throw invalid(`freeDimensionOverrides.${name} must be a whole number from 0 up, not ${host.describe(size)}`);
  });
}

/** The form `create(buffer, byteOffset, byteLength, options)`. */
function partOf(buffer: unknown, offset: number, length: unknown): Uint8Array {
  if (!kindOf(buffer).endsWith("ArrayBuffer")) throw invalid("only an ArrayBuffer takes a byteOffset");
  const { byteLength } = buffer as ArrayBuffer;
  length ??= byteLength - offset;
  if (isSize(offset) && isSize(length) && offset + length <= byteLength) {
    return new Uint8Array(buffer as ArrayBuffer, offset, length);
  }
  throw invalid(`byteOffset and byteLength must be whole numbers within the buffer's ${byteLength} bytes`);
}

/** @internal */
export function readCreateArguments(model: unknown, rest: unknown[]): [LoadSettings, TransferOptions] {
  let [given] = rest;
  if (typeof given === "number") [model, given] = [partOf(model, given, rest[1]), rest[2]];
  const options = optionsObject<InferenceSession.SessionOptions>("create", given);
  const { cache = false, quantize, onProgress, signal } = options;
  checkProviders(options.executionProviders ?? undefined);
  if (typeof cache !== "boolean") throw invalid("cache must be true or false");
  const { numThreads, simd } = env.wasm;
  const settings = {
    model,
    externalData: externalFiles(options.externalData ?? undefined),
    dimensions: fixedDimensions(options.freeDimensionOverrides ?? undefined),
    optimize: options.graphOptimizationLevel !== "disabled",
    quantize: quantize ?? undefined,
    cache,
    threads: isSize(numThreads) && numThreads > 0 ? numThreads : undefined,
    relaxedSimd: simd !== "fixed",
  };
  return [settings, { onProgress, signal }];
}

/** Gives the signal. @internal */
export function readRunOptions(given: unknown): AbortSignal | undefined {
  const { signal, terminate, activeLoraAdapters } = optionsObject<InferenceSession.RunOptions>("run", given);
  if (terminate) throw new TensorError("value", "run", "the run was ended by its option terminate");
  if (activeLoraAdapters?.length) throw new TensorError("value", "run", "LoRA adapters are not supported");
  return signal ?? undefined;
}
