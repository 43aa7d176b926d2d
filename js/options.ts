// Checks options objects, so that a misspelled option is an error and is not ignored.

import { TensorError } from "./errors.js";

/** The fewest letters to add, drop, change or swap with a neighbour. */
function editDistance(a: string, b: string): number {
  const rows = [Array.from({ length: b.length + 1 }, (_, j) => j)];
  for (let i = 0; i < a.length; i++) {
    const [row, next] = [rows[i], [i + 1]];
    for (let j = 0; j < b.length; j++) {
      const swapped = i > 0 && j > 0 && a[i] === b[j - 1] && a[i - 1] === b[j] ? rows[i - 1][j - 1] + 1 : Infinity;
      next.push(Math.min(row[j] + Number(a[i] !== b[j]), row[j + 1] + 1, next[j] + 1, swapped));
    }
    rows.push(next);
  }
  return rows[a.length][b.length];
}

/** The known key that `key` misspells, in at most a third of its letters, or is the start of. */
function nearKey(key: string, known: readonly string[]): string | undefined {
  const given = key.toLowerCase().replaceAll("_", "");
  const share = (name: string) => editDistance(given, name.toLowerCase()) / Math.max(given.length, name.length);
  const nearest = known.reduce((a, b) => (share(b) < share(a) ? b : a));
  if (share(nearest) <= 1 / 3) return nearest;
  return given.length > 3 ? known.find((name) => name.toLowerCase().startsWith(given)) : undefined;
}

/** What to tell someone who passed `key`, which is not among the `known` options. @internal */
export function unknownOption(key: string, known: readonly string[]): string {
  const shown = key.slice(0, 64);
  const near = known.length > 0 && nearKey(shown, known);
  return `unknown option "${shown}"${near ? `; did you mean "${near}"?` : ""} (the options are ${known.join(", ")})`;
}

/**
 * Appends the value of each known option to `values`, reading each once. Refuses anything but an object, and any
 * other key.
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
  for (const key of keys) if (!known.includes(key)) throw new TensorError("value", op, unknownOption(key, known));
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
