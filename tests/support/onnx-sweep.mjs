// Runs every ONNX operator with each operand in turn of a wrong dtype, rank, size or value.
import assert from "node:assert/strict";
import { InferenceSession, Tensor } from "../../pkg/onnx/index.js";
import { operatorNames } from "../../scripts/docs/onnx-operators.mjs";
import { TensorError } from "./library.mjs";
import { constant, model, node } from "./onnx.mjs";
import { EXAMPLES, MATRIX, ON_SEQUENCES, operand } from "./onnx-examples.mjs";

const INTEGERS = [0, -1, 2 ** 31 - 1, 2n ** 63n - 1n, -(2n ** 63n)];
const EXTREMES = { float32: [0, Number.NaN, -1, 3e38], int64: INTEGERS, int32: [-7] };

const valuesOf = ({ dims, values }) =>
  Array.from({ length: dims.reduce((a, b) => a * b, 1) }, (_, index) => values[index % values.length]);

function* spoilt({ type, dims, values }) {
  for (const other of ["bool", "int64", "float64"]) yield operand(other, dims, values.map(Math.trunc));
  const resized = dims.flatMap((size, dim) => [dims.with(dim, 0), dims.with(dim, size + 1)]);
  for (const shape of [[0], [...dims, 1], dims.slice(1), ...resized]) yield operand(type, shape, values);
  for (const value of EXTREMES[type] ?? []) yield operand(type, dims, [value]);
}

/** Each list of operands with one of them wrong. */
const variants = (operands) =>
  operands.flatMap((own, place) => (own ? Array.from(spoilt(own), (wrong) => operands.with(place, wrong)) : []));

const byName = (operands, convert) =>
  Object.fromEntries(operands.flatMap((own, place) => (own ? [[`x${place}`, convert(own)]] : [])));

function create(name, [operands, attributes, opset = 29], parts) {
  const inputs = operands.map((own, place) => (own ? `x${place}` : ""));
  const nodes = [];
  if (ON_SEQUENCES.includes(name) && inputs[0]) {
    nodes.push(node("SequenceConstruct", ["x0", "x0"], ["sequence"]));
    inputs[0] = "sequence";
  }
  nodes.push(node(name, inputs, ["y"], attributes));
  return InferenceSession.create(model({ opset, domains: { "ai.onnx.preview": 1 }, nodes, outputs: ["y"], ...parts }));
}

async function runOnConstants(name, example) {
  const initializers = byName(example[0], (own) => constant(own.type, valuesOf(own), own.dims));
  const session = await create(name, example, { initializers });
  await session.run({}).finally(() => session.release());
}

/** Its own example, or else one or two matrices. It must run, or every wrong operand would get the same early error. */
async function exampleOf(name) {
  if (EXAMPLES.has(name)) return runOnConstants(name, EXAMPLES.get(name)).then(() => EXAMPLES.get(name));
  for (const operands of [[MATRIX, MATRIX], [MATRIX]]) {
    if (
      await runOnConstants(name, [operands]).then(
        () => true,
        () => false,
      )
    )
      return [operands];
  }
  assert.fail(`${name} needs an example in tests/support/onnx-examples.mjs`);
}

const mustBeClear = (name, given) => (error) => {
  if (error instanceof TensorError && error.code !== "internal" && !/the operator .* is not/.test(error.message))
    return;
  const shown = JSON.stringify(given, (_, value) => (typeof value === "bigint" ? `${value}` : value));
  assert.fail(`${name} with ${shown}: ${error.stack}`);
};

/** As feeds, of which the graph knows nothing but the type of any codes. */
export async function sweepFeeds() {
  for (const name of operatorNames()) {
    const example = await exampleOf(name);
    const inputs = byName(example[0], ({ type }) => (type === "uint8" && name.includes("Q") ? [type] : undefined));
    const session = await create(name, example, { inputs }).catch(mustBeClear(name, example));
    for (const operands of session ? variants(example[0]) : []) {
      const feeds = byName(operands, (own) => new Tensor(own.type, valuesOf(own), own.dims));
      await session.run(feeds).catch(mustBeClear(name, operands));
    }
    await session?.release();
  }
}

/** As constants, whose shapes are inferred and which are folded. Operands are also left out, and attributes spoilt. */
export async function sweepConstants() {
  for (const name of operatorNames()) {
    const [operands, attributes = {}, opset] = await exampleOf(name);
    const lists = [
      ...variants(operands),
      ...operands.flatMap((_, place) => [operands.with(place, null), operands.slice(0, place)]),
    ];
    const settings = ["axis", ...Object.keys(attributes)].flatMap((key) =>
      INTEGERS.map((value) => ({
        ...attributes,
        [key]: Array.isArray(attributes[key]) ? attributes[key].map(() => value) : value,
      })),
    );
    for (const example of [...lists.map((list) => [list, attributes]), ...settings.map((own) => [operands, own])]) {
      await runOnConstants(name, [...example, opset]).catch(mustBeClear(name, example));
    }
  }
}
