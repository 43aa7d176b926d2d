import { anyDtype, count, indices, one, withMore } from "./operands.mjs";

const mask = (shape) => ({ shape, dtype: "bool" });
const masked = withMore(({ shape }) => ({ mask: mask(shape) }));
const two = withMore(({ shape }) => ({ y: { shape } }));
const picked = withMore(({ shape, dim }) => ({ index: indices([shape[dim]], shape[dim]) }));
const pickedRows = withMore(({ shape }) => ({ index: indices([shape[0]], shape[0]), y: { shape } }));
const scattered = withMore(({ shape, dim }) => ({ index: indices(shape, shape[dim]), y: { shape } }));

const pixels = ({ shape, dtype }) => {
  const side = 2 * Math.ceil(Math.sqrt(count(shape) / 64));
  return { inputs: { x: { shape: [1, 16, side, side], dtype } } };
};

export const indexing = {
  maskedFill: anyDtype(masked, {
    tensorlet: ({ x, mask }) => x.maskedFill(mask, 0),
    numpy: ({ np, temp, x, mask }) => np.where(mask, temp(np.zeros_like(x)), x),
    jax: ({ np, x, mask }) => np.where(mask, 0, x),
    tfjs: ({ tf, x, mask }) => tf.where(mask, tf.zerosLike(x), x),
    ort: ({ node, x, mask }) => node("Where", [mask, 0, x]),
  }),
  where: anyDtype(
    withMore(({ shape }) => ({ mask: mask(shape), y: { shape } })),
    {
      tensorlet: ({ tl, mask, x, y }) => tl.where(mask, x, y),
      numpy: ({ np, mask, x, y }) => np.where(mask, x, y),
      jax: ({ np, mask, x, y }) => np.where(mask, x, y),
      tfjs: ({ tf, mask, x, y }) => tf.where(mask, x, y),
      ort: ({ node, mask, x, y }) => node("Where", [mask, x, y]),
    },
  ),
  maskedSelect: anyDtype(masked, {
    tensorlet: ({ x, mask }) => x.maskedSelect(mask),
    numpy: ({ np, x, mask }) => np.extract(mask, x),
    ort: ({ node, int64, x, mask }) => node("Compress", [x, node("Reshape", [mask, int64([-1])])]),
  }),
  maskedScatter: anyDtype(
    withMore(({ shape }) => ({ mask: mask(shape), y: { shape } })),
    {
      tensorlet: ({ x, mask, y }) => x.maskedScatter(mask, y),
    },
  ),
  nonzero: anyDtype(one(), {
    tensorlet: ({ x }) => x.nonzero(),
    numpy: ({ np, x }) => np.argwhere(x),
    ort: ({ node, x }) => node("Transpose", [node("NonZero", [x])]),
  }),
  indexSelect: anyDtype(picked, {
    dims: "any",
    tensorlet: ({ x, dim, index }) => x.indexSelect(dim, index),
    numpy: ({ np, x, dim, index }) => np.take(x, index, dim),
    jax: ({ np, x, dim, index }) => np.take(x, index, dim),
    tfjs: ({ tf, x, dim, index }) => tf.gather(x, index, dim),
    ort: ({ node, x, dim, index }) => node("Gather", [x, index], { axis: dim }),
  }),
  embedding: anyDtype(
    ({ shape, dtype }) => picked({ shape: [count(shape) / shape.at(-1), shape.at(-1)], dtype, dim: 0 }),
    {
      tensorlet: ({ x, index }) => x.embedding(index),
      tfjs: ({ tf, x, index }) => tf.gather(x, index),
      ort: ({ node, x, index }) => node("Gather", [x, index]),
    },
  ),
  gather: anyDtype(
    withMore(({ shape, dim }) => ({ index: indices(shape, shape[dim]) })),
    {
      dims: "any",
      tensorlet: ({ x, dim, index }) => x.gather(dim, index),
      numpy: ({ np, x, dim, index }) => np.take_along_axis(x, index, dim),
      jax: ({ np, x, dim, index }) => np.takeAlongAxis(x, index, dim),
      ort: ({ node, x, dim, index }) => node("GatherElements", [x, index], { axis: dim }),
    },
  ),
  scatter: anyDtype(scattered, {
    dims: "any",
    tensorlet: ({ x, dim, index, y }) => x.scatter(dim, index, y),
    ort: ({ node, x, dim, index, y }) => node("ScatterElements", [x, index, y], { axis: dim }),
  }),
  index: anyDtype((choice) => picked({ ...choice, dim: 0 }), {
    tensorlet: ({ x, index }) => x.index([index]),
    ort: ({ node, x, index }) => node("Gather", [x, index]),
  }),
  indexPut: anyDtype(pickedRows, {
    tensorlet: ({ x, index, y }) => x.indexPut([index], y),
    ort: ({ node, int64, x, index, y }) => node("ScatterND", [x, node("Unsqueeze", [index, int64([1])]), y]),
  }),
  assign: anyDtype(two, { plainOnly: true, tensorlet: ({ x, y }) => void x.assign([null], y) }),
};

