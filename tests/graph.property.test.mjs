import assert from "node:assert/strict";
import { test } from "node:test";
import { randomModel } from "./graph/random-graph.mjs";
import { assertUnchanged, noiseTensor } from "./graph/sessions.mjs";
import { Random } from "./oracle/random.mjs";
import { memory } from "./support/library.mjs";

const SHAPES = [
  ["n", 12],
  ["n", "t", 8],
  ["n", 6, "t"],
  [1, 4, "t", 6],
  [2, 5, 16],
];
// The last is large enough for operators to write in place.
const SIZES = [
  { n: 2, t: 5 },
  { n: 1, t: 1 },
  { n: 4, t: 90 },
];

test("random graphs give the same results with the passes on and off, and leak nothing", async () => {
  const before = memory().bytes;
  const seen = new Set();
  for (let seed = 0; seed < Number(process.env.GRAPHS ?? 150); seed++) {
    const random = new Random(seed);
    const dims = random.pick(SHAPES);
    const bytes = randomModel(random, dims);
    const feeds = SIZES.map((sizes) => {
      const shape = dims.map((dim) => sizes[dim] ?? dim);
      return { a: noiseTensor(random, shape), b: noiseTensor(random, shape) };
    });
    for (const operator of await assertUnchanged(bytes, feeds, 1e-4, `seed ${seed}`)) seen.add(operator);
  }
  const missing = ["Linear", "Conv", "LayerNorm", "RmsNorm", "Silu", "Sizes", "Jump"].filter((name) => !seen.has(name));
  assert.deepEqual(missing, []);
  assert.equal(memory().bytes, before);
});
