// Writes small ONNX files:
//
//   model({
//     nodes: [node("Add", ["x", "bias"], ["y"])],
//     inputs: { x: ["float32", ["batch", 2]] },
//     outputs: { y: ["float32"] },
//     initializers: { bias: constant("float32", [1, 2]) },
//   })

/** In the order of `TensorProto.DataType`, which counts from 1. */
const ELEMENTS = `float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 uint64 complex64
  complex128 bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz uint4 int4 float4e2m1 float8e8m0 uint2 int2
  float6e2m3 float6e3m2`.split(/\s+/);

export const ARRAYS = {
  float32: Float32Array,
  float64: Float64Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
  bool: Uint8Array,
};

/** The number of an element type, as in the `to` attribute of Cast. */
export function elementCode(type) {
  if (!ELEMENTS.includes(type)) throw new Error(`ONNX has no type ${type}`);
  return ELEMENTS.indexOf(type) + 1;
}

/** Joins byte arrays, at any depth of nesting, and leaves out what is not one. */
export function join(...parts) {
  const arrays = parts.flat(Infinity).filter((part) => part instanceof Uint8Array);
  const joined = new Uint8Array(arrays.reduce((sum, part) => sum + part.length, 0));
  let end = 0;
  for (const part of arrays) {
    joined.set(part, end);
    end += part.length;
  }
  return joined;
}

export function varint(value) {
  const bytes = [];
  let rest = BigInt.asUintN(64, BigInt(value));
  for (; rest > 127n; rest >>= 7n) bytes.push(Number(rest & 127n) | 128);
  return Uint8Array.of(...bytes, Number(rest));
}

const bytesOf = (view) => new Uint8Array(view.buffer, view.byteOffset, view.byteLength);

/** One protobuf field: a whole number, a string, or bytes and lists of them as a message. None for `undefined`. */
export function field(number, value) {
  if (value === undefined) return undefined;
  if (typeof value === "number" || typeof value === "bigint") return join(varint(number << 3), varint(value));
  const bytes = typeof value === "string" ? new TextEncoder().encode(value) : join(value);
  return join(varint((number << 3) | 2), varint(bytes.length), bytes);
}

const repeated = (number, values) => Array.from(values, (value) => field(number, value));
const floatField = (number, value) => join(varint((number << 3) | 5), bytesOf(Float32Array.of(value)));

/** An attribute value of a given `AttributeProto.AttributeType`. */
const attributeValue = (kind, fields) => ({ kind, fields });

/** For a float attribute whose value is a whole number. */
export const float = (value) => attributeValue(1, floatField(2, value));
export const floats = (values) => attributeValue(6, field(7, bytesOf(Float32Array.from(values))));
/** In a function's body: the caller's attribute `name`. */
export const reference = (name) => attributeValue(undefined, field(21, name));

/** A tensor with these fields of `TensorProto` after its dims and type, as an initializer or an attribute. */
export function tensorProto(type, dims, fields) {
  const proto = (name) => [repeated(1, dims), field(2, elementCode(type)), field(8, name), fields];
  return { ...attributeValue(4, field(5, proto())), proto };
}

/** `values` are numbers, or a TypedArray with the tensor's bytes, which is the only form for halves and narrow types. */
export function constant(type, values, dims = [values.length]) {
  const convert = type.endsWith("int64") ? BigInt : Number;
  const array = ArrayBuffer.isView(values) ? values : ARRAYS[type].from(values, convert);
  return tensorProto(type, dims, field(9, bytesOf(array)));
}

export const scalar = (type, value) => constant(type, [value], []);

/** A tensor in another file: `entries` are `{ location, offset, length }`. */
export function external(type, dims, entries) {
  const pairs = Object.entries(entries).map(([key, value]) => [field(1, key), field(2, String(value))]);
  return tensorProto(type, dims, [repeated(13, pairs), field(14, 1)]);
}

