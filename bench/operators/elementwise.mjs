import { one, spelled, withMore } from "./operands.mjs";

const unary = (dtypes, table) =>
  spelled(table, (values) => ({ dtypes, operands: one(values) }), {
    tensorlet:
      (name) =>
      ({ x }) =>
        x[name](),
    numpy:
      (name) =>
      ({ np, x }) =>
        np[name](x),
    jax:
      (name) =>
      ({ np, nn, lax, x }) =>
        (np[name] ?? nn[name] ?? lax[name])(x),
    tfjs:
      (name) =>
      ({ tf, x }) =>
        tf[name](x),
    ort:
      (name) =>
      ({ node, x }) =>
        node(name, [x]),
  });

/** `other` is "scalar", "row", "column", or absent for a tensor of the same shape. */
const pair = (values) => (choice) =>
  withMore(({ shape, other }) => {
    if (other === "scalar") return { params: { y: 3 } };
    return { y: { shape: { row: shape.slice(-1), column: [...shape.slice(0, -1), 1] }[other] ?? shape, values } };
  }, values)(choice);

const binary = (dtypes, table) =>
  spelled(table, (values) => ({ dtypes, operands: pair(values), broadcasts: true }), {
    tensorlet:
      (name) =>
      ({ x, y }) =>
        x[name](y),
    numpy:
      (name) =>
      ({ np, x, y }) =>
        np[name](x, y),
    jax:
      (name) =>
      ({ np, x, y }) =>
        np[name](x, y),
    tfjs:
      (name) =>
      ({ tf, x, y }) =>
        tf[name](x, y),
    ort:
      (name) =>
      ({ node, x, y }) =>
        node(name, [x, y]),
  });

const ONNX_TYPE = { float32: 1, int32: 6, float16: 10 };

export const elementwise = {
  ...unary(
    "number",
    `
    abs        =           =           =        Abs
    neg        negative    negative    =        Neg
    sign       =           =           =        Sign
    square     =           =           =        -`,
  ),
  ...unary(
    "float",
    `
    reciprocal =           =           =        Reciprocal positive
    sqrt       =           =           =        Sqrt  positive
    rsqrt      -           -           =        -     positive
    exp        =           =           =        Exp
    expm1      =           =           =        -
    log        =           =           =        Log   positive
    log1p      =           =           =        -     positive
    log2       =           =           -        -     positive
    log10      =           =           -        -     positive
    sin        =           =           =        Sin
    cos        =           =           =        Cos
    tan        =           =           =        Tan   fraction
    asin       =           =           =        Asin  fraction
    acos       =           =           =        Acos  fraction
    atan       =           =           =        Atan
    sinh       =           =           =        Sinh
    cosh       =           =           =        Cosh
    tanh       =           =           =        Tanh
    asinh      =           =           =        Asinh
    acosh      =           =           =        Acosh positive
    atanh      =           =           =        Atanh fraction
    erf        -           =           =        Erf
    floor      =           =           =        Floor
    ceil       =           =           =        Ceil
    round      rint        =           =        Round
    trunc      =           =           -        -
    logit      -           -           -        -     fraction
    isnan      =           =           isNaN    IsNaN
    isinf      =           =           isInf    IsInf
    isfinite   =           =           isFinite -`,
  ),
  ...unary("bool", "logicalNot logical_not = = Not"),
  ...unary("integer", "bitwiseNot bitwise_not invert - BitwiseNot"),
  ...binary(
    "number",
    `
    add         =             =            =            Add
    sub         subtract      subtract     =            Sub
    mul         multiply      multiply     =            Mul
    floorDivide floor_divide  =            floorDiv     -   positive
    remainder   =             =            mod          -   positive
    fmod        =             =            -            -   positive
    pow         power         power        =            Pow positive
    maximum     =             =            =            Max
    minimum     =             =            =            Min
    eq          equal         equal        equal        Equal
    ne          not_equal     notEqual     notEqual     -
    lt          less          less         less         Less
    le          less_equal    lessEqual    lessEqual    LessOrEqual
    gt          greater       greater      greater      Greater
    ge          greater_equal greaterEqual greaterEqual GreaterOrEqual`,
  ),
  ...binary(
    "float",
    `
    div   divide  trueDivide = Div positive
    atan2 arctan2 =          = -
    hypot =       =          - -`,
  ),
  ...binary(
    "bool",
    `
    logicalAnd logical_and = = And
    logicalOr  logical_or  = = Or
    logicalXor logical_xor = = Xor`,
  ),
  ...binary(
    "integer",
    `
    bitwiseAnd        bitwise_and =          = BitwiseAnd
    bitwiseOr         bitwise_or  =          - BitwiseOr
    bitwiseXor        bitwise_xor =          - BitwiseXor
    bitwiseLeftShift  left_shift  leftShift  - - positive
    bitwiseRightShift right_shift rightShift - - positive`,
  ),
  clamp: {
    dtypes: "number",
    operands: one(),
    tensorlet: ({ x }) => x.clamp(0, 1),
    numpy: ({ np, x }) => np.clip(x, 0, 1),
    jax: ({ np, x }) => np.clip(x, 0, 1),
    tfjs: ({ tf, x }) => tf.clipByValue(x, 0, 1),
    ort: ({ node, x }) => node("Clip", [x, 0, 1]),
  },
  to: {
    dtypes: "all",
    operands: withMore(({ dtype, to }) => ({ params: { to: to ?? (dtype === "float32" ? "int32" : "float32") } })),
    tensorlet: ({ x, to }) => x.to(to),
    numpy: ({ x, to }) => x.astype(to),
    jax: ({ x, to }) => x.astype(to),
    tfjs: ({ tf, x, to }) => tf.cast(x, to),
    ort: ({ node, x, to }) => node("Cast", [x], { to: ONNX_TYPE[to] }),
  },
};

export const activations = {
  ...unary(
    "float",
    `
    relu        - =           = Relu
    sigmoid     - =           = Sigmoid
    silu        - =           - -
    logSigmoid  - =           = -
    hardsigmoid - hardSigmoid - -
    hardswish   - hardSwish   - HardSwish
    softplus    - =           = Softplus
    leakyRelu   - =           - LeakyRelu
    elu         - =           = Elu`,
  ),
  gelu: {
    dtypes: "float",
    operands: one(),
    tensorlet: ({ x }) => x.gelu(),
    jax: ({ nn, x }) => nn.gelu(x, { approximate: false }),
    ort: ({ node, x }) => node("Gelu", [x]),
  },
  prelu: {
    dtypes: "float",
    operands: withMore(() => ({ slope: { shape: [1], values: "fraction", weight: true } })),
    tensorlet: ({ x, slope }) => x.prelu(slope),
    tfjs: ({ tf, x, slope }) => tf.prelu(x, slope),
    ort: ({ node, x, slope }) => node("PRelu", [x, slope]),
  },
  glu: {
    dtypes: "float",
    operands: (choice) => one()({ ...choice, shape: choice.shape.map((size) => size + (size % 2)) }),
    tensorlet: ({ x, dim }) => x.glu(dim),
    jax: ({ nn, x, dim }) => nn.glu(x, dim),
  },
};
