// Reads the files that scripts/oracle/generate.py writes.
import { countOf, showValue, showValues, valuesOf, widthOf } from "./values.mjs";

const FIXTURES = new URL("../fixtures/operators/", import.meta.url);

export function fromBase64(text) {
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = characters.charCodeAt(i);
  return bytes;
}

/** The same choice as `pick` in scripts/oracle/inputs.py. */
function pick(palette, { dtype, shape, seed }) {
  const width = widthOf(dtype);
  const bytes = new Uint8Array(countOf(shape) * width);
  for (let i = 0; i * width < bytes.length; i++) {
    let hash = Math.imul(i + seed * 7919 + 1, 0x9e3779b1);
    hash = Math.imul(hash ^ (hash >>> 15), 0x85ebca6b);
    const start = (((hash ^ (hash >>> 13)) >>> 0) % (palette.length / width)) * width;
    for (let byte = 0; byte < width; byte++) bytes[i * width + byte] = palette[start + byte];
  }
  return bytes;
}

/** A tensor argument, as row-major bytes. */
export class Input {
  constructor(dtype, shape, bytes) {
    Object.assign(this, { dtype, shape, bytes });
  }

  toString() {
    return `${this.dtype}<${this.shape}>${showValues(valuesOf(this.dtype, this.bytes))}`;
  }
}

/** Copies nested arrays and plain objects, passing everything else through `change`. */
export function mapLeaves(value, change) {
  if (Array.isArray(value)) return value.map((item) => mapLeaves(item, change));
  if (value?.constructor !== Object) return change(value);
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, mapLeaves(item, change)]));
}

export function showArgument(value) {
  if (Array.isArray(value)) return `[${value.map(showArgument).join(", ")}]`;
  if (value?.constructor === Object) {
    const entries = Object.entries(value).map(([key, item]) => `${key}: ${showArgument(item)}`);
    return `{ ${entries.join(", ")} }`;
  }
  if (typeof value === "string") return `"${value}"`;
  return typeof value === "bigint" ? `${value}n` : showValue(value);
}

async function loadFamily(read, family) {
  const packed = new Blob([await read(new URL(`${family}.json.gz`, FIXTURES))]);
  const file = await new Response(packed.stream().pipeThrough(new DecompressionStream("gzip"))).json();
  const palettes = file.palettes.map(fromBase64);
  const inputs = file.inputs.map((entry) => {
    const bytes = "data" in entry ? fromBase64(entry.data) : pick(palettes[entry.palette], entry);
    return new Input(entry.dtype, entry.shape, bytes);
  });
  // What JSON lacks is spelled as a string: "@3" is an input, "#NaN" a number, "5n" a bigint.
  const revive = (value) => {
    if (typeof value !== "string") return value;
    if (value[0] === "@") return inputs[value.slice(1)];
    if (value[0] === "#") return Number(value.slice(1));
    return /^-?\d+n$/.test(value) ? BigInt(value.slice(0, -1)) : value;
  };
  return Object.entries(file.cases).map(([op, cases]) => [
    op,
    cases.map((entry) => ({ ...entry, op, args: mapLeaves(entry.args, revive) })),
  ]);
}

const download = async (url) => (await fetch(url)).arrayBuffer();

/**
 * A Map from each operator's name to its cases: `{ op, args, want?, error? }`, with a method's tensor first in `args`.
 * A case with both outcomes accepts either. `read` gives the bytes at a URL.
 */
export async function loadCases(read = download) {
  const families = await new Response(await read(new URL("families.json", FIXTURES))).json();
  return new Map((await Promise.all(families.map((family) => loadFamily(read, family)))).flat());
}
