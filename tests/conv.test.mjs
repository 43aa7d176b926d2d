// Convolutions against plain loops, at sizes that reach each method and cross its blocks.
import assert from "node:assert/strict";
import { test } from "node:test";
import { reference } from "./support/convolution.mjs";
import { ones, scope, tensor } from "./support/library.mjs";
import { LAYOUTS } from "./support/rearranged.mjs";
import { assertValues, count, drawWhole, wholeNumbers } from "./support/whole-numbers.mjs";

/** `inputs` and `outputs` are the channels of one group. */
function check(next, description) {
  const { size, inputs, outputs, images = 1, groups = 1, dtype = "float32", transposed = false } = description;
  const { spoil, fractions = false } = description;
  const each = (name, fallback) => size.map((_, dim) => description[name]?.[dim] ?? description[name] ?? fallback);
  const options = { stride: each("stride", 1), padding: each("padding", 0), dilation: each("dilation", 1), groups };
  if (transposed)
    options.outputPadding = options.stride.map((stride, dim) => next(0, Math.max(stride, options.dilation[dim]) - 1));
  scope(() => {
    const x = drawWhole(next, [images, groups * inputs, ...size]);
    const leading = transposed ? [groups * inputs, outputs] : [groups * outputs, inputs];
    const [weight, bias] = [
      drawWhole(next, [...leading, ...each("kernel", 3)], dtype),
      drawWhole(next, [groups * outputs], dtype),
    ];
    if (fractions) {
      x.values = x.values.map((value) => value + 0.3);
      weight.values = weight.values.map((value) => value + 0.1);
      weight.tensor = tensor(weight.values, { shape: weight.shape });
    }
    if (spoil !== undefined) x.values[next(0, x.values.length - 1)] = spoil;
    const input = LAYOUTS[description.layout ?? "rows"](tensor(x.values, { shape: x.shape }).to(dtype));
    const run = () =>
      input[`conv${transposed ? "Transpose" : ""}${size.length}d`](weight.tensor, { ...options, bias: bias.tensor });
    const [expected, label] = [
      reference(x, weight, bias.values, options, transposed),
      JSON.stringify({ ...description, ...options }),
    ];
    if (!expected) return assert.throws(run, { code: "shape" }, label);
    const out = run();
    assert.deepEqual(out.shape, expected.shape, label);
    // Whole numbers are exact. Other sums have terms of about 3 each.
    assertValues(out, expected.values, label, fractions ? 2 ** -20 * 3 * 9 * inputs : 0);
  });
}

test("drawn sizes and options", () => {
  const next = wholeNumbers(1);
  for (let round = 0; round < 600; round++) {
    const rank = next(1, 3);
    const draw = (low, high) => Array.from({ length: rank }, () => next(low, high));
    check(next, {
      size: draw(1, [40, 13, 5][rank - 1]),
      kernel: draw(1, 5 - Math.max(rank, 1)),
      stride: draw(1, 3),
      padding: draw(0, 3),
      dilation: draw(1, next(1, 3)),
      images: next(1, 2),
      groups: next(1, 3),
      inputs: next(1, 3),
      outputs: next(1, 6),
      dtype: ["float32", "float32", "float64", "int16", "int32", "int64"][next(0, 5)],
      transposed: round % 3 === 0,
    });
  }
});

test("patches that cross the blocks", () => {
  const next = wholeNumbers(2);
  check(next, { size: [27, 29], inputs: 61, outputs: 33, stride: 2, padding: 1 });
  check(next, { size: [45, 47], inputs: 2, outputs: 67, images: 2, padding: 1 });
  check(next, { size: [1300], inputs: 2, outputs: 35, kernel: 600, padding: 11 });
  check(next, { size: [23, 19], inputs: 530, outputs: 9, kernel: 1 });
  check(next, { size: [23, 19], inputs: 20, outputs: 35, kernel: 1, images: 2, groups: 2 });
  check(next, { size: [1, 1], inputs: 70, outputs: 35, kernel: 1, images: 3 });
});

test("windows that are read at offsets, in several rows, columns and channels", () => {
  const next = wholeNumbers(8);
  for (let outputs = 1; outputs <= 7; outputs++)
    check(next, { size: [41, 150 + outputs], inputs: 2, outputs, groups: 2, stride: next(1, 3), padding: next(0, 3) });
  check(next, { size: [13, 601], inputs: 1, outputs: 1, kernel: 5, dilation: 2, padding: 4, images: 2 });
  check(next, { size: [21, 45], inputs: 117, outputs: 27, stride: 2, padding: 1 });
  check(next, { size: [5, 9, 37], inputs: 3, outputs: 5, stride: [2, 1, 2], kernel: [2, 3, 4], padding: 1 });
  check(next, { size: [5003], inputs: 3, outputs: 31, kernel: 10, stride: 5 });
});

