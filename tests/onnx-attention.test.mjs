// ONNX's attention operators against plain loops.
import assert from "node:assert/strict";
import { test } from "node:test";
import { Random } from "./oracle/random.mjs";
import { assertNear, at, express, noise, runAndProfile, sum, tabulate, typesOf } from "./support/expressions.mjs";
import { float } from "./support/onnx.mjs";
import { Tensor } from "./support/onnx-session.mjs";

const byHead = (x, heads) => {
  const size = x.dims[2] / heads;
  return tabulate([x.dims[0], heads, x.dims[1], size], (b, h, t, i) => at(x, b, t, h * size + i));
};
const joinHeads = (x) => {
  const [batch, heads, length, size] = x.dims;
  return tabulate([batch, length, heads * size], (b, t, i) => at(x, b, Math.floor(i / size), t, i % size));
};
const after = (past, x) =>
  tabulate(x.dims.with(2, past.dims[2] + x.dims[2]), (b, h, t, i) =>
    t < past.dims[2] ? at(past, b, h, t, i) : at(x, b, h, t - past.dims[2], i),
  );

/** The result and the weights. `adjust(score, item, head, query, key)` caps and masks. */
function attend(query, key, value, adjust, sink = () => -Infinity) {
  const [[batch, heads, queries, size], [, groups, keys, valueSize]] = [query.dims, value.dims];
  const [weights, out] = [[], []];
  for (let row = 0; row < batch * heads * queries; row++) {
    const [b, h] = [Math.floor(row / queries / heads), Math.floor(row / queries) % heads];
    const first = (b * groups + Math.floor((h * groups) / heads)) * keys;
    const dot = (k) => sum(size, (i) => query.data[row * size + i] * key.data[(first + k) * size + i]);
    const scores = Array.from({ length: keys }, (_, k) => adjust(dot(k) / Math.sqrt(size), b, h, row % queries, k));
    const max = Math.max(...scores);
    const total = sum(keys, (k) => Math.exp(scores[k] - max)) + Math.exp(sink(h) - max);
    const own = scores.map((score) => (max === -Infinity ? 0 : Math.exp(score - max) / total));
    weights.push(...own);
    for (let i = 0; i < valueSize; i++) out.push(sum(keys, (k) => own[k] * value.data[(first + k) * valueSize + i]));
  }
  return [
    new Tensor("float32", out, query.dims.with(3, valueSize)),
    new Tensor("float32", weights, query.dims.with(3, keys)),
  ];
}

/** Turns the first pairs of each row by the tables' rows at `position(item, token)`. */
const rotate = (x, cos, sin, position, interleaved) =>
  tabulate(x.dims, (b, h, t, i) => {
    const pairs = cos.dims[1];
    if (i >= 2 * pairs) return at(x, b, h, t, i);
    const [pair, isFirst, gap] = interleaved ? [i >> 1, i % 2 === 0, 1] : [i % pairs, i < pairs, pairs];
    const partner = isFirst ? -at(x, b, h, t, i + gap) : at(x, b, h, t, i - gap);
    return at(x, b, h, t, i) * at(cos, position(b, t), pair) + partner * at(sin, position(b, t), pair);
  });

/** Runs one node on the feeds in their order, and gives its first `count` outputs. */
async function runNode(operator, feeds, attributes, count) {
  const inputs = Object.entries(feeds).map(([name, x]) => x && name);
  const bytes = express(typesOf(feeds), (op) => ({ ...op(operator, inputs, attributes, count) }), { opset: 27 });
  return Object.values((await runAndProfile(bytes, feeds))[0]);
}

