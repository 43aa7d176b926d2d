// Runs the PyTorch cases against the library. It uses only what every engine has, so browsers, Deno and Bun run it too.
import { fromBase64, Input, loadCases, mapLeaves, showArgument } from "./fixture.mjs";
import { chain, inLayout, LAYOUTS } from "./layouts.mjs";
import { countOf, DTYPES, difference, valuesOf } from "./values.mjs";

const SCHEMES = [
  ["q8s"],
  ["q4s"],
  ["q4f", { block: 4, scaleDtype: "float16" }],
  ["q2s", { block: "tensor" }],
  ["q8f", { block: 8, store: "native" }],
  ["e4m3", { block: 16, packedDim: 0 }],
  ["e2m1", { store: "packedNative", scaleDtype: "ue8m0" }],
  ["q2f", { block: 16, scaleDtype: "ue4m3", tensorScale: true }],
  ["e5m2"],
  ["q8_0"],
  ["q4_0"],
  ["q5_1"],
];

class Mismatch extends Error {}

function expect(problem) {
  if (problem) throw new Mismatch(problem);
}

const sameBytes = (a, b) => a.length === b.length && a.every((byte, i) => byte === b[i]);

function snapshot(tensor) {
  const shape = [...tensor.shape];
  if (DTYPES.includes(tensor.dtype)) return new Input(tensor.dtype, shape, tensor.bytes());
  return new Input("float32", shape, new Uint8Array(tensor.data().buffer));
}

/** Calls a function of the library, or else a method or getter of the first argument. */
export function invoke(library, op, args) {
  if (Object.hasOwn(library, op)) return library[op](...args);
  const { get, value } = Object.getOwnPropertyDescriptor(library.Tensor.prototype, op);
  return (get ?? value).call(...args);
}

/** Calls the operator on the tensors that `make` gives for its inputs, and gives `{ result }` or `{ error }`. */
function attempt(library, { op, args }, make) {
  const made = [];
  try {
    const actual = mapLeaves(args, (value) => {
      if (!(value instanceof Input)) return value;
      made.push(make(value, made.length));
      return made.at(-1);
    });
    const target = op === "assign" ? actual[0] : actual.at(-1)?.out;
    const before = made.map(snapshot);
    expect(!(op in library || op in library.Tensor.prototype) && "no such operator");
    const outcome = {};
    try {
      const returned = invoke(library, op, actual);
      expect(op !== "assign" && target && returned !== target && "the result is not `out`");
      outcome.result = mapLeaves(target ?? returned, (tensor) => {
        if (typeof tensor === "boolean") return new Input("bool", [], Uint8Array.of(tensor));
        expect(!target && made.includes(tensor) && "the result is an input's handle");
        const copy = snapshot(tensor);
        if (!target) tensor.dispose();
        return copy;
      });
    } catch (error) {
      if (!(error instanceof library.TensorError)) throw error;
      expect(error.op !== op && `the error's op is ${error.op}: ${error.message}`);
      outcome.error = error;
    }
    made.forEach((tensor, i) => {
      const mayChange = tensor === target && !outcome.error;
      expect(!mayChange && !sameBytes(snapshot(tensor).bytes, before[i].bytes) && `input ${i} has changed`);
    });
    return outcome;
  } finally {
    for (const tensor of made) tensor.dispose();
  }
}

/** `want` is an Input, or an array or object of them; `bounds` has the same structure. */
function compare(got, want, bounds, widen = (bound) => bound) {
  if (!(want instanceof Input)) {
    expect(`${Object.keys(got)}` !== `${Object.keys(want)}` && `the result has the keys [${Object.keys(got)}]`);
    for (const key of Object.keys(want)) compare(got[key], want[key], bounds?.[key], widen);
    return;
  }
  const [gotKind, wantKind] = [got, want].map((t) => `${t.dtype}<${t.shape}>`);
  expect(gotKind !== wantKind && `got ${got}, want ${want}`);
  if (sameBytes(got.bytes, want.bytes)) return;
  const [gotValues, wantValues] = [got, want].map((t) => valuesOf(t.dtype, t.bytes));
  expect(difference(want.dtype, gotValues, wantValues, widen(bounds ?? {}, wantValues)));
}

function expected(want) {
  if ("data" in want) return new Input(want.dtype, want.shape, fromBase64(want.data));
  const entries = Object.entries(want).map(([key, item]) => [key, expected(item)]);
  return Array.isArray(want) ? entries.map(([, item]) => item) : Object.fromEntries(entries);
}

const showError = (error) => `a "${error.code}" error (${error.message})`;

function checkAgainstPyTorch({ want, error: codes }, wanted, { result, error }) {
  if (error)
    expect(!codes?.split("|").includes(error.code) && `${showError(error)}, want ${codes ?? showArgument(wanted)}`);
  else if (want) compare(result, wanted, want);
  else expect(`got ${showArgument(result)}, want a "${codes}" error`);
}

