// Convolutions against plain loops, at sizes that reach each method and cross its blocks.
import assert from "node:assert/strict";
import { test } from "node:test";
import { ones, scope, tensor } from "./support/library.mjs";
import { LAYOUTS } from "./support/rearranged.mjs";
import { assertValues, count, drawWhole, wholeNumbers } from "./support/whole-numbers.mjs";

const place = (index, shape) => shape.map((size, dim) => Math.floor(index / count(shape.slice(dim + 1))) % size);

/** For each tap, the pairs of positions in the `small` (strided) and the `large` plane that it joins. */
function links(small, large, kernel, { stride, padding, dilation }) {
  const points = Array.from({ length: count(small) }, (_, index) => place(index, small));
  return Array.from({ length: count(kernel) }, (_, index) => {
    const [tap, pairs] = [place(index, kernel), []];
    for (const [from, point] of points.entries()) {
      const to = point.map((at, dim) => at * stride[dim] + tap[dim] * dilation[dim] - padding[dim]);
      if (to.some((at, dim) => at < 0 || at >= large[dim])) continue;
      pairs.push(
        from,
        to.reduce((flat, at, dim) => flat * large[dim] + at, 0),
      );
    }
    return pairs;
  });
}

function reference(x, weight, bias, options, transposed) {
  const [[images, channels, ...size], kernel] = [x.shape, weight.shape.slice(2)];
  const { stride, padding, dilation, groups, outputPadding } = options;
  const result = size.map((length, dim) => {
    const span = (kernel[dim] - 1) * dilation[dim] + 1 - 2 * padding[dim];
    return transposed
      ? (length - 1) * stride[dim] + span + outputPadding[dim]
      : Math.floor((length - span) / stride[dim]) + 1;
  });
  if (result.some((length) => length < 1)) return undefined;
  const taps = transposed ? links(size, result, kernel, options) : links(result, size, kernel, options);
  const [inputs, outputs, outputSide] = [channels / groups, bias.length / groups, transposed ? 1 : 0];
  const values = new Float64Array(images * bias.length * count(result));
  for (let plane = 0; plane < images * bias.length; plane++) {
    const [channel, out] = [plane % bias.length, values.subarray(plane * count(result), (plane + 1) * count(result))];
    out.fill(bias[channel]);
    for (let input = 0; input < inputs; input++) {
      const source = Math.floor(plane / outputs) * inputs + input;
      const filter = transposed ? (source % channels) * outputs + (channel % outputs) : channel * inputs + input;
      const pixels = x.values.subarray(source * count(size));
      for (const [tap, pairs] of taps.entries()) {
        const factor = weight.values[filter * taps.length + tap];
        for (let at = 0; at < pairs.length; at += 2)
          out[pairs[at + outputSide]] += factor * pixels[pairs[at + 1 - outputSide]];
      }
    }
  }
  return { values, shape: [images, bias.length, ...result] };
}

/** `inputs` and `outputs` are the channels of one group. */
function check(next, description) {
  const { size, inputs, outputs, images = 1, groups = 1, dtype = "float32", transposed = false, spoil } = description;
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
    // Only Winograd's method rounds these sums.
    const largest = expected.values.reduce(
      (most, value) => (Number.isFinite(value) ? Math.max(most, Math.abs(value)) : most),
      0,
    );
    assertValues(out, expected.values, label, dtype === "float32" && inputs >= 8 ? 1e-5 * largest : 0);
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
  for (let side = 5; side <= 12; side++) {
    check(next, {
      size: [side, 19 - side],
      inputs: next(16, 23),
      outputs: next(16, 35),
      padding: side % 3,
      images: next(1, 2),
    });
  }
  check(next, { size: [7, 7], inputs: 131, outputs: 70, padding: 1 });
  check(next, { size: [33, 38], inputs: 17, outputs: 18, padding: 1, images: 2, groups: 2 });
  check(next, { size: [19, 16], inputs: 16, outputs: 19, padding: 1, transposed: true });
  check(next, { size: [9, 10], inputs: 16, outputs: 19, kernel: 6, stride: 2, padding: 2, transposed: true });
});

test("an infinity or a NaN reaches only the outputs that read it", () => {
  const next = wholeNumbers(5);
  for (const spoil of [Number.POSITIVE_INFINITY, Number.NaN]) {
    for (let round = 0; round < 4; round++) check(next, { size: [10, 11], inputs: 16, outputs: 16, padding: 1, spoil });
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
