// Each fusion happens, and changes no result.
import assert from "node:assert/strict";
import { test } from "node:test";
import { assertUnchanged, noise, noiseTensor } from "./graph/sessions.mjs";
import { Random } from "./oracle/random.mjs";
import { constant, float, model, node, scalar } from "./support/onnx.mjs";

const random = new Random(1);
const weights = (...dims) => constant("float32", noise(random, dims), dims);
const number = (value) => scalar("float32", value);
const ints = (...values) => constant("int64", values);

/** Builds a graph of one input from nested calls, as in `op("Add", x, number(1))`. A plain object is attributes. */
function expression(dims, build) {
  const [nodes, initializers] = [[], {}];
  const op = (operator, ...operands) => {
    const attributes = typeof operands.at(-1) === "object" && !operands.at(-1).proto ? operands.pop() : {};
    const inputs = operands.map((operand) => {
      if (typeof operand === "string") return operand;
      const name = `c${Object.keys(initializers).length}`;
      initializers[name] = operand;
      return name;
    });
    nodes.push(node(operator, inputs, [`v${nodes.length}`], attributes));
    return `v${nodes.length - 1}`;
  };
  const outputs = [build(op, "x")].flat();
  const symbolic = dims.map((size, axis) => (axis === 0 ? "batch" : size));
  return model({ nodes, initializers, inputs: { x: ["float32", symbolic] }, outputs });
}

