import { anyDtype, count, indices, one, withMore } from "./operands.mjs";

const side = (shape) => Math.round(Math.sqrt(count(shape)));
const twoLists = ({ shape, dtype }) => ({
  inputs: { x: { shape: [side(shape)], dtype }, y: { shape: [side(shape)], dtype } },
});

/** NumPy's median of an even count is a mean, and PyTorch's an element. */
const oddSizes = ({ shape, ...choice }) => one()({ ...choice, shape: shape.map((size) => size | 1) });

const BINS = 64;
const CLASSES = 100;

const summaries = {
  median: {
    dtypes: "number",
    operands: oddSizes,
    dims: "anyOrAll",
    tensorlet: ({ x, dim }) => x.median(dim),
    numpy: ({ np, x, dim }) => np.median(x, dim),
  },
  quantile: {
    dtypes: "number",
    operands: one(),
    dims: "anyOrAll",
    tensorlet: ({ x, dim }) => x.quantile(0.9, dim),
    numpy: ({ np, x, dim }) => np.quantile(x, 0.9, dim),
  },
  diff: {
    dtypes: "number",
    operands: one(),
    dims: "any",
    tensorlet: ({ x, dim }) => x.diff(dim),
    numpy: ({ np, x, dim }) => np.diff(x, 1, dim),
    jax: ({ np, x, dim }) => np.diff(x, 1, dim),
  },
  cov: {
    dtypes: "float",
    operands({ shape, dtype }) {
      const variables = Math.min(shape[0], 256);
      return { inputs: { x: { shape: [variables, Math.ceil(count(shape) / variables)], dtype } } };
    },
    tensorlet: ({ x }) => x.cov(),
    numpy: ({ np, x }) => np.cov(x),
    jax: ({ np, x }) => np.cov(x),
  },
  // TensorFlow.js neither sorts the values nor counts them.
  unique: anyDtype(one(), {
    tensorlet: ({ x }) => x.unique(),
    numpy: ({ np, x }) => Object.values(np.unique(x, false, true, true)).filter(Boolean),
    ort: ({ node, x }) => node("Unique", [x], {}, { outputs: 4 }),
  }),
  bincount: {
    dtypes: "integer",
    plainOnly: true,
    operands: ({ shape, dtype }) => ({ inputs: { x: { shape: [count(shape)], dtype, values: [0, CLASSES] } } }),
    tensorlet: ({ x }) => x.bincount({ minlength: CLASSES }),
    numpy: ({ np, x }) => np.bincount(x, undefined, CLASSES),
    tfjs: ({ tf, x }) => tf.bincount(x, tf.zeros([0], "int32"), CLASSES),
  },
  histogram: {
    dtypes: "number",
    operands: one(),
    tensorlet: ({ x }) => x.histogram(BINS),
    numpy: ({ np, x }) => np.histogram(x, BINS),
  },
  searchsorted: {
    dtypes: "number",
    operands: withMore(({ shape }) => ({ table: { shape: [side(shape)], sorted: true } })),
    tensorlet: ({ x, table }) => table.searchsorted(x),
    numpy: ({ np, x, table }) => np.searchsorted(table, x),
    tfjs: ({ tf, x, table }) => tf.searchSorted(table, tf.reshape(x, [-1])),
  },
};

// A tensor is compared with itself, which keeps an early exit from answering at once.
const closeness = {
  isclose: {
    dtypes: "float",
    operands: withMore(({ shape }) => ({ y: { shape } })),
    tensorlet: ({ x, y }) => x.isclose(y, { atol: 0.5, rtol: 0 }),
    numpy: ({ np, x, y }) => np.isclose(x, y, 0, 0.5),
  },
  allclose: {
    dtypes: "float",
    operands: one(),
    tensorlet: ({ x }) => x.allclose(x),
    numpy: ({ np, x }) => np.allclose(x, x),
  },
  equal: anyDtype(one(), {
    tensorlet: ({ x }) => x.equal(x),
    numpy: ({ np, x }) => np.array_equal(x, x),
    jax: ({ np, x }) => np.arrayEqual(x.ref, x),
    tfjs: ({ tf, x }) => tf.all(tf.equal(x, x)),
  }),
  nanToNum: {
    dtypes: "float",
    operands: one(),
    tensorlet: ({ x }) => x.nanToNum(),
    numpy: ({ np, x }) => np.nan_to_num(x),
    jax: ({ np, x }) => np.nanToNum(x),
  },
};

// jax-js gives a view of one value, and writes nothing.
const like = (name, numpy, ...value) =>
  anyDtype(one(), {
    plainOnly: true,
    tensorlet: ({ tl, x }) => tl[name](x, ...value),
    numpy: ({ np, x }) => np[numpy](x, ...value),
    ...(value.length === 0 && { tfjs: ({ tf, x }) => tf[name](x) }),
  });

