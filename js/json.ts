// What `toJSON` gives. `tensor()` reads it back in src/bindings/data.rs.
import { TensorError } from "./errors.js";
import type { Tensor } from "./tensor.js";
import type { TensorJSON } from "./types.js";

/** As for `toArray`: engines crash, uncatchably, on arrays a few times as long. */
const MAX_VALUES = 2 ** 25;

/** JSON has no NaN, infinities or bigints, and `JSON.stringify` drops the sign of -0. */
function encode(value: number | bigint): number | string {
  if (typeof value === "bigint") return Number.isSafeInteger(Number(value)) ? Number(value) : String(value);
  if (Object.is(value, -0)) return "-0";
  return Number.isFinite(value) ? value : String(value);
}

/** @internal */
export function toJSON(tensor: Tensor): TensorJSON {
  if (tensor.numel > MAX_VALUES) {
    const message = `shape [${tensor.shape.join(", ")}] has more than ${MAX_VALUES} values; use saveSafetensors()`;
    throw new TensorError("memory", "toJSON", message);
  }
  const { dtype, shape, data } = tensor.toObject();
  return {
    dtype,
    shape,
    data: Array.from<number | bigint, number | string | boolean>(data, dtype === "bool" ? Boolean : encode),
  };
}
