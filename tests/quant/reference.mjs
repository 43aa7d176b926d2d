// Burn's formats in plain loops, one element at a time, as docs/quantization.md describes them.

/** Every finite magnitude of a small float, in the order of its bits. */
function magnitudes(mantissa, bias, count) {
  return Array.from({ length: count }, (_, bits) => {
    const [exponent, fraction] = [bits >> mantissa, (bits % 2 ** mantissa) / 2 ** mantissa];
    return exponent === 0 ? fraction * 2 ** (1 - bias) : (1 + fraction) * 2 ** (exponent - bias);
  });
}

function float(bits, mantissa, bias, count) {
  const table = magnitudes(mantissa, bias, count);
  return { bits, table, least: -table.at(-1), most: table.at(-1), leastNormal: 2 ** (1 - bias) };
}

/** As bitsandbytes has them. */
const NF4_VALUES = [
  -1, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635, -0.18477343022823334,
  -0.09105003625154495, 0, 0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
  0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1,
];

export const FORMATS = {
  q8f: { bits: 8, least: -128, most: 127 },
  q8s: { bits: 8, least: -127, most: 127 },
  q4f: { bits: 4, least: -8, most: 7 },
  q4s: { bits: 4, least: -7, most: 7 },
  q2f: { bits: 2, least: -2, most: 1 },
  q2s: { bits: 2, least: -1, most: 1 },
  e4m3: float(8, 3, 7, 0x7f),
  e5m2: float(8, 2, 15, 0x7c),
  e2m1: float(4, 1, 1, 8),
  nf4: { bits: 4, values: NF4_VALUES, least: -1, most: 1 },
};

export const SCALES = {
  float32: { width: 4 },
  float16: { width: 2, table: magnitudes(10, 15, 0x7c00) },
  bfloat16: { width: 2, table: magnitudes(7, 127, 0x7f80) },
  ue8m0: { width: 1, table: Array.from({ length: 255 }, (_, byte) => 2 ** (byte - 127)) },
  ue4m3: { width: 1, table: FORMATS.e4m3.table },
};

