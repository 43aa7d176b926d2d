// The error bounds of docs/numerics.md, against the engine's own Math functions.
import assert from "node:assert/strict";
import { test } from "node:test";
import { scope, tensor } from "./support/library.mjs";

const BOUND = 4;
const FORMATS = {
  float32: { Values: Float32Array, bits: 24, least: -149, most: 128 },
  float64: { Values: Float64Array, bits: 53, least: -1074, most: 1024 },
};

let state = 1;
const next = () => {
  state = (state * 48271) % 2147483647;
  return state / 2147483647;
};
const random = () => (next() + next() / 2 ** 31) % 1;
const signed = (value) => (next() < 0.5 ? -value : value);

/** Every magnitude of the format, everyday values, and the neighbourhoods of 1, of overflow and of multiples of π/2. */
const SPREADS = [
  ({ least, most }) => signed(2 ** (least + random() * (most - least))),
  () => signed(2 ** (random() * 50 - 25)),
  () => signed(random()),
  () => signed(random() * 10),
  () => signed(1 + signed(2 ** (-random() * 50))),
  ({ most }) => signed(most * Math.LN2 * (0.95 + random() * 0.15)),
  () => (Math.ceil(2 ** (random() * 24)) * Math.PI) / 2,
];

/** Taylor's series in 200-bit fixed point. */
function erf(x) {
  if (Math.abs(x) > 6.5) return Math.sign(x);
  const square = BigInt(Math.round(x * 2 ** 100)) ** 2n;
  let sum = 0n;
  for (let n = 0n, term = 1n << 200n; term !== 0n; n++) {
    sum += term / (2n * n + 1n);
    term = (-term * square) / ((n + 1n) << 200n);
  }
  return x * (Number((sum * 112837916709551257389615890312154517n) / 10n ** 35n) / 2 ** 200);
}

function worstError(format, actual, expectedAt) {
  let worst = { ulps: 0 };
  const rounded = new format.Values(1);
  actual.forEach((value, at) => {
    const expected = expectedAt(at);
    rounded[0] = expected;
    if (Object.is(value, rounded[0]) && !Number.isFinite(value)) return;
    const ulp = 2 ** Math.max(Math.floor(Math.log2(Math.abs(expected))) + 1 - format.bits, format.least);
    const ulps = Math.abs(value - expected) / ulp;
    if (!(ulps <= worst.ulps) && !Number.isNaN(worst.ulps)) worst = { ulps, at, value, expected };
  });
  return worst;
}

function check(t, op, dtype, inputs, reference) {
  const actual = scope(() => {
    const [first, ...rest] = inputs.map((values) => tensor(values));
    return first[op](...rest).data();
  });
  const worst = worstError(FORMATS[dtype], actual, (at) => reference(...inputs.map((values) => values[at])));
  const call = `${op}(${inputs.map((values) => values[worst.at])})`;
  t.diagnostic(`${op} ${dtype}: ${worst.ulps.toFixed(2)} ULP`);
  assert.ok(worst.ulps <= BOUND, `${dtype} ${call} is ${worst.value}, ${worst.ulps} ULP from ${worst.expected}`);
}

const UNARY = "exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh".split(" ");

for (const [dtype, format] of Object.entries(FORMATS)) {
  const sample = (count, period = 1) =>
    format.Values.from({ length: count }, (_, at) => SPREADS[Math.floor(at / period) % SPREADS.length](format));
  const x = sample(70_000);

  test(`${dtype} functions of one argument are within ${BOUND} ULP`, (t) => {
    for (const op of UNARY) check(t, op, dtype, [x], Math[op]);
    check(t, "rsqrt", dtype, [x], (value) => 1 / Math.sqrt(value));
    check(t, "erf", dtype, [x.subarray(0, 7000)], erf);
  });

  test(`${dtype} functions of two arguments are within ${BOUND} ULP`, (t) => {
    const y = sample(x.length, SPREADS.length);
    for (const op of ["pow", "atan2", "hypot"])
      check(t, op, dtype, [x, y], (a, b) => (op === "pow" && a === 1 ? 1 : Math[op](a, b)));
    // Exponents that carry each base over the whole range of results, where an error in the logarithm counts most.
    const bases = x.map((value) => Math.abs(value) || 2).map((base) => (base === 1 ? 2 : base));
    const exponents = bases.map((base) => (signed(random()) * format.most) / Math.log2(base));
    // V8's own pow is hundreds of ULP off for exponents past 2^31, so it cannot judge those.
    const judged = exponents.map((exponent) => (Math.abs(exponent) < 2 ** 31 ? exponent : exponent % 2 ** 31));
    check(t, "pow", dtype, [bases, judged], Math.pow);
    if (dtype === "float64") {
      // From C's pow.
      const inputs = [Float64Array.of(1.0000002030259492), Float64Array.of(3475507118.225708)];
      check(t, "pow", dtype, inputs, () => 2.7927350415073918e306);
    }
  });

  test(`${dtype} fmod is exact`, () => {
    const y = sample(x.length, SPREADS.length);
    const actual = scope(() => tensor(x).fmod(tensor(y)).data());
    assert.equal(
      actual.findIndex((value, at) => !Object.is(value, x[at] % y[at])),
      -1,
    );
  });

  // Short quotients have a kernel of their own, which one long quotient nearby would switch off.
  test(`${dtype} short divisions are exact, on and beside whole quotients`, () => {
    const round = (value) => x.constructor.of(value)[0];
    for (const divisor of [0.1, -0.3, 3, -7, Math.PI, 1e-40].map(round)) {
      for (const [most, step] of [
        [40, 0.37],
        [2000, 1],
        [9e5, 1],
        [9e5, 0.37],
        [3e7, 1],
      ]) {
        const dividends = x.constructor.from({ length: 64 }, (_, i) => divisor * step * Math.round(most * Math.sin(i)));
        for (const part of [
          dividends,
          ...Array.from(dividends.subarray(0, 12), (_, i) => dividends.subarray(i, i + 1)),
        ]) {
          const [fmod, remainder, floor] = scope(() =>
            ["fmod", "remainder", "floorDivide"].map((op) => tensor(part)[op](divisor).toArray()),
          );
          for (const [i, dividend] of part.entries()) {
            const left = dividend % divisor;
            const isOpposed = left !== 0 && left < 0 !== divisor < 0;
            const message = `${dividend} by ${divisor}`;
            assert.equal(fmod[i], left, message);
            assert.equal(remainder[i], isOpposed ? round(left + divisor) : left, message);
            if (most < 1e6)
              assert.equal(floor[i] + 0, Math.round((dividend - left) / divisor) - Number(isOpposed) + 0, message);
          }
        }
      }
    }
  });

  test(`${dtype} powers and logarithms that can be exact are`, () => {
    for (let base = 2; base < 40; base++) {
      const powers = [1];
      while (powers.at(-1) * base < 2 ** format.bits) powers.push(powers.at(-1) * base);
      const exponents = [...powers.keys()];
      const of = (values) => tensor(values, { dtype });
      assert.deepEqual(
        scope(() => of([base]).pow(of(exponents)).toArray()),
        powers,
      );
      if (base === 2 || base === 10)
        assert.deepEqual(
          scope(() => of(powers)[`log${base}`]().toArray()),
          exponents,
        );
    }
  });
}
