// Seeded ONNX graphs, made of what exporters write and the passes look for. A dim is a number, or the name of a size
// that each run chooses.
import { constant, float, graph, model, node, scalar } from "../support/onnx.mjs";

const product = (dims) => dims.reduce((all, size) => all * size, 1);
const isFixed = (size) => typeof size === "number";

class Builder {
  nodes = [];
  initializers = {};
  count = 0;
  depth = 0;

  constructor(random, values) {
    this.random = random;
    this.values = values;
  }

  add(operator, inputs, attributes) {
    const name = `v${this.count++}`;
    this.nodes.push(node(operator, inputs, [name], attributes));
    return name;
  }

  /** With its operands in either order. */
  commuted(operator, a, b) {
    return this.add(operator, this.random.shuffled([a, b]));
  }

  stored(value) {
    const name = `c${this.count++}`;
    this.initializers[name] = value;
    return name;
  }

  number = (value) => this.stored(scalar("float32", value));
  ints = (values) => this.stored(constant("int64", values));

  weights(dims, size = 1, offset = 0) {
    const values = Array.from({ length: product(dims) }, () => offset + size * (2 * this.random.float() - 1));
    return this.stored(constant("float32", values, dims));
  }

  /** One size of `x` as a list, in one of the ways that exporters ask for it. */
  size(x, axis) {
    const style = this.random.int(0, 2);
    if (style === 0) return this.add("Shape", [x.name], { start: axis, end: axis + 1 });
    const shape = this.add("Shape", [x.name]);
    if (style === 1) return this.add("Slice", [shape, this.ints([axis]), this.ints([axis + 1])]);
    const size = this.add("Gather", [shape, this.stored(scalar("int64", axis - x.dims.length))]);
    return this.add("Unsqueeze", [size, this.ints([0])]);
  }

  like(x) {
    return this.random.pick(this.values.filter(({ dims }) => String(dims) === String(x.dims))).name;
  }

  /** Sometimes an inner value has another reader, which a fusion must not lose. */
  inner(name, dims) {
    if (this.random.chance(0.08)) this.values.push({ name, dims });
    return name;
  }

  grow(steps) {
    for (let step = 0; step < steps; step++) {
      const x = this.random.chance(0.7) ? this.values.at(-1) : this.random.pick(this.values);
      const made = this.random.pick(STEPS)(this, x);
      if (made) this.values.push(typeof made === "string" ? { name: made, dims: x.dims } : made);
    }
  }

  /** A subgraph that reads the values so far. `finish` gives its outputs. */
  subgraph(inputs, parameters, finish) {
    const [nodes, values] = [this.nodes, this.values];
    [this.nodes, this.values] = [[], [...values, ...parameters]];
    this.depth++;
    this.grow(this.random.int(0, 4));
    const outputs = finish().map((name) => this.add("Identity", [name]));
    this.depth--;
    const made = graph({ nodes: this.nodes, inputs, outputs });
    [this.nodes, this.values] = [nodes, values];
    return made;
  }
}

function unary(b, x) {
  const [operator, attributes] = b.random.pick([
    ...["Relu", "Sigmoid", "Tanh", "Neg", "Abs", "Sin", "Cos", "Erf", "HardSwish", "Gelu", "Identity"].map((name) => [
      name,
    ]),
    ["LeakyRelu", { alpha: 0.3 }],
    ["HardSigmoid", { alpha: 0.25, beta: 0.4 }],
    ["Cast", { to: 1 }],
    ["Softmax", { axis: b.random.int(0, x.dims.length - 1) }],
  ]);
  return b.add(operator, [x.name], attributes);
}

const clip = (b, x) => b.add("Clip", [x.name, b.number(b.random.float() - 1), b.number(2 * b.random.float() - 0.2)]);

function binary(b, x) {
  const broadcast = x.dims
    .slice(b.random.int(0, x.dims.length))
    .map((size) => (isFixed(size) && b.random.chance() ? size : 1));
  const other = b.random.pick([
    () => b.like(x),
    () => b.weights(broadcast),
    () => b.number(b.random.pick([1, 0.5, -2])),
  ]);
  return b.commuted(b.random.pick(["Add", "Add", "Sub", "Mul", "Max", "Min"]), x.name, other());
}

