import assert from "node:assert/strict";
import { test } from "node:test";
import { at, build, eachPlace, sum } from "./oracle/plain.mjs";
import { assertHolds, operand, property } from "./oracle/property.mjs";
import { DTYPES } from "./oracle/values.mjs";
import { scope, tensor, where } from "./support/library.mjs";

const NUMERIC = DTYPES.filter((dtype) => dtype !== "bool");

/** A shape that broadcasts to `shape`: often the same one, else a row, a column or a scalar. */
function narrower(random, shape) {
  if (random.chance(0.4)) return shape;
  return shape.map((size) => (random.chance(0.4) ? 1 : size)).slice(random.int(0, shape.length));
}

/** On whole numbers up to 11 in size, none of these rounds or wraps. */
const BINARY = {
  add: (a, b) => a + b,
  mul: (a, b) => a * b,
  maximum: Math.max,
  lt: (a, b) => a < b,
  eq: (a, b) => a === b,
  logicalAnd: (a, b) => a !== 0 && b !== 0,
};

for (const [op, combine] of Object.entries(BINARY)) {
  property(`${op} broadcasts any two layouts and dtypes`, 80, (round) => {
    const { random, count } = round;
    const shape = random.shape(count);
    const first = random.pick(NUMERIC);
    const [left, right] = random.shuffled([shape, narrower(random, shape)]);
    // A 0-d tensor would be cast to the other's dtype, which may lack its sign.
    const second = random.chance() || left.length * right.length === 0 ? first : random.pick(DTYPES);
    const [[a, plainA], [b, plainB]] = [operand(round, first, left, 11), operand(round, second, right, 11)];
    const want = build(shape, (place) => combine(at(plainA, place), at(plainB, place)));
    assertHolds(a[op](b), want);
  });
}

property("functions of one tensor and casts follow any layout", 120, (round) => {
  const { random, count, log } = round;
  const [t, plain] = operand(round, random.pick(NUMERIC), random.shape(count), 9);
  const mapped = (change) => ({ ...plain, values: plain.values.map(change) });
  const magnitude = t.abs();
  assertHolds(magnitude, mapped(Math.abs));
  const clamped = mapped((value) => Math.min(Math.max(value, 2), 5));
  assertHolds(t.clamp(2, 5), clamped);
  assertHolds(t.exp(), mapped(Math.exp), { ulps: t.dtype.includes("float16") ? 1 : 5 });
  const dtype = random.pick(NUMERIC);
  log("to", dtype);
  assertHolds(magnitude.to(dtype), mapped(Math.abs));
  assertHolds(t.to("bool"), mapped(Boolean));
});

test("every count shifts as BigInt does", () => {
  for (const [dtype, bits] of [8, 16, 32, 64].flatMap((bits) => [
    [`int${bits}`, bits],
    [`uint${bits}`, bits],
  ])) {
    const wrapped = (value) => BigInt[dtype[0] === "u" ? "asUintN" : "asIntN"](bits, value);
    const counts = Array.from({ length: 700 }, (_, i) => wrapped(BigInt((i % 70) - 2)));
    const values = counts.map((_, i) => wrapped(BigInt(i + 1) * 0x9e3779b97f4a7c15n));
    const steps = counts.map((count) => (count < 0n || count > bits ? BigInt(bits) : count));
    const shifted = (op) =>
      scope(() => tensor(values, { dtype })[op](tensor(counts, { dtype })).toArray({ bigint: true }));
    assert.deepEqual(
      shifted("bitwiseLeftShift"),
      values.map((value, i) => wrapped(value << steps[i])),
      dtype,
    );
    assert.deepEqual(
      shifted("bitwiseRightShift"),
      values.map((value, i) => value >> steps[i]),
      dtype,
    );
  }
});

property("masks broadcast over any layout", 120, (round) => {
  const { random, count } = round;
  const [dtype, shape] = [random.pick(DTYPES), random.shape(count)];
  const [t, plain] = operand(round, dtype, shape);
  const [other, plainOther] = operand(round, dtype, narrower(random, shape));
  const [mask, plainMask] = operand(round, "bool", narrower(random, shape));
  const masked = (valueAt) => build(shape, (place, i) => (at(plainMask, place) ? valueAt(place) : plain.values[i]));
  const [filled, chosen] = [masked(() => 1), masked((place) => at(plainOther, place))];
  assertHolds(t.maskedFill(mask, true), filled);
  assertHolds(where(mask, other, t), chosen);
  const values = [];
  eachPlace(shape, (place, i) => at(plainMask, place) && values.push(plain.values[i]));
  assertHolds(t.maskedSelect(mask), { shape: [values.length], values });
});

property("matmul and linear take any two layouts", 80, (round) => {
  const { random, count } = round;
  const [batch, m, k, n] = [random.int(1, 2), ...random.shape(count * 4, 3)];
  const dtype = random.pick(["float32", "float32", "float64", "int32", "int64"]);
  const [a, plainA] = operand(round, dtype, [batch, m, k], 3);
  const [b, plainB] = operand(
    round,
    random.pick([dtype, "int8", ...(dtype[0] === "f" ? ["float16", "bfloat16"] : [])]),
    [n, k],
    3,
  );
  const row = ({ values }, i) => values.subarray(i * k, (i + 1) * k);
  const want = build([batch, m, n], ([item, i, j]) =>
    sum(row(plainA, item * m + i).map((value, p) => value * plainB.values[j * k + p])),
  );
  assertHolds(a.matmul(b.transpose(0, 1)), want);
  // The first call may reorder the weight, and the second reads that order.
  for (let call = 0; call < 2; call++) assertHolds(a.linear(b), want);
  assertHolds(b, plainB);
});
