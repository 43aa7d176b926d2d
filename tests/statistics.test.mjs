// What the recorded cases cannot hold: random draws, long inputs, and the order of einsum's products.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { assertFails, assertTensor } from "./oracle/expect.mjs";
import { Random } from "./oracle/random.mjs";
import { arange, einsum, memory, meshgrid, ones, randperm, scope, tensor, zeros } from "./support/library.mjs";

/** Asserts that each outcome is within five standard deviations of how often its chance has it occur. */
function assertShares(outcomes, chances) {
  const counts = Object.fromEntries(Object.keys(chances).map((outcome) => [outcome, 0]));
  for (const outcome of outcomes) counts[outcome]++;
  assert.deepEqual(Object.keys(counts), Object.keys(chances));
  for (const [outcome, chance] of Object.entries(chances)) {
    const expected = outcomes.length * chance;
    const error = Math.abs(counts[outcome] - expected);
    assert.ok(error <= 5 * Math.sqrt(expected * (1 - chance)), `${outcome}: ${counts[outcome]}, not about ${expected}`);
  }
}

describe("randperm", () => {
  test("gives each order equally often", () => {
    const orders = Array.from({ length: 3000 }, (_, seed) => scope(() => randperm(3, { seed }).toArray().join("")));
    assertShares(orders, Object.fromEntries(["012", "021", "102", "120", "201", "210"].map((order) => [order, 1 / 6])));
  });

  test("holds every number once, in any dtype that can", () => {
    for (const dtype of ["int64", "uint8", "float32", "bfloat16"]) {
      const order = randperm(256, { dtype });
      assert.equal(order.dtype, dtype);
      assert.deepEqual(Array.from(order.data().sort(), Number), [...Array(256).keys()]);
    }
    assertTensor(randperm(0), "int64", []);
    assertFails(() => randperm(257, { dtype: "uint8" }), "value");
    assertFails(() => randperm(3000, { dtype: "float16" }), "value");
    assertFails(() => randperm(-1), "value");
  });

  test("repeats with a seed, and not without", () => {
    assert.deepEqual(randperm(50, { seed: 1 }).data(), randperm(50, { seed: 1 }).data());
    assert.notDeepEqual(randperm(50).data(), randperm(50).data());
  });
});

describe("multinomial", () => {
  const weights = [0, 1, 0, 2, 5, 0];

  test("draws in proportion to weights of any dtype", () => {
    const made = ["float32", "float16", "float64", "uint8", "int64"].map((dtype) => tensor(weights, { dtype }));
    for (const t of [...made, tensor(weights.toReversed()).flip([0]), tensor(weights).quantize("q8s")]) {
      const drawn = t.multinomial(8000, { replacement: true, seed: 1 });
      assert.equal(drawn.dtype, "int64");
      assertShares(drawn.toArray(), { 1: 1 / 8, 3: 2 / 8, 4: 5 / 8 });
    }
  });

  test("without replacement, each draw is among those that are left", () => {
    const pairs = tensor(weights).expand([8000, 6]).multinomial(2, { seed: 2 }).toArray();
    const chances = {};
    for (const first of [1, 3, 4])
      for (const second of [1, 3, 4].filter((other) => other !== first))
        chances[[first, second]] = (weights[first] / 8) * (weights[second] / (8 - weights[first]));
    assertShares(pairs.map(String), chances);
  });

  test("each row has its own weights", () => {
    const rows = tensor([0, 0, 1e-30, 0, 3, 0, 1e30, 0, 0, 0, 0, 1], { shape: [2, 2, 3] });
    assert.deepEqual(rows.multinomial(1).toArray().flat(2), [2, 1, 0, 2]);
    assert.deepEqual(rows.multinomial(0).shape, [2, 2, 0]);
    assert.deepEqual(zeros([0, 3]).multinomial(2).shape, [0, 2]);
  });

  test("refuses weights that are no distribution", () => {
    for (const bad of [-1, Number.NaN, Number.POSITIVE_INFINITY])
      assertFails(() => tensor([2, bad]).multinomial(1), "value");
    assertFails(() => zeros([2]).multinomial(1), "value");
    assertFails(() => tensor(weights).multinomial(4), "value", /replacement/);
    for (const shape of [[], [2, 0]]) assertFails(() => ones(shape).multinomial(1), "shape");
  });
});

test("selected ranks are those of a sort, however the values are spread", () => {
  const random = new Random(1);
  const spreads = [
    () => random.int(-1e6, 1e6) / 1e6,
    () => random.int(0, 3),
    () => 2 ** random.int(-100, 100) * random.pick([-1, 1]),
    () => random.pick([-1e30, 1e30]) + random.int(0, 999) * 1e24,
    () => (random.chance(0.01) ? 1e38 : 1 + random.int(0, 999) * 2 ** -40),
    () => 7,
  ];
  for (const draw of spreads) {
    for (const Type of [Float32Array, Float64Array]) {
      const values = Type.from({ length: random.int(30, 20_000) }, draw);
      const [t, sorted] = [tensor(values), values.toSorted()];
      assert.equal(t.median().item(), sorted[(values.length - 1) >> 1]);
      for (let trial = 0; trial < 5; trial++) {
        const first = random.int(0, values.length - 1);
        const ranks = [first, Math.min(first + random.int(0, 40), values.length - 1)];
        const shares = ranks.map((rank) => rank / (values.length - 1));
        const picked = t.quantile(shares, null, { interpolation: "nearest" }).toArray();
        assert.deepEqual(picked, [sorted[ranks[0]], sorted[ranks[1]]]);
      }
    }
  }
});