test("transposed, in several blocks of pixels, channels and groups", () => {
  const next = wholeNumbers(6);
  for (const stride of [1, 2, 3]) {
    check(next, { size: [35, 37], inputs: 3, outputs: 13, stride, padding: 1, images: 2, transposed: true });
    check(next, { size: [21, 23], inputs: 2, outputs: 2, groups: 11, kernel: 4, stride, transposed: true });
    check(next, { size: [2501], inputs: 2, outputs: 3, groups: 2, kernel: 7, stride, dilation: 2, transposed: true });
  }
});

test("transposed and depthwise, in one window and in several", () => {
  const next = wholeNumbers(9);
  const depthwise = { inputs: 1, outputs: 1, groups: 5, transposed: true };
  for (let round = 0; round < 300; round++) {
    const rank = next(1, 2);
    const draw = (low, high) => Array.from({ length: rank }, () => next(low, high));
    const channels = { groups: next(2, 3), outputs: next(1, 4), images: next(1, 2) };
    const options = { kernel: draw(1, 6), stride: draw(1, 5), padding: draw(0, 7), dilation: draw(1, 4) };
    check(next, { ...depthwise, ...channels, ...options, size: draw(1, 11) });
  }
  check(next, { ...depthwise, size: [67, 203], kernel: 4, stride: 2, padding: 1 });
  check(next, { ...depthwise, size: [3001], kernel: 12, stride: 2, padding: 5, spoil: Infinity });
  check(next, { ...depthwise, size: [3, 35], groups: 2, kernel: 64, stride: 32, padding: 16 });
  check(next, { ...depthwise, size: [167, 61], kernel: 5, stride: 3, padding: 4, layout: "stepped" });
});

test("an infinite weight of a strided transposed convolution reaches only its own outputs", () => {
  const weight = tensor([[[Infinity, 1]], [[1, 1]]]);
  const [first] = ones([2, 2]).convTranspose1d(weight, { groups: 2, stride: 2, dilation: 4 }).toArray();
  assert.deepEqual(first, [Infinity, 0, Infinity, 0, 1, 0, 1]);
});

test("large views and halves, in bands", () => {
  const next = wholeNumbers(7);
  const half = { inputs: 3, outputs: 2, dtype: "float16" };
  check(next, { ...half, size: [331, 67], groups: 2, images: 3, stride: 2, padding: 3, dilation: 2, layout: "sliced" });
  check(next, { ...half, size: [9, 11], images: 1201, padding: 1 });
  check(next, {
    ...half,
    size: [29, 8, 9],
    inputs: 1,
    outputs: 40,
    kernel: 2,
    stride: 2,
    padding: 1,
    transposed: true,
  });
  check(next, { ...half, size: [9001], outputs: 21, kernel: 2, stride: 3, padding: 4, transposed: true });
  check(next, { size: [67], inputs: 1, outputs: 90, padding: 3001, layout: "stepped" });
  check(next, { size: [83, 81], inputs: 1, outputs: 1, groups: 41, padding: 1, layout: "channelsLast" });
});

test("depthwise, in several windows", () => {
  const next = wholeNumbers(3);
  for (const stride of [1, 2]) {
    check(next, { size: [61, 403], inputs: 1, outputs: 1, groups: 5, stride, padding: 1 });
    check(next, {
      size: [37, 35],
      inputs: 1,
      outputs: 2,
      groups: 3,
      images: 3,
      kernel: 7,
      dilation: 2,
      stride,
      padding: 6,
    });
    check(next, { size: [9001], inputs: 1, outputs: 1, groups: 2, kernel: 5, stride, padding: 2 });
  }
});

test("3 x 3 with many channels", () => {
  const next = wholeNumbers(4);
  for (let side = 2; side <= 17; side++) {
    check(next, {
      fractions: side % 4 < 2,
      size: [side, 19 - side],
      inputs: next(8, 23),
      outputs: next(8, 43),
      padding: side % 3,
      images: next(1, 2),
    });
  }
  for (const fractions of [false, true]) {
    check(next, { fractions, size: [7, 7], inputs: 131, outputs: 70, padding: 1 });
    check(next, { fractions, size: [33, 38], inputs: 12, outputs: 18, padding: 1, images: 2, groups: 2 });
    check(next, { fractions, size: [19, 16], inputs: 16, outputs: 19, padding: 1, transposed: true });
    check(next, { fractions, size: [3, 9, 8], inputs: 16, outputs: 16, kernel: [1, 3, 3], padding: [0, 1, 1] });
  }
  check(next, { size: [183, 181], inputs: 8, outputs: 9, padding: 1 });
  check(next, { size: [9, 10], inputs: 16, outputs: 19, kernel: 6, stride: 2, padding: 2, transposed: true });
});

