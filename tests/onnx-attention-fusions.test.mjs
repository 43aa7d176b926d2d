// Attention, rotary embeddings and caches that a graph spells out: each fusion fires, and changes no result.
import assert from "node:assert/strict";
import { test } from "node:test";
import { Random } from "./oracle/random.mjs";
import { assertNear, express, noise, runAndProfile, tabulate, typesOf } from "./support/expressions.mjs";
import { memory, tensor } from "./support/library.mjs";
import { elementCode } from "./support/onnx.mjs";
import { InferenceSession, Tensor } from "./support/onnx-session.mjs";

const LOWEST = -3.4028234663852886e38;
const random = new Random(1);

/** Checks a graph with the passes on against the same with them off, and gives its steps. */
async function compare(feeds, body, label) {
  const bytes = express(typesOf(feeds), body);
  const [[fused, steps], [plain]] = [
    await runAndProfile(bytes, feeds),
    await runAndProfile(bytes, feeds, { graphOptimizationLevel: "disabled" }),
  ];
  for (const name of Object.keys(plain)) assertNear(fused[name], plain[name], `${label}: ${name}`);
  return steps;
}

const swap = (op, x) => op("Transpose", [x], { perm: [0, 1, 3, 2] });
const weigh = (op, scores, value) => ({ y: op("MatMul", [op("Softmax", [scores]), value]) });
const repeated = (op, x, [batch, groups, length, size], times) =>
  op("Reshape", [
    op("Expand", [op("Unsqueeze", [x, [2]]), [batch, groups, times, length, size]]),
    [batch, -1, length, size],
  ]);

const [BATCH, HEADS, KEYS, SIZE] = [2, 4, 150, 8];
const SHARED = [BATCH, 2, KEYS, SIZE];

/** Masks meet the scores both with and without a dim for the heads. */
function mergedHeads(op, { q, k, v, bias }) {
  const merged = (x, last) => op("Reshape", [x, [BATCH * HEADS, -1, last]]);
  const parted = (x) => op("Reshape", [x, [BATCH, HEADS, -1, KEYS]]);
  const scores = op("MatMul", [merged(q, SIZE), op("Transpose", [merged(k, SIZE)], { perm: [0, 2, 1] })]);
  const sloped = op("Add", [noise(random, [BATCH * HEADS, 1, KEYS]), scores]);
  const weights = parted(op("Softmax", [merged(op("Add", [parted(sloped), bias]), KEYS)], { axis: 2 }));
  return { y: op("MatMul", [merged(weights, KEYS), merged(v, SIZE)]), weights };
}

const SPELLINGS = {
  "a divided score and an added mask": (op, { q, k, v, bias }) =>
    weigh(op, op("Add", [bias, op("Div", [op("MatMul", [q, swap(op, k)]), 3])]), v),
  "scales that a run computes, and the guard against NaN": (op, { q, k, v, seen, scale }) => {
    const scores = op("MatMul", [op("Mul", [q, scale]), op("Mul", [scale, swap(op, k)])]);
    const weights = op("Softmax", [op("Add", [scores, op("Where", [seen, 0, -Infinity])])]);
    return { y: op("MatMul", [op("Where", [op("IsNaN", [weights]), 0, weights]), v]) };
  },
  "rows that see no key, with no guard": (op, { q, k, v, seen }) =>
    weigh(op, op("Where", [seen, op("MatMul", [q, swap(op, k)]), -Infinity]), v),
  "a finite fill": (op, { q, k, v, seen }) =>
    weigh(op, op("Where", [op("Not", [seen]), -2, op("MatMul", [q, swap(op, k)])]), v),
  "two masks and a floor": (op, { q, k, v, seen, bias }) => {
    const masked = op("Add", [op("Where", [seen, op("MatMul", [q, swap(op, k)]), LOWEST]), bias]);
    return weigh(op, op("Max", [masked, LOWEST]), v);
  },
  "a soft cap": (op, { q, k, v }) =>
    weigh(op, op("Mul", [op("Tanh", [op("Div", [op("MatMul", [q, swap(op, k)]), 4])]), 2]), v),
  "heads merged with the batch": (op, feeds) => ({ y: mergedHeads(op, feeds).y }),
  "repeated heads, transposed as three dims": (op, { q, sharedKey, sharedValue }) => {
    const merged = op("Reshape", [repeated(op, sharedKey, SHARED, 2), [-1, KEYS, SIZE]]);
    const key = op("Reshape", [op("Transpose", [merged], { perm: [0, 2, 1] }), [BATCH, HEADS, SIZE, KEYS]]);
    return weigh(op, op("MatMul", [q, op("Mul", [key, 0.5])]), repeated(op, sharedValue, SHARED, 2));
  },
  "only the keys repeated": (op, { q, sharedKey, v }) =>
    weigh(op, op("MatMul", [q, swap(op, repeated(op, sharedKey, SHARED, 2))]), v),
  "one head that broadcasts": (op, { q, single }) => weigh(op, op("MatMul", [q, swap(op, single)]), single),
};