/** The first position that holds at least `value`, or the last. */
function ceiling(table, value) {
  let [low, high] = [0, table.length - 1];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (table[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

function roundScale({ table }, raw) {
  const positive = raw === 0 && table?.[0] !== 2 ** -127 ? 2 ** -126 : raw;
  if (!table) return { value: positive, bits: new Uint32Array(Float32Array.of(positive).buffer)[0] };
  const bits = ceiling(table, positive);
  return { value: table[bits], bits };
}

function roundCode({ bits, table, values, least, most }, ratio) {
  if (values) {
    const code = values.slice(1).filter((value, below) => ratio > Math.fround(values[below] + value) / 2).length;
    return { code, value: values[code] };
  }
  const clamped = Math.min(Math.max(ratio, least), most);
  if (!table) {
    const up = Math.round(clamped);
    const code = (up - clamped === 0.5 && up % 2 !== 0 ? up - 1 : up) | 0;
    return { code, value: code };
  }
  const [size, negative] = [Math.abs(clamped), clamped < 0 || Object.is(clamped, -0)];
  let code = ceiling(table, size);
  const excess = code > 0 ? table[code] + table[code - 1] - 2 * size : 0;
  if (excess > 0 || (excess === 0 && code % 2 === 1)) code--;
  return { code: code | (negative << (bits - 1)), value: negative ? -table[code] : table[code] };
}

export const product = (sizes) => sizes.reduce((a, b) => a * b, 1);

/** Row-major positions, in the order that swapping `dim` with the last dim gives. */
function swappedOrder(shape, dim) {
  const dims = shape.map((size, at) => [size, product(shape.slice(at + 1))]);
  [dims[dim], dims[dims.length - 1]] = [dims.at(-1), dims[dim]];
  return dims.reduce(
    (starts, [size, step]) => starts.flatMap((s) => Array.from({ length: size }, (_, i) => s + i * step)),
    [0],
  );
}

/** Whether blocks of these magnitudes are too large or too small for scales with no tensor scale. */
function isOutOfReach({ least, most, table, values, leastNormal }, scale, alphas) {
  const [largest, halfRange] = [alphas.reduce((a, b) => Math.max(a, b), 0), (most - least) / 2];
  if (!scale.table || largest === 0) return false;
  if (largest / halfRange > scale.table.at(-1) * (1 + 1 / 256)) return true;
  if (largest < scale.table[1] * (leastNormal ?? Math.min(halfRange / 2, 16))) return true;
  const leastCode = (table ?? values)?.find((value) => value > 0) ?? 1;
  return alphas.some((alpha) => alpha <= (scale.table[1] * leastCode) / 2 && alpha > largest / 65536);
}

/** The packed bytes, the values that they stand for, and whether `quantize` must refuse to write them. */
export function quantizeByLoops(data, shape, dtype, options) {
  const { block = 32, scaleDtype = "float32", store = "u32", packedDim = -1, tensorScale, calibration } = options;
  const [format, scale] = [FORMATS[dtype], SCALES[scaleDtype]];
  const extents =
    block === "tensor" ? shape : shape.map((_, dim) => [block].flat()[dim - shape.length + [block].flat().length] ?? 1);
  const grid = shape.map((size, dim) => Math.ceil(size / extents[dim]));
  const steps = shape.map((_, dim) => product(shape.slice(dim + 1)));
  const blockOf = Array.from(data, (_, at) =>
    grid.reduce(
      (index, blocks, dim) => index * blocks + Math.floor((Math.floor(at / steps[dim]) % shape[dim]) / extents[dim]),
      0,
    ),
  );
  const members = Array.from({ length: product(grid) }, () => []);
  for (const [at, value] of data.entries()) members[blockOf[at]].push(Math.abs(value));
  const alphas = members.map((sizes) =>
    calibration === "absMean" ? sizes.reduce((a, b) => a + b) / sizes.length : sizes.reduce((a, b) => Math.max(a, b)),
  );
  const raws = alphas.map((alpha) => Math.fround((2 * Math.fround(alpha)) / (format.most - format.least)));
  const global = tensorScale ? Math.fround(Math.max(...raws) / scale.table.at(-1)) || 2 ** -126 : 1;
  const scales = raws.map((raw) => roundScale(scale, Math.fround(raw / global)));
  const factors = scales.map(({ value }) => Math.fround(value * global));
  const codes = Array.from(data, (value, at) => roundCode(format, Math.fround(value / (factors[blockOf[at]] || 1))));

  const dim = store === "native" || packedDim < 0 ? shape.length + (store === "native" ? -1 : packedDim) : packedDim;
  const [bits, word] = store === "native" ? [8, 8] : [format.bits, store === "u32" ? 32 : 8];
  const lineBits = Math.ceil((shape[dim] * bits) / word) * word;
  const bytes = new Array(((data.length / shape[dim]) * lineBits) / 8).fill(0);
  for (const [place, at] of swappedOrder(shape, dim).entries()) {
    const bit = Math.floor(place / shape[dim]) * lineBits + (place % shape[dim]) * bits;
    bytes[bit >> 3] |= (codes[at].code & (2 ** bits - 1)) << (bit % 8);
  }
  for (const at of swappedOrder(grid, dim)) {
    for (let byte = 0; byte < scale.width; byte++) bytes.push((scales[at].bits >>> (8 * byte)) & 255);
  }
  if (tensorScale) bytes.push(...new Uint8Array(Float32Array.of(global).buffer));
  return {
    isRefused: !tensorScale && isOutOfReach(format, scale, alphas),
    bytes: Uint8Array.from(bytes),
    values: Float32Array.from(codes, ({ value }, at) => value * factors[blockOf[at]]),
  };
}