/** Both results may err, and on other values than those that the bound was worked out for. */
function widened({ ulps = 0, atol, quantizedAtol }) {
  const absolute = quantizedAtol ?? atol;
  return { ulps: 2 * ulps, atol: absolute && 2 * absolute };
}

function checkAgreement(library, entry, make, makePlain, widen) {
  const [got, want] = [make, makePlain].map((maker) => attempt(library, entry, maker));
  if (got.error?.code === "packing" && ["view", "cat"].includes(entry.op)) return;
  if (got.error || want.error) {
    const [gotText, wantText] = [got, want].map(({ error }) => (error ? showError(error) : "a result"));
    expect(got.error?.code !== want.error?.code && `got ${gotText}, but a plain tensor gives ${wantText}`);
  } else compare(got.result, want.result, entry.want, widen);
}

const quantizable = (input) =>
  input.dtype === "float32" &&
  input.shape.length > 0 &&
  valuesOf("float32", input.bytes).every((v) => Math.abs(v) < 1e6);

/** Yields `[label, check]` for each way in which a case is run. */
function* replays(library, entry, number) {
  const inputs = [];
  mapLeaves(entry.args, (value) => value instanceof Input && inputs.push(value));
  const wanted = entry.want && expected(entry.want);
  const plain = (input) => inLayout(library, input, "contiguous");
  const inLayouts = (choose) => () => {
    const outcome = attempt(library, entry, (input, i) => inLayout(library, input, choose(i)));
    checkAgainstPyTorch(entry, wanted, outcome);
  };
  yield ["contiguous", inLayouts(() => "contiguous")];
  // Whether `view` succeeds depends on the strides.
  if (inputs.length === 0 || entry.op === "view") return;
  // The cases of a few elements are about dtypes and arguments; one more layout each is enough.
  const isSmall = inputs.every((input) => countOf(input.shape) <= 5);
  if (!isSmall) for (const layout of LAYOUTS.slice(1)) yield [layout, inLayouts(() => layout)];
  if (isSmall || inputs.length > 1) {
    const mixed = inputs.map((_, i) => LAYOUTS[(number + i * (1 + (number % 5))) % LAYOUTS.length]);
    yield [mixed.join(", "), inLayouts((i) => mixed[i])];
  }
  if (entry.op === "assign" || entry.args.at(-1)?.out) return;

  const { shape } = inputs[0];
  if (!isSmall && countOf(shape) > 1) {
    const dim = number % shape.length;
    const expanded = [(t) => t.slice(dim, 0, 1), (t) => t.expand(shape)];
    const first = (steps) => (input, i) => chain(plain(input), i === 0 ? steps : []);
    const copied = [...expanded, (t) => plain(snapshot(t))];
    const widen = ({ ulps, atol }) => widened({ ulps, atol });
    yield [
      `input 0 expanded from its first slice of dim ${dim}`,
      () => checkAgreement(library, entry, first(expanded), first(copied), widen),
    ];
  }

  const candidates = inputs.flatMap((input, i) => (quantizable(input) ? [[i]] : []));
  if (candidates.length > 1) candidates.push(candidates.flat());
  for (const [round, chosen] of (isSmall ? candidates : [...candidates, ...candidates]).entries()) {
    const scheme = SCHEMES[(number + 5 * round) % SCHEMES.length];
    const quantize = (t) => t.quantize(...scheme);
    const changed = (steps) => (input, i) => chain(plain(input), chosen.includes(i) ? steps : []);
    const [packed, unpacked] = [changed([quantize]), changed([quantize, (t) => t.dequantize()])];
    yield [
      `inputs ${chosen} quantized as ${showArgument(scheme)}`,
      () => checkAgreement(library, entry, packed, unpacked, widened),
    ];
  }
}

/** Runs one operator's cases. Gives the number of runs, and a description of each case that failed. */
export function runCases(library, cases) {
  const failures = [];
  let runs = 0;
  for (const [number, entry] of cases.entries()) {
    let current;
    try {
      const before = library.memory();
      for (const [label, check] of replays(library, entry, number)) {
        current = label;
        check();
        runs++;
      }
      const after = library.memory();
      const leaked = after.tensors > before.tensors || after.bytes > before.bytes;
      expect(leaked && `leaked ${after.tensors - before.tensors} tensors and ${after.bytes - before.bytes} bytes`);
    } catch (error) {
      const call = `${entry.op}(${entry.args.map(showArgument).join(", ")})`;
      failures.push(`#${number} ${call}\n    ${current}: ${error instanceof Mismatch ? error.message : error}`);
    }
  }
  return { runs, failures };
}

/** The whole suite, on a library that has been started. `read` gives the bytes at a URL, and defaults to `fetch`. */
export async function runSuite(library, read) {
  const summary = { operators: 0, cases: 0, runs: 0, failures: [] };
  for (const cases of (await loadCases(read)).values()) {
    const { runs, failures } = runCases(library, cases);
    summary.operators++;
    summary.cases += cases.length;
    summary.runs += runs;
    summary.failures.push(...failures);
  }
  return summary;
}
