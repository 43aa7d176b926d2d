import { dimsOf, mapLines, reduced, sum } from "./oracle/plain.mjs";
import { assertHolds, operand, property } from "./oracle/property.mjs";
import { DTYPES } from "./oracle/values.mjs";

const largest = (values) => values.reduce((a, b) => Math.max(a, b));
const least = (values) => values.reduce((a, b) => Math.min(a, b));
const mean = (values) => sum(values) / values.length;

function variance(values) {
  const centre = mean(values);
  return mean(values.map((value) => (value - centre) ** 2));
}

function logSumExp(values) {
  const shift = largest(values);
  return shift + Math.log(sum(values.map((value) => Math.exp(value - shift))));
}

const scan = (step) => (line) => {
  let state;
  return line.map((value, i) => {
    state = i === 0 ? value : step(state, value);
    return state;
  });
};

/** Halves round once, at the end. */
const near = (t, ulps, atol = 0) => ({ ulps: t.dtype.endsWith("16") ? 1 : ulps, atol });

/** The inputs are small whole numbers, so every sum is exact in float32 in any order. */
const REDUCTIONS = {
  sum: [sum],
  mean: [mean, 2],
  max: [largest],
  min: [least],
  any: [(values) => values.some(Boolean)],
  all: [(values) => values.every(Boolean)],
  var: [variance, 32, { correction: 0 }],
  norm: [(values) => Math.sqrt(sum(values.map((value) => value * value))), 8],
  logsumexp: [logSumExp, 8],
};

for (const [op, [fold, ulps = 0, options]] of Object.entries(REDUCTIONS)) {
  property(`${op} over any dims of any layout`, op === "sum" ? 240 : 80, (round) => {
    const { random, count, log } = round;
    const [t, plain] = operand(round, random.pick(DTYPES), random.shape(count), 9);
    const dims = random.shuffled(dimsOf(plain.shape)).slice(0, random.int(1, t.ndim));
    const keepdim = random.chance();
    log(op, dims, { keepdim });
    const got = t[op](dims, { keepdim, ...options });
    const { shape, values } = reduced(plain, dims, fold);
    const want = { shape: shape.filter((_, dim) => keepdim || !dims.includes(dim)), values };
    assertHolds(got, want, near(got, ulps, op === "logsumexp" ? 1e-6 : 0));
  });
}

function alongOneDim(name, check) {
  property(name, 80, (round) => {
    const { random, count, log } = round;
    const dtype = random.pick(DTYPES);
    // In a wide range of values the extreme one is seldom near the start.
    const limit = /32|64/.test(dtype) ? random.pick([50, 1e6]) : 100;
    const [t, plain] = operand(round, dtype, random.shape(count), limit);
    const dim = random.int(0, t.ndim - 1);
    log("along", dim);
    check(t, plain, dim, round);
  });
}

alongOneDim("argmax and argmin give the first extreme", (t, plain, dim) => {
  for (const [op, extreme] of Object.entries({ argmax: largest, argmin: least })) {
    const want = reduced(plain, [dim], (line) => line.indexOf(extreme(line)));
    assertHolds(t[op](dim, { keepdim: true }), want);
  }
});

alongOneDim("scans carry across blocks", (t, plain, dim) => {
  const add = (a, b) => a + b;
  assertHolds(t.cumsum(dim, { dtype: "float64" }), mapLines(plain, dim, scan(add)));
  assertHolds(t.cummax(dim), mapLines(plain, dim, scan(Math.max)));
});

alongOneDim("sort and topk are stable", (t, plain, dim, { random, log }) => {
  const descending = random.chance();
  const k = Math.ceil(t.shape[dim] * random.float() ** 4);
  log("order", { descending, k });
  const order = (line) => Array.from(line.keys()).sort((i, j) => (descending ? line[j] - line[i] : line[i] - line[j]));
  const indices = mapLines(plain, dim, order);
  const values = mapLines(plain, dim, (line) => (descending ? line.toSorted().reverse() : line.toSorted()));
  const [sorted, top] = [t.sort(dim, { descending }), t.topk(k, dim, { largest: descending })];
  for (const [key, want] of Object.entries({ values, indices })) {
    assertHolds(sorted[key], want);
    const head = mapLines(want, dim, (line) => line.subarray(0, k));
    assertHolds(top[key], head);
  }
});

property("softmax along any dim of any layout", 80, (round) => {
  const { random, count, log } = round;
  const [t, plain] = operand(round, random.pick(DTYPES), random.shape(count), 4);
  const dim = random.int(0, t.ndim - 1);
  log("softmax", dim);
  const got = t.softmax(dim);
  const want = mapLines(plain, dim, (line) => {
    const total = sum(line.map(Math.exp));
    return line.map((value) => Math.exp(value) / total);
  });
  // The loop's own sum is sequential, which shows in float64.
  assertHolds(got, want, near(got, 32, 1e-14));
});