test("an infinity or a NaN reaches only the outputs that read it", () => {
  const next = wholeNumbers(5);
  for (const spoil of [Number.POSITIVE_INFINITY, Number.NaN]) {
    for (const fractions of [false, true, false, true])
      check(next, { size: [10, 11], inputs: 16, outputs: 16, padding: 1, spoil, fractions });
  }
});

const ONE_BY_ONE = { stride: [1, 1], padding: [1, 1], dilation: [1, 1], groups: 1 };

/** Holds each output of a padded 3 x 3 convolution to `error` times the sum of its own terms' sizes. */
function checkEachWindow(channels, side, pixel, tap, error) {
  const filled = (shape, value) => ({ shape, values: new Float32Array(count(shape)).map((_, at) => value(at)) });
  const [x, weight] = [filled([1, channels, side, side], pixel), filled([channels, channels, 3, 3], tap)];
  const sums = (x, weight) => reference(x, weight, new Float32Array(channels), ONE_BY_ONE, false).values;
  const absolute = ({ shape, values }) => ({ shape, values: values.map(Math.abs) });
  const [expected, sizes] = [sums(x, weight), sums(absolute(x), absolute(weight))];
  const actual = scope(() =>
    tensor(x.values, { shape: x.shape })
      .conv2d(tensor(weight.values, { shape: weight.shape }), { padding: 1 })
      .data(),
  );
  const wrong = actual.findIndex((value, at) => !(Math.abs(value - expected[at]) <= error * sizes[at]));
  assert.equal(wrong, -1, `output ${wrong} is ${actual[wrong]}, not ${expected[wrong]}`);
}

test("a mask gives exact counts, and zeros where it is empty", () => {
  const inside = (at) => Number(at % 24 > 6 && at % 24 < 17 && at % 576 > 120 && at % 576 < 400);
  checkEachWindow(8, 24, inside, () => 1, 0);
  checkEachWindow(16, 24, inside, () => 1 / 9, 2 ** -19);
});

test("large whole numbers are exact while their sums fit", () => {
  const next = wholeNumbers(10);
  for (const [pixel, tap] of [
    [255, 25],
    [2000, 58],
    [116_000, 1],
  ])
    checkEachWindow(
      16,
      12,
      () => pixel - next(0, 9),
      () => tap - next(0, 1),
      0,
    );
});

test("an outlier costs only the outputs that read it their precision", () => {
  const next = wholeNumbers(11);
  const fraction = () => next(500, 999) / 1000;
  for (const outlier of [-1e9, 1e5, 3e3]) {
    for (const place of [0, 150, 16 * 400 - 1]) {
      const pixel = (at) => (at === place ? outlier : fraction());
      checkEachWindow(16, 20, pixel, fraction, 2 ** -19);
    }
  }
  // Each output reads one channel, so the strong channels beside it are no excuse.
  const pixel = (at) => (at < 400 || at === 1000 ? 1e9 : 1) * fraction();
  checkEachWindow(16, 20, pixel, (at) => (Math.floor(at / 9) % 17 === 0 ? fraction() : 0), 2 ** -19);
});

test("an infinite weight of a transposed convolution with a stride of 1 does not meet the borders", () => {
  for (const [channels, groups] of [
    [1, 1],
    [8, 1],
    [4, 4],
  ]) {
    scope(() => {
      const shape = [channels, channels / groups, 3, 3];
      const weight = { shape, values: new Float32Array(count(shape)).fill(1).fill(Infinity, 0, 1) };
      const x = { shape: [1, channels, 20, 20], values: new Float32Array(channels * 400).fill(1) };
      const options = { ...ONE_BY_ONE, padding: [0, 0], outputPadding: [0, 0], groups };
      const out = ones(x.shape).convTranspose2d(tensor(weight.values, { shape }), options);
      assertValues(out, reference(x, weight, new Float32Array(channels), options, true).values, `${shape}`);
    });
  }
});

test("huge strides, dilations and paddings are right or refused", () => {
  scope(() => {
    const [x, weight, far] = [tensor([[[1, 2, 3]]]), tensor([[[10, 100]]]), 2 ** 28];
    assert.deepEqual(x.conv1d(weight, { stride: 2 ** 31 - 2 }).toArray(), [[[210]]]);
    assert.deepEqual(x.conv1d(weight, { stride: far, padding: far }).toArray(), [[[0, 210, 0]]]);
    assert.deepEqual(x.conv1d(weight, { stride: far, padding: far, dilation: far }).toArray(), [[[100, 10]]]);
    assert.deepEqual(x.convTranspose1d(weight, { stride: far, padding: far }).toArray(), [[[20, 200]]]);
    assert.throws(() => x.conv1d(weight, { padding: 2 ** 31 - 1 }), { code: "value" });
    assert.throws(() => ones([1, 1, 2, 2]).conv2d(ones([1, 1, 1, 1]), { padding: far }), { code: "memory" });
    assert.throws(() => x.conv1d(weight, { padding: "same", stride: 2 }), { code: "value" });
  });
});
