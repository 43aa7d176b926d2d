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

/**
 * A plain copy of the options of a function that may run before the wasm is loaded, each read once, and without those
 * that are undefined or null. Refuses anything but an object, and names the nearest known key for an unknown one.
 * @internal
 */
export function readOptions<Options extends object>(
  op: string,
  options: Options | null | undefined,
  known: readonly (keyof Options & string)[],
): Partial<Options> {
  if (options === undefined || options === null) return {};
  const takes = `the options are ${known.join(", ")}`;
  let keys: string[] | undefined;
  let entries: [string, unknown][] = [];
  try {
    if (Object.prototype.toString.call(options) === "[object Object]") {
      keys = Object.keys(options);
      entries = known.map((key) => [key, options[key]]);
    }
  } catch (cause) {
    throw new TensorError("value", op, "reading the options threw an exception", { cause });
  }
  if (!keys) throw new TensorError("value", op, `options must be a plain object; ${takes}`);
  const unknown = keys.find((key) => !(known as readonly string[]).includes(key))?.slice(0, 64);
  if (unknown !== undefined) {
    const nearest = known.reduce((a, b) => (editDistance(unknown, b) < editDistance(unknown, a) ? b : a));
    throw new TensorError("value", op, `unknown option "${unknown}"; did you mean "${nearest}"? (${takes})`);
  }
  return Object.fromEntries(entries.filter(([, value]) => value !== undefined && value !== null)) as Partial<Options>;
}
