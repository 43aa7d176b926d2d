import { one, spelled, withMore } from "./operands.mjs";

const along = {
  tensorlet:
    (name) =>
    ({ x, dim }) =>
      x[name](dim),
  numpy:
    (name) =>
    ({ np, x, dim }) =>
      np[name](x, dim),
  jax:
    (name) =>
    ({ np, nn, x, dim }) =>
      (np[name] ?? nn[name])(x, dim),
  tfjs:
    (name) =>
    ({ tf, x, dim }) =>
      tf[name](x, dim),
  ort:
    (name) =>
    ({ node, x, dim }) =>
      node(name, [x], { axis: dim }),
};

const reducing = (dtypes, table) =>
  spelled(table, (values) => ({ dtypes, operands: one(values), dims: "anyOrAll" }), {
    ...along,
    ort:
      (name) =>
      ({ node, int64, x, dim }) =>
        node(name, dim === undefined ? [x] : [x, int64([dim])], { keepdims: 0 }),
  });
const alongDim = (dtypes, table, calls) =>
  spelled(table, (values) => ({ dtypes, operands: one(values), dims: "any" }), { ...along, ...calls });

const spread = (name, numpy, jax) => ({
  dtypes: "float",
  operands: one(),
  dims: "anyOrAll",
  tensorlet: along.tensorlet(name),
  numpy: ({ np, x, dim }) => np[numpy](x, dim, 1),
  jax: ({ np, x, dim }) => np[jax](x, dim, { correction: 1 }),
});

const lastDim = withMore(({ shape }) => ({
  weight: { shape: shape.slice(-1), weight: true },
  bias: { shape: shape.slice(-1), weight: true },
  params: { size: shape.slice(-1) },
}));

export const reductions = {
  ...reducing("all", "sum = = = ReduceSum"),
  ...reducing(
    "number",
    `
    prod = = = ReduceProd nearOne
    max  = = = ReduceMax
    min  = = = ReduceMin`,
  ),
  ...reducing(
    "float",
    `
    mean      = = =         ReduceMean
    logsumexp - = logSumExp ReduceLogSumExp`,
  ),
  // The values keep an early exit from answering at once.
  ...reducing(
    "bool",
    `
    any = = = - zero
    all = = = - nearOne`,
  ),
  ...alongDim(
    "number",
    `
    argmax = = argMax ArgMax
    argmin = = argMin ArgMin`,
  ),
  var: spread("var", "variance", "var_"),
  std: spread("std", "std", "std"),
  norm: {
    ...reducing("float", "norm - - - ReduceL2").norm,
    numpy: ({ np, x, dim }) => np.linalg.vector_norm(x, 2, dim),
    tfjs: ({ tf, x, dim }) => tf.norm(x, "euclidean", dim),
  },
  ...alongDim(
    "number",
    `
    cumsum  = = = CumSum
    cumprod = = = - nearOne
    cummax  - - - -
    cummin  - - - -`,
    {
      ort:
        (name) =>
        ({ node, int64, x, dim }) =>
          node(name, [x, int64([dim], [])]),
    },
  ),
  // The peers give values alone where tensorlet also gives indices.
  ...alongDim("number", "sort = = - -"),
  ...alongDim("number", "argsort = = - -"),
  topk: {
    dtypes: "number",
    operands: withMore(({ shape }) => ({ params: { k: Math.min(10, shape.at(-1)) } })),
    tensorlet: ({ x, k }) => x.topk(k, -1),
    jax: ({ lax, x, k }) => lax.topK(x, k),
    tfjs: ({ tf, x, k }) => tf.topk(x, k),
    ort: ({ node, int64, x, k }) => node("TopK", [x, int64([k])], {}, { outputs: 2 }),
  },
};

export const normalizations = {
  ...alongDim(
    "float",
    `
    softmax    - = = Softmax
    logSoftmax - = = LogSoftmax`,
  ),
  ...alongDim("float", "normalize - - - LpNormalization"),
  layerNorm: {
    dtypes: "float",
    operands: lastDim,
    tensorlet: ({ x, size, weight, bias }) => x.layerNorm(size, { weight, bias }),
    jax: ({ nn, x, weight, bias }) => nn.standardize(x, -1, { epsilon: 1e-5 }).mul(weight).add(bias),
    ort: ({ node, x, weight, bias }) => node("LayerNormalization", [x, weight, bias]),
  },
  rmsNorm: {
    dtypes: "float",
    operands: lastDim,
    tensorlet: ({ x, size, weight }) => x.rmsNorm(size, { weight, eps: 1e-5 }),
    ort: ({ node, x, weight }) => node("RMSNormalization", [x, weight]),
  },
};
