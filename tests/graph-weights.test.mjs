// Quantized and half weights in ONNX graphs, against plain loops on the values that they stand for.
import assert from "node:assert/strict";
import { test } from "node:test";
import { assertNear, InferenceSession, noise, noiseTensor, runAll, Tensor } from "./graph/sessions.mjs";
import { Random } from "./oracle/random.mjs";
import { memory, tensor } from "./support/library.mjs";
import { constant, elementCode, graph, model, node, scalar } from "./support/onnx.mjs";

const random = new Random(2);
const [ROWS, K, N] = [5, 160, 56];
const x = noiseTensor(random, [ROWS, K]);
const inputs = { x: ["float32", ["rows", K]] };
const draw = (length, low, high) => Array.from({ length }, () => random.int(low, high));
const scalesOf = (length) => draw(length, 4, 12).map((step) => step / 1024);

/** `x` times the matrix whose element for output `n` and input `k` is `weight(n, k)`. */
function product(weight, values = x.data, depth = K) {
  const sum = (row, n) => Array.from({ length: depth }, (_, k) => values[row * depth + k] * weight(n, k));
  return Array.from({ length: ROWS * N }, (_, at) => sum(Math.floor(at / N), at % N).reduce((a, b) => a + b));
}

/** Rows of codes as bytes, the first code in the low bits. */
function pack(codes, bits, rowLength = codes.length) {
  const rowBytes = Math.ceil((rowLength * bits) / 8);
  const bytes = new Uint8Array((codes.length / rowLength) * rowBytes);
  codes.forEach((code, index) => {
    const bit = (index % rowLength) * bits;
    bytes[Math.floor(index / rowLength) * rowBytes + (bit >> 3)] |= (code & (2 ** bits - 1)) << (bit & 7);
  });
  return bytes;
}

/** The packed kernels round activations to 8 bits, which the tolerance allows for. */
async function assertProduct(parts, expected, feeds = { x }) {
  const bytes = model({ inputs, outputs: ["y"], ...parts });
  for (const level of ["disabled", "all"]) {
    const { results, operators } = await runAll(bytes, [feeds], level);
    assertNear(results[0].y.data, expected, 0.01, level);
    if (level === "all") assert.deepEqual(operators, ["Linear"]);
  }
}

async function bytesHeldBy(bytes) {
  const before = memory().bytes;
  const session = await InferenceSession.create(bytes);
  const held = memory().bytes - before;
  await session.release();
  return held;
}

test("MatMulNBits of every width, with packed, float and implied zero points, and a short last block", async () => {
  for (const [bits, block] of [
    [2, 32],
    [4, 16],
    [4, 32],
    [4, 64],
    [8, 128],
  ]) {
    const blocks = Math.ceil(K / block);
    const [codes, points] = [draw(N * blocks * block, 0, 2 ** bits - 1), draw(N * blocks, 0, 2 ** bits - 1)];
    const [scales, bias] = [scalesOf(N * blocks), noise(random, [N])];
    const forms = [constant("uint8", pack(points, bits, blocks)), constant("float32", points), undefined];
    for (const zeros of forms) {
      const weight = (n, k) => {
        const at = n * blocks + Math.floor(k / block);
        return (codes[n * blocks * block + k] - (zeros ? points[at] : 2 ** (bits - 1))) * scales[at];
      };
      const initializers = {
        codes: constant("uint8", pack(codes, bits), [N, blocks, (block * bits) / 8]),
        scales: constant("float32", scales),
        bias: constant("float32", bias),
        ...(zeros && { zeros }),
      };
      const operands = ["x", "codes", "scales", zeros ? "zeros" : "", "", "bias"];
      const nodes = [node("com.microsoft.MatMulNBits", operands, ["y"], { K, N, bits, block_size: block })];
      await assertProduct(
        { nodes, initializers },
        product(weight).map((sum, at) => sum + bias[at % N]),
      );
    }
  }
});

