// Attention and rope against plain loops, at sizes that cross the blocks of rows and keys.
import assert from "node:assert/strict";
import { test } from "node:test";
import { Random } from "./oracle/random.mjs";
import { drawFloats, toleranceOf } from "./support/floats.mjs";
import { attention, memory, ones, scope, tensor, zeros } from "./support/library.mjs";
import { LAYOUTS } from "./support/rearranged.mjs";
import { assertValues } from "./support/whole-numbers.mjs";

function reference(query, key, value, { causal, softcap, bias = () => 0 }) {
  const [[heads, queries, size], [groups, keys, valueSize]] = [query.shape, value.shape];
  const out = new Float64Array(heads * queries * valueSize);
  for (let row = 0; row < heads * queries; row++) {
    const [first, position] = [Math.floor((Math.floor(row / queries) * groups) / heads) * keys, row % queries];
    const scores = Array.from({ length: causal ? Math.max(0, keys - queries + position + 1) : keys }, (_, at) => {
      let score = 0;
      for (let i = 0; i < size; i++) score += query.values[row * size + i] * key.values[(first + at) * size + i];
      score /= Math.sqrt(size);
      return (softcap ? softcap * Math.tanh(score / softcap) : score) + bias(position * keys + at);
    });
    const max = Math.max(...scores);
    if (max === -Infinity) continue;
    const total = scores.reduce((sum, score) => sum + Math.exp(score - max), 0);
    for (const [at, score] of scores.entries()) {
      const weight = Math.exp(score - max) / total;
      for (let i = 0; i < valueSize; i++)
        out[row * valueSize + i] += weight * value.values[(first + at) * valueSize + i];
    }
  }
  return out;
}

test("attention matches a plain loop", () => {
  const random = new Random(1);
  for (let round = 0; round < 150; round++) {
    scope(() => {
      const [groups, shared] = [random.int(1, 2), random.pick([1, 1, 2, 3, 7])];
      const queries = random.pick([1, 1, 1, 2, 4, 13, 31, shared < 3 ? 161 : 55]);
      const keys = random.pick([1, 3, 16, 127, 128, 129, 300]);
      const [size, valueSize] = [random.pick([3, 4, 8, 20]), random.pick([1, 8, 13, 16, queries < 20 ? 256 : 4])];
      const dtype = random.pick(["float32", "float32", "float64"]);
      const cacheDtype = random.pick([dtype, dtype, "float16", "bfloat16"]);
      const query = drawFloats(random, [groups * shared, queries, size], dtype, 2);
      const [key, value] = [size, valueSize].map((last) => drawFloats(random, [groups, keys, last], cacheDtype, 2));
      const options = { causal: random.chance(), softcap: random.pick([undefined, undefined, 1.5]) };
      const { values, tensor: floats } = drawFloats(random, [queries, keys], "float32", 8);
      const [mask, bias] = random.pick([
        [],
        [floats, (at) => values[at]],
        [floats.gt(6), (at) => (values[at] > 6 ? 0 : -Infinity)],
      ]);
      // The filled part of a longer cache, which is stored by position and then by head.
      const cached = (x) => x.transpose(0, 1).pad([0, 0, 0, 0, 0, 5], { value: NaN }).slice(0, 0, keys).transpose(0, 1);
      const lay = random.pick([(x) => x, cached]);
      const result = attention(query.tensor, lay(key.tensor), lay(value.tensor), { ...options, mask });
      const label = JSON.stringify([round, query.shape, value.shape, dtype, cacheDtype, options]);
      assertValues(result, reference(query, key, value, { ...options, bias }), label, toleranceOf(dtype));
    });
  }
});

test("attention holds neither the scores nor a copy of a float16 cache", () => {
  scope(() => {
    const cache = ones([1, 1, 64], { dtype: "float16" }).expand([1, 2 ** 20, 64]);
    const [rows, before] = [ones([1, 4096, 4]), memory().heapBytes];
    assertValues(attention(zeros([2, 1, 64]), cache, cache), Array(128).fill(1), "a long cache", 1e-6);
    assertValues(attention(rows, rows, rows), Array(4096 * 4).fill(1), "many queries", 1e-6);
    assert.ok(memory().heapBytes - before < 32 << 20);
  });
});

test("attention takes a mask of the lowest float as PyTorch does, and refuses an integer one", () => {
  scope(() => {
    const [query, value] = [ones([1, 4]), tensor([[1], [3]])];
    const mask = tensor([-3.4028234e38, -3.4028234e38]);
    assert.equal(attention(query, ones([2, 4]), value, { mask }).item(), 2);
    assert.throws(() => attention(query, ones([2, 4]), value, { mask: mask.to("int32") }), { code: "dtype" });
  });
});

test("rope takes far positions, and positions for each item of a batch", () => {
  const [random, positions, size] = [new Random(2), [0, 1, 70000, 5, 2 ** 31, 3], 22];
  for (const interleaved of [false, true]) {
    scope(() => {
      const x = drawFloats(random, [2, 2, 3, size]);
      const expected = x.values.slice();
      for (let row = 0; row < 12; row++) {
        for (let pair = 0; pair < size / 2; pair++) {
          const angle = positions[Math.floor(row / 6) * 3 + (row % 3)] * 500 ** ((-2 * pair) / size);
          const [a, b] = (interleaved ? [2 * pair, 2 * pair + 1] : [pair, pair + size / 2]).map(
            (at) => row * size + at,
          );
          expected[a] = x.values[a] * Math.cos(angle) - x.values[b] * Math.sin(angle);
          expected[b] = x.values[b] * Math.cos(angle) + x.values[a] * Math.sin(angle);
        }
      }
      const places = tensor(positions, { shape: [2, 1, 3], dtype: "int64" });
      assertValues(x.tensor.rope(places, { theta: 500, interleaved }), expected, `interleaved ${interleaved}`, 1e-5);
      assert.throws(() => x.tensor.rope(places.squeeze(1)), { code: "shape" });
    });
  }
});

test("rope takes a view of halves in blocks", () => {
  const [length, size] = [151, 12];
  scope(() => {
    const x = drawFloats(new Random(3), [5, length, size], "float16");
    const expected = x.values.map((value, at) => {
      const angle = (Math.floor(at / size) % length) * 10000 ** ((-2 * (at % (size / 2))) / size);
      const partner = at % size < size / 2 ? -x.values[at + size / 2] : x.values[at - size / 2];
      return value * Math.cos(angle) + partner * Math.sin(angle);
    });
    assertValues(LAYOUTS.columns(x.tensor).rope([...Array(length).keys()]), expected, "rope", toleranceOf("float16"));
  });
});

test("attention with heads of size 0 averages the values that it may see", () => {
  scope(() => {
    const values = tensor([[2], [4], [9]]);
    assert.deepEqual(attention(ones([2, 0]), ones([3, 0]), values, { causal: true }).toArray(), [[3], [5]]);
  });
});
