// A row is plain data:
//   name, group
//   operator, inputs, params   the work (see operators/)
//   target      the least ratio of the rival's time to ours; `plainTarget` replaces it on the plain SIMD128 build,
//               and `needsInt8Dot` lowers it to 60% where the CPU has no one-instruction int8 dot product
//   within      or the most microseconds allowed
//   peers       the only peers to run; by default, all that have the operator and dtype
//   variants    { peer: [changes to the work, ...] }, of which the peer's fastest counts
//   against     a rival in place of the peers: { label, library, threads, ...changes to the work }
//   perByte     compare the times for each byte read and written
//   orAsCopies  the rival has this many times less data; the target is eased by what that costs a bare copy beyond it
//   mostMemory  the most wasm memory allowed, as a multiple of the rival's
//   ceiling     the known cause of a miss, and the time above which it has got worse (see ceilings.mjs)
//   brief       time with a fine timer in short batches, and compare no answers
//   limit        a loop of page/libraries/limits.mjs and its size
//   threads, effort (a multiple of the usual time spent), rounds (the most turns), patience (seconds a step), tolerance, note
//   contenders  { name: URL of a page module }, for work that is no single operator (see models.mjs)
import { OPERATORS } from "../operators/index.mjs";

/** The work of an operator on its usual operands; `first` changes the first of them (its layout, say). */
export function work(operator, choice, first) {
  const { inputs, params } = OPERATORS[operator].operands({ dtype: "float32", ...choice });
  const [name] = Object.keys(inputs);
  return { operator, params, inputs: first ? { ...inputs, [name]: { ...inputs[name], ...first } } : inputs };
}

export const grouped = (group, rows) => rows.map((row) => ({ group, ...row }));

export const layoutsOf = ({ layouts = ["transposed", "sliced", "strided", "expanded"] }) => layouts;

/** The values of `dim` that tell an operator's cases apart. */
export function dimsOf({ dims }, rank) {
  const each = [...Array(dims ? rank : 0).keys()];
  return dims === "any" ? each : [...each, dims ? undefined : rank - 1];
}

/** A named row of an operator, whose first operand may have a `layout` and a packed `format`. */
export function drawnRow(operator, { layout, format, ...choice }) {
  const first = { ...(layout && { layout }), ...(format && { quantize: { dtype: format } }) };
  const drawn = work(operator, choice, layout || format ? first : undefined);
  const [input = choice] = Object.values(drawn.inputs);
  const { dtype, dim, other } = choice;
  const words = [operator, format ?? dtype, input.shape.join("x"), input.layout, other && `with a ${other}`];
  if (OPERATORS[operator].dims) words.push(dim === undefined ? "all dims" : `dim ${dim}`);
  return { name: words.filter(Boolean).join(" "), ...drawn };
}
