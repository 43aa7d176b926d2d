// Made-up inputs for an ONNX model, guessed from the names that exporters use.
import { full, rand, scope } from "../pkg/index.js";
import { Tensor } from "../pkg/onnx/index.js";
import { VisitorError } from "./model-page.js";

const LENGTH = 16;
const MAX_ELEMENTS = 2 ** 27;

/**
 * A dim gets the size of the first pattern that its name matches. A key/value cache starts empty, so the total of past
 * and new tokens is just the new ones.
 */
const SIZES = [
  [/\+|total/i, LENGTH],
  [/cache_dim|head_(size|dim)/i, 64],
  [/past|cache/i, 0],
  [/batch|^n$|^b$|^(state|h|c)\[/i, 1],
  [/height|width|^h$|^w$/i, 224],
  [/channel/i, 3],
  [/sample/i, 16_000],
];

/** Each dim's fixed size, or else its name. One with neither is named by its input and position, as in `x[0]`. */
export const dimsOf = ({ name, shape }) =>
  shape.map((dim, place) =>
    typeof dim === "number" && dim >= 0 ? dim : (typeof dim === "string" && dim) || `${name}[${place}]`,
  );

export function guessSize(dim, place, { type, shape: { length: rank } }) {
  const [, size] = SIZES.find(([pattern]) => pattern.test(dim)) ?? [];
  if (size !== undefined) return size;
  if (place === 0 && rank > 1) return 1;
  // Four dims are taken for an image, two dims of floats for a frame of sound, and anything else for tokens.
  if (rank === 4) return [1, 3, 224, 224][place];
  return rank === 2 && type.includes("float") ? 512 : LENGTH;
}

/** "random", or the number to fill an input with. */
export function guessFill({ name, type, shape }) {
  if (/^(sr|sampl\w*_rate)$/i.test(name)) return "16000";
  if (/mask|speed|scale/i.test(name)) return "1";
  if (type.includes("float")) return "random";
  if (type === "bool" || /type_ids|^sid$/i.test(name)) return "0";
  return /length/i.test(name) && shape.length < 2 ? `${LENGTH}` : "1";
}

/** The types that tensorlet has no dtype for are fed as zero bits. */
function zeroBits(type, dims, count) {
  const bits = Number(type.match(/\d+/));
  return new Tensor(type, new Uint8Array(Math.ceil((count * bits) / 8)), dims);
}

export const takesFill = (type) => /^(bool|u?int(8|16|32|64)|b?float(16|32|64))$/.test(type);

/** Gives a tensorlet tensor, or an ONNX `Tensor` for a type that tensorlet lacks. Dispose it after the run. */
export function makeFeed({ name, type }, dims, fill) {
  const count = dims.reduce((product, size) => product * size, 1);
  if (count > MAX_ELEMENTS) throw new VisitorError(`“${name}” would have ${count} values. Choose smaller sizes.`);
  if (!takesFill(type)) return zeroBits(type, dims, count);
  if (fill !== "random" && (fill === "" || Number.isNaN(Number(fill)))) {
    throw new VisitorError(`Fill “${name}” with a number, or with “random”.`);
  }
  // Random integers run from 0 to 99, which are valid token ids in most models.
  const scale = type.includes("float") ? 1 : type === "bool" ? 2 : 100;
  const random = () => (scale === 1 ? rand(dims, { seed: 1 }) : rand(dims, { seed: 1 }).mul(scale).floor());
  return scope(() => (fill === "random" ? random().to(type) : full(dims, Number(fill), { dtype: type })));
}