test("Attention takes windows, padding, short masks and a past, across blocks of rows and keys", async () => {
  const random = new Random(1);
  for (let round = 0; round < 30; round++) {
    const [batch, groups, heads, size] = [random.int(1, 2), random.int(1, 2), 2, 4];
    const [queries, keys, form] = [
      random.pick([1, 3, 35]),
      random.pick([40, 270]),
      random.pick(["past", "padded", "plain"]),
    ];
    const fresh = form === "past" ? queries : keys;
    const draw = (length) => noise(random, [batch, groups, length, size]);
    const [left, right, causal] = [random.pick([-1, 0, 20]), random.pick([-1, 5]), random.int(0, 1)];
    const lengths = tabulate([batch], () => random.int(0, keys), "int64");
    const feeds = {
      query: noise(random, [batch, heads, queries, size], 3),
      key: draw(fresh),
      value: draw(fresh),
      mask: random.chance()
        ? tabulate([queries, random.pick([keys, 30])], () => random.chance(0.8), "bool")
        : undefined,
      pastKey: form === "past" ? draw(keys - fresh) : undefined,
      pastValue: form === "past" ? draw(keys - fresh) : undefined,
      lengths: form === "padded" ? lengths : undefined,
    };
    const attributes = {
      is_causal: causal,
      left_window_size: left,
      right_window_size: right,
      softcap: 1.5,
      qk_matmul_output_mode: 3,
    };
    const outputs = await runNode("Attention", feeds, attributes, random.pick([1, 4]));
    const key = feeds.pastKey ? after(feeds.pastKey, feeds.key) : feeds.key;
    const value = feeds.pastValue ? after(feeds.pastValue, feeds.value) : feeds.value;
    const [result, weights] = attend(feeds.query, key, value, (score, b, _, q, k) => {
      const length = feeds.lengths ? Number(lengths.data[b]) : keys;
      const ahead = k - q - (form === "plain" ? 0 : length - queries);
      const isInWindow = (left < 0 || -ahead <= left) && (right < 0 || ahead <= right) && !(causal && ahead > 0);
      const isAllowed = !feeds.mask || (k < feeds.mask.dims[1] && at(feeds.mask, q, k));
      return k < length && isInWindow && isAllowed ? 1.5 * Math.tanh(score / 1.5) : -Infinity;
    });
    for (const [place, output] of outputs.entries())
      assertNear(output, [result, key, value, weights][place], `round ${round}, output ${place}`);
  }
});

test("GroupQueryAttention turns, caches and attends for prompts and for steps of unequal sequences", async () => {
  const random = new Random(2);
  for (let round = 0; round < 16; round++) {
    const [batch, heads, groups, size] = [random.int(1, 2), 4, 2, 8];
    const [length, past] = round % 2 ? [1, 37] : [9, 0];
    const total = past + length;
    const last = tabulate([batch], (b) => total - 1 - 3 * b, "int32");
    const [interleaved, window] = [random.int(0, 1), random.pick([-1, 4])];
    const all = noise(random, [batch, length, (heads + 2 * groups) * size]);
    const part = (first, count) =>
      tabulate(all.dims.with(2, count * size), (b, t, i) => at(all, b, t, first * size + i));
    const [query, key, value] = [part(0, heads), part(heads, groups), part(heads + groups, groups)];
    const feeds = {
      ...(random.chance() ? { query, key, value } : { query: all, key: undefined, value: undefined }),
      pastKey: noise(random, [batch, groups, past, size]),
      pastValue: noise(random, [batch, groups, past, size]),
      last,
      total: new Tensor("int32", [total], []),
      cos: noise(random, [total, 3]),
      sin: noise(random, [total, 3]),
      positions: undefined,
      bias: noise(random, [batch, 1, length, total]),
      sinks: noise(random, [heads]),
    };
    const attributes = {
      num_heads: heads,
      kv_num_heads: groups,
      do_rotary: 1,
      rotary_interleaved: interleaved,
      local_window_size: window,
    };
    // transformers.js feeds this where a file does not give the size of a head.
    const sizeless = noise(random, [batch, groups, 0, 0]);
    const fed = round % 4 === 2 ? { ...feeds, pastKey: sizeless, pastValue: sizeless } : feeds;
    const outputs = await runNode("com.microsoft.GroupQueryAttention", fed, attributes, 3);
    const start = (b) => (past ? last.data[b] : 0);
    const turned = (x) => rotate(x, feeds.cos, feeds.sin, (b, t) => start(b) + t, interleaved);
    const cached = (old, x) =>
      tabulate(old.dims.with(2, total), (b, h, t, i) => {
        if (t < start(b)) return at(old, b, h, t, i);
        return t < start(b) + length ? at(x, b, h, t - start(b), i) : 0;
      });
    const [keys, values] = [
      cached(feeds.pastKey, turned(byHead(key, groups))),
      cached(feeds.pastValue, byHead(value, groups)),
    ];
    const adjust = (score, b, h, q, k) => {
      const behind = start(b) + q - k;
      return behind >= 0 && (window < 0 || behind < window) && k <= last.data[b]
        ? score + at(feeds.bias, b, h, q, k)
        : -Infinity;
    };
    const [result] = attend(turned(byHead(query, heads)), keys, values, adjust, (h) => feeds.sinks.data[h]);
    for (const [place, wanted] of [joinHeads(result), keys, values].entries())
      assertNear(outputs[place], wanted, `round ${round}, output ${place}`);
  }
});

