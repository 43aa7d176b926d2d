// ONNX's recurrent layers against a plain loop.
import assert from "node:assert/strict";
import { test } from "node:test";
import { Random } from "./oracle/random.mjs";
import { assertNear, at, express, noise, runAndProfile, sum, tabulate, typesOf } from "./support/expressions.mjs";

const GATES = { RNN: 1, GRU: 3, LSTM: 4 };
const USUAL = { RNN: ["Tanh"], GRU: ["Sigmoid", "Tanh"], LSTM: ["Sigmoid", "Tanh", "Tanh"] };
const [ALPHA, BETA] = [0.25, 0.75];
const FUNCTIONS = {
  Sigmoid: (x) => 1 / (1 + Math.exp(-x)),
  Tanh: Math.tanh,
  Relu: (x) => Math.max(x, 0),
  Affine: (x) => ALPHA * x + BETA,
  LeakyRelu: (x) => (x < 0 ? ALPHA * x : x),
  ThresholdedRelu: (x) => (x > ALPHA ? x : 0),
  ScaledTanh: (x) => ALPHA * Math.tanh(BETA * x),
  HardSigmoid: (x) => Math.min(Math.max(ALPHA * x + BETA, 0), 1),
  Elu: (x) => (x < 0 ? ALPHA * Math.expm1(x) : x),
  Softsign: (x) => x / (1 + Math.abs(x)),
  Softplus: (x) => Math.log1p(Math.exp(x)),
};

/** The next state and cell of direction `d`. */
function step(kind, { w, r, bias, peepholes }, attributes, d, input, [state, cell]) {
  const size = state.length;
  const names = attributes.activations?.slice(d * USUAL[kind].length) ?? USUAL[kind];
  const clip = attributes.clip ?? Infinity;
  const [f, g] = names.map((name) => (x) => FUNCTIONS[name](Math.min(Math.max(x, -clip), clip)));
  const product = (weight, x, row, biasStart) =>
    sum(x.length, (k) => at(weight, d, row, k) * x[k]) + at(bias, d, biasStart + row);
  const ofInput = (gate, i) => product(w, input, gate * size + i, 0);
  const ofState = (gate, i, x = state) => product(r, x, gate * size + i, GATES[kind] * size);
  const both = (gate, i) => ofInput(gate, i) + ofState(gate, i);
  if (kind === "RNN") return [state.map((_, i) => f(both(0, i))), cell];
  if (kind === "GRU") {
    const reset = state.map((_, i) => f(both(1, i)));
    const scaled = state.map((h, i) => h * reset[i]);
    const candidate = (i) =>
      g(ofInput(2, i) + (attributes.linear_before_reset ? reset[i] * ofState(2, i) : ofState(2, i, scaled)));
    return [state.map((h, i) => f(both(0, i)) * h + (1 - f(both(0, i))) * candidate(i)), cell];
  }
  const gate = (number, i, c) => f(both(number, i) + (peepholes ? at(peepholes, d, number * size + i) * c : 0));
  const next = cell.map(
    (c, i) => (attributes.input_forget ? 1 - gate(0, i, c) : gate(2, i, c)) * c + gate(0, i, c) * g(both(3, i)),
  );
  return [next.map((c, i) => gate(1, i, c) * FUNCTIONS[names[2]](c)), next];
}

/** All states, the last states and the last cells, with the steps as the first dim. */
function reference(kind, weights, attributes, { x, lengths, state, cell }) {
  const [[steps, batch, inputs], [directions, , size]] = [x.dims, weights.r.dims];
  const row = (source, length, ...place) => Array.from({ length }, (_, i) => (source ? at(source, ...place, i) : 0));
  const run = (d, b) => {
    const order = [...Array(lengths?.data[b] ?? steps).keys()];
    const [all, first] = [[], [row(state, size, d, b), row(cell, size, d, b)]];
    let last = first;
    for (const t of d === 1 || attributes.direction === "reverse" ? order.reverse() : order) {
      last = step(kind, weights, attributes, d, row(x, inputs, t, b), last);
      all[t] = last[0];
    }
    return { all, last: order.length ? last : [row(undefined, size), row(undefined, size)] };
  };
  const runs = Array.from({ length: directions }, (_, d) => Array.from({ length: batch }, (_, b) => run(d, b)));
  const last = (part) => tabulate([directions, batch, size], (d, b, i) => runs[d][b].last[part][i]);
  return [tabulate([steps, directions, batch, size], (t, d, b, i) => runs[d][b].all[t]?.[i] ?? 0), last(0), last(1)];
}

const swapped = (x) => x && tabulate([x.dims[1], x.dims[0], x.dims[2]], (a, b, i) => at(x, b, a, i));

