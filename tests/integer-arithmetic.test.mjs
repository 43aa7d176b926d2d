import assert from "node:assert/strict";
import { test } from "node:test";
import { ones, scope, tensor, zeros } from "./support/library.mjs";
import { wholeNumbers } from "./support/whole-numbers.mjs";

const DTYPES = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"];

const bitsOf = (dtype) => Number(dtype.match(/\d+/)[0]);
const wrap = (value, dtype) => (dtype.startsWith("u") ? BigInt.asUintN : BigInt.asIntN)(bitsOf(dtype), value);

const remainder = (a, b) => ((a % b) + b) % b;
const REFERENCES = { fmod: (a, b) => a % b, remainder, floorDivide: (a, b) => (a - remainder(a, b)) / b };

test("values of every magnitude divide as bigints do", () => {
  const next = wholeNumbers(1);
  for (const dtype of DTYPES) {
    const wrapped = (value) => wrap(value, dtype);
    // A batch with no large value takes another path, so each has a bound of its own.
    for (let most = 1; most <= bitsOf(dtype); most++) {
      const draw = () => {
        const power = 1n << BigInt(next(0, 1) ? most : next(1, most));
        const magnitude = next(0, 1) ? power - BigInt(next(1, 2)) : (power * BigInt(next(0, 1e9 - 1))) / 10n ** 9n;
        return wrapped(dtype.startsWith("u") || next(0, 1) ? magnitude : -magnitude - 1n);
      };
      const [a, b] = [Array.from({ length: 203 }, draw), Array.from({ length: 203 }, () => draw() || 1n)];
      for (const [name, reference] of Object.entries(REFERENCES)) {
        const answers = scope(() => tensor(a, { dtype })[name](tensor(b, { dtype })).toArray({ bigint: true }));
        const expected = a.map((value, at) => wrapped(reference(value, b[at])));
        assert.deepEqual(answers, expected, `${name} of ${dtype}, up to ${most} bits`);
      }
    }
  }
});

test("one zero among many divisors is refused, unless nothing is divided", () => {
  for (const dtype of DTYPES) {
    for (const place of [0, 1, 2, 3, 40_001, 70_002]) {
      scope(() => {
        const divisors = tensor(new Uint8Array(70_003).fill(3).fill(0, place, place + 1)).to(dtype);
        assert.throws(() => ones([1], { dtype }).fmod(divisors), { code: "value" }, `${dtype} at ${place}`);
        assert.deepEqual(zeros([0, 1], { dtype }).fmod(divisors).shape, [0, 70_003]);
      });
    }
  }
});

test("a power with one exponent wraps as a bigint's would", () => {
  const bases = Array.from({ length: 37 }, (_, at) => BigInt(3 * at - 50));
  for (const dtype of DTYPES) {
    for (const exponent of [0n, 1n, 3n, 4n, 5n, 6n, 11n, 64n, 127n]) {
      const values = bases.map((base) => wrap(base, dtype));
      const powers = scope(() => tensor(values, { dtype }).pow(exponent).toArray({ bigint: true }));
      assert.deepEqual(
        powers,
        values.map((base) => wrap(base ** exponent, dtype)),
        `${dtype} to the ${exponent}`,
      );
    }
  }
});