const triangle = (name, upper) =>
  anyDtype(one(), {
    tensorlet: ({ x }) => x[name](),
    numpy: ({ np, x }) => np[name](x),
    jax: ({ np, x }) => np[name](x),
    ort: ({ node, x }) => node("Trilu", [x], { upper }),
  });

export const copies = {
  contiguous: anyDtype(({ shape, dtype }) => ({ inputs: { x: { shape, dtype, layout: "transposed" } } }), {
    tensorlet: ({ x }) => x.contiguous(),
    numpy: ({ np, x }) => np.ascontiguousarray(x),
    jax: ({ x }) => x,
    tfjs: ({ x }) => x,
    ort: ({ x }) => x,
  }),
  clone: anyDtype(one(), { tensorlet: ({ x }) => x.clone(), numpy: ({ x }) => x.copy() }),
  flip: anyDtype(one(), {
    dims: "any",
    tensorlet: ({ temp, x, dim }) => temp(x.flip([dim])).contiguous(),
    numpy: ({ np, temp, x, dim }) => np.ascontiguousarray(temp(np.flip(x, dim))),
    jax: ({ np, x, dim }) => np.flip(x, dim),
    tfjs: ({ tf, x, dim }) => tf.reverse(x, dim),
  }),
  cat: anyDtype(two, {
    dims: "any",
    tensorlet: ({ tl, x, y, dim }) => tl.cat([x, y], dim),
    numpy: ({ np, x, y, dim }) => np.concatenate([x, y], dim),
    jax: ({ np, x, y, dim }) => np.concatenate([x, y], dim),
    tfjs: ({ tf, x, y, dim }) => tf.concat([x, y], dim),
    ort: ({ node, x, y, dim }) => node("Concat", [x, y], { axis: dim }),
  }),
  stack: anyDtype(two, {
    dims: "any",
    tensorlet: ({ tl, x, y, dim }) => tl.stack([x, y], dim),
    numpy: ({ np, x, y, dim }) => np.stack([x, y], dim),
    jax: ({ np, x, y, dim }) => np.stack([x, y], dim),
    tfjs: ({ tf, x, y, dim }) => tf.stack([x, y], dim),
  }),
  roll: anyDtype(one(), {
    dims: "any",
    tensorlet: ({ x, dim }) => x.roll([3], [dim]),
    numpy: ({ np, x, dim }) => np.roll(x, 3, dim),
    jax: ({ np, x, dim }) => np.roll(x, 3, dim),
  }),
  repeat: anyDtype(
    withMore(({ shape, dim }) => ({ params: { counts: shape.map((_, i) => (i === dim ? 2 : 1)) } })),
    {
      dims: "any",
      tensorlet: ({ x, counts }) => x.repeat(counts),
      numpy: ({ np, x, counts }) => np.tile(x, counts),
      jax: ({ np, x, counts }) => np.tile(x, counts),
      tfjs: ({ tf, x, counts }) => tf.tile(x, counts),
      ort: ({ node, int64, x, counts }) => node("Tile", [x, int64(counts)]),
    },
  ),
  repeatInterleave: anyDtype(one(), {
    dims: "any",
    tensorlet: ({ x, dim }) => x.repeatInterleave(2, dim),
    numpy: ({ np, x, dim }) => np.repeat(x, 2, dim),
    jax: ({ np, x, dim }) => np.repeat(x, 2, dim),
  }),
  tril: triangle("tril", 0),
  triu: triangle("triu", 1),
  pad: anyDtype(
    withMore(({ shape }) => ({ params: { pairs: shape.map(() => [1, 1]), widths: shape.flatMap(() => [1, 1]) } })),
    {
      tensorlet: ({ x, widths }) => x.pad(widths),
      numpy: ({ np, x }) => np.pad(x, 1),
      jax: ({ np, x }) => np.pad(x, 1),
      tfjs: ({ tf, x, pairs }) => tf.pad(x, pairs),
      ort: ({ node, int64, x, widths }) => node("Pad", [x, int64(widths)]),
    },
  ),
  pixelShuffle: anyDtype(pixels, {
    tensorlet: ({ x }) => x.pixelShuffle(2),
    ort: ({ node, x }) => node("DepthToSpace", [x], { blocksize: 2, mode: "CRD" }),
  }),
  pixelUnshuffle: anyDtype(pixels, { tensorlet: ({ x }) => x.pixelUnshuffle(2) }),
};

