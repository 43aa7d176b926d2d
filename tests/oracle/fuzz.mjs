// Takes calls that work, spoils their arguments, and checks that each gives a right answer or a TensorError.
import assert from "node:assert/strict";
import { Input, mapLeaves, showArgument } from "./fixture.mjs";
import { anyNumber, NEVER_VALID, ODD, refuse } from "./hostile.mjs";
import { inLayout, LAYOUTS } from "./layouts.mjs";
import { Random } from "./random.mjs";
import { invoke } from "./run.mjs";

const CODES = ["dtype", "shape", "index", "value", "packing", "memory", "disposed", "format"];

/** Calls of everything that has no PyTorch cases, as `[name, ...args]`. */
function otherCalls({ tensor }) {
  const x = tensor([1, -2, 3, 4, 5, 6], { shape: [2, 3] });
  const q = x.quantize("q4s", { block: 2 });
  const floats = () => Float32Array.of(1, 2, 3, 4, 5, 6);
  const scheme = {
    block: [1, 2],
    scaleDtype: "float16",
    tensorScale: true,
    store: "u32",
    packedDim: 0,
    calibration: "absMean",
  };
  return [
    ["tensor", floats(), { shape: [3, 2], dtype: "int16" }],
    [
      "tensor",
      [
        [1, 2],
        [3, 4],
      ],
    ],
    ["tensor", { data: floats(), dims: [6], type: "float32" }],
    ["tensor", x.toObject()],
    ["fromBytes", new Uint8Array(8), { dtype: "int16", shape: [2, 2] }],
    ["rand", [2, 3], { dtype: "float16", seed: 1 }],
    ["randn", [2, 3], { seed: 1 }],
    ["randint", 0, 9, [3], { dtype: "int8", seed: 1 }],
    ["randperm", 5, { dtype: "int8", seed: 1 }],
    ["multinomial", x.abs(), 2, { replacement: false, seed: 1 }],
    ["set", x, floats()],
    ["item", tensor(1n), { bigint: true }],
    ["toArray", x, { bigint: false }],
    ...["data", "bytes", "toObject", "toString", "keep"].map((name) => [name, q]),
    ["quantize", x, "q4f", scheme],
    ["dequantize", q, "float16"],
    ["toPacked", q],
    ["fromPacked", q.toPacked()],
    ["indexSelect", q, 0, [1, 0], { packed: true }],
    ["saveSafetensors", { x, q }, {}],
    ["saveNpy", x],
  ];
}

/** Every `[holder, key]` under `holder`, at any depth. */
function slotsOf(holder) {
  return Object.entries(holder).flatMap(([key, value]) => {
    const nests = Array.isArray(value) || value?.constructor === Object;
    return [[holder, key], ...(nests ? slotsOf(value) : [])];
  });
}

/**
 * Each spoils `args`, and gives a description and what must follow: "error", "same" (the unspoilt call's answer),
 * "same or error", or "any" (an error, or one answer for every layout).
 */
function spoilers(library, random, args) {
  const slots = slotsOf(args);
  const replace = (table, candidates) => {
    const [[holder, key], name] = [random.pick(candidates), random.pick(Object.keys(table))];
    holder[key] = table[name](library, random);
    return `${key} = ${name}${/^(number|bigint|dtype)/.test(name) ? ` ${showArgument(holder[key])}` : ""}`;
  };
  const inner = slots.filter(([holder]) => holder !== args);
  const numeric = slots.filter(([holder, key]) => typeof holder[key] === "number");
  const getter = (name, action, verdict) => () => {
    const [holder, key] = random.pick(inner);
    const value = holder[key];
    let reads = 0;
    Object.defineProperty(holder, key, { enumerable: true, get: () => action(reads++, holder) ?? value });
    return [`${key} = a getter that ${name}`, verdict];
  };
  const tensors = slots.map(([holder, key]) => holder[key]).filter((value) => value instanceof library.Tensor);
  const forEachTensor = (action) => () => void tensors.forEach(action);
  const number = () => [replace({ number: () => anyNumber(random) }, numeric), "any"];
  return [
    () => [replace(NEVER_VALID, slots), "error"],
    () => [replace(ODD, slots), "any"],
    () => [replace(ODD, [...slots, [args, args.length]]), "any"],
    () => [`only ${args.splice(random.int(0, args.length - 1)) && args.length} arguments`, "any"],
    ...(numeric.length > 0 ? [number, number, () => [`${number()[0]}, ${number()[0]}`, "any"]] : []),
    ...(inner.length > 0
      ? [
          getter("throws", refuse, "error"),
          getter(
            "calls back in",
            forEachTensor((t) => library.scope(() => void t.clone().to("bool").data())),
            "same",
          ),
          getter("makes a call that fails", () => assert.throws(() => library.zeros([1]).sum([0, 5])), "same"),
          getter(
            "disposes the tensors",
            forEachTensor((t) => t.dispose()),
            "same or error",
          ),
          getter("changes on a second read", (reads) => (reads > 0 ? 2 ** 31 : undefined), "any"),
        ]
      : []),
  ];
}

