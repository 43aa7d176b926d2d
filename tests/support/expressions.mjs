// Small ONNX models written as expressions, and what their tests share:
//
//   const bytes = express({ x: ["float32", ["rows", 2]] }, (op, { x }) => ({ y: op("Add", [x, 1.5]) }));
import assert from "node:assert/strict";
import { constant, model, node, scalar } from "./onnx.mjs";
import { InferenceSession, Tensor } from "./onnx-session.mjs";
import { count } from "./whole-numbers.mjs";

/**
 * `op(operator, inputs, attributes, outputs)` adds a node, and gives its output or a list of so many. An input is a
 * value, a number for a float32 scalar, a list of int64, a `Tensor` for a constant, or undefined to leave it out.
 */
export function express(inputs, body, { opset = 23, types = {} } = {}) {
  const [nodes, initializers] = [[], {}];
  const nameOf = (input) => {
    if (input === undefined || typeof input === "string") return input ?? "";
    const name = `constant ${Object.keys(initializers).length}`;
    if (input instanceof Tensor) initializers[name] = constant(input.type, input.data, input.dims);
    else initializers[name] = Array.isArray(input) ? constant("int64", input) : scalar("float32", input);
    return name;
  };
  const op = (operator, operands, attributes = {}, outputs = undefined) => {
    const names = Array.from({ length: outputs ?? 1 }, (_, place) => `${operator} ${nodes.length}.${place}`);
    nodes.push(node(operator, operands.map(nameOf), names, attributes));
    return outputs ? names : names[0];
  };
  const results = Object.entries(body(op, Object.fromEntries(Object.keys(inputs).map((name) => [name, name]))));
  for (const [name, value] of results) nodes.push(node("Identity", [value], [name]));
  const outputs = Object.fromEntries(results.map(([name]) => [name, types[name]]));
  return model({ opset, nodes, inputs, outputs, initializers });
}

/** float32 from `-limit` to `limit`. */
export const noise = (random, dims, limit = 1) =>
  new Tensor(
    Float32Array.from({ length: count(dims) }, () => (2 * random.float() - 1) * limit),
    dims,
  );

/** A tensor whose element at each list of indices is what `element` gives. */
export function tabulate(dims, element, type = "float32") {
  const strides = dims.map((_, dim) => count(dims.slice(dim + 1)));
  const indices = (at) => dims.map((size, dim) => Math.floor(at / strides[dim]) % size);
  const values = Array.from({ length: count(dims) }, (_, at) => element(...indices(at)));
  return new Tensor(type, values, dims);
}

/** The element at some indices, under broadcasting. */
export function at({ data, dims }, ...indices) {
  let place = 0;
  for (let dim = 0; dim < dims.length; dim++) place = place * dims[dim] + (indices.at(dim - dims.length) % dims[dim]);
  return data[place];
}

export function sum(length, term) {
  let total = 0;
  for (let index = 0; index < length; index++) total += term(index);
  return total;
}

/** The types of some feeds, with their dims fixed. Those that are undefined are left out. */
export const typesOf = (feeds) =>
  Object.fromEntries(Object.entries(feeds).flatMap(([name, x]) => (x ? [[name, [x.type, x.dims]]] : [])));

/** Runs a model once, and gives its outputs and the operators of its steps. */
export async function runAndProfile(bytes, feeds, options = {}) {
  const session = await InferenceSession.create(bytes, options);
  try {
    const given = Object.fromEntries(Object.entries(feeds).filter(([, x]) => x));
    return [await session.run(given), (await session.profile(given)).map((step) => step.operator)];
  } finally {
    await session.release();
  }
}

export function assertNear(actual, expected, label, tolerance = 2e-5) {
  assert.deepEqual(actual.dims, expected.dims, label);
  const [values, wanted] = [actual.data, expected.data];
  const isNear = (value, at) =>
    Math.abs(value - wanted[at]) <= tolerance * (1 + Math.abs(value)) || Object.is(value, wanted[at]);
  const wrong = values.findIndex((value, at) => !isNear(value, at));
  assert.equal(wrong, -1, `${label}: element ${wrong} is ${values[wrong]}, not ${wanted[wrong]}`);
}
