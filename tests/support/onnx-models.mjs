// Small ONNX models that several tests use.
import {
  constant,
  external,
  field,
  float,
  graph,
  localFunction,
  model,
  node,
  reference,
  scalar,
  sparse,
  tensorProto,
  typeAttribute,
  varint,
} from "./onnx.mjs";

/** `sum` is `x + [10, 20]`, and `positive` is `relu(x)`. */
export const ARITHMETIC = model({
  nodes: [node("Add", ["x", "w"], ["sum"]), node("Relu", ["x"], ["positive"])],
  inputs: { x: ["float32", ["batch", 2]] },
  outputs: { sum: ["float32", ["batch", 2]], positive: ["float32", [null, 2]] },
  initializers: { w: constant("float32", [10, 20]) },
});

/** Adds 1 to `x`, `count` times. */
export const COUNTER = model({
  nodes: [
    node("Loop", ["count", "", "x"], ["y"], {
      body: graph({
        nodes: [node("Add", ["sum", "one"], ["next"]), node("Identity", ["again"], ["still"])],
        inputs: { i: ["int64", []], again: ["bool", []], sum: ["float32"] },
        outputs: { still: ["bool", []], next: ["float32"] },
      }),
    }),
  ],
  inputs: { count: ["int64", []], x: ["float32", [1]] },
  outputs: { y: ["float32", [1]] },
  initializers: { one: scalar("float32", 1) },
});

/** Has every form of tensor, attribute and type, for fuzzers to start from. It finds its external data at offset 8. */
export const EVERY_FORM = model({
  nodes: [
    node("Constant", [], ["c"], { sparse_value: sparse(constant("float32", [5]), constant("int64", [1]), [2]) }),
    node("local.Scale", ["c"], ["scaled"], { by: float(3) }),
    node("Constant", [], ["sizes"], { value_ints: [2, -1] }),
    node("Constant", [], ["factors"], { value_floats: [0.5, 2.5] }),
    node("DequantizeLinear", ["nibbles", "step"], ["decoded"]),
    node("Sum", ["scaled", "factors", "decoded", "outside"], ["sum"]),
    node("Reshape", ["sum", "sizes"], ["y"]),
    node("Optional", [], ["none"], { type: typeAttribute({ sequence: ["int8", ["n", 2]] }) }),
  ],
  outputs: { y: ["float32", [2, null]], none: { optional: { sequence: ["int8"] } } },
  initializers: {
    nibbles: tensorProto("int4", [2], field(5, varint(0x87))),
    step: tensorProto("float32", [], field(4, new Uint8Array(Float32Array.of(0.5).buffer))),
    outside: external("float32", [2], { location: "data", offset: 8, length: 8 }),
  },
  functions: [
    localFunction("Scale", {
      inputs: ["x"],
      outputs: ["y"],
      defaults: { by: float(2) },
      nodes: [node("Constant", [], ["by"], { value_float: reference("by") }), node("Mul", ["x", "by"], ["y"])],
    }),
  ],
});
