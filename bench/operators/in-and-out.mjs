import { anyDtype, count, one, withMore } from "./operands.mjs";

const created = (tensorlet, calls) => ({
  dtypes: "float",
  plainOnly: true,
  tensorlet,
  ...calls,
  operands: ({ shape, dtype }) => ({
    inputs: {},
    params: { shape, dtype, length: count(shape), side: Math.round(Math.sqrt(count(shape))) },
  }),
});

const packed = ({ shape, dtype }) => ({ inputs: { x: { shape, dtype, quantize: { dtype: "q4s" } } } });
const onHost = ({ shape, dtype }) => ({ inputs: { x: { shape, dtype, host: true } }, params: { shape, dtype } });
/** Calls that need what tensorlet itself wrote out make that once, before they are timed. */
const writtenOut = (write, read) => (context) => {
  context.written ??= write(context.x);
  return read(context);
};

export const inAndOut = {
  tensor: anyDtype(onHost, {
    plainOnly: true,
    tensorlet: ({ tl, x, shape, dtype }) => tl.tensor(x, { shape, dtype }),
  }),
  data: anyDtype(one(), { tensorlet: ({ x }) => x.data() }),
  set: anyDtype(
    withMore(({ shape }) => ({ y: { shape, host: true } })),
    { plainOnly: true, tensorlet: ({ x, y }) => void x.set(y) },
  ),
  bytes: anyDtype(one(), { givesStoredBytes: true, tensorlet: ({ x }) => x.bytes() }),
  fromBytes: anyDtype(one(), {
    plainOnly: true,
    tensorlet: writtenOut(
      (x) => [x.bytes(), x.dtype],
      ({ tl, written: [bytes, dtype] }) => tl.fromBytes(bytes, { dtype }),
    ),
  }),
  toObject: anyDtype(one(), { tensorlet: ({ x }) => x.toObject().data }),
  toArray: anyDtype(one(), { tensorlet: ({ x }) => void x.toArray(), numpy: ({ x }) => void x.toArray() }),
  toJSON: anyDtype(one(), { tensorlet: ({ x }) => void x.toJSON() }),
  toPacked: { dtypes: "float32", plainOnly: true, operands: packed, tensorlet: ({ x }) => x.toPacked().bytes },
  fromPacked: {
    dtypes: "float32",
    plainOnly: true,
    operands: packed,
    tensorlet: writtenOut(
      (x) => x.toPacked(),
      ({ tl, written }) => tl.fromPacked(written),
    ),
  },
  ones: created(({ tl, shape, dtype }) => tl.ones(shape, { dtype }), {
    numpy: ({ np, shape, dtype }) => np.ones(shape, dtype),
  }),
  eye: created(({ tl, side, dtype }) => tl.eye(side, { dtype }), {
    numpy: ({ np, side, dtype }) => np.eye(side, side, 0, dtype),
  }),

  zeros: created(({ tl, shape, dtype }) => tl.zeros(shape, { dtype }), {
    numpy: ({ np, shape, dtype }) => np.zeros(shape, dtype),
  }),
  full: created(({ tl, shape, dtype }) => tl.full(shape, 3, { dtype }), {
    numpy: ({ np, shape, dtype }) => np.full(shape, 3, dtype),
  }),
  arange: created(({ tl, length, dtype }) => tl.arange(0, length, { dtype }), {
    // Halves cannot count that far.
    dtypes: "wideFloat",
    numpy: ({ np, length, dtype }) => np.arange(0, length, 1, dtype),
  }),
  linspace: created(({ tl, length, dtype }) => tl.linspace(0, 1, length, { dtype }), {
    numpy: ({ np, length, dtype }) => np.linspace(0, 1, length, dtype),
  }),
  // Random answers cannot be compared, so the peer gives none. It draws its own dtype.
  rand: created(({ tl, shape, dtype }) => tl.rand(shape, { dtype }), {
    numpy: ({ np, temp, shape }) => void temp(np.random.rand(...shape)),
  }),
  randn: created(({ tl, shape, dtype }) => tl.randn(shape, { dtype }), {
    numpy: ({ np, temp, shape }) => void temp(np.random.randn(...shape)),
  }),
  randint: created(({ tl, shape, dtype }) => tl.randint(0, 100, shape, { dtype }), {
    dtypes: "integer",
    numpy: ({ np, temp, shape, dtype }) => void temp(np.random.randint(0, 100, shape, dtype)),
  }),
  quantize: { dtypes: "float", operands: one(), tensorlet: ({ x }) => x.quantize("q4s") },
  dequantize: {
    dtypes: "float32",
    operands: packed,
    tensorlet: ({ x }) => x.dequantize(),
  },
};

const property = (name) => anyDtype(one(), { plainOnly: true, tensorlet: ({ x }) => void x[name] });

export const properties = {
  ...Object.fromEntries(["shape", "dtype", "ndim", "numel", "nbytes"].map((name) => [name, property(name)])),
  scheme: { ...property("scheme"), dtypes: "float32", operands: packed },
  memory: { ...property(), dtypes: "float32", tensorlet: ({ tl }) => void tl.memory() },
  item: anyDtype(({ dtype }) => ({ inputs: { x: { shape: [1], dtype } } }), {
    plainOnly: true,
    tensorlet: ({ x }) => x.item(),
    numpy: ({ x }) => x.item(),
  }),
  toString: anyDtype(one(), { tensorlet: ({ x }) => void x.toString() }),
};
