import { count, one, withMore } from "./operands.mjs";

/**
 * Two dims give one matrix, whose side is chosen so that the work grows as the count of values does. Three give a batch
 * of small ones. `form` names a change to the values in page/values.mjs.
 */
const matrices =
  (workPerValue, form, rowsPerColumn = 1) =>
  ({ shape, dtype }) => {
    const values = count(shape);
    const most = shape.length > 2 ? Math.min(shape.at(-1), 24) : Math.cbrt(values * workPerValue);
    const side = Math.round(Math.min(most, Math.sqrt(values)));
    const batch = shape.length > 2 ? [Math.ceil(values / side ** 2)] : [];
    return { inputs: { x: { shape: [...batch, side * rowsPerColumn, side], dtype, form } } };
  };

const systems = (left) => (choice) => {
  const { x } = left(choice).inputs;
  return { inputs: { x, y: { shape: x.shape.with(-1, Math.ceil(x.shape.at(-1) / 4)), dtype: x.dtype } } };
};

const matrixOperator = (operands, calls) => ({
  dtypes: "float",
  operands,
  // A matrix of one repeated row is singular.
  layouts: ["transposed", "sliced", "strided"],
  moreShapes: [
    [2048, 4, 4],
    [128, 16, 16],
    [32, 32],
  ],
  ...calls,
});

/** Entries for an operator that all three libraries name alike. `first` puts the part that they agree on first. */
const namedAlike = (name, first = (result) => result) => ({
  tensorlet: ({ x, y }) => first(x[name](y)),
  numpy: ({ np, x, y }) => first(np.linalg[name](x, y)),
  jax: ({ np, x, y }) => first(y ? np.linalg[name](x, y) : np.linalg[name](x)),
});

const definite = matrices(128, "definite");
const reversed = (parts) => Object.values(parts).reverse();

const decompositions = {
  solve: matrixOperator(systems(definite), { ...namedAlike("solve"), jaxIsEager: true }),
  inv: matrixOperator(definite, { ...namedAlike("inv"), jaxIsEager: true }),
  det: matrixOperator(definite, { ...namedAlike("det"), ort: ({ node, x }) => node("Det", [x]) }),
  slogdet: matrixOperator(matrices(128), namedAlike("slogdet", reversed)),
  cholesky: matrixOperator(definite, namedAlike("cholesky")),
  pinv: matrixOperator(matrices(4, undefined, 2), {
    tensorlet: ({ x }) => x.pinv(),
    numpy: ({ np, x }) => np.linalg.pinv(x),
  }),
  lstsq: matrixOperator(systems(matrices(4, undefined, 2)), { ...namedAlike("lstsq"), jaxIsEager: true }),
  // Libraries choose the signs of r's rows differently.
  qr: matrixOperator(matrices(16), {
    tensorlet({ x }) {
      const { q, r } = x.qr();
      return [r.abs(), q, r];
    },
    numpy({ np, x }) {
      const { q, r } = np.linalg.qr(x);
      return [np.abs(r), q, r];
    },
    tfjs: ({ tf, x }) => tf.abs(tf.linalg.qr(x)[1]),
  }),
  eigh: matrixOperator(matrices(8, "symmetric"), namedAlike("eigh")),
  svd: matrixOperator(matrices(8), {
    tensorlet({ x }) {
      const { u, s, vh } = x.svd();
      return [s, u, vh];
    },
    numpy({ np, x }) {
      const { u, s, vt } = np.linalg.svd(x, false);
      return [s, u, vt];
    },
    jax({ np, x }) {
      const [u, s, vh] = np.linalg.svd(x, { fullMatrices: false });
      return [s, u, vh];
    },
  }),
};

const complexArrays = new WeakMap();

/** numpy-ts has a complex dtype, so it gets its operand in that form, made once. */
function complexArray(np, real, imag) {
  if (!complexArrays.has(real)) {
    const array = np.zeros(real.shape, real.dtype === "float64" ? "complex128" : "complex64");
    for (const [part, values] of [real, imag].entries()) {
      const copy = values.astype("float64");
      for (let i = 0; i < copy.size; i++) array.data[2 * i + part] = copy.data[i];
      copy.dispose();
    }
    complexArrays.set(real, array);
  }
  return complexArrays.get(real);
}

const realParts = ({ node, int64 }, pairs) => node("Gather", [pairs, int64([0], [])], { axis: -1 });

