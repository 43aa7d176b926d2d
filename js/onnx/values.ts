// Feeds on their way to a runner, and its outputs on their way back.
import { TensorError } from "../errors.js";
import { host } from "../host.js";
import { handleOf, type Tensor as WasmTensor } from "../tensor.js";
import type { Caches, CacheView } from "./caches.js";
import { viewAs } from "./elements.js";
import type { Copied, Feed, Held, Value } from "./runner.js";
import { Tensor, tensorOfCache, unread } from "./tensor.js";

/** @internal */
export type Output = Tensor | Tensor[] | null;

/** Checks a tensor of any class, or one of ours whose fields have been assigned to. */
function copiedOf(value: object): Copied {
  const { type, data, dims } = value as Tensor;
  if (typeof type !== "string" || dims === undefined) {
    throw new TensorError("value", "Tensor", `it must be a Tensor, not ${host.describe(value).split(" (")[0]}`);
  }
  if (type === "string") throw new TensorError("dtype", "Tensor", "string tensors are not supported");
  const checked = new Tensor(type, data, dims);
  const { buffer, byteOffset, byteLength } = checked.data as Uint8Array;
  return [type, [...dims], new Uint8Array(buffer, byteOffset, byteLength)];
}

function readTensor(value: unknown, views: CacheView[]): Copied | WasmTensor {
  if (typeof value !== "object" || value === null) {
    throw new TensorError("value", "Tensor", `it must be a Tensor, not ${host.describe(value)}`);
  }
  if (handleOf(value) !== undefined) return value as WasmTensor;
  const view = unread.get(value);
  const cache = view?.inWasm((value as Tensor).dims);
  if (!view || !cache) return copiedOf(value);
  views.push(view);
  return cache;
}

/** Adds the caches that are fed without a copy to `views`. @internal */
export function readFeed(name: string, value: unknown, views: CacheView[]): Feed {
  if (value === undefined || value === null) return null;
  try {
    return Array.isArray(value) ? [Array.from(value, (item) => readTensor(item, views))] : readTensor(value, views);
  } catch (cause) {
    const known = cause instanceof TensorError;
    const reason = known ? cause.message.slice(cause.op.length + 2) : host.describe(cause);
    throw new TensorError(known ? cause.code : "value", "run", `input "${name}": ${reason}`, { cause });
  }
}

const tensorOf = ([type, dims, bytes]: Copied) => new Tensor(type, viewAs(type, bytes), dims);

/** @internal */
export function outputOf(value: Value<Copied> | Held, caches: Caches): Output {
  if (value === null) return null;
  if (value.length === 1) return value[0].map(tensorOf);
  if (value.length === 3) return tensorOf(value);
  const [type, dims, tensor, identity] = value;
  return tensorOfCache(type, caches.add(tensor, dims, identity));
}

/** Writes an output to the tensor that the caller gave for it. @internal */
export function fill(name: string, target: Tensor, output: Output): Tensor {
  const describe = ({ type, dims }: Tensor) => `${type} [${dims.join(", ")}]`;
  if (!(output instanceof Tensor) || describe(output) !== describe(target)) {
    const actual = output instanceof Tensor ? describe(output) : "no tensor";
    throw new TensorError("shape", "run", `output "${name}" is ${actual}, but fetches has ${describe(target)} for it`);
  }
  copiedOf(target)[2].set(copiedOf(output)[2]);
  return target;
}