// Only numpy-ts has views to compare with. Most layouts would turn these into copies.
const view = (tensorlet, numpy) => anyDtype(one(), { plainOnly: true, tensorlet, ...(numpy && { numpy }) });

export const views = {
  reshape: view(
    ({ x }) => x.reshape([-1]),
    ({ x }) => x.reshape(-1),
  ),
  view: view(
    ({ x }) => x.view([-1]),
    ({ x }) => x.reshape(-1),
  ),
  flatten: view(
    ({ x }) => x.flatten(),
    ({ x }) => x.ravel(),
  ),
  squeeze: view(
    ({ x }) => x.squeeze(),
    ({ x }) => x.squeeze(),
  ),
  unsqueeze: view(
    ({ x }) => x.unsqueeze(0),
    ({ x }) => x.expand_dims(0),
  ),
  transpose: view(
    ({ x }) => x.transpose(0, 1),
    ({ x }) => x.swapaxes(0, 1),
  ),
  permute: view(
    ({ x, shape }) => x.permute([...shape.keys()].reverse()),
    ({ x }) => x.transpose(),
  ),
  expand: view(
    ({ x, shape }) => x.expand([2, ...shape]),
    ({ np, x, shape }) => np.broadcast_to(x, [2, ...shape]),
  ),
  slice: view(
    ({ x }) => x.slice(0, 1),
    ({ x }) => x.slice("1:"),
  ),
  select: view(
    ({ x }) => x.select(0, 1),
    ({ x }) => x.slice("1"),
  ),
  at: view(
    ({ x }) => x.at(1, [0, null, 2]),
    ({ x }) => x.slice("1", "0::2"),
  ),
  T: view(
    ({ x }) => x.T,
    ({ x }) => x.T,
  ),
  mT: view(
    ({ x }) => x.mT,
    ({ np, x }) => np.matrix_transpose(x),
  ),
  unfold: view(({ x }) => x.unfold(0, 2, 2)),
  diagonal: view(
    ({ x }) => x.diagonal(),
    ({ np, x }) => np.diagonal(x),
  ),
  split: view(
    ({ x, shape }) => x.split([1, shape[0] - 1]),
    ({ np, x }) => np.split(x, [1]),
  ),
  chunk: view(
    ({ x }) => x.chunk(2),
    ({ np, x }) => np.array_split(x, 2),
  ),
  unbind: view(
    ({ x }) => x.unbind(),
    ({ np, x }) => np.unstack(x),
  ),
};