const CASES = {
  "GELU by erf": [
    ["Gelu"],
    (op, x) => op("Mul", op("Mul", x, op("Add", op("Erf", op("Div", x, number(Math.SQRT2))), number(1))), number(0.5)),
  ],
  "GELU by tanh": [
    ["Gelu"],
    (op, x) => {
      const inner = op("Mul", op("Add", x, op("Mul", op("Pow", x, number(3)), number(0.044715))), number(0.7978845608));
      return op("Mul", op("Mul", number(0.5), x), op("Add", number(1), op("Tanh", inner)));
    },
  ],
  "a formula that is not quite GELU": [
    ["Div+Erf+Add+Mul+Mul"],
    (op, x) => op("Mul", op("Mul", x, op("Add", op("Erf", op("Div", x, number(1.4))), number(1))), number(0.5)),
  ],
  "a factor that is nearly 1": [
    ["Mul+Sigmoid+Mul"],
    (op, x) => op("Mul", op("Mul", x, number(1 + 2 ** -10)), op("Sigmoid", x)),
  ],
  SiLU: [["Silu"], (op, x) => op("Mul", op("Sigmoid", x), x)],
  "hard swish by a clip": [
    ["HardSwish"],
    (op, x) => op("Div", op("Mul", x, op("Clip", op("Add", x, number(3)), number(0), number(6))), number(6)),
  ],
  "hard swish by a hard sigmoid": [
    ["HardSwish"],
    (op, x) => op("Mul", x, op("HardSigmoid", x, { alpha: 1 / 6, beta: float(0.5) })),
  ],
  "a clip of a ReLU": [["Clip"], (op, x) => op("Clip", op("Relu", x), number(-0.5), number(0.5))],
  "a layer norm": [
    ["LayerNorm"],
    (op, x) => {
      const centered = op("Sub", x, op("ReduceMean", x, ints(-1)));
      const variance = op("ReduceMean", op("Pow", centered, number(2)), ints(-1));
      return op(
        "Add",
        op("Mul", op("Div", centered, op("Sqrt", op("Add", variance, number(1e-3)))), weights(24)),
        weights(24),
      );
    },
  ],
  "an RMS norm": [
    ["RmsNorm"],
    (op, x) => {
      const root = op("Sqrt", op("Add", op("ReduceMean", op("Mul", x, x), ints(2)), number(1e-3)));
      return op("Mul", weights(24), op("Mul", x, op("Div", number(1), root)));
    },
  ],
  "a linear layer with its bias, residual and activation": [
    ["Linear"],
    (op, x) => op("Tanh", op("Add", x, op("Add", weights(24), op("MatMul", x, weights(24, 24))))),
  ],
  "a convolution with its batch norm, residual and activation": [
    ["Conv"],
    (op, x) => {
      const convolved = op("Conv", x, weights(32, 32, 3), { pads: [2, 0] });
      const variance = constant(
        "float32",
        noise(random, [32]).map((value) => value + 1.5),
      );
      return op(
        "Relu",
        op("Add", op("BatchNormalization", convolved, weights(32), weights(32), weights(32), variance), x),
      );
    },
  ],
  "a value that is read twice": [
    ["Linear", "Relu"],
    (op, x) => {
      const product = op("MatMul", x, weights(24, 8));
      return [product, op("Relu", product)];
    },
  ],
  "layers on one input": [
    ["Linear", "Mul+Max"],
    (op, x) => {
      const [a, b, c] = [0, 1, 2].map(() => op("Add", op("MatMul", x, weights(24, 8)), weights(8)));
      return op("Max", op("Mul", op("Relu", a), b), c);
    },
  ],
  "layers of which one position is kept": [
    ["Softmax", "Gather", "LayerNorm+Linear+Linear"],
    (op, x) => {
      const normalized = op("LayerNormalization", op("Softmax", x), weights(24));
      const inner = op("Relu", op("MatMul", normalized, weights(24, 40)));
      return op("Gather", op("Add", op("MatMul", inner, weights(40, 24)), normalized), scalar("int64", -1), {
        axis: 1,
      });
    },
  ],
  "a chain that writes over its input": [
    ["Softmax", "Mul+Sin+Pow+Mul+Add"],
    (op, x) => {
      const y = op("Softmax", x);
      return op("Add", y, op("Mul", weights(32, 1), op("Pow", op("Sin", op("Mul", weights(32, 1), y)), number(2))));
    },
  ],
  "a gated feed-forward block, row by row": [
    ["Softmax", "LayerNorm+Linear+Mul+Linear+LayerNorm+Add", "Softmax"],
    (op, x) => {
      const y = op("Softmax", x);
      const normed = op("LayerNormalization", y, weights(24), weights(24));
      const [gate, up] = [op("Tanh", op("MatMul", normed, weights(24, 43))), op("MatMul", normed, weights(24, 43))];
      const down = op("LayerNormalization", op("MatMul", op("Mul", gate, up), weights(43, 24)), weights(24));
      return op("Softmax", op("Add", down, y));
    },
  ],
  "layers whose rows are outputs too, or are broadcast": [
    ["Linear+Linear", "ReduceMean", "Mul", "Linear"],
    (op, x) => {
      const first = op("Relu", op("MatMul", x, weights(24, 40)));
      const second = op("MatMul", first, weights(40, 24));
      const scaled = op("Mul", second, op("ReduceMean", second, ints(1)));
      return [first, op("MatMul", scaled, weights(24, 40))];
    },
  ],
  "shape arithmetic": [
    ["Sizes", "Relu", "Reshape"],
    (op, x) => {
      const y = op("Relu", x);
      const batch = op("Unsqueeze", op("Gather", op("Shape", y), scalar("int64", 0)), ints(0));
      const rest = op("Mul", op("Shape", y, { start: 1, end: 2 }), op("Slice", op("Shape", y), ints(-1), ints(9)));
      return op("Reshape", y, op("Concat", batch, rest, { axis: 0 }));
    },
  ],
  "repeated and idle nodes": [
    ["Softmax", "Add"],
    (op, x) => {
      const same = op("Transpose", op("Transpose", op("Mul", x, number(1)), { perm: [1, 2, 0] }), { perm: [2, 0, 1] });
      const y = op("Softmax", op("Expand", same, op("Shape", x)));
      return op("Add", y, y);
    },
  ],
};

for (const [name, [operators, build]] of Object.entries(CASES)) {
  test(`passes on ${name}`, async () => {
    const feeds = [5, 1].map((batch) => ({ x: noiseTensor(random, [batch, 32, 24]) }));
    const left = await assertUnchanged(expression([0, 32, 24], build), feeds, 2e-5, name);
    assert.deepEqual(left, operators);
  });
}
