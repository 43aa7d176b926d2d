// Sources and tensors, in forms that can be sent to another thread.
import { chunksOf, kindOf, locate, open } from "../files/source.js";
import { consuming } from "../files/store.js";
import type { Transfer } from "../files/transfer.js";
import type { Tensor } from "../tensor.js";

/** A tensor outside wasm. @internal */
export type CopiedTensor = [type: string, dims: readonly number[], bytes: Uint8Array];

/** A relative URL would mean something else in a worker, and a response or a stream has to be read here. @internal */
export async function portableSource(source: unknown, transfer: Transfer): Promise<unknown> {
  const url = locate(source, transfer);
  if (url) return url.href;
  if (ArrayBuffer.isView(source) || /^(Blob|File|(Shared)?ArrayBuffer)$/.test(kindOf(source))) return source;
  return consuming(await open(source, transfer), async (input) => {
    const parts: Blob[] = [];
    transfer.listLast([[input, input.size]]);
    for await (const chunk of chunksOf(input, input, transfer))
      parts.push(new Blob([chunk as Uint8Array<ArrayBuffer>]));
    return new Blob(parts);
  });
}

/** A quantized tensor goes as the float32 values that it stands for. @internal */
export function copyOut(tensor: Tensor): CopiedTensor {
  if (/^(bool|u?int|b?float)/.test(tensor.dtype)) return [tensor.dtype, tensor.shape, tensor.bytes()];
  return ["float32", tensor.shape, new Uint8Array(tensor.data().buffer)];
}
