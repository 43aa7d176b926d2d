import { TensorError } from "./errors.js";

function editDistance(a: string, b: string): number {
  let row = Array.from({ length: b.length + 1 }, (_, j) => j);
  for (let i = 0; i < a.length; i++) {
    const next = [i + 1];
    for (let j = 0; j < b.length; j++) next.push(Math.min(row[j] + Number(a[i] !== b[j]), row[j + 1] + 1, next[j] + 1));
    row = next;
  }
  return row[b.length];
}

function refuseKey(op: string, key: string, known: readonly string[]): never {
  const shown = key.slice(0, 64);
  const nearest = known.reduce((a, b) => (editDistance(shown, b) < editDistance(shown, a) ? b : a));
  const message = `unknown option "${shown}"; did you mean "${nearest}"? (the options are ${known.join(", ")})`;
  throw new TensorError("value", op, message);
}

/**
 * Appends the value of each known option to `values`, reading each once. Refuses anything but an object, and names the
 * nearest known key for an unknown one.
 * @internal
 */
export function pushOptions(op: string, options: unknown, known: readonly string[], values: unknown[]): void {
  let keys: string[] | undefined;
  try {
    if (Object.prototype.toString.call(options) === "[object Object]") {
      keys = Object.keys(options as object);
      for (const key of known) values.push((options as Record<string, unknown>)[key]);
    }
  } catch (cause) {
    throw new TensorError("value", op, "reading the options threw an exception", { cause });
  }
  if (!keys) throw new TensorError("value", op, `options must be a plain object; the options are ${known.join(", ")}`);
  for (const key of keys) if (!known.includes(key)) refuseKey(op, key, known);
}

/**
 * A checked copy of the options of a function written in TypeScript, without those that are undefined or null.
 * @internal
 */
export function readOptions<Options extends object>(
  op: string,
  options: Options | null | undefined,
  known: readonly (keyof Options & string)[],
): Partial<Options> {
  if (options === undefined || options === null) return {};
  const values: unknown[] = [];
  pushOptions(op, options, known, values);
  const entries = known.map((key, place) => [key, values[place]]);
  return Object.fromEntries(entries.filter(([, value]) => value !== undefined && value !== null)) as Partial<Options>;
}
