// Seeded inputs. Every library gets the same values.
import { count } from "../operators/operands.mjs";

/** A generator of numbers in [0, 1) (mulberry32). */
export function seeded(seed) {
  return () => {
    seed = (seed + 0x6d2b79f5) | 0;
    let t = Math.imul(seed ^ (seed >>> 15), seed | 1);
    t ^= t + Math.imul(t ^ (t >>> 7), t | 61);
    return ((t ^ (t >>> 14)) >>> 0) / 2 ** 32;
  };
}

const isHalf = (dtype) => dtype.endsWith("float16");

/** Halves travel as float32 values that both half formats hold exactly. */
function arrayOf(dtype) {
  const name = { bool: "uint8", float16: "float32", bfloat16: "float32" }[dtype] ?? dtype;
  return globalThis[`${name.endsWith("int64") ? "Big" : ""}${name[0].toUpperCase()}${name.slice(1)}Array`];
}

// The default float range is off centre, so that a long sum does not cancel to nothing.
const FLOAT_RANGES = { any: [-1.97, 2], positive: [1, 4], fraction: [0.05, 0.95], nearOne: [0.9999, 1.0001] };
const INTEGER_RANGES = { any: [-100, 100], positive: [1, 5], nearOne: [1, 2], zero: [0, 1] };

export const isNarrowFloat = ({ dtype, quantize }) => Boolean(quantize) || isHalf(dtype);

function sampler({ dtype, values = "any" }, random) {
  const range = (named) => (Array.isArray(values) ? values : named[values]);
  if (dtype.includes("float")) {
    const [low, high] = range(FLOAT_RANGES);
    const draw = () => low + (high - low) * random();
    return isHalf(dtype) ? () => Math.round(draw() * 64) / 64 : draw;
  }
  const [least, high] = values === "any" && dtype === "bool" ? [0, 2] : range(INTEGER_RANGES);
  const low = dtype.startsWith("u") ? Math.max(least, 0) : least;
  const draw = () => low + Math.floor((high - low) * random());
  return dtype.endsWith("64") ? () => BigInt(draw()) : draw;
}

/** The shape in memory that an input's layout views. */
function storedShape({ shape, layout }) {
  const [front, last] = [shape.slice(0, -1), shape.at(-1)];
  switch (layout) {
    case "transposed":
      return [...shape.slice(0, -2), last, shape.at(-2)];
    case "sliced":
      return [...front, last + 3];
    case "strided":
      return [...front, last * 2];
    case "expanded":
      return [...shape.slice(0, -2), 1, last];
    default:
      return shape;
  }
}

/** For the "sliced" and "strided" layouts: start, end and step along the last dim. */
export const sliceOf = ({ shape, layout }) =>
  layout === "sliced" ? [1, shape.at(-1) + 1, 1] : [0, shape.at(-1) * 2, 2];

/** The dims in order, but for the last two. */
export const lastTwoSwapped = ({ shape }) => shape.map((_, i) => (i < shape.length - 2 ? i : 2 * shape.length - 3 - i));

/** Makes each square matrix symmetric, with the values that `change` gives for those of its lower triangle. */
function symmetric(data, input, stored, change = (value) => value) {
  const [side, pitch] = stored.slice(-2);
  const [start, , step] = ["sliced", "strided"].includes(input.layout) ? sliceOf(input) : [0, 0, 1];
  for (let first = start; first < data.length; first += side * pitch) {
    for (let i = 0; i < side; i++) {
      for (let j = 0; j <= i; j++) {
        const place = first + i * pitch + j * step;
        data[place] = change(data[place], i === j);
        data[first + j * pitch + i * step] = data[place];
      }
    }
  }
}

/** Changes to random values, for operators that cannot take just any. */
const FORMS = {
  symmetric,
  /** Near the identity, so that the determinant stays in range too. A power of two keeps halves exact. */
  definite(data, input, stored) {
    const scale = 2 ** -Math.ceil(Math.log2(2 * input.shape.at(-1)));
    symmetric(data, input, stored, (value, isDiagonal) => (isDiagonal ? 1 : value * scale));
  },
  /** `[x1, y1, x2, y2]`, of which many overlap. */
  boxes(data) {
    for (let i = 0; i < data.length; i++) if (i % 4 > 1) data[i] = data[i - 2] + 0.6 + data[i] / 5;
  },
};

// Large inputs repeat after a prime number of values, which keeps set-up short.
const PERIOD = 262139;

/** The stored values of each input, as `{ ...input, name, stored, data }`. */
export function hostInputs(inputs, indexDtype) {
  return Object.entries(inputs).map(([name, input], position) => {
    const dtype = input.dtype === "index" ? indexDtype : input.dtype;
    const stored = storedShape(input);
    const data = new (arrayOf(dtype))(count(stored));
    const draw = sampler({ ...input, dtype }, seeded(position + 1));
    for (let i = 0; i < Math.min(data.length, PERIOD); i++) data[i] = draw();
    for (let i = PERIOD; i < data.length; i *= 2) data.copyWithin(i, 0, i);
    if (input.sorted) data.sort();
    FORMS[input.form]?.(data, input, stored);
    return { ...input, name, dtype, stored, data };
  });
}

/** The order that undoes a permutation. */
export const inverse = (order) => order.map((_, i) => order.indexOf(i));