const WITH_ALL_SCORES = {
  "weights that are an output": mergedHeads,
  "a mask that is larger than the scores": (op, { single, bias, v }) => {
    const query = op("Slice", [single, [0], [1], [2]]);
    return weigh(op, op("Add", [op("MatMul", [query, swap(op, single)]), bias]), v);
  },
  "a scale after the mask": (op, { q, k, v, bias }) =>
    weigh(op, op("Mul", [op("Add", [op("MatMul", [q, swap(op, k)]), bias]), 0.5]), v),
};

function feedsFor(queries) {
  // Whole blocks of keys are masked, and some rows have nothing else.
  const isSeen = (b, _, q, k) => k >= 140 * b && k < 147 && (q + b) % 20 !== 1;
  const dims = [BATCH, 1, queries, KEYS];
  return {
    q: noise(random, [BATCH, HEADS, queries, SIZE], 2),
    k: noise(random, [BATCH, HEADS, KEYS, SIZE]),
    v: noise(random, [BATCH, HEADS, KEYS, SIZE]),
    sharedKey: noise(random, SHARED),
    sharedValue: noise(random, SHARED),
    single: noise(random, [1, 1, KEYS, SIZE]),
    scale: new Tensor("float32", [0.7]),
    seen: tabulate(dims, isSeen, "bool"),
    bias: tabulate(dims, (...place) => (isSeen(...place) ? random.float() : LOWEST)),
  };
}

test("fused attention stores no scores", async () => {
  const queries = 2048;
  const feeds = { ...feedsFor(1), q: noise(random, [BATCH, HEADS, queries, SIZE]) };
  const before = memory().heapBytes;
  for (const [label, spelling] of Object.entries(SPELLINGS)) {
    await runAndProfile(express(typesOf(feeds), spelling), feeds);
    assert.ok(memory().heapBytes - before < BATCH * HEADS * queries * KEYS * 4, label);
  }
});

for (const [label, spelling] of Object.entries({ ...SPELLINGS, ...WITH_ALL_SCORES })) {
  test(`attention is fused with ${label}`, async () => {
    for (const queries of [1, 33]) {
      const steps = await compare(feedsFor(queries), spelling, `${queries} queries`);
      assert.ok(steps.includes("Attention") && !steps.includes("Softmax") && !steps.includes("MatMul"), String(steps));
    }
  });
}

test("a softmax over another dim, or weights that are read before the product, stay as they are", async () => {
  const feeds = { x: noise(random, [1, 2, 3, 3]) };
  const across = (op, { x }) => ({ y: op("MatMul", [op("Softmax", [op("MatMul", [x, x])], { axis: 2 }), x]) });
  const early = (op, { x }) => {
    const weights = op("Softmax", [op("MatMul", [x, x])]);
    return { y: op("MatMul", [weights, op("Neg", [weights])]) };
  };
  const twice = (op, { x }) => {
    const weights = op("Softmax", [op("MatMul", [x, x])]);
    return { y: op("MatMul", [weights, weights]) };
  };
  for (const body of [across, early, twice]) assert.ok((await compare(feeds, body, body.name)).includes("Softmax"));
});