test("a quantile on or beside an infinity is that infinity", () => {
  assertTensor(tensor([-Infinity, 1, Infinity, Infinity]).quantile([0, 0.1, 0.9]), "float32", [
    -Infinity,
    -Infinity,
    Infinity,
  ]);
});

test("a histogram agrees with the edges that it gives", () => {
  for (const dtype of ["float32", "float64"]) {
    const { edges } = zeros([0], { dtype }).histogram(1000, { range: [0.1, 0.7] });
    const { counts } = edges.histogram(1000, { range: [0.1, 0.7] });
    assert.deepEqual(counts.toArray(), [...Array(999).fill(1), 2]);
  }
});

test("einsum multiplies the cheap pair first", () => {
  // Left to right, the first product would have 2^32 elements.
  const [tall, wide] = [ones([2 ** 16, 2]), ones([2, 2 ** 16])];
  assert.equal(
    einsum("ij,jk,k->i", [tall, wide, ones([2 ** 16])])
      .at(5)
      .item(),
    2 ** 17,
  );
});

test("at, T, mT and meshgrid copy nothing, and keep a tensor packed", () => {
  const [x, list] = [ones([64, 64]).quantize("q4s"), arange(1000)];
  const before = memory().bytes;
  const views = [x.at([null, null, -2], 3), x.T, x.mT];
  const grids = meshgrid([list, list]);
  assert.equal(memory().bytes, before);
  for (const view of views) assert.equal(view.dtype, "q4s");
  assert.deepEqual(grids[1].at(7, [0, 3]).toArray(), [0, 1, 2]);
});

test("a write through at, T or mT is refused, since it would not reach the tensor", () => {
  const x = zeros([2, 2]);
  for (const view of [x.at(0), x.T, x.mT]) assertFails(() => view.assign([0], 1), "value", /view/);
});

test("an expanded index gathers and scatters as its copy does", () => {
  const random = new Random(2);
  for (let trial = 0; trial < 300; trial++) {
    scope(() => {
      const sizes = Array.from({ length: random.int(1, 4) }, () => random.pick([1, 2, 3, 7, 37]));
      const shape = sizes.map((size, dim) => (dim > 1 ? Math.min(size, 7) : size));
      const [dim, dtype] = [random.int(0, shape.length - 1), random.pick(["float32", "uint8", "int64"])];
      const filled = (size, most, type) => {
        const length = size.reduce((a, b) => a * b);
        return tensor(
          Array.from({ length }, () => random.int(0, most)),
          { shape: size, dtype: type },
        );
      };
      const reach = shape.map((size) => (random.chance(0.7) ? size : random.int(1, size)));
      const stored = reach.map((size) => random.pick([1, size]));
      const index = filled(stored, shape[dim] - 1, "int32").expand(reach);
      const [x, source] = [filled(shape, 2, dtype), filled(shape, 2, dtype)];
      const reduce = random.pick([undefined, "sum", "max"]);
      const results = (positions) => [x.gather(dim, positions), x.scatter(dim, positions, source, { reduce })];
      // A flipped copy is read element by element. A plain one may be found to repeat along its rows.
      const forms = [index.flip([-1]).clone().flip([-1]), index, index.clone()];
      const [want, ...others] = forms.map((positions) => results(positions).map((t) => t.toObject()));
      for (const got of others)
        assert.deepEqual(got, want, `${shape}, index ${stored} as ${reach}, dim ${dim}, ${reduce}`);
    });
  }
});

test("an index that repeats along all rows but its last is not taken for expanded", () => {
  const index = zeros([3, 20]).assign([2, 19], 1);
  const sums = zeros([2, 20]).scatter(0, index, 1, { reduce: "sum" });
  assert.deepEqual(sums.at(null, [-2]).toArray().flat(), [3, 2, 0, 1]);
});

test("var of large integers that lie close together is not 0", () => {
  assert.equal(
    tensor([2n ** 40n, 2n ** 40n + 2n, 2n ** 40n + 4n])
      .var()
      .item(),
    4,
  );
});

test("a quantile of wide integers lies within the data", () => {
  const times = [1_700_000_000_001n, 1_700_000_000_003n];
  assert.deepEqual(
    scope(() => tensor(times).quantile([0, 0.5]).toArray()),
    [1_700_000_000_001, 1_700_000_000_002],
  );
});
