// What no recorded result can check: chance, sequences, exact integers, and what must be refused.
import assert from "node:assert/strict";
import { test } from "node:test";
import { InferenceSession } from "../pkg/onnx/index.js";
import "./support/library.mjs";
import { constant, elementCode, float, model, node, scalar } from "./support/onnx.mjs";

const floats = (values, dims) => constant("float32", values, dims);
const ints = (values, dims) => constant("int64", values, dims);
const counting = (length) => Array.from({ length }, (_, index) => index);

/** The values of `y` in each of `runs` runs. */
async function evaluate(nodes, initializers, { opset = 29, runs = 1 } = {}) {
  const session = await InferenceSession.create(model({ opset, nodes, initializers, outputs: ["y"] }));
  try {
    const results = [];
    while (results.length < runs) results.push([...(await session.run({})).y.data]);
    return runs === 1 ? results[0] : results;
  } finally {
    await session.release();
  }
}

function apply(operator, operands, attributes, options) {
  const initializers = Object.fromEntries(operands.map((operand, place) => [`x${place}`, operand]));
  return evaluate([node(operator, Object.keys(initializers), ["y"], attributes)], initializers, options);
}

const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
const deviation = (values) => Math.sqrt(mean(values.map((value) => value ** 2)) - mean(values) ** 2);

function assertNear(actual, expected, tolerance) {
  assert.equal(actual.length, expected.length);
  assert.ok(
    actual.every((value, index) => Math.abs(value - expected[index]) <= tolerance),
    `${actual} is not ${expected}`,
  );
}

test("random operators have their distributions", async () => {
  const [count, seed] = [4000, float(1)];
  const filled = (value) => floats(Array(count).fill(value));
  const normal = { mean: float(3), scale: float(2), seed };
  const uniform = { low: float(-1), high: float(5), seed };
  for (const [operator, operands, attributes, expected] of [
    ["RandomNormal", [], { shape: [count], ...normal }, [3, 2]],
    ["RandomNormalLike", [filled(0)], normal, [3, 2]],
    ["RandomUniform", [], { shape: [count], ...uniform }, [2, Math.sqrt(3)]],
    ["RandomUniformLike", [ints(counting(count))], { ...uniform, dtype: elementCode("float64") }, [2, Math.sqrt(3)]],
    ["Bernoulli", [filled(0.2)], { seed }, [0.2, 0.4]],
    ["Multinomial", [floats([Math.log(4), -Infinity, 0], [1, 3])], { sample_size: count, seed }, [0.4, 0.8]],
    ["Dropout", [filled(1), scalar("float32", 0.2), scalar("bool", 1)], { seed: 1 }, [1, 0.5]],
  ]) {
    const values = await apply(operator, operands, attributes);
    // Five standard errors.
    assertNear([mean(values), deviation(values)], expected, (5 * expected[1]) / Math.sqrt(count));
  }
});

test("noise is new in each run and each node, and a seed repeats the series", async () => {
  const series = (seed) => apply("RandomNormalLike", [floats([0, 0])], { seed }, { runs: 2 });
  const [first, second] = await series(float(7));
  assert.notDeepEqual(first, second);
  assert.deepEqual(await series(float(7)), [first, second]);
  assert.notDeepEqual(await series(), await series());
  const twins = [node("RandomUniformLike", ["x"], ["a"]), node("RandomUniformLike", ["x"], ["b"])];
  assert.notDeepEqual(await evaluate([...twins, node("Sub", ["a", "b"], ["y"])], { x: floats([0]) }), [0]);
});

test("changing a sequence leaves the one that it was made from", async () => {
  const weights = { x: floats([1, 2, 3]), nine: floats([9]), last: scalar("int64", -1), far: scalar("int64", 3) };
  const nodes = [
    node("SplitToSequence", ["x"], ["all"]),
    node("SequenceInsert", ["all", "nine", "last"], ["longer"]),
    node("SequenceErase", ["all"], ["shorter"]),
    ...["longer", "shorter", "all"].map((name) => node("ConcatFromSequence", [name], [`${name} joined`], { axis: 0 })),
    node("Concat", ["longer joined", "shorter joined", "all joined"], ["y"], { axis: 0 }),
  ];
  const expected = [1, 2, 9, 3, 1, 2, 1, 2, 3];
  assert.deepEqual(await evaluate(nodes, weights, { runs: 2 }), [expected, expected]);
  await assert.rejects(
    evaluate([nodes[0], node("SequenceAt", ["all", "far"], ["y"])], weights),
    /position 3 .* sequence of 3/,
  );
  const empty = [node("Optional", [], ["none"]), node("OptionalGetElement", ["none"], ["y"])];
  await assert.rejects(evaluate(empty, {}), /optional value is empty/);
});

test("the mean of a scatter is exact for the largest integers", async () => {
  const [most, least] = [2n ** 63n - 1n, -(2n ** 63n)];
  const operands = [ints([most, least, -1n]), ints([0, 0, 1, 2]), ints([most, most - 1n, least + 1n, -2n])];
  assert.deepEqual(await apply("ScatterElements", operands, { reduction: "mean" }), [most - 1n, least, -2n]);
});

