// What the property tests share: seeded rounds, and random tensors beside their plain twins.
import assert from "node:assert/strict";
import { test } from "node:test";
import { scope, tensor } from "../support/library.mjs";
import { along, at, build, dimsOf, permuted } from "./plain.mjs";
import { Random } from "./random.mjs";
import { countOf, difference } from "./values.mjs";

/** TENSORLET_ROUNDS=N runs N times as many rounds. */
const MULTIPLE = Number(process.env.TENSORLET_ROUNDS ?? 1);

/** Most rounds are small; some cross the kernels' blocks, and a few are large enough to be split between threads. */
function elementCount(random, round) {
  if (round % 40 === 39) return random.int(140_000, 300_000);
  return round % 4 === 3 ? random.int(1000, 12_000) : random.int(1, 400);
}

/** Runs `check({ random, count, log })` once for each seed. What it logs is shown if it fails. */
export function property(name, rounds, check) {
  test(name, () => {
    for (let seed = 0; seed < rounds * MULTIPLE; seed++) {
      const random = new Random(seed + 1000 * name.length);
      const steps = [];
      const log = (step, ...args) => steps.push(`${step}(${JSON.stringify(args).slice(1, -1).slice(0, 200)})`);
      try {
        scope(() => void check({ random, count: elementCount(random, seed), log }));
      } catch (cause) {
        throw new Error(`seed ${seed}: ${steps.join(" ")}: ${cause.message}`, { cause });
      }
    }
  });
}

function numbersOf(t) {
  const data = t.data();
  return t.dtype.endsWith("int64")
    ? new Float64Array(data.length).map((_, i) => Number(data[i]))
    : new Float64Array(data);
}

export function assertHolds(t, { shape, values }, tolerance = { atol: 0 }) {
  assert.deepEqual([...t.shape], shape);
  const dtype = ["float16", "bfloat16", "float64"].includes(t.dtype) ? t.dtype : "float32";
  assert.equal(difference(dtype, numbersOf(t), values, tolerance), undefined);
}

/** Whole numbers up to `limit` in size, which `dtype` holds exactly. */
export function wholeNumbers(random, dtype, shape, limit = 100) {
  const [low, high] = dtype === "bool" ? [0, 1] : [dtype.startsWith("uint") ? 0 : -limit, limit];
  return build(shape, () => random.int(low, high));
}

/** A tensor that holds `plain`, with its dims stored in a random order, direction and spacing. */
export function scattered({ random, log }, plain, dtype) {
  const order = random.chance(0.4) ? random.shuffled(dimsOf(plain.shape)) : dimsOf(plain.shape);
  let stored = permuted(plain, order);
  const views = [["permute", dimsOf(order).map((dim) => order.indexOf(dim))]];
  for (const [dim, size] of [...stored.shape.entries()]) {
    if (random.chance(0.15)) {
      stored = along(stored, dim, size, (i) => size - 1 - i);
      views.unshift(["flip", [dim]]);
    }
    if (random.chance(0.2)) {
      const [start, step] = [random.int(0, 1), random.int(1, 2)];
      // The gaps repeat other elements.
      stored = along(stored, dim, start + size * step, (i) =>
        (i - start) % step || i < start ? size >> 1 : (i - start) / step,
      );
      views.unshift(["slice", dim, start, null, step]);
    }
  }
  log(dtype, stored.shape, ...views);
  return views.reduce((t, [op, ...args]) => t[op](...args), tensor(stored.values, { shape: stored.shape, dtype }));
}

/** A random tensor in a random layout, and its plain twin. */
export function operand(round, dtype, shape, limit) {
  const plain = wholeNumbers(round.random, dtype, shape, limit);
  return [scattered(round, plain, dtype), plain];
}

const without = (shape, dim) => shape.toSpliced(dim, 1);

/** Each takes a plain tensor and one of its dims, and gives the arguments of a view and its result. */
const VIEWS = {
  permute(random, plain) {
    const dims = random.shuffled(dimsOf(plain.shape));
    return [[dims], permuted(plain, dims)];
  },
  transpose(random, plain, dim) {
    const other = random.int(0, plain.shape.length - 1);
    return [[dim, other - plain.shape.length], permuted(plain, dimsOf(plain.shape).with(dim, other).with(other, dim))];
  },
  slice(random, plain, dim) {
    const size = plain.shape[dim];
    const [start, step] = [random.int(0, size >> 2), random.pick([1, 1, 2, 3])];
    const end = size - random.int(0, size >> 2);
    return [[dim, start, end, step], along(plain, dim, Math.ceil((end - start) / step), (i) => start + i * step)];
  },
  select(random, plain, dim) {
    const index = random.int(0, plain.shape[dim] - 1);
    return [[dim, index], { ...along(plain, dim, 1, () => index), shape: without(plain.shape, dim) }];
  },
  flip: (_, plain, dim) => [[[dim]], along(plain, dim, plain.shape[dim], (i) => plain.shape[dim] - 1 - i)],
  unsqueeze: (_, plain, dim) => [[dim], { ...plain, shape: plain.shape.toSpliced(dim, 0, 1) }],
  squeeze: (_, plain, dim) => [
    [dim],
    { ...plain, shape: plain.shape[dim] === 1 ? without(plain.shape, dim) : plain.shape },
  ],
  expand(_, plain, dim) {
    const shape = plain.shape[dim] === 1 ? plain.shape.with(dim, 3) : plain.shape;
    return [[shape], build(shape, (place) => at(plain, place))];
  },
  unfold(random, plain, dim) {
    const [size, step] = [random.int(1, Math.min(3, plain.shape[dim])), random.int(1, 3)];
    const shape = [...plain.shape.with(dim, Math.floor((plain.shape[dim] - size) / step) + 1), size];
    const source = (place) => place.slice(0, -1).with(dim, place[dim] * step + place.at(-1));
    return [[dim, size, step], build(shape, (place) => at(plain, source(place)))];
  },
};

/** `[op, args, result]` for a view of `plain`, which has at least one dim. */
export function randomView(random, plain) {
  const keepsRank = ["permute", "transpose", "slice", "flip", "expand"];
  const lower = plain.shape.length > 1 ? ["select", "squeeze"] : [];
  const higher = plain.shape.length < 6 ? ["unsqueeze", "unfold"] : [];
  const op = random.pick([...keepsRank, ...lower, ...higher]);
  return [op, ...VIEWS[op](random, plain, random.int(0, plain.shape.length - 1))];
}

/** Another shape with as many elements. */
export function refactored(random, shape) {
  const sides = [1, 1, 1].slice(random.int(0, 2));
  for (let left = countOf(shape), prime = 2; left > 1; prime++) {
    for (; left % prime === 0; left /= prime) sides[random.int(0, sides.length - 1)] *= prime;
  }
  return sides;
}