test("MultiHeadAttention and com.microsoft's Attention add biases, and penalize padding", async () => {
  const [random, heads, width] = [new Random(3), 2, 8];
  const [x, weight, bias] = [noise(random, [2, 3, 5]), noise(random, [5, 3 * width]), noise(random, [3 * width])];
  const [past, ends] = [noise(random, [2, 2, heads, 4, width / heads]), new Tensor("int32", [7, 2])];
  const product = (part, shift) =>
    tabulate([2, 3, width], (b, t, i) => {
      const column = part * width + i;
      return sum(5, (k) => at(x, b, t, k) * at(weight, k, column)) + shift * bias.data[column];
    });
  const [pastKey, pastValue] = [0, 1].map((part) => tabulate(past.dims.slice(1), (...rest) => at(past, part, ...rest)));
  const [query, key, value] = [0, 1, 2].map((part) => byHead(product(part, 1), heads));
  const cache = [after(pastKey, key), after(pastValue, value)];
  const adjust = (score, b, _, q, k) => (k > 4 + q ? -Infinity : score - (k < ends.data[b] ? 0 : 2));
  const result = joinHeads(attend(query, ...cache, adjust)[0]);
  const attributes = { num_heads: heads, unidirectional: 1, mask_filter_value: float(-2) };

  const mask = tabulate([2, 7], (b, k) => Number(k < ends.data[b]), "int32");
  const feeds = {
    q: product(0, 0),
    k: product(1, 0),
    v: product(2, 0),
    bias,
    mask,
    none: undefined,
    pastKey,
    pastValue,
  };
  const separate = await runNode("com.microsoft.MultiHeadAttention", feeds, attributes, 3);
  for (const [place, wanted] of [result, ...cache].entries()) assertNear(separate[place], wanted, `output ${place}`);
  const merged = await runNode("com.microsoft.Attention", { x, weight, bias, ends, past }, attributes, 2);
  assertNear(merged[0], result, "the result");
  assertNear(
    merged[1],
    tabulate([2, ...cache[0].dims], (part, ...rest) => at(cache[part], ...rest)),
    "the cache",
  );
});

test("both RotaryEmbedding operators turn a part of each head", async () => {
  const random = new Random(4);
  const [x, cos, sin] = [noise(random, [2, 3, 28]), noise(random, [9, 5]), noise(random, [9, 5])];
  const ids = tabulate([2, 3], () => random.int(0, 8), "int64");
  for (const interleaved of [0, 1]) {
    const attributes = { interleaved, num_heads: 2, rotary_embedding_dim: 10 };
    const wanted = (position) => joinHeads(rotate(byHead(x, 2), cos, sin, position, interleaved));
    const [standard] = await runNode("RotaryEmbedding", { x, cos, sin, ids }, attributes, 1);
    assertNear(
      standard,
      wanted((b, t) => Number(at(ids, b, t))),
      "given positions",
    );
    const counted = (first) =>
      runNode("com.microsoft.RotaryEmbedding", { x, first: new Tensor("int64", [first]), cos, sin }, attributes, 1);
    assertNear(
      (await counted(6))[0],
      wanted((_, t) => 6 + t),
      "counted positions",
    );
    await assert.rejects(counted(7), { code: "index" });
  }
});

