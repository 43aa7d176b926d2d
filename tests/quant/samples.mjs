// Seeded quantized tensors, over every format and kind of scheme.

import assert from "node:assert/strict";
import { fromPacked, tensor } from "../support/library.mjs";
import { FORMATS, product, quantizeByLoops, SCALES } from "./reference.mjs";

export const GGUF_WRITABLE = ["q8_0", "q4_0", "q4_1", "q5_0", "q5_1"];
const GGUF_K_BYTES = { q2_k: 84, q3_k: 110, q4_k: 144, q5_k: 176, q6_k: 210, iq4_xs: 136 };

export function dice(seed) {
  let state = Math.imul(seed + 1, 0x9e3779b1);
  const unit = () => {
    state = (Math.imul(state ^ (state >>> 15), 0x2c1b3c6d) + 0x297a2d39) | 0;
    return (state >>> 0) / 2 ** 32;
  };
  const below = (count) => Math.floor(unit() * count);
  return { unit, below, pick: (choices) => choices[below(choices.length)] };
}

export function sampleInput({ unit, below, pick }) {
  const shape = [
    ...Array.from({ length: below(3) }, () => pick([1, 2, 3, 4, 8, 17])),
    pick([1, 3, 7, 8, 16, 32, 33, 48, 64, 96, 100, 256]),
  ];
  const size = pick([1, 1, 1e-4, 300]);
  // On a grid, so that a mean does not depend on the order of its terms.
  const data = Float32Array.from(
    { length: product(shape) },
    () => (Math.round((unit() - unit()) * 4096) / 4096) * size,
  );
  if (below(4) === 0) data.fill(0, 0, data.length >> 1);
  return { data, shape };
}

export function sampleScheme({ below, pick }, shape) {
  const dtype = pick(Object.keys(FORMATS));
  const scaleDtype = pick(Object.keys(SCALES));
  const rectangle = shape.map(() => pick([1, 2, 4, 5, 16, 32]));
  const options = {
    block: pick([32, 32, 32, 16, 64, 48, 5, 1, 1000, "tensor", rectangle, rectangle]),
    scaleDtype,
    tensorScale: ["float16", "ue4m3"].includes(scaleDtype) && below(2) === 0,
    store: pick(["u32", "u32", "native", dtype === "e2m1" ? "packedNative" : "u32"]),
    packedDim: pick([-1, -1, below(shape.length)]),
    calibration: pick(["minMax", "minMax", "absMean"]),
  };
  return { dtype, options };
}

/** Quantizes. Where plain loops say that this must be refused, checks that it is, and loads their bytes instead. */
export function quantizeOrLoad(x, dtype, scheme) {
  const isNarrow = ["float16", "ue4m3"].includes(scheme?.scaleDtype) && !scheme.tensorScale;
  const expected = isNarrow && quantizeByLoops(x.data(), x.shape, dtype, scheme);
  if (!expected.isRefused) return x.quantize(dtype, scheme);
  assert.throws(() => x.quantize(dtype, scheme), fails("value", /tensorScale/));
  return fromPacked({ dtype, shape: x.shape, scheme, bytes: expected.bytes });
}

export function sampleQuantized(random) {
  const { data, shape } = sampleInput(random);
  const kind = random.below(8);
  if (kind === 0) {
    const dtype = random.pick(Object.keys(GGUF_K_BYTES));
    const [rows, blocks] = [1 + random.below(9), 1 + random.below(3)];
    // Without bit 6 no float16 is infinite.
    const bytes = Uint8Array.from({ length: rows * blocks * GGUF_K_BYTES[dtype] }, () => random.below(256) & 0xbf);
    return fromPacked({ dtype, shape: [rows, 256 * blocks], bytes });
  }
  const { dtype, options } =
    kind < 3 ? { dtype: random.pick([...GGUF_WRITABLE, "iq4_nl"]) } : sampleScheme(random, shape);
  return quantizeOrLoad(tensor(data, { shape }), dtype, options);
}

export const label = (q) => `${q.dtype} [${q.shape}] ${JSON.stringify(q.scheme)}`;

/** Bit for bit, and quick to fail on long arrays. */
export function assertSame(actual, expected, message) {
  assert.equal(actual.length, expected.length, message);
  const at = actual.findIndex((value, index) => !Object.is(value, expected[index]));
  if (at >= 0) assert.fail(`${message}: element ${at} is ${actual[at]}, not ${expected[at]}`);
}

export const fails = (code, message = /./) => ({ name: "TensorError", code, message });

export const wave = (shape, phase = 0) =>
  tensor(
    Float32Array.from({ length: product(shape) }, (_, i) => Math.sin(i * i + phase)),
    { shape },
  );
