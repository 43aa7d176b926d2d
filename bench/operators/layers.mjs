import { count, indices, one, withMore } from "./operands.mjs";

// `tfjsOrder` and `jaxOrder` permute an input beforehand into that library's own order, such as channels last.
// The result is permuted back, untimed, by the order of the first input that is not a weight.

// Products and convolutions do much work for each value, so they derive smaller sizes from the shape they are given.
const side = (shape, root, divisor = 1) => Math.max(3, Math.round((count(shape) / divisor) ** (1 / root)));
const repeated = (length, value) => Array(length).fill(value);

export const matmulOperands = (left, right, dtype = "float32") => ({
  inputs: { x: { shape: left, dtype }, y: { shape: right, dtype } },
});

export const linearOperands = (rows, inner, outputs, weight) => ({
  inputs: {
    x: { shape: [rows, inner], dtype: "float32" },
    w: { shape: [outputs, inner], dtype: "float32", weight: true, tfjsOrder: [1, 0], ...weight },
  },
});

/** `rank` spatial dims of `size`, and a kernel of 3 in each. */
export const convolutionOperands = (rank, channels, size, dtype = "float32", options = {}) => {
  const { groups = 1, outputs = channels, kernel = 3, stride = 1 } = options;
  const spatial = Array.from({ length: rank }, (_, i) => i + 2);
  return {
    inputs: {
      x: { shape: [1, channels, ...repeated(rank, size)], dtype, tfjsOrder: [0, ...spatial, 1] },
      w: {
        shape: [outputs, channels / groups, ...repeated(rank, kernel)],
        dtype,
        weight: true,
        tfjsOrder: groups === 1 ? [...spatial, 1, 0] : [...spatial, 0, 1],
      },
    },
    params: { groups, stride, padding: kernel >> 1 },
  };
};

const image =
  (rank) =>
  ({ shape, dtype }) => {
    const channels = count(shape) < 4096 ? 2 : 16;
    return convolutionOperands(rank, channels, side(shape, rank, channels * 2), dtype);
  };
const imageAlone = (rank) => (choice) => ({ inputs: { x: image(rank)(choice).inputs.x } });

function spatialOperators(rank) {
  const window = { kernel_shape: repeated(rank, 2), strides: repeated(rank, 2) };
  const pool = (name, ort) => ({
    dtypes: "float",
    operands: imageAlone(rank),
    tensorlet: ({ x }) => x[`${name}${rank}d`](2),
    ...(rank > 1 && { tfjs: ({ tf, x }) => tf[rank === 2 ? name : `${name}3d`](x, 2, 2, "valid") }),
    ort: ({ node, x }) => node(ort, [x], window),
  });
  return {
    [`conv${rank}d`]: {
      dtypes: "float",
      operands: image(rank),
      tensorlet: ({ x, w, groups, stride, padding }) => x[`conv${rank}d`](w, { stride, padding, groups }),
      jax: ({ lax, x, w, groups, stride, padding }) =>
        lax.convGeneralDilated(x, w, repeated(rank, stride), repeated(rank, [padding, padding]), {
          featureGroupCount: groups,
        }),
      tfjs: ({ tf, x, w, groups, stride, padding }) =>
        tf[groups === 1 ? `conv${rank}d` : "depthwiseConv2d"](x, w, stride, stride === 1 ? "same" : padding),
      ort: ({ node, x, w, groups, stride, padding }) =>
        node("Conv", [x, w], { pads: repeated(2 * rank, padding), strides: repeated(rank, stride), group: groups }),
    },
    [`convTranspose${rank}d`]: {
      dtypes: "float",
      operands: image(rank),
      tensorlet: ({ x, w }) => x[`convTranspose${rank}d`](w, { stride: 2 }),
      ort: ({ node, x, w }) => node("ConvTranspose", [x, w], { strides: window.strides }),
    },
    [`maxPool${rank}d`]: pool("maxPool", "MaxPool"),
    [`avgPool${rank}d`]: pool("avgPool", "AveragePool"),
    [`adaptiveAvgPool${rank}d`]: {
      dtypes: "float",
      operands: imageAlone(rank),
      tensorlet: ({ x }) => x[`adaptiveAvgPool${rank}d`](1),
      ort: ({ node, x }) => node("GlobalAveragePool", [x]),
    },
  };
}

const perChannel = (choice) => {
  const { x } = imageAlone(2)(choice).inputs;
  const vector = { shape: [x.shape[1]], dtype: choice.dtype, values: "positive", weight: true };
  return { inputs: { x, weight: vector, bias: vector, mean: vector, variance: vector } };
};

const heads = ({ shape, dtype }) => ({ shape: [1, 4, side(shape, 2, 4), 64], dtype });