test("4-bit blocks keep their exact values, whatever their scales and zero points", async () => {
  const scaleKinds = {
    "float16, subnormal too": (step) => step * 2 ** random.int(-24, 4),
    float32: (step) => Math.fround(step / 1000),
    "too large for the kernels": (step) => step * 2 ** 100,
  };
  const pointKinds = { codes: [0, 15], "past the codes": [-1, 16], one: [3, 3] };
  const rows = new Tensor("int32", Int32Array.from(Array(N).keys()), [N]);
  for (const block of [16, 32]) {
    for (const [scaleKind, scaleOf] of Object.entries(scaleKinds)) {
      for (const [pointKind, range] of Object.entries(pointKinds)) {
        const count = (N * K) / block;
        const [codes, scales, points] = [draw(N * K, 0, 15), draw(count, -9, 9).map(scaleOf), draw(count, ...range)];
        const initializers = {
          codes: constant("uint8", pack(codes, 4), [N, K / 2]),
          scales: constant("float32", scales, [N, K / block]),
          points: constant("float32", points, [N, K / block]),
        };
        const operands = ["codes", "rows", "scales", "points"];
        const nodes = [node("com.microsoft.GatherBlockQuantized", operands, ["y"], { block_size: block })];
        const bytes = model({ nodes, initializers, inputs: { rows: ["int32"] }, outputs: ["y"] });
        const [{ y }] = (await runAll(bytes, [{ rows }], "all")).results;
        const value = (code, at) => (code - points[Math.floor(at / block)]) * scales[Math.floor(at / block)];
        const wrong = codes.findIndex((code, at) => y.data[at] !== Math.fround(value(code, at)));
        assert.equal(wrong, -1, `blocks of ${block}, scales ${scaleKind}, zero points ${pointKind}`);
      }
    }
  }
});

test("MatMulBnb4, whose blocks run on from row to row", async () => {
  const magnitudes = [0, 0.0625, 8, 12, 4, 6, 2, 3].map((value) => value / 12);
  for (const depth of [K, 77]) {
    const [codes, scales] = [draw(N * depth, 0, 15), scalesOf(Math.ceil((N * depth) / 64)).map((scale) => 50 * scale)];
    const weight = (n, k) => {
      const code = codes[n * depth + k];
      return magnitudes[code & 7] * (code & 8 ? -1 : 1) * scales[(n * depth + k) >> 6];
    };
    const highFirst = pack(codes, 4).map((byte) => (byte << 4) | (byte >> 4));
    const initializers = { codes: constant("uint8", highFirst), scales: constant("float32", scales) };
    const attributes = { K: depth, N, block_size: 64, quant_type: 0 };
    const nodes = [node("com.microsoft.MatMulBnb4", ["x", "codes", "scales"], ["y"], attributes)];
    const input = noiseTensor(random, [ROWS, depth]);
    const parts = { nodes, initializers, inputs: { x: ["float32"] } };
    await assertProduct(parts, product(weight, input.data, depth), { x: input });
  }
});

test("a dynamically quantized product, with one scale or one for each output", async () => {
  for (const [type, count] of [
    ["uint8", 1],
    ["int8", N],
  ]) {
    const least = type === "int8" ? -128 : 0;
    const [codes, points, scales] = [
      draw(K * N, least, least + 255),
      draw(count, least + 100, least + 150),
      scalesOf(count),
    ];
    const dims = count === 1 ? [] : [N];
    const initializers = {
      codes: constant(type, codes, [K, N]),
      zero: constant(type, points, dims),
      scale: constant("float32", scales, dims),
    };
    const nodes = [
      node("DynamicQuantizeLinear", ["x"], ["q", "step", "offset"]),
      node("MatMulInteger", ["q", "codes", "offset", "zero"], ["sums"]),
      node("Cast", ["sums"], ["floats"], { to: 1 }),
      node("Mul", ["step", "scale"], ["both"]),
      node("Mul", ["floats", "both"], ["y"]),
    ];
    await assertProduct(
      { nodes, initializers },
      product((n, k) => (codes[k * N + n] - points[n % count]) * scales[n % count]),
    );
  }
});

