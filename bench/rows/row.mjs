// A row is plain data:
//   name, group
//   operator, inputs, params   the work (see operators/)
//   target      the least ratio of the rival's time to ours; `plainTarget` replaces it on the plain SIMD128 build,
//               and `needsInt8Dot` lowers it to 60% where the CPU has no one-instruction int8 dot product
//   within      or the most microseconds allowed
//   peers       the only peers to run; by default, all that have the operator and dtype
//   variants    { peer: [changes to the work, ...] }, of which the peer's fastest counts
//   against     a rival in place of the peers: { label, library, threads, ...changes to the work }
//   limit       a loop of page/libraries/limits.mjs and its size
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