function spelledActivation(b, { name: x, dims }) {
  // A constant that is slightly off must not be taken for the real one.
  const near = (value) => b.number(b.random.chance(0.15) ? value * 1.05 : value);
  const plusOne = (value) => b.commuted("Add", b.inner(value, dims), b.number(1));
  const halved = (value) => {
    const [first, second, third] = b.random.shuffled([x, value, near(0.5)]);
    return b.commuted("Mul", b.add("Mul", [first, second]), third);
  };
  const cubic = () => b.commuted("Add", x, b.commuted("Mul", b.add("Pow", [x, b.number(3)]), near(0.044715)));
  return b.random.pick([
    () => halved(plusOne(b.add("Erf", [b.add("Div", [x, near(Math.SQRT2)])]))),
    () => halved(plusOne(b.add("Tanh", [b.commuted("Mul", cubic(), near(Math.sqrt(2 / Math.PI)))]))),
    () => b.commuted("Mul", x, b.inner(b.add("Sigmoid", [x]), dims)),
    () => b.commuted("Mul", x, b.add("HardSigmoid", [x], { alpha: b.random.pick([1 / 6, 0.2]), beta: float(0.5) })),
  ])();
}

function spelledNorm(b, { name, dims }) {
  const axis = b.random.pick([-1, dims.length - 1, -1, 0]);
  const mean = (x) => b.add("ReduceMean", [x, b.ints([axis])]);
  const x = b.random.chance() ? b.inner(b.add("Sub", [name, mean(name)]), dims) : name;
  const square = b.random.chance() ? b.add("Mul", [x, x]) : b.add("Pow", [x, b.number(2)]);
  const root = b.add("Sqrt", [b.commuted("Add", mean(square), b.number(0.1))]);
  let y = b.random.chance() ? b.add("Div", [x, root]) : b.commuted("Mul", x, b.add("Reciprocal", [root]));
  for (const operator of b.random.shuffled(["Mul", "Add"])) {
    if (isFixed(dims.at(-1)) && b.random.chance(0.7))
      y = b.commuted(operator, b.inner(y, dims), b.weights([dims.at(-1)]));
  }
  return y;
}

function linear(b, x) {
  const inputs = x.dims.at(-1);
  if (!isFixed(inputs)) return undefined;
  const outputs = b.random.pick([inputs, inputs, 6, 20]);
  const dims = [...x.dims.slice(0, -1), outputs];
  let name = b.add("MatMul", [x.name, b.weights([inputs, outputs], inputs ** -0.5)]);
  if (b.random.chance(0.7)) name = b.commuted("Add", b.inner(name, dims), b.weights([outputs]));
  return { name, dims };
}

function convolution(b, x) {
  const [batch, inputs, ...sizes] = x.dims;
  if (!isFixed(inputs) || sizes.length < 1 || sizes.length > 2) return undefined;
  const [group, side, isTransposed] = [b.random.pick([1, inputs]), b.random.pick([1, 3]), b.random.chance(0.25)];
  const outputs = group === 1 ? b.random.pick([inputs, 8]) : inputs;
  const [kernel, dims] = [sizes.map(() => side), [batch, outputs, ...sizes]];
  const channels = isTransposed ? [inputs, outputs / group] : [outputs, inputs / group];
  const weight = b.weights([...channels, ...kernel], ((inputs / group) * product(kernel)) ** -0.5);
  const attributes = { group, pads: [...kernel, ...kernel].map(() => (side - 1) / 2) };
  let name = b.add(
    isTransposed ? "ConvTranspose" : "Conv",
    [x.name, weight, b.random.chance() ? b.weights([outputs]) : ""],
    attributes,
  );
  for (let count = b.random.int(0, 3); count > 0; count--) {
    const numbers = b.weights([outputs, ...sizes.map(() => 1)], 0.3, 1);
    name = b.add(b.random.pick(["Mul", "Add", "Div"]), [b.inner(name, dims), numbers]);
  }
  return { name, dims };
}

function transpose(b, x) {
  const perm = b.random.shuffled(x.dims.map((_, axis) => axis));
  return { name: b.add("Transpose", [x.name], { perm }), dims: perm.map((axis) => x.dims[axis]) };
}

