// Prepared convolutions against plain loops, at sizes that reach each method and cross its blocks.
import assert from "node:assert/strict";
import { test } from "node:test";
import { reference } from "./support/convolution.mjs";
import { tensor } from "./support/library.mjs";
import { constant, model, node } from "./support/onnx.mjs";
import { float32, runOnce } from "./support/onnx-session.mjs";
import { count, wholeNumbers } from "./support/whole-numbers.mjs";

const filled = (shape, value) => ({ shape, values: new Float32Array(count(shape)).map((_, at) => value(at)) });
const absolute = ({ shape, values }) => ({ shape, values: values.map(Math.abs) });

/** The nodes and initializers that give `w`, whose whole values are stored as `storage`. */
function storedWeight({ shape, values }, storage) {
  if (storage === "float16") {
    const bytes = tensor(values).to("float16").bytes();
    return [[node("Cast", ["halves"], ["w"], { to: 1 })], { halves: constant("float16", bytes, shape) }];
  }
  if (storage !== "uint8") return [[], { w: constant("float32", values, shape) }];
  const zeros = Array.from({ length: shape[0] }, (_, filter) => 100 + (filter % 7));
  const codes = Uint8Array.from(values, (value, at) => value * 4 + zeros[Math.floor(at / count(shape.slice(1)))]);
  return [
    [node("DequantizeLinear", ["codes", "scales", "zeros"], ["w"], { axis: 0 })],
    {
      codes: constant("uint8", codes, shape),
      scales: constant("float32", Array(shape[0]).fill(0.25)),
      zeros: constant("uint8", zeros),
    },
  ];
}

/**
 * `inputs` and `outputs` are the channels of one group. Each output may be off by `error` times the sum of its terms'
 * sizes: by default not at all, as the values are whole.
 */
async function check(next, description) {
  const { size, inputs, outputs, images = 1, groups = 1, transposed = false, finished = false } = description;
  const { pixel = () => next(-3, 3), tap = () => next(-3, 3), error = 0, storage } = description;
  const each = (name, fallback) => size.map((_, dim) => description[name]?.[dim] ?? description[name] ?? fallback);
  const [stride, dilation, padding] = [each("stride", 1), each("dilation", 1), each("padding", 0)];
  const paddingAfter = description.paddingAfter ?? padding;
  const outputPadding = stride.map((step) => (transposed ? next(0, step - 1) : 0));
  const options = { stride, dilation, padding, paddingAfter, outputPadding, groups };
  const x = filled([images, groups * inputs, ...size], pixel);
  const leading = transposed ? [groups * inputs, outputs] : [groups * outputs, inputs];
  const [weight, bias] = [
    filled([...leading, ...each("kernel", 3)], tap),
    filled([groups * outputs], () => next(-3, 3)),
  ];
  const expected = reference(x, weight, bias.values, options, transposed);
  if (!expected) return;
  const sizes = error && reference(absolute(x), absolute(weight), absolute(bias).values, options, transposed).values;

  const [nodes, initializers] = storedWeight(weight, storage);
  const attributes = { strides: stride, dilations: dilation, pads: [...padding, ...paddingAfter], group: groups };
  if (transposed) attributes.output_padding = outputPadding;
  nodes.push(node(transposed ? "ConvTranspose" : "Conv", ["x", "w", "b"], [finished ? "sums" : "y"], attributes));
  const feeds = { x: float32(x.values, x.shape) };
  if (finished) {
    const residual = filled(expected.shape, () => next(-9, 9));
    feeds.residual = float32(residual.values, residual.shape);
    nodes.push(node("Add", ["sums", "residual"], ["total"]), node("LeakyRelu", ["total"], ["y"], { alpha: 0.5 }));
    expected.values = expected.values.map((sum, at) => sum + residual.values[at]).map((y) => Math.max(y, y / 2));
  }
  initializers.b = constant("float32", bias.values);
  const types = Object.fromEntries(Object.entries(feeds).map(([name, { dims }]) => [name, ["float32", dims]]));
  const { y } = await runOnce(model({ nodes, inputs: types, outputs: ["y"], initializers }), feeds);

  const label = JSON.stringify({ ...description, ...options });
  assert.deepEqual(y.dims, expected.shape, label);
  const isNear = (value, at) => Math.abs(value - expected.values[at]) <= (error && error * (sizes[at] + 9));
  const wrong = y.data.findIndex((value, at) => !(isNear(value, at) || Object.is(value, expected.values[at])));
  assert.equal(wrong, -1, `${label}: element ${wrong} is ${y.data[wrong]}, not ${expected.values[wrong]}`);
}