/** A sparse initializer or attribute, from two constants. */
export function sparse(values, indices, dims) {
  const proto = (name) => [field(1, values.proto(name)), field(2, indices.proto()), repeated(3, dims)];
  return { ...attributeValue(11, field(22, proto())), proto, isSparse: true };
}

/** `[type, shape?]`, where a dim is a number, a name or null; or `{ sequence: type }`, or `{ optional: type }`. */
function typeProto(type) {
  if (type.sequence) return field(4, field(1, typeProto(type.sequence)));
  if (type.optional) return field(9, field(1, typeProto(type.optional)));
  const [element, shape] = type;
  const dims = shape?.map((dim) => [field(typeof dim === "string" ? 2 : 1, dim ?? undefined)]);
  return field(1, [field(1, elementCode(element)), field(2, dims && repeated(1, dims))]);
}

export const typeAttribute = (type) => attributeValue(13, field(14, typeProto(type)));

function inferAttribute(value) {
  const isWhole = (number) => typeof number === "bigint" || Number.isInteger(number);
  if (value.fields) return value;
  if (typeof value === "string") return attributeValue(3, field(4, value));
  if (!Array.isArray(value)) return isWhole(value) ? attributeValue(2, field(3, value)) : float(value);
  if (value.every(isWhole)) return attributeValue(7, repeated(8, value));
  return typeof value[0] === "string" ? attributeValue(8, repeated(9, value)) : floats(value);
}

function attributeProtos(attributes) {
  const given = Object.entries(attributes).filter(([, value]) => value !== undefined);
  return given.map(([name, value]) => {
    const { kind, fields } = inferAttribute(value);
    return [field(1, name), fields, field(20, kind)];
  });
}

/** `operator` may start with its domain, as in "com.microsoft.FastGelu". A whole number is an integer attribute. */
export function node(operator, inputs, outputs, attributes = {}, name = undefined) {
  const dot = operator.lastIndexOf(".");
  return join(
    repeated(1, inputs),
    repeated(2, outputs),
    field(3, name),
    field(4, operator.slice(dot + 1)),
    repeated(5, attributeProtos(attributes)),
    dot > 0 && field(7, operator.slice(0, dot)),
  );
}

/** Types by name, or only names. */
function valueInfos(values) {
  const entries = Array.isArray(values) ? values.map((name) => [name]) : Object.entries(values);
  return entries.map(([name, type]) => [field(1, name), field(2, type && typeProto(type))]);
}

function graphProto({ nodes = [], inputs = {}, outputs, initializers = {} }) {
  return [
    repeated(1, nodes),
    field(2, "graph"),
    Object.entries(initializers).map(([name, value]) => field(value.isSparse ? 15 : 5, value.proto(name))),
    repeated(11, valueInfos(inputs)),
    repeated(12, valueInfos(outputs)),
  ];
}

/** A subgraph, as an attribute. */
export const graph = (parts) => attributeValue(5, field(6, graphProto(parts)));

const opsetProtos = (opset, domains) =>
  Object.entries({ "": opset, "com.microsoft": 1, local: 1, ...domains }).map(([domain, version]) => [
    field(1, domain),
    field(2, version),
  ]);

/** A local function, which a node calls as `local.NAME`. */
export function localFunction(name, { inputs, outputs, nodes, attributes = [], defaults = {}, opset = 21 }) {
  return join(
    field(1, name),
    repeated(4, inputs),
    repeated(5, outputs),
    repeated(6, attributes),
    repeated(7, nodes),
    repeated(9, opsetProtos(opset)),
    field(10, "local"),
    repeated(11, attributeProtos(defaults)),
  );
}

/** The bytes of a model file. */
export function model({ opset = 21, domains, functions = [], ...parts }) {
  return join(
    field(1, 10),
    field(7, graphProto(parts)),
    repeated(8, opsetProtos(opset, domains)),
    repeated(25, functions),
  );
}
