// The `Tensor` of onnxruntime's API: a type, dims and a TypedArray, in JavaScript's memory.
import { TensorError } from "../errors.js";
import type { Tensor as Api } from "../generated/onnxruntime-common/tensor.js";
import { tensorToDataURL, tensorToImageData } from "../generated/onnxruntime-common/tensor-conversion-impl.js";
import { tensorFromImage } from "../generated/onnxruntime-common/tensor-factory-impl.js";
import { host } from "../host.js";
import type { CacheView } from "./caches.js";
import { checkedData, dataLength, inferType, viewAs } from "./elements.js";

/** The outputs whose `data` has not been read yet, and what stands for it. @internal */
export const unread = new WeakMap<object, CacheView>();
const disposed = new WeakSet<object>();

function sizeOf(dims: unknown): number {
  if (!Array.isArray(dims))
    throw new TensorError("shape", "Tensor", `dims must be an array, not ${host.describe(dims)}`);
  let size = 1;
  for (const dim of dims) {
    if (!Number.isSafeInteger(dim) || dim < 0) {
      throw new TensorError("shape", "Tensor", `dims must be whole numbers from 0 up, not ${host.describe(dim)}`);
    }
    size *= dim;
  }
  return size;
}

function refuseGpu(op: string): never {
  throw new TensorError("value", op, "tensorlet runs on the CPU, so its tensors have no GPU or WebNN resource");
}

function refuseDisposed(): never {
  throw new TensorError("disposed", "Tensor", "the tensor was disposed");
}

/** Its four fields are own and enumerable, since some libraries copy a tensor with `Object.assign`. @internal */
export class Tensor {
  declare readonly type: Api.Type;
  declare readonly dims: readonly number[];
  declare readonly size: number;
  declare readonly data: Api.DataType;

  constructor(type: unknown, data?: unknown, dims?: unknown) {
    if (typeof type !== "string") [type, data, dims] = [inferType(type), type, data];
    this.type = type as Api.Type;
    this.data = checkedData(this.type, data);
    this.dims = (dims === undefined ? [this.data.length] : dims) as number[];
    this.size = sizeOf(this.dims);
    const [needed, given] = [dataLength(this.type, this.size), this.data.length];
    if (given !== needed) {
      throw new TensorError(
        "shape",
        "Tensor",
        `dims [${this.dims.join(", ")}] need data of length ${needed}, not ${given}`,
      );
    }
  }

  static async fromImage(...args: Parameters<typeof tensorFromImage>): Promise<unknown> {
    return tensorFromImage(...args);
  }

  static fromPinnedBuffer(type: string, buffer: unknown, dims?: readonly number[]): Tensor {
    return new Tensor(type, buffer, dims);
  }

  static fromTexture = () => refuseGpu("fromTexture");
  static fromGpuBuffer = () => refuseGpu("fromGpuBuffer");
  static fromMLTensor = () => refuseGpu("fromMLTensor");

  get texture(): never {
    return refuseGpu("texture");
  }

  get gpuBuffer(): never {
    return refuseGpu("gpuBuffer");
  }

  get mlTensor(): never {
    return refuseGpu("mlTensor");
  }

  get location(): Api.DataLocation {
    return disposed.has(this) ? "none" : "cpu";
  }

  async getData(): Promise<Api.DataType> {
    return this.data;
  }

  reshape(dims: readonly number[]): Api {
    return new Tensor(this.type, this.data, dims) as Api;
  }

  toDataURL(options?: Parameters<typeof tensorToDataURL>[1]): string {
    return tensorToDataURL(this as Api, options);
  }

  toImageData(options?: Parameters<typeof tensorToImageData>[1]): ImageData {
    return tensorToImageData(this as Api, options);
  }

  dispose(): void {
    unread.get(this)?.leave();
    unread.delete(this);
    disposed.add(this);
    Object.defineProperty(this, "data", { get: refuseDisposed, enumerable: false });
  }
}

/** A tensor whose elements stay in a key/value cache until its `data` is read. @internal */
export function tensorOfCache(type: string, view: CacheView): Tensor {
  const tensor = Object.assign(Object.create(Tensor.prototype), {
    type,
    dims: [...view.dims],
    size: sizeOf(view.dims),
  });
  let data: Api.DataType | undefined;
  const get = () => {
    const source = unread.get(tensor);
    if (source) {
      data = viewAs(type, source.read());
      unread.delete(tensor);
      source.leave();
    }
    return data;
  };
  unread.set(tensor, view);
  return Object.defineProperty(tensor, "data", { get, enumerable: true, configurable: true });
}