/** Values that allow Winograd's large tiles. */
const fractions = (next) => ({ pixel: () => next(-3, 3) + 0.3, tap: () => next(-3, 3) + 0.25, error: 2 ** -17 });

function drawn(next, rank, kernel) {
  const draw = (low, high) => Array.from({ length: rank }, () => next(low, high));
  const steps = { stride: draw(1, 3), dilation: draw(1, next(1, 3)), padding: draw(0, 3), paddingAfter: draw(0, 3) };
  const size = draw(1, [40, 11, 4][rank - 1]);
  return { ...steps, size, kernel: draw(1, kernel), images: next(1, 2), finished: next(0, 1) === 1 };
}

test("drawn sizes and options", async () => {
  const next = wholeNumbers(1);
  for (let round = 0; round < 150; round++) {
    const rank = next(1, 3);
    const channels = { groups: next(1, next(1, 3)), inputs: next(1, 5), outputs: next(1, 19) };
    await check(next, { ...drawn(next, rank, 5 - rank), ...channels, transposed: round % 3 === 0 });
  }
});

test("depthwise, with each kernel", async () => {
  const next = wholeNumbers(2);
  const depthwise = () => ({ inputs: 1, outputs: 1, groups: next(8, 21) });
  for (let round = 0; round < 60; round++) await check(next, { ...drawn(next, next(1, 3), 3), ...depthwise() });
  for (const kernel of [3, 5, 7]) {
    for (const stride of [1, 2]) {
      await check(next, { ...depthwise(), size: [5, 91], kernel, stride, padding: kernel >> 1, finished: true });
      await check(next, { ...depthwise(), size: [7, next(7, 20)], kernel, stride, padding: next(0, 4) });
    }
  }
  await check(next, { inputs: 1, outputs: 1, groups: 67, size: [999], padding: 1, finished: true });
});

test("several blocks of pixels and of filters", async () => {
  const next = wholeNumbers(3);
  const finished = true;
  await check(next, { size: [37, 35], inputs: 3, outputs: 20, kernel: 5, stride: 2, padding: 2, images: 2, finished });
  await check(next, { size: [9, 8], inputs: 128, outputs: 75, stride: 2, padding: 1, finished });
  await check(next, { size: [19, 17], inputs: 20, outputs: 35, kernel: 1, groups: 2, finished });
  await check(next, { size: [300], inputs: 7, outputs: 9, kernel: 8, stride: 4, transposed: true, finished });
  for (const size of [1, 2, 3]) await check(next, { size: [size], inputs: 700, outputs: 107, kernel: 1, finished });
});

test("3 x 3 with many channels", async () => {
  const next = wholeNumbers(4);
  for (const values of [{}, fractions(next)]) {
    await check(next, { ...values, size: [7, 7], inputs: 131, outputs: 43, padding: 1, finished: true });
    await check(next, { ...values, size: [42, 47], inputs: 13, outputs: 10, padding: [0, 2], paddingAfter: [1, 0] });
  }
});

test("long filters along a line", async () => {
  const next = wholeNumbers(5);
  for (let kernel = 3; kernel <= 17; kernel++) {
    const dilation = [1, 2, 5][kernel % 3];
    const sizes = { size: [next(100, 250)], inputs: next(16, 25), outputs: next(24, 42), images: next(1, 2) };
    const padding = next(0, (kernel >> 1) * dilation);
    await check(next, { ...fractions(next), ...sizes, kernel, dilation, padding, finished: kernel % 2 === 1 });
  }
  const channels = { ...fractions(next), inputs: 16, outputs: 16, finished: true };
  await check(next, { ...channels, size: [1500], kernel: 7, dilation: 3, padding: 9 });
  await check(next, { ...channels, size: [5, 60], kernel: [1, 7], padding: [0, 3], groups: 2 });
});

