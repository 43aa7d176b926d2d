// Seeded float operands, and how near a result must come to a plain loop's.
import { tensor } from "./library.mjs";
import { count } from "./whole-numbers.mjs";

/** A tensor of multiples of 1/64 from `-limit` to `limit`, which the halves hold exactly, and its values. */
export function drawFloats(random, shape, dtype = "float32", limit = 1) {
  const values = Float64Array.from({ length: count(shape) }, () => random.int(-64 * limit, 64 * limit) / 64);
  return { shape, values, tensor: tensor(values, { shape, dtype }) };
}

export const toleranceOf = (dtype) => ({ float64: 1e-12, float16: 2e-3, bfloat16: 2e-2 })[dtype] ?? 1e-5;
