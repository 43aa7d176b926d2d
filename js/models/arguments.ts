// Checked copies of what callers pass. Their lists may be sparse and endless, and their getters may throw.
import { TensorError } from "../errors.js";
import { host } from "../host.js";

/**
 * The items of a list, or a lone `value` as a list of one. `copy` gives `undefined` for an item that is not `expected`.
 * @internal
 */
export function listOf<T>(op: string, value: unknown, expected: string, copy: (item: unknown) => T | undefined): T[] {
  try {
    const source = (Array.isArray(value) || ArrayBuffer.isView(value) ? value : [value]) as ArrayLike<unknown>;
    const items: T[] = [];
    for (let index = 0, length = source.length; index < length; index++) {
      const item = source[index];
      const copied = copy(item);
      if (copied === undefined) throw new TensorError("value", op, `expected ${expected}, not ${host.describe(item)}`);
      items.push(copied);
    }
    return items;
  } catch (cause) {
    if (cause instanceof TensorError) throw cause;
    throw new TensorError("value", op, `a list cannot be read: ${host.describe(cause)}`, { cause });
  }
}

/** A list of token ids, each below `vocabulary`. @internal */
export function idsIn(op: string, value: unknown, vocabulary: number): number[] {
  const ids = listOf(op, value, "a list of integers", (id) =>
    typeof id === "bigint" || Number.isInteger(id) ? Number(id) : undefined,
  );
  const outside = ids.find((id) => id < 0 || id >= vocabulary);
  if (outside === undefined) return ids;
  throw new TensorError("index", op, `token ${outside} is outside the model's vocabulary of ${vocabulary}`);
}
