// A tensor in a form that can be sent to another thread.
import type { Tensor } from "../tensor.js";

/** A tensor outside wasm. @internal */
export type CopiedTensor = [type: string, dims: readonly number[], bytes: Uint8Array];

/** A quantized tensor goes as the float32 values that it stands for. @internal */
export function copyOut(tensor: Tensor): CopiedTensor {
  if (/^(bool|u?int|b?float)/.test(tensor.dtype)) return [tensor.dtype, tensor.shape, tensor.bytes()];
  return ["float32", tensor.shape, new Uint8Array(tensor.data().buffer)];
}