// Libraries lay complex values out differently, so only the real parts are compared.
const complexTransform = (name) => ({
  dtypes: "float",
  dims: "any",
  operands: withMore(({ shape }) => ({ y: { shape } })),
  tensorlet: ({ tl, x, y, dim }) => tl[name]({ real: x, imag: y }, dim),
  numpy: ({ np, temp, x, y, dim }) => np.real(temp(np.fft[name](complexArray(np, x, y), undefined, dim))),
  jax: ({ np, x, y, dim }) => Object.values(np.fft[name]({ real: x, imag: y }, dim)),
  ort(context) {
    const { node, int64, x, y, dim } = context;
    const pairs = node(
      "Concat",
      [x, y].map((part) => node("Unsqueeze", [part, int64([-1])])),
      { axis: -1 },
    );
    return realParts(context, node("DFT", [pairs, "", int64([dim], [])], { inverse: Number(name === "ifft") }));
  },
});

/** Whisper's frames, where the signal is long enough. */
const framing = (values) => (values < 1600 ? { size: 8, hop: 2 } : { size: 400, hop: 160 });
const windowOf = ({ size }, dtype) => ({ shape: [size], dtype, values: "positive", weight: true });

const signals = {
  fft: complexTransform("fft"),
  ifft: complexTransform("ifft"),
  stft: {
    dtypes: "float",
    operands({ shape, dtype }) {
      const params = framing(count(shape));
      return { inputs: { x: { shape: [1, count(shape)], dtype }, window: windowOf(params, dtype) }, params };
    },
    tensorlet: ({ x, window, size, hop }) => x.stft(size, { hop, window, center: false }),
    ort(context) {
      const { node, int64, x, window, hop } = context;
      const spectra = node("STFT", [node("Unsqueeze", [x, int64([-1])]), int64([hop], []), window]);
      return node("Transpose", [realParts(context, spectra)], { perm: [0, 2, 1] });
    },
  },
  istft: {
    dtypes: "float",
    operands({ shape, dtype }) {
      const params = framing(count(shape));
      const bins = params.size / 2 + 1;
      const part = { shape: [bins, Math.ceil(count(shape) / bins)], dtype };
      return { inputs: { x: part, y: part, window: windowOf(params, dtype) }, params };
    },
    tensorlet: ({ tl, x, y, window, size, hop }) => tl.istft({ real: x, imag: y }, size, { hop, window }),
  },
  hannWindow: {
    dtypes: "float32",
    plainOnly: true,
    operands: one(),
    tensorlet: ({ tl, shape }) => tl.hannWindow(count(shape), { periodic: false }),
    jax: ({ np, shape }) => np.hann(count(shape)),
    ort: ({ node, x }) => node("HannWindow", [node("Size", [x])], { periodic: 0 }),
  },
};

const detection = {
  deformConv2d: {
    dtypes: "float",
    operands({ shape, dtype }) {
      const channels = count(shape) < 4096 ? 2 : 32;
      const side = Math.round(Math.sqrt(count(shape) / channels / 2));
      const image = (depth) => ({ shape: [1, depth, side, side], dtype });
      const w = { shape: [channels, channels, 3, 3], dtype, weight: true };
      return { inputs: { x: image(channels), w, offset: image(18) } };
    },
    tensorlet: ({ x, w, offset }) => x.deformConv2d(w, offset, { padding: 1 }),
    ort: ({ node, x, w, offset }) => node("DeformConv", [x, w, offset], { pads: [1, 1, 1, 1] }),
  },
  nms: {
    dtypes: "float32",
    plainOnly: true,
    operands({ shape, dtype }) {
      const boxes = Math.round(4 * Math.sqrt(count(shape)));
      return {
        inputs: { x: { shape: [boxes, 4], dtype, form: "boxes" }, y: { shape: [boxes], dtype } },
        params: { boxes },
      };
    },
    tensorlet: ({ tl, x, y }) => tl.nms(x, y, 0.5),
    tfjs: ({ tf, x, y, boxes }) => tf.image.nonMaxSuppression(x, y, boxes, 0.5),
    ort({ node, int64, x, y, boxes }) {
      const batched = [node("Unsqueeze", [x, int64([0])]), node("Unsqueeze", [y, int64([0, 1])])];
      return node("Gather", [node("NonMaxSuppression", [...batched, int64([boxes]), 0.5]), int64([2], [])], {
        axis: 1,
      });
    },
  },
};

export const linearAlgebra = { ...decompositions, ...signals, ...detection };
