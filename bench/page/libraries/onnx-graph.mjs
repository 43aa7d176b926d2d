import proto from "../../node_modules/.cache/onnx-proto.mjs";

const { ModelProto, TensorProto, AttributeProto } = proto.onnx;
const TYPE_NAMES = { float32: "FLOAT", float64: "DOUBLE" };
const typeOf = (dtype) => TensorProto.DataType[TYPE_NAMES[dtype] ?? dtype.toUpperCase()];

function attribute([name, value]) {
  const { INTS, STRING, INT } = AttributeProto.AttributeType;
  if (Array.isArray(value)) return { name, type: INTS, ints: value };
  return typeof value === "string"
    ? { name, type: STRING, s: new TextEncoder().encode(value) }
    : { name, type: INT, i: value };
}

/** Builds an ONNX model. Values are names; a number among a node's operands becomes `scalar(number)`. */
export function graphBuilder(scalar) {
  const graph = { name: "bench", node: [], input: [], initializer: [] };
  let names = 0;
  const fresh = () => `value${names++}`;

  function constant(data, dtype, dims = [data.length]) {
    const name = fresh();
    graph.initializer.push({ name, dims, dataType: typeOf(dtype), rawData: new Uint8Array(data.buffer) });
    return name;
  }

  return {
    constant,
    int64: (values, dims) => constant(BigInt64Array.from(values, BigInt), "int64", dims),
    input(name, dtype, shape) {
      graph.input.push({
        name,
        type: { tensorType: { elemType: typeOf(dtype), shape: { dim: shape.map((dimValue) => ({ dimValue })) } } },
      });
      return name;
    },
    node(opType, operands, attributes = {}, { domain, outputs = 1 } = {}) {
      const input = operands.map((operand) =>
        typeof operand === "number" ? constant(...scalar(operand), []) : operand,
      );
      const output = Array.from({ length: outputs }, fresh);
      graph.node.push({ opType, domain, input, output, attribute: Object.entries(attributes).map(attribute) });
      return output[0];
    },
    encode: (result) =>
      ModelProto.encode({
        irVersion: 10,
        opsetImport: [{ version: 23 }, { domain: "com.microsoft", version: 1 }],
        graph: { ...graph, output: [{ name: result }] },
      }).finish(),
  };
}
