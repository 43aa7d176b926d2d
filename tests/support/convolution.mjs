// Convolutions as plain loops.
import { count } from "./whole-numbers.mjs";

export const place = (index, shape) => shape.map((size, dim) => Math.floor(index / count(shape.slice(dim + 1))) % size);

/** For each tap, the pairs of positions in the `small` (strided) and the `large` plane that it joins. */
export function links(small, large, kernel, { stride, padding, dilation }) {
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

/** Sums in float64, or undefined if there is no output. `paddingAfter` defaults to `padding`. */
export function reference(x, weight, bias, options, transposed) {
  const [[images, channels, ...size], kernel] = [x.shape, weight.shape.slice(2)];
  const { stride, padding, paddingAfter = padding, dilation, groups, outputPadding } = options;
  const result = size.map((length, dim) => {
    const span = (kernel[dim] - 1) * dilation[dim] + 1 - padding[dim] - paddingAfter[dim];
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