test("TensorScatter wraps only in its circular mode", async () => {
  const feeds = {
    cache: tabulate([2, 3, 1], () => 0),
    update: new Tensor("float32", [1, 2, 3, 4], [2, 2, 1]),
    starts: new Tensor("int64", [0, 5]),
  };
  assert.deepEqual([...(await runNode("TensorScatter", feeds, { mode: "circular" }, 1))[0].data], [1, 2, 0, 4, 0, 3]);
  await assert.rejects(runNode("TensorScatter", feeds, {}, 1), { code: "index" });
});

test("LinearAttention follows the gated delta rule over several strips of its state", async () => {
  const [random, length, size, width] = [new Random(5), 4, 5, 37];
  const feeds = {
    query: noise(random, [1, length, 4 * size]),
    key: noise(random, [1, length, 2 * size]),
    value: noise(random, [1, length, 2 * width]),
    state: noise(random, [1, 2, size, width]),
    decay: noise(random, [1, length, 2 * size]),
    beta: noise(random, [1, length, 2]),
  };
  const outputs = await runNode("LinearAttention", feeds, { q_num_heads: 4, kv_num_heads: 2 }, 2);
  const states = [feeds.state];
  for (let t = 0; t < length; t++) {
    const kept = (h, i, j) => at(states[t], 0, h, i, j) * Math.exp(at(feeds.decay, 0, t, h * size + i));
    const key = (h, i) => at(feeds.key, 0, t, h * size + i);
    const error = (h, j) => at(feeds.value, 0, t, h * width + j) - sum(size, (i) => kept(h, i, j) * key(h, i));
    states.push(
      tabulate(feeds.state.dims, (_, h, i, j) => kept(h, i, j) + key(h, i) * at(feeds.beta, 0, t, h) * error(h, j)),
    );
  }
  const read = (_, h, t, j) =>
    sum(size, (i) => at(feeds.query, 0, t, h * size + i) * at(states[t + 1], 0, h >> 1, i, j));
  assertNear(
    outputs[0],
    joinHeads(tabulate([1, 4, length, width], (...place) => read(...place) / Math.sqrt(size))),
    "the result",
  );
  assertNear(outputs[1], states[length], "the state");
});

test("CausalConvWithState goes on from its state", async () => {
  const row = (...values) => new Tensor("float32", values, [1, 1, values.length]);
  const feeds = { x: row(3, 4), weight: row(100, 10, 1), bias: undefined, state: row(1, 2) };
  const outputs = await runNode("CausalConvWithState", feeds, {}, 2);
  assert.deepEqual(
    outputs.map((output) => [...output.data]),
    [
      [123, 234],
      [3, 4],
    ],
  );
});

test("what attention cannot do is refused by name", async () => {
  const x = noise(new Random(6), [1, 1, 12]);
  const feeds = { x, key: undefined, value: undefined, pastKey: undefined, pastValue: undefined };
  const run = (last, attributes) => {
    const lengths = { last: new Tensor("int32", [last]), total: new Tensor("int32", [1]) };
    return runNode(
      "com.microsoft.GroupQueryAttention",
      { ...feeds, ...lengths },
      { num_heads: 1, kv_num_heads: 1, ...attributes },
      1,
    );
  };
  await assert.rejects(run(0, { k_quant_type: "PER_TENSOR" }), /k_quant_type/);
  await assert.rejects(run(0, { sliding_window_cache: 1 }), /sliding_window_cache/);
  await assert.rejects(run(1, {}), /seqlens_k/);
  await assert.rejects(run(0, { num_heads: 3 }), /cannot have 5 heads/);
});
