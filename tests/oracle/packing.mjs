// Symmetric quantization and its byte layout, as plain loops.
import { build, dimsOf, permuted } from "./plain.mjs";
import { countOf } from "./values.mjs";

/** The finite values of a small float format that are not negative; a value's index is its bits. */
function magnitudes(count, fractionBits, bias) {
  return Array.from({ length: count }, (_, bits) => {
    const [exponent, fraction] = [bits >> fractionBits, (bits % 2 ** fractionBits) / 2 ** fractionBits];
    return exponent ? (1 + fraction) * 2 ** (exponent - bias) : fraction * 2 ** (1 - bias);
  });
}

/** The index of the first value of `table` that is at least `value`, or the last one. */
function roundUp(table, value) {
  let [low, high] = [0, table.length - 1];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (table[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

const nearest = (low, toLow, toHigh) => (toLow < toHigh || (toLow === toHigh && low % 2 === 0) ? low : low + 1);

function integers(bits, low) {
  const high = 2 ** (bits - 1) - 1;
  const encode = (value) => {
    const clamped = Math.min(Math.max(value, low), high);
    const code = nearest(Math.floor(clamped), clamped - Math.floor(clamped), Math.floor(clamped) + 1 - clamped);
    return [code, code];
  };
  return { bits, range: high - low, encode };
}

function minifloats(bits, table) {
  const encode = (value) => {
    const above = Math.max(roundUp(table, Math.abs(value)), 1);
    const code = nearest(above - 1, Math.abs(value) - table[above - 1], table[above] - Math.abs(value));
    return value < 0 ? [code | (1 << (bits - 1)), -table[code]] : [code, table[code]];
  };
  return { bits, range: 2 * table.at(-1), encode };
}

const E4M3 = magnitudes(0x7f, 3, 7);

/** `encode` gives a scaled value's code, and the value that the code stands for. */
export const FORMATS = {
  q8f: integers(8, -128),
  q8s: integers(8, -127),
  q4f: integers(4, -8),
  q4s: integers(4, -7),
  q2f: integers(2, -2),
  q2s: integers(2, -1),
  e4m3: minifloats(8, E4M3),
  e5m2: minifloats(8, magnitudes(0x7c, 2, 15)),
  e2m1: minifloats(4, magnitudes(8, 1, 1)),
};

function tabled(Stored, table) {
  const store = (scale) => [roundUp(table, scale), table[roundUp(table, scale)]];
  return { Stored, largest: table.at(-1), store };
}

/** `store` gives what is stored for a scale, and the scale that this stands for. */
export const SCALE_DTYPES = {
  float32: { Stored: Float32Array, store: (scale) => [scale, scale] },
  float16: tabled(Uint16Array, magnitudes(0x7c00, 10, 15)),
  bfloat16: tabled(Uint16Array, magnitudes(0x7f80, 7, 127)),
  ue8m0: tabled(
    Uint8Array,
    Array.from({ length: 255 }, (_, bits) => 2 ** (bits - 127)),
  ),
  ue4m3: tabled(Uint8Array, E4M3),
};

function packLines({ shape, values }, bits, wordBytes) {
  const length = shape.at(-1);
  const lineBytes = Math.ceil((length * bits) / 8 / wordBytes) * wordBytes;
  const bytes = new Uint8Array((values.length / length) * lineBytes);
  values.forEach((code, i) => {
    const bit = (i % length) * bits;
    bytes[Math.floor(i / length) * lineBytes + (bit >> 3)] |= (code & (2 ** bits - 1)) << (bit & 7);
  });
  return bytes;
}

/** The values that `plain` has once quantized with `minMax` calibration, and their packed bytes. */
export function quantized(plain, dtype, { block, scaleDtype, tensorScale, store, packedDim }) {
  const [{ bits, range, encode }, scaleFormat] = [FORMATS[dtype], SCALE_DTYPES[scaleDtype]];
  const trailing = block === "tensor" ? plain.shape : [block].flat();
  const sides = [...plain.shape.slice(trailing.length).fill(1), ...trailing];
  const grid = plain.shape.map((size, dim) => Math.ceil(size / sides[dim]));
  const blocks = build(plain.shape, (place) =>
    place.reduce((at, p, dim) => at * grid[dim] + Math.floor(p / sides[dim]), 0),
  ).values;

  const peaks = new Float64Array(countOf(grid));
  for (const [i, index] of blocks.entries()) peaks[index] = Math.max(peaks[index], Math.abs(plain.values[i]));
  const raw = peaks.map((peak) => Math.fround((2 * peak) / range));
  const global = tensorScale ? Math.fround(raw.reduce((a, b) => Math.max(a, b)) / scaleFormat.largest) : 1;
  const scales = Array.from(raw, (scale) => scaleFormat.store(Math.fround(scale / global) || 2 ** -126));

  const values = new Float64Array(plain.values.length);
  const codes = build(plain.shape, (_, i) => {
    const scale = Math.fround(scales[blocks[i]][1] * global);
    const [code, value] = encode(Math.fround(plain.values[i] / scale));
    values[i] = Math.fround(value * scale);
    return code;
  });

  const last = grid.length - 1;
  const order = store === "native" ? dimsOf(grid) : dimsOf(grid).with(packedDim, last).with(last, packedDim);
  const storedScales = permuted({ shape: grid, values: scales.map(([stored]) => stored) }, order);
  const parts = [
    store === "native"
      ? Uint8Array.from(codes.values)
      : packLines(permuted(codes, order), bits, store === "u32" ? 4 : 1),
    scaleFormat.Stored.from(storedScales.values),
    Float32Array.from(tensorScale ? [global] : []),
  ];
  return { shape: plain.shape, values, bytes: Buffer.concat(parts.map((part) => new Uint8Array(part.buffer))) };
}