test("rotary embeddings are fused in both spellings, and only from the true halves", async () => {
  const feeds = { x: noise(random, [2, 5, 3, 12]), cos: noise(random, [2, 1, 5, 12]), sin: noise(random, [5, 12]) };
  const slice = (op, x, start, end) => op("Slice", [x, [start], [end], [-1]]);
  const ofRows =
    (second) =>
    (op, { x, cos, sin }) => {
      const heads = op("Transpose", [x], { perm: [0, 2, 1, 3] });
      const turned = op("Concat", [op("Neg", [slice(op, heads, second, second + 6)]), slice(op, heads, 0, 6)], {
        axis: 3,
      });
      return { y: op("Add", [op("Mul", [sin, turned]), op("Mul", [heads, cos])]) };
    };
  const ofHalves = (op, given) => {
    const [a, b] = op("Split", [op("Transpose", [given.x], { perm: [0, 2, 1, 3] })], { axis: -1, num_outputs: 2 }, 2);
    const [cos, sin] = [slice(op, given.cos, 0, 6), slice(op, given.sin, 3, 4)];
    const first = op("Sub", [op("Mul", [a, cos]), op("Mul", [b, sin])]);
    return { y: op("Concat", [first, op("Add", [op("Mul", [a, sin]), op("Mul", [cos, b])])], { axis: -1 }) };
  };
  assert.ok((await compare(feeds, ofRows(6), "rows")).includes("RotaryEmbedding"));
  assert.ok((await compare(feeds, ofHalves, "halves")).includes("RotaryEmbedding"));
  assert.ok(!(await compare(feeds, ofRows(5), "overlapping")).includes("RotaryEmbedding"));
});

const halves = (x) => {
  const bytes = tensor(x.data).to("float16").bytes();
  return new Tensor("float16", new Uint16Array(bytes.buffer), x.dims);
};

for (const type of ["float32", "float16"]) {
  test(`a ${type} cache grows in place, and its old views stay right when the history forks`, async () => {
    const [heads, size] = [2, 64];
    const cache = [type, [1, heads, "past", size]];
    const step = (op, { x, past }) => {
      const present = op("Concat", [past, op("Cast", [x], { to: elementCode(type) })], { axis: -2 });
      const query = op("Cast", [x], { to: elementCode(type) });
      return {
        y: op("Cast", [weigh(op, op("MatMul", [query, swap(op, present)]), present).y], { to: elementCode("float32") }),
        present,
      };
    };
    const bytes = express({ x: ["float32", [1, heads, 1, size]], past: cache }, step, { types: { present: cache } });
    const [fused, plain] = [
      await InferenceSession.create(bytes),
      await InferenceSession.create(bytes, { graphOptimizationLevel: "disabled" }),
    ];
    const start = (type === "float16" ? halves : (x) => x)(noise(random, [1, heads, 40, size]));
    const histories = [[start, start]];
    const advance = async ([ours, theirs]) => {
      const x = noise(random, [1, heads, 1, size], 0.3);
      const [actual, expected] = [await fused.run({ x, past: ours }), await plain.run({ x, past: theirs })];
      assertNear(actual.y, expected.y, "the result", type === "float16" ? 2e-3 : 2e-5);
      histories.push([actual.present, expected.present]);
      return memory().bytes;
    };
    const before = memory().bytes;
    const used = [];
    for (let token = 0; token < 30; token++) used.push(await advance(histories.at(-1)));
    // The first buffer has room for 64 rows, and the next is larger.
    assert.ok(used[0] - before >= 64 * heads * size * 2, "the cache stays in wasm");
    assert.equal(new Set(used.slice(0, 24)).size, 1);
    assert.ok(used[24] > used[23]);
    for (const from of [27, 27, 31, 5, 30]) await advance(histories[from]);
    for (const [ours, theirs] of histories) assert.deepEqual(ours.data, theirs.data);
    await Promise.all([fused.release(), plain.release()]);
  });
}

test("keys that are an output stay in wasm, for the steps that attend to them", async () => {
  const feeds = { q: noise(random, [1, 2, 1, 4]), encoded: noise(random, [1, 9, 2, 4]) };
  const body = (op, { q, encoded }) => {
    const present = op("Transpose", [encoded], { perm: [0, 2, 1, 3] });
    return { ...weigh(op, op("MatMul", [q, swap(op, present)]), present), present };
  };
  assert.ok((await compare(feeds, body, "cross attention")).includes("Hold"));
});
