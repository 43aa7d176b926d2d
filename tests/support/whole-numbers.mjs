// Small whole numbers, whose sums of products are exact in every order and (nearly) every dtype.
import assert from "node:assert/strict";
import { tensor } from "./library.mjs";

export const count = (shape) => shape.reduce((product, size) => product * size, 1);

/** A seeded source of whole numbers from `low` to `high`. */
export function wholeNumbers(seed) {
  let state = seed;
  return (low, high) => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return low + Math.floor((state / 2 ** 32) * (high - low + 1));
  };
}

/** Values from -3 to 3, and a tensor of them. */
export function drawWhole(next, shape, dtype = "float32") {
  const values = new Float32Array(count(shape)).map(() => next(-3, 3));
  return { values, shape, tensor: tensor(values, { shape }).to(dtype) };
}

export function assertValues(actual, expected, label, tolerance = 0) {
  const values = actual.to("float64").data();
  assert.equal(values.length, expected.length, label);
  const wrong = values.findIndex(
    (value, at) => !(Math.abs(value - expected[at]) <= tolerance || Object.is(value, expected[at])),
  );
  assert.equal(wrong, -1, `${label}: element ${wrong} is ${values[wrong]}, not ${expected[wrong]}`);
}