test("whole numbers stay exact along a line, and an outlier reaches only its own windows", async () => {
  const next = wholeNumbers(6);
  const channels = { inputs: 24, outputs: 24 };
  for (const sizes of [
    { size: [200], kernel: 7, padding: 3 },
    { size: [14, 14], padding: 1 },
  ]) {
    await check(next, { ...channels, ...sizes });
    for (const outlier of [-1e9, Infinity, Number.NaN]) {
      const pixel = (at) => (at === 500 ? outlier : next(-3, 3) + 0.3);
      await check(next, { ...channels, ...sizes, ...fractions(next), pixel });
    }
  }
});

test("an infinite weight of a transposed convolution does not meet the borders", async () => {
  const next = wholeNumbers(7);
  const [pixel, tap] = [() => 1, (at) => (at === 0 ? Infinity : 1)];
  await check(next, { size: [6, 6], inputs: 4, outputs: 8, transposed: true, pixel, tap });
});

test("weights that stay narrow", async () => {
  const next = wholeNumbers(8);
  for (const storage of ["float16", "uint8"]) {
    const narrow = { ...fractions(next), storage, inputs: 48, outputs: 43, finished: true };
    await check(next, { ...narrow, size: [8, 9], padding: 1 });
    await check(next, { ...narrow, size: [8, 9], stride: 2 });
    await check(next, { ...narrow, size: [20], kernel: 8, stride: 4, transposed: true });
    await check(next, { ...narrow, size: [5, 7], inputs: 100, outputs: 90, groups: 2, kernel: 1 });
    // One tap of a deep quantized weight rounds the activations, within the bound that `linear` has.
    const pointwise = { ...narrow, inputs: 520, outputs: 43, kernel: 1, error: storage === "uint8" ? 8e-3 : 1e-6 };
    await check(next, { ...pointwise, size: [5, 7], stride: 2 });
    await check(next, { ...pointwise, size: [2, 3], padding: 1 });
  }
});

test("a quantized weight of many channels, whose patches are rounded where dot products are fast", async () => {
  const next = wholeNumbers(9);
  const wide = { ...fractions(next), storage: "uint8", inputs: 67, outputs: 131, error: 8e-3 };
  for (const rank of [1, 2, 3, 1, 2, 3]) await check(next, { ...wide, ...drawn(next, rank, 5 - rank) });
  await check(next, { ...wide, size: [19, 15], kernel: [1, 2], padding: [0, 1], images: 2, finished: true });
  await check(next, { ...wide, size: [3, 4], inputs: 130, kernel: 1, images: 2, finished: true });
  for (const outlier of [-1e9, Infinity, Number.NaN]) {
    const pixel = (at) => (at === 500 ? outlier : next(-3, 3) + 0.3);
    await check(next, { ...wide, size: [20], padding: 1, pixel });
  }
});

test("a fused GELU is within 4e-7 of the exact one", async () => {
  const values = Float32Array.from({ length: 4000 }, (_, at) => (at - 2000) / 137);
  values.set([Number.NaN, Infinity, 3e38, -3e38, 1e-30]);
  const shape = [1, 8, 500];
  const nodes = [node("Conv", ["x", "w"], ["sums"], { group: 8 }), node("Gelu", ["sums"], ["y"])];
  const initializers = { w: constant("float32", Array(8).fill(1), [8, 1, 1]) };
  const bytes = model({ nodes, inputs: { x: ["float32", shape] }, outputs: ["y"], initializers });
  const { y } = await runOnce(bytes, { x: float32(values, shape) });
  const exact = tensor(values).to("float64").gelu().data();
  // The result's own rounding comes on top.
  const isNear = (value, at) => Math.abs(value - exact[at]) <= 4e-7 + 2 ** -24 * Math.abs(value);
  const wrong = y.data.findIndex((value, at) => at > 1 && !isNear(value, at));
  assert.equal(wrong, -1, `gelu(${values[wrong]}) is ${y.data[wrong]}, not ${exact[wrong]}`);
  assert.deepEqual([...y.data.subarray(0, 2)], [Number.NaN, Infinity]);
});
