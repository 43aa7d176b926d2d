// Writes tensors as the bytes of a safetensors or NumPy file.

import { engine } from "../engine.js";
import { TensorError } from "../errors.js";
import { guarded } from "../guard.js";
import { host } from "../host.js";
import type { Tensor } from "../tensor.js";
import { describePacked, PACKED_KEY } from "./packed.js";
import { kindOf } from "./source.js";

const OP = "saveSafetensors";

const allocate = (length: number) => new Uint8Array(length);

function entriesOf(collection: unknown, what: string): [unknown, unknown][] {
  try {
    if (kindOf(collection) === "Map") return [...Map.prototype.entries.call(collection)];
    if (kindOf(collection) === "Object") return Object.entries(collection as object);
  } catch (cause) {
    throw new TensorError("value", OP, `${what} cannot be read: ${host.describe(cause)}`, { cause });
  }
  throw new TensorError("value", OP, `${what} must be a Map or an object, not ${host.describe(collection)}`);
}

/** Half a surrogate pair has no UTF-8, so other readers would refuse the file. */
function text(value: unknown, what: string): string {
  if (typeof value === "string" && !/\p{Surrogate}/u.test(value)) return value;
  throw new TensorError("value", OP, `${what} must be a well-formed string, not ${host.describe(value)}`);
}

/**
 * The bytes of a safetensors file that holds `tensors`, and `metadata` of strings. A quantized tensor is stored
 * packed, and `loadWeights` gives it back so.
 */
export function saveSafetensors(
  tensors: ReadonlyMap<string, Tensor> | Readonly<Record<string, Tensor>>,
  metadata?: object,
): Uint8Array<ArrayBuffer> {
  const entries = entriesOf(tensors, "tensors");
  const names = entries.map(([name]) => text(name, "a tensor's name"));
  if (names.includes("__metadata__")) throw new TensorError("value", OP, 'the format reserves the name "__metadata__"');
  const texts = entriesOf(metadata ?? {}, "metadata").map(([key, value]) => [
    text(key, "a metadata key"),
    text(value, `metadata ${host.describe(key)}`),
  ]);
  if (texts.some(([key]) => key === PACKED_KEY)) {
    throw new TensorError("value", OP, `the metadata key "${PACKED_KEY}" is reserved for quantized tensors`);
  }
  const packed = describePacked(entries);
  if (packed) texts.push([PACKED_KEY, packed]);
  const values = entries.map(([, tensor]) => tensor);
  const header = texts.length > 0 ? Object.fromEntries(texts) : undefined;
  const saved = guarded(OP, () => engine(OP).saveSafetensors(names, values, header, allocate));
  return saved as Uint8Array<ArrayBuffer>;
}

/** The bytes of a NumPy `.npy` file. NumPy has no `bfloat16` or quantized dtypes, so those are saved as `float32`. */
export function saveNpy(tensor: Tensor): Uint8Array<ArrayBuffer> {
  return guarded("saveNpy", () => engine("saveNpy").saveNpy([tensor], allocate)) as Uint8Array<ArrayBuffer>;
}