test("a cast to a narrow float rounds halfway cases to the even code", async () => {
  const codesOf = { float8e4m3fn: 127, float8e5m2: 124, float8e4m3fnuz: 128, float8e5m2fnuz: 128 };
  const toFloats = (name) => node("Cast", [name], ["y"], { to: elementCode("float32") });
  for (const [type, count] of Object.entries(codesOf)) {
    const values = await evaluate([toFloats("x")], { x: constant(type, Uint8Array.from(counting(count))) });
    const between = (share) => values.slice(1).map((above, code) => values[code] + share * (above - values[code]));
    const nodes = [node("Cast", ["x"], ["narrow"], { to: elementCode(type) }), toFloats("narrow")];
    const rounded = await evaluate(nodes, { x: floats([0.49, 0.5, 0.51].flatMap(between)) });
    const even = counting(count - 1).map((code) => values[code + (code % 2)]);
    assert.deepEqual(rounded, [...values.slice(0, -1), ...even, ...values.slice(1)], type);
  }
});

test("GroupNormalization has a scale for each group before opset 21", async () => {
  const operands = [floats([0, 2, 5, 1], [1, 4]), floats([2, 3]), floats([10, 20])];
  assertNear(await apply("GroupNormalization", operands, { num_groups: 2 }, { opset: 18 }), [8, 12, 23, 17], 1e-4);
  await assert.rejects(apply("GroupNormalization", operands, { num_groups: 2 }), { code: "shape" });
});

test("GridSample takes a line", async () => {
  const operands = [floats([0, 10, 40], [1, 1, 3]), floats([-1, -0.5, 0.5, 1.5], [1, 4, 1])];
  assertNear(await apply("GridSample", operands, { align_corners: 1 }), [0, 5, 25, 20], 1e-5);
});

test("DeformConv over a volume reads each tap at its offset", async () => {
  // The value of a voxel is 4 z + 2 y + x, so sampling between voxels is exact.
  const [volume, weight] = [floats(counting(8), [1, 1, 2, 2, 2]), floats([1, 100], [1, 1, 2, 1, 1])];
  const offsets = floats([0.25, 0.5, 1, -0.5, 0, 0.25], [1, 6, 1, 1, 1]);
  assertNear(await apply("DeformConv", [volume, weight, offsets], { strides: [1, 2, 2] }), [3 + 100 * 2.25], 1e-3);
});

test("Resize rounds and clamps integers, and QLinearReduceMean its codes", async () => {
  const resize = (x, size, mode) =>
    evaluate(
      [node("Resize", ["x", "", "", "size"], ["y"], { mode, coordinate_transformation_mode: "align_corners" })],
      { x, size: ints([size]) },
    );
  assert.deepEqual(await resize(constant("int16", [-10, 0]), 4, "linear"), [-10, -7, -3, 0]);
  assert.deepEqual((await resize(constant("int8", [-128, -128, 127, 127]), 7, "cubic")).slice(4), [127, 127, 127]);
  const scaling = (scale) => [scalar("float32", scale), scalar("uint8", 10)];
  const operands = [constant("uint8", [10, 13, 250, 250], [2, 2]), ...scaling(1), ...scaling(0.5)];
  assert.deepEqual(await apply("com.microsoft.QLinearReduceMean", operands, { axes: [1], keepdims: 0 }), [13, 255]);
});

test("ConvInteger joins the bands of a large image", async () => {
  const [rows, cols, taps] = [300, 1200, 8];
  const image = Uint8Array.from({ length: rows * cols }, (_, index) => Math.floor(index / cols) % 251);
  const operands = [
    constant("uint8", image, [1, 1, rows, cols]),
    constant("int8", Array(taps).fill(-2), [1, 1, 1, taps]),
  ];
  const sums = await apply("ConvInteger", operands, {});
  assert.equal(sums.length, rows * (cols - taps + 1));
  assert.ok(sums.every((sum, index) => sum === -2 * taps * (Math.floor(index / (cols - taps + 1)) % 251)));
});

test("an operand that an operator does not define a result for is an error", async () => {
  const matrix = floats([1, 2, 3, 4], [2, 2]);
  for (const [operator, operands, attributes, message] of [
    ["Einsum", [matrix], { equation: "ij->k" }, /must list letters of the operands/],
    ["Einsum", [matrix, floats([1, 2, 3])], { equation: "ij,j" }, /"j" have the sizes 2 and 3/],
    ["GatherElements", [matrix, ints([2], [1, 1])], {}, /index 2 is out of range/],
    ["ScatterND", [matrix, ints([0], [1, 1]), floats([1])], {}, /updates must have shape \[1, 2\]/],
    ["Pad", [matrix, ints([0, 2, 0, 0])], { mode: "reflect" }, /exceed/],
    ["Pad", [matrix, ints([0, 0, 0, 0])], { mode: "mirror" }, /mode = "mirror" is not supported/],
    ["SwiGLU", [matrix, floats([1, 2])], {}, /B must have shape \[2, 2\]/],
    ["TopK", [matrix, ints([3])], {}, /3/],
    ["Sinh", [ints([1])], {}, /must hold floats/],
    ["Elu", [matrix], { beta: 0.5 }, /attribute beta is not supported/],
    ["com.microsoft.FusedGemm", [matrix, matrix], { activation: "Relu", activation_alpha: 0.5 }, /activation_alpha/],
  ]) {
    await assert.rejects(apply(operator, operands, attributes), message);
  }
});
