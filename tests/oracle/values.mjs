// Raw bytes as JS values, and how far apart two values are. Nothing here calls the library.

/** How each dtype is stored. */
export const ARRAYS = {
  bool: Uint8Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
  float16: Uint16Array,
  bfloat16: Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
};

const FLOAT_FORMATS = {
  float16: { fractionBits: 10, leastExponent: -14 },
  bfloat16: { fractionBits: 7, leastExponent: -126 },
  float32: { fractionBits: 23, leastExponent: -126 },
  float64: { fractionBits: 52, leastExponent: -1022 },
};

export const DTYPES = Object.keys(ARRAYS);
export const isFloat = (dtype) => dtype in FLOAT_FORMATS;
export const widthOf = (dtype) => ARRAYS[dtype].BYTES_PER_ELEMENT;
export const countOf = (shape) => shape.reduce((count, size) => count * size, 1);

function halfValue(bits, { fractionBits, leastExponent }) {
  const sign = bits >> 15 ? -1 : 1;
  const exponent = (bits & 0x7fff) >> fractionBits;
  const fraction = (bits & ((1 << fractionBits) - 1)) / (1 << fractionBits);
  if (exponent === 0x7fff >> fractionBits) return fraction ? Number.NaN : sign * Number.POSITIVE_INFINITY;
  return sign * (exponent ? (1 + fraction) * 2 ** (exponent - 1) : fraction) * 2 ** leastExponent;
}

/** The elements of little-endian `bytes`, as numbers or bigints. */
export function valuesOf(dtype, bytes) {
  const stored = new ARRAYS[dtype](bytes.slice().buffer);
  if (!isFloat(dtype) || widthOf(dtype) > 2) return stored;
  return Float32Array.from(stored, (bits) => halfValue(bits, FLOAT_FORMATS[dtype]));
}

/** The gap between neighbouring values of a float dtype at `value`. */
export function ulp(dtype, value) {
  const { fractionBits, leastExponent } = FLOAT_FORMATS[dtype];
  return 2 ** (Math.max(Math.floor(Math.log2(Math.abs(value))), leastExponent) - fractionBits);
}

/** NaN and infinities must match. So must the sign of a zero, unless there is an `atol`. */
function isClose(dtype, got, want, { ulps = 0, atol }) {
  if (Object.is(got, want)) return true;
  if (!isFloat(dtype)) return Math.abs(Number(got - want)) <= (atol ?? 0);
  if (got === want) return atol !== undefined;
  return Number.isFinite(want) && Math.abs(got - want) <= ulps * ulp(dtype, want) + (atol ?? 0);
}

export const showValue = (value) => (Object.is(value, -0) ? "-0" : String(value));

/** The first few, with fractions shortened. */
export function showValues(values, limit = 13) {
  const short = (value) =>
    typeof value === "number" && !Number.isSafeInteger(value) ? Number(value.toPrecision(5)) : value;
  const shown = Array.from(values.slice(0, limit), (value) => showValue(short(value)));
  return `[${shown.join(", ")}${values.length > limit ? ", …" : ""}]`;
}

/** Describes how `got` differs from `want`, or gives undefined. */
export function difference(dtype, got, want, tolerance = {}) {
  if (got.length !== want.length) return `${got.length} elements, want ${want.length}`;
  const wrong = [];
  for (let i = 0; i < want.length; i++) if (!isClose(dtype, got[i], want[i], tolerance)) wrong.push(i);
  if (wrong.length === 0) return undefined;
  const first = wrong.slice(0, 4).map((i) => `[${i}] is ${showValue(got[i])}, want ${showValue(want[i])}`);
  const allowed = `${tolerance.ulps ?? 0} ULPs + ${tolerance.atol ?? 0}`;
  return `${wrong.length} of ${want.length} ${dtype} elements are off by over ${allowed}: ${first.join("; ")}`;
}