/** The result with each tensor replaced by its description. A huge one is a view, which need not fit in memory. */
function describe(library, result) {
  return mapLeaves(result, (t) => {
    if (!(t instanceof library.Tensor)) return t;
    const { dtype, shape, numel } = t;
    assert.equal(numel, shape.includes(0) ? 0 : shape.reduce((count, size) => count * size, 1));
    if (numel > 1e6) return { dtype, shape };
    const data = t.data();
    assert.equal(data.length, numel);
    return { dtype, shape, data };
  });
}

function outcomeOf(library, name, args) {
  let result;
  try {
    result = invoke(library, name, args);
  } catch (error) {
    if (!(error instanceof library.TensorError && CODES.includes(error.code))) throw error;
    assert.ok(error.op && error.message.length < 2000, `a poor error: ${error.message.slice(0, 200)}`);
    return { error };
  }
  try {
    return { result: describe(library, result) };
  } catch (error) {
    // A getter may have disposed the tensor that the call gave back.
    if (error.code !== "disposed") throw error;
    return { error };
  } finally {
    if (name === "keep") result.dispose();
  }
}

/** Float sums depend on the layout in their last bits. */
function assertAgree(got, want) {
  if (!(want instanceof Float32Array || want instanceof Float64Array)) {
    if (typeof want !== "object" || want === null) return assert.equal(got, want);
    assert.deepEqual(Object.keys(got), Object.keys(want));
    for (const key of Object.keys(want)) assertAgree(got[key], want[key]);
    return;
  }
  const scale = want.reduce((most, value) => (Number.isFinite(value) ? Math.max(most, Math.abs(value)) : most), 1);
  const wrong = want.findIndex((value, i) => !Object.is(got[i], value) && !(Math.abs(got[i] - value) <= scale / 64));
  assert.equal(wrong, -1, `element ${wrong} is ${got[wrong]}, or ${want[wrong]}`);
}

function fuzzOnce(library, operators, seed, note) {
  const run = (layout, spoil) =>
    library.scope(() => {
      const random = new Random(seed);
      const entry = random.chance(0.15) ? undefined : random.pick(random.pick(operators));
      const make = (value) => (value instanceof Input ? inLayout(library, value, layout) : value);
      const [name, ...args] = entry
        ? [entry.op, ...mapLeaves(entry.args, make)]
        : mapLeaves(random.pick(otherCalls(library)), make);
      const call = `${name}(${entry ? entry.args.map(showArgument).join(", ") : "…"})`;
      const [change, verdict] = spoil ? random.pick(spoilers(library, random, args))() : [];
      if (spoil) note(`${call} with ${change}`);
      return { name, verdict, ...outcomeOf(library, name, args) };
    });

  const { name, verdict, result, error } = run("contiguous", true);
  if (verdict === "error") assert.ok(error, "it was accepted");
  else if (verdict === "same" || !error) {
    // `view` depends on the layout, and the random ones on a seed that may now be missing.
    if (verdict === "any" && (name === "view" || /^rand|multinomial/.test(name))) return false;
    const other = verdict === "any" ? run(LAYOUTS[seed % LAYOUTS.length], true) : run("contiguous", false);
    assert.equal(error?.code, other.error?.code, (error ?? other.error)?.message);
    assertAgree(result, other.result);
  }
  return error !== undefined;
}

/** Makes a spoilt call for each seed from `first` on. `cases` is what `loadCases` gives. */
export function fuzz(library, cases, { first = 0, calls, onCall }) {
  const operators = [...cases.values()].map((list) => list.filter((entry) => !entry.error));
  const summary = { refused: 0, failures: [] };
  for (let seed = first; seed < first + calls; seed++) {
    let description;
    const note = (text) => {
      description = text;
      onCall?.(seed, text);
    };
    const before = library.memory();
    try {
      summary.refused += fuzzOnce(library, operators, seed, note);
      const after = library.memory();
      assert.ok(after.tensors <= before.tensors && after.bytes <= before.bytes, "it leaked");
    } catch (error) {
      summary.failures.push(`seed ${seed}: ${description}\n    ${error}`.slice(0, 1200));
    }
  }
  return summary;
}