test("int4 weights in blocks behind DequantizeLinear stay packed", async () => {
  const [codes, scales] = [draw(K * N, -8, 7), scalesOf((K / 32) * N)];
  const initializers = {
    codes: constant("int4", pack(codes, 4), [K, N]),
    scale: constant("float32", scales, [K / 32, N]),
  };
  const nodes = [
    node("DequantizeLinear", ["codes", "scale"], ["w"], { axis: 0, block_size: 32 }),
    node("MatMul", ["x", "w"], ["y"]),
  ];
  await assertProduct(
    { nodes, initializers },
    product((n, k) => codes[k * N + n] * scales[(k >> 5) * N + n]),
  );
  assert.ok((await bytesHeldBy(model({ nodes, initializers, inputs, outputs: ["y"] }))) < K * N);
});

test("a quantize and dequantize pair keeps its clamp, and its rounding unless it brackets a packed product", async () => {
  const codes = draw(K * N, -127, 127);
  const initializers = {
    codes: constant("int8", codes, [K, N]),
    scale: scalar("float32", 1 / 128),
    step: scalar("float32", 1 / 64),
    zero: scalar("uint8", 0),
  };
  const pair = (from) => [
    node("QuantizeLinear", [from, "step", "zero"], ["q"]),
    node("DequantizeLinear", ["q", "step", "zero"], ["y"]),
  ];
  const layer = [node("DequantizeLinear", ["codes", "scale"], ["w"]), node("MatMul", ["x", "w"], ["p"])];
  const clamped = product((n, k) => codes[k * N + n] / 128).map((sum) => Math.min(Math.max(sum, 0), 255 / 64));
  const fused = await runAll(model({ nodes: [...layer, ...pair("p")], initializers, inputs, outputs: ["y"] }), [{ x }]);
  assert.deepEqual(fused.operators, ["Linear"]);
  assertNear(fused.results[0].y.data, clamped, 0.02);

  const alone = await runAll(model({ nodes: pair("x"), initializers, inputs, outputs: ["y"] }), [{ x }]);
  assert.deepEqual(
    [...alone.results[0].y.data],
    [...x.data].map((value) => Math.round(Math.max(value, 0) * 64) / 64),
  );
});

test("a tied table is held once, by two branches, as float32, as halves and packed", async () => {
  const [rows, size] = [512, 128];
  const codes = draw(rows * size, 0, 15);
  const values = codes.map((code) => (code - 8) / 16);
  const halves = tensor(values, { dtype: "float16" });
  const dense = (side) => [
    node("Gather", ["table", "ids"], [`e${side}`]),
    node("Transpose", ["table"], [`t${side}`]),
    node("MatMul", [`e${side}`, `t${side}`], [`p${side}`]),
  ];
  const forms = {
    float32: [4, { table: constant("float32", values.with(0, values[0] + 2 ** -20), [rows, size]) }, dense],
    "float32 that halves can hold": [2, { table: constant("float32", values, [rows, size]) }, dense],
    float16: [2, { table: constant("float16", halves.bytes(), [rows, size]) }, dense],
    int8: [
      1,
      {
        table: constant(
          "int8",
          codes.map((code) => code - 8),
          [rows, size],
        ),
        scale: scalar("float32", 1 / 16),
      },
      (side) => [
        node("Gather", ["table", "ids"], [`g${side}`]),
        node("DequantizeLinear", [`g${side}`, "scale"], [`e${side}`]),
        node("Transpose", ["table"], [`t${side}`]),
        node("DequantizeLinear", [`t${side}`, "scale"], [`w${side}`]),
        node("MatMul", [`e${side}`, `w${side}`], [`p${side}`]),
      ],
    ],
    blocks: [
      0.65,
      {
        table: constant("uint8", pack(codes, 4), [rows, size / 2]),
        scales: constant("float32", Array((rows * size) / 32).fill(1 / 16), [rows, size / 32]),
      },
      (side) => [
        node("com.microsoft.GatherBlockQuantized", ["table", "ids", "scales"], [`e${side}`], { block_size: 32 }),
        node("com.microsoft.MatMulNBits", [`e${side}`, "table", "scales"], [`p${side}`], {
          K: size,
          N: rows,
          block_size: 32,
        }),
      ],
    ],
  };
  halves.dispose();
  const dot = (a, b) =>
    values.slice(a * size, (a + 1) * size).reduce((sum, value, k) => sum + value * values[b * size + k], 0);
  const expected = [3, rows - 1].flatMap((id) => Array.from({ length: rows }, (_, other) => dot(id, other)));
  for (const [name, [bytesEach, initializers, nodesOf]] of Object.entries(forms)) {
    const [first, second] = [0, 1].map((side) => graph({ nodes: nodesOf(side), outputs: [`p${side}`] }));
    const nodes = [
      node("If", ["which"], ["p"], { then_branch: first, else_branch: second }),
      node("Cast", ["p"], ["y"], { to: elementCode("float32") }),
    ];
    const bytes = model({ nodes, initializers, inputs: { ids: ["int64", [2]], which: ["bool", []] }, outputs: ["y"] });
    const held = await bytesHeldBy(bytes);
    assert.ok(held < 1.3 * bytesEach * rows * size, `${name} holds ${held} bytes`);
    const ids = new Tensor("int64", BigInt64Array.of(3n, -1n));
    const { results } = await runAll(
      bytes,
      [true, false].map((which) => ({ ids, which: new Tensor("bool", [which], []) })),
    );
    for (const { y } of results) assertNear(y.data, expected, 0.01, name);
  }
});

