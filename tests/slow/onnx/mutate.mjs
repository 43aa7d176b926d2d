// Changes an ONNX file field by field, so that it mostly stays valid protobuf and the damage reaches the graph.
import { field, join, varint } from "../../support/onnx.mjs";

/** For each message of onnx.proto, which of its fields are messages. */
const SCHEMA = {
  model: { 7: "graph", 8: "opset", 25: "function" },
  function: { 7: "node", 9: "opset", 11: "attribute" },
  graph: { 1: "node", 5: "tensor", 11: "value", 12: "value" },
  node: { 5: "attribute" },
  attribute: { 5: "tensor", 6: "graph" },
  value: { 2: "type" },
  type: { 1: "tensorType" },
  tensorType: { 2: "shape" },
  shape: { 1: "dimension" },
};

const INTEGERS = [0, 1, 2, 3, 4, 5, 7, 9, 13, 33, -1, -2, -5, 2 ** 31 - 1, 2 ** 32, 2n ** 63n - 1n, -(2n ** 63n)];
const FLOATS = [0, -1, 0.5, 3e38, Number.NaN, Number.POSITIVE_INFINITY];

/** A list of `{ place, number, wire, value }`. A value is a bigint, bytes or such a list, and `place` names the field. */
export function parse(bytes, message = "model") {
  let at = 0;
  const readVarint = () => {
    let value = 0n;
    for (let shift = 0n; ; shift += 7n) {
      value |= BigInt(bytes[at] & 127) << shift;
      if (bytes[at++] < 128) return value;
    }
  };
  const fields = [];
  while (at < bytes.length) {
    const tag = Number(readVarint());
    const [number, wire] = [tag >> 3, tag & 7];
    let value = wire === 0 ? readVarint() : undefined;
    if (wire !== 0) {
      const length = { 1: 8, 5: 4 }[wire] ?? Number(readVarint());
      value = bytes.slice(at, at + length);
      at += length;
    }
    const child = SCHEMA[message]?.[number];
    fields.push({ place: `${message}.${number}`, number, wire, value: child ? parse(value, child) : value });
  }
  return fields;
}

export function serialize(fields) {
  const bytesOf = ({ number, wire, value }) => {
    if (wire === 1 || wire === 5) return join(varint((number << 3) | wire), value);
    return field(number, Array.isArray(value) ? serialize(value) : value);
  };
  return join(fields.map(bytesOf));
}

/** `[list, field]` for every field at any depth. */
const everyField = (list) =>
  list.flatMap((own) => [[list, own], ...(Array.isArray(own.value) ? everyField(own.value) : [])]);

function changeValue(own, random) {
  if (own.wire === 0)
    own.value = random.chance(0.3) ? BigInt(own.value) + BigInt(random.int(-1, 1)) : random.pick(INTEGERS);
  else if (own.wire === 5) own.value = new Uint8Array(Float32Array.of(random.pick(FLOATS)).buffer);
  else if (own.place === "tensor.9" && own.value.length >= 8) {
    const at = 8 * random.int(0, (own.value.length >> 3) - 1);
    new DataView(own.value.buffer).setBigInt64(at, BigInt(random.pick(INTEGERS)), true);
  } else if (own.value instanceof Uint8Array) own.value[random.int(0, own.value.length - 1)] ^= 1 << random.int(0, 7);
}

/** Changes, drops, repeats or moves one field of `model`, or replaces it with its like from `model` or `donor`. */
export function mutate(model, donor, random) {
  const all = everyField(model);
  if (all.length === 0) return;
  // Choosing the kind of field first gives the rare ones their share.
  const place = random.pick([...new Set(all.map(([, own]) => own.place))]);
  const alike = (fields) => fields.filter(([, own]) => own.place === place);
  const [list, own] = random.pick(alike(all));
  const index = list.indexOf(own);
  const [, other = own] = random.pick(alike(random.chance() ? all : everyField(donor))) ?? [];
  const change = () => changeValue(own, random);
  random.pick([
    change,
    change,
    () => list.splice(index, 1),
    () => list.splice(index, 0, structuredClone(other)),
    () => list.splice(index, 1, structuredClone(other)),
    () => list.splice(random.int(0, list.length - 1), 0, ...list.splice(index, 1)),
  ])();
}

/** Without the shapes of its inputs, a model takes feeds of any shape. */
export function dropShapes(model) {
  for (const [list, own] of everyField(model)) if (own.place === "tensorType.2") list.splice(list.indexOf(own), 1);
}

/** A tensor of another shape, or with an extreme value. */
export function spoil(tensor, Tensor, random) {
  const { type, data } = tensor;
  if (data?.length !== tensor.size || tensor.size === 0) return tensor;
  const dims = [...tensor.dims];
  if (random.chance())
    dims.splice(random.int(0, dims.length), random.int(0, 1), ...(random.chance(0.8) ? [random.int(0, 4)] : []));
  const size = dims.reduce((product, dim) => product * dim, 1);
  const values = new data.constructor(size).map((_, i) => data[i % data.length]);
  const extreme = type.includes("float") ? random.pick(FLOATS) : random.pick(INTEGERS);
  if (random.chance()) values[random.int(0, size - 1)] = type.endsWith("int64") ? BigInt(extreme) : Number(extreme);
  return new Tensor(type, values, dims);
}