test("LSTM, GRU and RNN take every attribute and input", async () => {
  const random = new Random(1);
  for (let round = 0; round < 60; round++) {
    const [kind, direction] = [Object.keys(GATES)[round % 3], random.pick(["forward", "reverse", "bidirectional"])];
    const [steps, batch, inputs, size] = [random.int(1, 4), random.int(1, 3), random.int(1, 6), random.pick([1, 4, 7])];
    const [directions, rows] = [direction === "bidirectional" ? 2 : 1, GATES[kind] * size];
    const maybe = (value, isPossible = true) => (isPossible && random.chance() ? value : undefined);
    const weights = {
      w: noise(random, [directions, rows, inputs], 0.5),
      r: noise(random, [directions, rows, size], 0.3),
      bias: noise(random, [directions, 2 * rows], 0.5),
      peepholes: maybe(noise(random, [directions, 3 * size]), kind === "LSTM"),
    };
    const given = {
      x: noise(random, [steps, batch, inputs]),
      lengths: maybe(tabulate([batch], () => random.int(0, steps), "int32")),
      state: maybe(noise(random, [directions, batch, size])),
      cell: maybe(noise(random, [directions, batch, size]), kind === "LSTM"),
    };
    const attributes = {
      direction,
      hidden_size: size,
      layout: random.int(0, 1),
      clip: maybe(0.625),
      activations: maybe(
        Array.from({ length: directions * USUAL[kind].length }, () => random.pick(Object.keys(FUNCTIONS))),
      ),
      activation_alpha: Array(6).fill(ALPHA),
      activation_beta: Array(6).fill(BETA),
      input_forget: maybe(1, kind === "LSTM"),
      linear_before_reset: maybe(1, kind === "GRU"),
    };
    const laid = attributes.layout ? swapped : (x) => x;
    const feeds = {
      x: laid(given.x),
      lengths: given.lengths,
      state: laid(given.state),
      cell: laid(given.cell),
      w: maybe(weights.w),
    };
    const bytes = express(typesOf(feeds), (op, { x, lengths, state, cell, w = weights.w }) => {
      const operands = [x, w, weights.r, weights.bias, lengths, state, cell, weights.peepholes];
      return { ...op(kind, operands, attributes, kind === "LSTM" ? 3 : 2) };
    });
    const [all, ...last] = reference(kind, weights, attributes, given);
    const batchFirst = tabulate([batch, steps, directions, size], (b, t, d, i) => at(all, t, d, b, i));
    const wanted = [attributes.layout ? batchFirst : all, ...last.map(laid)];
    for (const [place, output] of Object.entries((await runAndProfile(bytes, feeds))[0]))
      assertNear(output, wanted[place], `${kind} ${JSON.stringify(attributes)}, output ${place}`, 1e-4);
  }
});

test("DynamicQuantizeLSTM is near the LSTM of its weights", async () => {
  const [random, size] = [new Random(2), 16];
  for (const [type, zero, dims] of [
    ["int8", 0, [2]],
    ["uint8", 120, [2, 4 * size]],
  ]) {
    const quantized = (inputs) => {
      const codes = tabulate([2, inputs, 4 * size], () => zero + random.int(-100, 100), type);
      const scales = tabulate(dims, () => 0.001 + 0.002 * random.float());
      const scale = (d, row) => at(scales, ...[d, row].slice(0, dims.length));
      const values = tabulate([2, 4 * size, inputs], (d, row, k) => (at(codes, d, k, row) - zero) * scale(d, row));
      return { codes, values, parameters: [scales, tabulate(dims, () => zero, type)] };
    };
    const [w, r, bias, x] = [quantized(21), quantized(size), noise(random, [2, 8 * size]), noise(random, [3, 1, 21])];
    const attributes = { direction: "bidirectional", hidden_size: size };
    const operands = ["x", w.codes, r.codes, bias, ...Array(4).fill(undefined), ...w.parameters, ...r.parameters];
    const bytes = express(typesOf({ x }), (op) => ({
      y: op("com.microsoft.DynamicQuantizeLSTM", operands, attributes),
    }));
    const [wanted] = reference("LSTM", { w: w.values, r: r.values, bias }, attributes, { x });
    assertNear((await runAndProfile(bytes, { x }))[0].y, wanted, type, 5e-3);
  }
});

test("a recurrent layer refuses what does not fit it", async () => {
  const random = new Random(3);
  const [w, r] = [noise(random, [1, 2, 3]), noise(random, [1, 2, 2])];
  const run = (feeds, attributes) =>
    runAndProfile(
      express(typesOf(feeds), (op, { x, lengths }) => ({ y: op("RNN", [x, w, r, undefined, lengths], attributes) })),
      feeds,
    );
  const x = noise(random, [2, 1, 3]);
  await assert.rejects(run({ x }, { hidden_size: 3 }), /hidden_size is 3/);
  await assert.rejects(run({ x }, { activations: ["Swish"] }), /Swish/);
  await assert.rejects(run({ x: noise(random, [2, 1, 4]) }), { code: "shape" });
  await assert.rejects(run({ x, lengths: tabulate([1], () => 3, "int32") }), /lengths from 0 to 2/);
});
