// Reads the crate's unoptimized LLVM IR, and prints the functions to compile as opt-level "z" does, in the form that
// LLVM's -forceattrs-csv-path takes. They are those that load models, and those that only set up a kernel's work.
import { createInterface } from "node:readline";

// In a mangled name, each module follows its length. Exports are not mangled.
const LOADING =
  /4onnx|5graph|7formats|6models|serde|hashbrown|13drop_in_place|7raw_vec|4core3fmt|8bindings(5files|3zip|7decoder|7encoder|7sampler)|^(onnx|weights|save|zip|decoder|encoder|sampler|nextToken|connect)/;
const LOOPS_AMONG_LOADING = /8sampling|7pooling|7formats4data/;
/** The layers below these, and the reading of arguments, are most of the time of a small call. */
const OPERATORS = /^_R[A-Za-z0-9_]{0,24}?Cs\w{8,12}_9tensorlet(3ops|5quant|2nn|8bindings(9operators|4data))/;
/** The loops of these go over dims, not over elements. */
const SET_UP =
  /9tensorlet(3ops(6einsum|5print|3fft7planner|4conv(7options|8geometry)|8resample(11interpolate|6resize)|5shape13pixel_shuffle)|2nn4conv|8bindings9operators)/;
/** These run for every step of a model, so their calls of small functions would show. */
const OFTEN_CALLED =
  /^_R[A-Za-z0-9_]{0,24}?Cs\w{8,12}_9tensorlet(5graph(3run|9operators8row_wise)|6models7decoder9attention|2nn(9attention|8kv_cache|6linear))/;
const VECTORS = /4simd|fearless_simd/;

/** Whether the jumps between blocks make a cycle: blocks that lead nowhere new are removed until none is left. */
function hasLoop(jumps) {
  const left = new Map(jumps);
  for (let size = Infinity; left.size < size; ) {
    size = left.size;
    for (const [block, targets] of left) if (!targets.some((target) => left.has(target))) left.delete(block);
  }
  return left.size > 0;
}

async function readFunctions(input) {
  const functions = new Map();
  let [isAlwaysInlined, current, jumps, targets] = [false];
  for await (const line of createInterface({ input })) {
    if (line.startsWith("; Function Attrs:")) {
      isAlwaysInlined = line.includes("alwaysinline");
    } else if (line.startsWith("define ")) {
      [current, jumps, targets] = [{ isAlwaysInlined, callees: [] }, new Map(), []];
      functions.set(line.match(/@"?([^"(]+)/)[1], current);
    } else if (line === "}" || line.startsWith("declare ")) {
      if (current) current.isKernel ||= hasLoop(jumps);
      [isAlwaysInlined, current] = [false];
    } else if (current && /^[^\s;]+:/.test(line)) {
      targets = [];
      jumps.set(line.slice(0, line.indexOf(":")), targets);
    } else if (current) {
      for (const [, label] of line.matchAll(/label %([^\s,]+)/g)) targets.push(label);
      for (const [, callee] of line.matchAll(/@(_R\w+)\(/g)) {
        current.callees.push(callee);
        current.isKernel ||= VECTORS.test(callee);
      }
    }
  }
  return functions;
}

const functions = await readFunctions(process.stdin);

/** What is always inlined gets its caller's settings before it is optimized, so its loops count as the caller's. */
function isKernel(own) {
  const inlined = own.callees.splice(0).map((name) => functions.get(name));
  own.isKernel ||= inlined.some((callee) => callee?.isAlwaysInlined && isKernel(callee));
  return own.isKernel;
}

for (const [name, own] of functions) {
  if (OFTEN_CALLED.test(name)) continue;
  const isSetUp = SET_UP.test(name) || (OPERATORS.test(name) && !isKernel(own));
  if (LOADING.test(name) ? !LOOPS_AMONG_LOADING.test(name) : isSetUp) console.log(`${name},minsize`);
}