const made = {
  zerosLike: like("zerosLike", "zeros_like"),
  onesLike: like("onesLike", "ones_like"),
  fullLike: like("fullLike", "full_like", 1),
  // The peers write their grids out, so these are too.
  meshgrid: anyDtype(twoLists, {
    plainOnly: true,
    tensorlet: ({ tl, temp, x, y }) => tl.meshgrid([x, y]).map((grid) => temp(grid).contiguous()),
    numpy: ({ np, x, y }) => np.meshgrid(x, y, { indexing: "ij" }),
    jax: ({ np, x, y }) => np.meshgrid([x, y], { indexing: "ij" }),
  }),
  oneHot: {
    dtypes: "integer",
    plainOnly: true,
    operands: ({ shape, dtype }) => ({
      inputs: { x: { shape: [Math.ceil(count(shape) / CLASSES)], dtype, values: [0, CLASSES] } },
    }),
    tensorlet: ({ x }) => x.oneHot(CLASSES, { dtype: "float32" }),
    jax: ({ nn, x }) => nn.oneHot(x, CLASSES),
    tfjs: ({ tf, x }) => tf.oneHot(x, CLASSES),
    ort: ({ node, int64, constant, x }) =>
      node("OneHot", [node("Cast", [x], { to: 7 }), int64([CLASSES]), constant(Float32Array.of(0, 1), "float32")]),
  },
  // Random answers cannot be compared, so tensorlet gives none.
  randperm: {
    dtypes: "integer",
    plainOnly: true,
    operands: ({ shape }) => ({ inputs: {}, params: { length: count(shape) } }),
    tensorlet: ({ tl, temp, length }) => void temp(tl.randperm(length)),
    numpy: ({ np, temp, length }) => void temp(np.random.permutation(length)),
  },
  multinomial: {
    dtypes: "float",
    operands: ({ shape, dtype }) => ({
      inputs: { x: { shape: [count(shape) / shape.at(-1), shape.at(-1)], dtype, values: "positive" } },
    }),
    tensorlet: ({ temp, x }) => void temp(x.multinomial(16, { replacement: true })),
    // It takes logits, so its time includes a softmax.
    tfjs: ({ tf, x }) => tf.multinomial(x, 16),
  },
};

const products = {
  einsum: {
    dtypes: "number",
    operands({ shape, dtype }) {
      const length = Math.min(side(shape), 128);
      const operand = { shape: [Math.ceil(count(shape) / length ** 2), length, length], dtype };
      return { inputs: { x: operand, y: operand } };
    },
    tensorlet: ({ tl, x, y }) => tl.einsum("bid,bjd->bij", [x, y]),
    numpy: ({ np, x, y }) => np.einsum("bid,bjd->bij", x, y),
    jax: ({ np, x, y }) => np.einsum("bid,bjd->bij", x, y),
    ort: ({ node, x, y }) => node("Einsum", [x, y], { equation: "bid,bjd->bij" }),
  },
  outer: {
    dtypes: "number",
    plainOnly: true,
    operands: twoLists,
    tensorlet: ({ x, y }) => x.outer(y),
    numpy: ({ np, x, y }) => np.outer(x, y),
    jax: ({ np, x, y }) => np.outer(x, y),
    tfjs: ({ tf, x, y }) => tf.outerProduct(x, y),
    ort: ({ node, x, y }) => node("Einsum", [x, y], { equation: "i,j->ij" }),
  },
};

const summedRows = withMore(({ shape }) => ({
  index: indices(
    shape.map((size, dim) => (dim === 0 ? size : 1)),
    shape[0],
  ),
  y: { shape },
}));
const scatterElements = (node, x, index, y, axis) => node("ScatterElements", [x, index, y], { axis, reduction: "add" });

const sums = {
  "scatter, summing": {
    dtypes: "number",
    operands: withMore(({ shape, dim }) => ({ index: indices(shape, shape[dim]), y: { shape } })),
    dims: "any",
    tensorlet: ({ x, dim, index, y }) => x.scatter(dim, index, y, { reduce: "sum" }),
    ort: ({ node, x, dim, index, y }) => scatterElements(node, x, index, y, dim),
  },
  "scatter, summing rows": {
    dtypes: "number",
    operands: summedRows,
    tensorlet: ({ temp, x, shape, index, y }) => x.scatter(0, temp(index.expand(shape)), y, { reduce: "sum" }),
    ort: ({ node, int64, x, shape, index, y }) => scatterElements(node, x, node("Expand", [index, int64(shape)]), y, 0),
  },
  "indexPut, summing rows": {
    dtypes: "number",
    operands: summedRows,
    tensorlet: ({ temp, x, index, y }) => x.indexPut([temp(index.flatten())], y, { accumulate: true }),
    ort: ({ node, int64, x, index, y }) =>
      node("ScatterND", [x, node("Reshape", [index, int64([-1, 1])]), y], { reduction: "add" }),
  },
};

export const statistics = { ...summaries, ...closeness, ...made, ...products, ...sums };
