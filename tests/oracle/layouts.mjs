// The same elements under different strides. The bytes are rearranged here; the library only takes a view of them.
import { dimsOf } from "./plain.mjs";
import { countOf, widthOf } from "./values.mjs";

function rowMajorStrides(shape) {
  return shape.map((_, dim) => countOf(shape.slice(dim + 1)));
}

/** Each gives the stored shape, where the logical elements lie in it, and the views that bring them back. */
const PLANS = {
  transposed(shape) {
    const stored = shape.toReversed();
    const views = [(t) => t.permute(dimsOf(shape).reverse())];
    return { stored, strides: rowMajorStrides(stored).reverse(), offset: 0, views };
  },
  stepped(shape) {
    const last = shape.length - 1;
    const stored = shape.with(last, shape[last] * 2);
    const views = [(t) => t.slice(last, 0, stored[last], 2)];
    return { stored, strides: rowMajorStrides(stored).with(last, 2), offset: 0, views };
  },
  flipped(shape) {
    const strides = rowMajorStrides(shape).map((stride) => -stride);
    return { stored: shape, strides, offset: countOf(shape) - 1, views: [(t) => t.flip(dimsOf(shape))] };
  },
  /** Contiguous, but not at the start of its storage. */
  offset(shape) {
    const count = countOf(shape);
    const views = [(t) => t.slice(0, 3, 3 + count), (t) => t.reshape(shape)];
    return { stored: [count + 4], strides: rowMajorStrides(shape), offset: 3, views };
  },
  /** A window of a wider tensor: contiguous rows with gaps between them. */
  cropped(shape) {
    const last = shape.length - 1;
    const stored = shape.with(last, shape[last] + 3);
    return { stored, strides: rowMajorStrides(stored), offset: 1, views: [(t) => t.slice(last, 1, 1 + shape[last])] };
  },
};

export const LAYOUTS = ["contiguous", ...Object.keys(PLANS)];

function arrange({ dtype, shape, bytes }, { stored, strides, offset }) {
  const width = widthOf(dtype);
  // The gaps hold a large value of every dtype, so that reading one shows.
  const arranged = new Uint8Array(countOf(stored) * width).fill(dtype === "bool" ? 1 : 0x7b);
  const place = new Array(shape.length).fill(0);
  for (let from = 0, to = offset; from < bytes.length; from += width) {
    for (let byte = 0; byte < width; byte++) arranged[to * width + byte] = bytes[from + byte];
    for (let dim = shape.length - 1; dim >= 0; dim--) {
      to += strides[dim];
      if (++place[dim] < shape[dim]) break;
      to -= strides[dim] * shape[dim];
      place[dim] = 0;
    }
  }
  return arranged;
}

/** Applies each step to the last one's result, and disposes all but the final tensor. */
export function chain(first, steps) {
  return steps.reduce((tensor, step) => {
    try {
      return step(tensor);
    } finally {
      tensor.dispose();
    }
  }, first);
}

const arrangements = new WeakMap();

/** A tensor of `input` (`{ dtype, shape, bytes }`) in the named layout. Nothing else refers to its storage. */
export function inLayout(library, input, layout) {
  const { dtype, shape } = input;
  if (layout === "contiguous" || (shape.length === 0 && layout !== "offset")) {
    return library.fromBytes(input.bytes, { dtype, shape });
  }
  if (!arrangements.has(input)) arrangements.set(input, {});
  const known = arrangements.get(input);
  if (!known[layout]) {
    const plan = PLANS[layout](shape);
    known[layout] = { ...plan, bytes: arrange(input, plan) };
  }
  const { bytes, stored, views } = known[layout];
  return chain(library.fromBytes(bytes, { dtype, shape: stored }), views);
}