/** Splits or joins the last dims, with a shape that is computed in the graph. */
function reshape(b, x) {
  const [before, last] = [x.dims.at(-2), x.dims.at(-1)];
  let dims = x.dims;
  if (x.dims.length < 4 && isFixed(last) && last % 2 === 0) dims = [...x.dims.slice(0, -1), 2, last / 2];
  else if (x.dims.length > 2 && isFixed(last) && isFixed(before)) dims = [...x.dims.slice(0, -2), before * last];
  const open = b.random.int(0, dims.length);
  const sizes = dims.map((size, axis) => {
    if (axis === open) return b.ints([-1]);
    return isFixed(size) ? b.ints([size]) : b.random.chance(0.2) ? b.ints([0]) : b.size(x, axis);
  });
  return { name: b.add("Reshape", [x.name, b.add("Concat", sizes, { axis: 0 })]), dims };
}

/** Doubles a dim, and takes half of it again, forwards or backwards. */
function joinAndSlice(b, x) {
  const axis = b.random.int(0, x.dims.length - 1);
  const joined = { name: b.add("Concat", [x.name, b.like(x)], { axis }), dims: x.dims };
  const half = b.add("Div", [b.size(joined, axis), b.ints([2])]);
  const bounds = b.random.pick([
    () => [b.ints([0]), half, b.ints([1])],
    () => [half, b.ints([2n ** 62n]), b.ints([1])],
    () => [b.ints([-1]), b.ints([-(2n ** 62n)]), b.ints([-2])],
  ])();
  return b.add("Slice", [joined.name, bounds[0], bounds[1], b.ints([axis]), bounds[2]]);
}

const reverse = (b, x) => b.add("Slice", [x.name, b.ints([-1]), b.ints([-1000]), b.ints([-1]), b.ints([-1])]);

function spread(b, x) {
  const mean = b.add("ReduceMean", [x.name, b.ints([b.random.int(0, x.dims.length - 1)])]);
  return b.add("Expand", [b.add("Tanh", [mean]), b.add("Shape", [b.like(x)])]);
}

const bySize = (b, x) =>
  b.add("Div", [x.name, b.add("Cast", [b.size(x, b.random.int(0, x.dims.length - 1))], { to: 1 })]);

function pickEnd(b, x) {
  if (x.dims.length < 3) return undefined;
  const axis = b.random.int(0, x.dims.length - 1);
  const name = b.add("Gather", [x.name, b.stored(scalar("int64", b.random.int(-1, 0)))], { axis });
  return { name, dims: x.dims.toSpliced(axis, 1) };
}

function branch(b, x) {
  if (b.depth > 1) return undefined;
  const other = b.random.pick(b.values);
  const condition = b.add("Greater", [b.size(other, b.random.int(0, other.dims.length - 1)), b.ints([3])]);
  const [first, second] = [0, 1].map(() => b.subgraph([], [], () => [b.like(x)]));
  return b.add("If", [condition], { then_branch: first, else_branch: second });
}

function loop(b, x) {
  if (b.depth > 1) return undefined;
  const [turn, condition, state] = ["turn", "go", "state"].map((name) => `${name}${b.count++}`);
  const next = () => [condition, b.add("Tanh", [b.add("Add", [state, b.like(x)])])];
  const body = b.subgraph([turn, condition, state], [{ name: state, dims: x.dims }], next);
  return b.add("Loop", [b.stored(scalar("int64", b.random.int(0, 3))), "", x.name], { body });
}

const STEPS = [
  ...[
    unary,
    unary,
    clip,
    binary,
    binary,
    binary,
    spelledActivation,
    spelledNorm,
    linear,
    linear,
    convolution,
    convolution,
  ],
  ...[transpose, transpose, reshape, joinAndSlice, reverse, spread, bySize, pickEnd, branch, loop],
];

/** The bytes of a model whose inputs `a` and `b` have the shape `dims`. */
export function randomModel(random, dims) {
  const builder = new Builder(
    random,
    ["a", "b"].map((name) => ({ name, dims })),
  );
  builder.grow(random.int(4, 24));
  const results = [builder.values.at(-1), ...builder.values.filter(() => random.chance(0.12))];
  const outputs = results.map(({ name }) => builder.add(random.chance(0.9) ? "Identity" : "Shape", [name]));
  const { nodes, initializers } = builder;
  return model({ nodes, initializers, inputs: { a: ["float32", dims], b: ["float32", dims] }, outputs });
}