test("a float32 weight takes two bytes a value if halves hold every bit of it, and reads back the same", async () => {
  const [outputs, depth] = [259, 257];
  const count = outputs * depth;
  // Whole numbers of up to 8 bits are bfloat16 values, and those of up to 11 bits float16 values.
  const ofBits = (bits) => draw(count, 1 - 2 ** bits, 2 ** bits - 1).map((whole) => whole / 2 ** bits);
  const withExtremes = (values, smallest) => values.with(5, -0).with(6, smallest);
  const cases = {
    bfloat16: [2, withExtremes(ofBits(8), 2 ** -133)],
    float16: [2, withExtremes(ofBits(11), 2 ** -24)],
    "bfloat16 until the last value, which is a float16": [2, ofBits(8).with(-1, 1 + 2 ** -10)],
    "halves but for the last value": [4, ofBits(8).with(-1, 1 + 2 ** -11)],
    "halves but for one in the middle": [4, ofBits(11).with(40_000, 1 + 2 ** -23)],
    "a value too small for float16": [4, ofBits(11).with(9, 2 ** -25)],
  };
  const nodes = [
    node("Transpose", ["w"], ["t"]),
    node("MatMul", ["x", "t"], ["y"]),
    node("Gather", ["w", "ids"], ["read"]),
  ];
  const ids = new Tensor("int32", Int32Array.from(Array(outputs).keys()));
  for (const [name, [bytesEach, values]] of Object.entries(cases)) {
    const initializers = { w: constant("float32", values, [outputs, depth]) };
    const bytes = model({ nodes, initializers, inputs: { x: ["float32"], ids: ["int32"] }, outputs: ["y", "read"] });
    assert.equal(Math.round((await bytesHeldBy(bytes)) / count), bytesEach, name);
    // These row counts take each way of widening halves.
    const feeds = [1, 30, 50].map((rows) => ({ x: noiseTensor(random, [rows, depth]), ids }));
    const { results } = await runAll(bytes, feeds, "all");
    assert.deepEqual(results[0].read.data, Float32Array.from(values), name);
    for (const [index, { x }] of feeds.entries()) {
      const expected = new Float64Array(x.dims[0] * outputs).map((_, at) => {
        const [row, n] = [Math.floor(at / outputs), at % outputs];
        let sum = 0;
        for (let k = 0; k < depth; k++) sum += x.data[row * depth + k] * values[n * depth + k];
        return sum;
      });
      assertNear(results[index].y.data, expected, 1e-5, name);
    }
  }
});