export const products = {
  matmul: {
    dtypes: "number",
    operands: ({ shape, dtype }) => {
      const [rows, inner] = [count(shape) / shape.at(-1), shape.at(-1)].map((size) => Math.ceil(size / 2));
      return matmulOperands([rows, inner], [inner, Math.min(side(shape, 2, 4), 256)], dtype);
    },
    tensorlet: ({ x, y }) => x.matmul(y),
    numpy: ({ np, x, y }) => np.matmul(x, y),
    jax: ({ np, x, y }) => np.matmul(x, y),
    tfjs: ({ tf, x, y }) => tf.matMul(x, y),
    ort: ({ node, x, y }) => node("MatMul", [x, y]),
  },
  linear: {
    dtypes: "float",
    operands: ({ shape, dtype }) => {
      const { x, w } = linearOperands(Math.min(shape[0], 64), shape.at(-1), count(shape) / shape.at(-1), {
        dtype,
      }).inputs;
      // The first input is the one that a sweep lays out or quantizes.
      return { inputs: { w, x: { ...x, dtype } } };
    },
    tensorlet: ({ x, w }) => x.linear(w),
    numpy: ({ np, temp, x, w }) => np.matmul(x, temp(w.transpose())),
    jax: ({ np, x, w }) => np.matmul(x, w.transpose()),
    tfjs: ({ tf, x, w }) => tf.matMul(x, w),
    ort: ({ node, x, w }) => (w.product ? w.product(x) : node("Gemm", [x, w], { transB: 1 })),
  },
  cross: {
    dtypes: "number",
    operands: ({ shape, dtype }) =>
      withMore(({ shape }) => ({ y: { shape } }))({ shape: [Math.ceil(count(shape) / 3), 3], dtype }),
    tensorlet: ({ x, y }) => x.cross(y, 1),
    numpy: ({ np, x, y }) => np.cross(x, y),
    jax: ({ np, x, y }) => np.cross(x, y),
  },
  cdist: {
    dtypes: "float",
    operands: ({ shape, dtype }) => matmulOperands([side(shape, 2), 64], [side(shape, 2, 4), 64], dtype),
    tensorlet: ({ x, y }) => x.cdist(y),
    ort: ({ node, x, y }) => node("CDist", [x, y], { metric: "euclidean" }, { domain: "com.microsoft" }),
  },
  // Libraries lay complex values out differently, so only the real parts are compared.
  rfft: {
    dtypes: "float",
    operands: one(),
    dims: "any",
    tensorlet: ({ x, dim }) => x.rfft(dim),
    numpy: ({ np, temp, x, dim }) => np.real(temp(np.fft.rfft(x, undefined, dim))),
    jax: ({ np, x, dim }) => {
      const { real, imag } = np.fft.rfft(x, dim);
      return [real, imag];
    },
  },
  irfft: {
    dtypes: "float",
    dims: "any",
    operands: (choice) =>
      withMore(({ shape }) => ({ y: { shape } }))({
        ...choice,
        shape: choice.shape.map((size, i) => (i === choice.dim ? Math.floor(size / 2) + 1 : size)),
      }),
    tensorlet: ({ tl, x, y, dim }) => tl.irfft({ real: x, imag: y }, dim),
  },
};

export const layers = {
  ...spatialOperators(1),
  ...spatialOperators(2),
  ...spatialOperators(3),
  batchNorm: {
    dtypes: "float",
    operands: perChannel,
    tensorlet: ({ x, mean, variance, weight, bias }) => x.batchNorm(mean, variance, { weight, bias }),
    tfjs: ({ tf, x, mean, variance, weight, bias }) => tf.batchNorm(x, mean, variance, bias, weight, 1e-5),
    ort: ({ node, x, mean, variance, weight, bias }) => node("BatchNormalization", [x, weight, bias, mean, variance]),
  },
  groupNorm: {
    dtypes: "float",
    operands: perChannel,
    tensorlet: ({ x, weight, bias }) => x.groupNorm(2, { weight, bias }),
    ort: ({ node, x, weight, bias }) => node("GroupNormalization", [x, weight, bias], { num_groups: 2 }),
  },
  interpolate: {
    dtypes: "float",
    operands: imageAlone(2),
    tensorlet: ({ x }) => x.interpolate({ scaleFactor: 2, mode: "bilinear" }),
    tfjs: ({ tf, x }) => tf.image.resizeBilinear(x, [2 * x.shape[1], 2 * x.shape[2]], false, true),
    ort: ({ node, constant, x }) =>
      node("Resize", [x, "", constant(Float32Array.of(1, 1, 2, 2), "float32")], { mode: "linear" }),
  },
  gridSample: {
    dtypes: "float",
    operands: (choice) => {
      const { x } = imageAlone(2)(choice).inputs;
      return { inputs: { x, grid: { shape: [1, ...x.shape.slice(2), 2], dtype: x.dtype, values: [-1, 1] } } };
    },
    tensorlet: ({ x, grid }) => x.gridSample(grid),
    ort: ({ node, x, grid }) => node("GridSample", [x, grid]),
  },
  rope: {
    dtypes: "float",
    operands: (choice) => ({ inputs: { x: heads(choice), positions: indices([heads(choice).shape[2]], 4096) } }),
    tensorlet: ({ x, positions }) => x.rope(positions),
  },
  attention: {
    dtypes: "float",
    operands: (choice) => {
      const input = { ...heads(choice), jaxOrder: [0, 2, 1, 3] };
      return { inputs: { q: input, k: input, v: input } };
    },
    tensorlet: ({ tl, q, k, v }) => tl.attention(q, k, v),
    jax: ({ nn, q, k, v }) => nn.dotProductAttention(q, k, v),
    ort: ({ node, q, k, v }) => node("Attention", [q, k, v]),
  },
};
