// Quantized tensors in a safetensors file: each is a U8 tensor of its packed bytes, and one metadata key says how to read
// them. It is a stored format, described in docs/files.md: whatever a released version wrote must stay readable.
import { handleOf, type Tensor } from "../tensor.js";

export const PACKED_KEY = "tensorlet.quantized";
const VERSION = 1;

/** What `toPacked` gives beside the bytes. */
export interface Packing {
  dtype: unknown;
  shape: unknown;
  scheme: unknown;
}

const isObject = (value: unknown): value is object => typeof value === "object" && value !== null;

/** The value of `PACKED_KEY` for these entries, unless none is quantized. */
export function describePacked(entries: [unknown, unknown][]): string | undefined {
  const packed = entries.flatMap(([name, value]) => {
    if (!isObject(value) || !handleOf(value)) return [];
    const { dtype, shape, scheme } = value as Tensor;
    return scheme ? [[name, { dtype, shape, scheme }]] : [];
  });
  return packed.length > 0 ? JSON.stringify({ version: VERSION, tensors: Object.fromEntries(packed) }) : undefined;
}

/** The packing of each tensor that a value of `PACKED_KEY` names. `refuse` is told what is wrong with the text. */
export function parsePacked(text: string, refuse: (problem: string) => never): Map<string, Packing> {
  let parsed: { version?: unknown; tensors?: unknown } | null;
  try {
    parsed = JSON.parse(text);
  } catch {
    refuse("is not JSON");
  }
  const { version, tensors } = parsed ?? {};
  if (typeof version === "number" && version > VERSION) refuse(`has version ${version}; update tensorlet to read it`);
  if (version !== VERSION || !isObject(tensors) || !Object.values(tensors).every(isObject)) refuse("is damaged");
  return new Map(Object.entries(tensors));
}
