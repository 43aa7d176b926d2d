// Calls large enough for the worker pool, in sizes that no thread count divides. Runs in any engine.

/** Each gives a tensor, from `random(...shape)`. */
export const workloads = ({ attention }, random) => ({
  matmul: () => random(211, 307).matmul(random(307, 263)),
  "matmul of one row": () => random(1, 1031).matmul(random(1031, 1543)),
  "batched matmul": () => random(37, 41, 67).matmul(random(37, 53, 67).transpose(1, 2)),
  "int32 matmul": () => random(131, 197).mul(99).to("int32").matmul(random(197, 151).mul(99).to("int32")),
  "float16 linear": () => random(13, 769).linear(random(1021, 769).to("float16"), random(1021)),
  "4-bit linear of one row": () => random(1, 1024).linear(random(2053, 1024).quantize("q4s")),
  "8-bit linear": () => random(67, 512).linear(random(521, 512).quantize("q8s")),
  "3 x 3 convolution": () => random(1, 32, 45, 43).conv2d(random(48, 32, 3, 3), { padding: 1 }),
  "strided convolution": () => random(2, 3, 101, 97).conv2d(random(32, 3, 7, 7), { stride: 2 }),
  "depthwise convolution": () => random(1, 67, 83, 89).conv2d(random(67, 1, 3, 3), { groups: 67 }),
  attention: () => attention(random(6, 151, 64), random(3, 173, 64), random(3, 173, 64), { causal: true }),
  "attention of one row": () => attention(random(9, 1, 64), random(3, 1009, 64), random(3, 1009, 64)),
  rope: () => random(1021, 13, 64).rope([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]),
  maxPool: () => random(1, 37, 101, 103).maxPool2d(3, { stride: 2, padding: 1 }),
  interpolate: () => random(1, 1, 701, 709).interpolate({ size: [313, 811], mode: "bicubic", antialias: true }),
  gridSample: () => random(1, 5, 53, 59).gridSample(random(1, 211, 223, 2)),
  cdist: () => random(307, 37).cdist(random(211, 37)),
  "float16 matmul": () => random(523, 67).to("float16").matmul(random(67, 542).to("float16")),
  "transposed convolution": () => random(1, 19, 43, 41).convTranspose2d(random(19, 23, 4, 4), { stride: 2 }),
  "single-channel convolution": () => random(1, 1, 401, 397).conv2d(random(1, 1, 5, 5), { padding: 2 }),
  cross: () => random(100003, 3).cross(random(100003, 3)),
  "rfft of long signals": () => random(3, 40009).rfft().imag,
  rfft: () => random(211, 400).rfft().real,
  sum: () => random(1021, 1031).sum(),
  "sum over rows": () => random(1021, 1031).sum(0),
  "sum of each row": () => random(1021, 1031).sum(1),
  variance: () => random(1021, 1031).var(),
  argmax: () => random(1021, 1031).argmax(1),
  softmax: () => random(1021, 1031).softmax(1),
  layerNorm: () => random(1021, 1031).layerNorm([1031]),
  add: () => random(1021, 1031).add(random(1031)),
  "transposed mul": () => random(1021, 1031).transpose(0, 1).mul(random(1031, 1021)),
  exp: () => random(1021, 1031).exp(),
  gelu: () => random(1021, 1031).gelu(),
});

/** Makes the same values in every engine and at every thread count, without using the pool. */
function randomTensors({ tensor }) {
  const values = new Float32Array(2 ** 22);
  for (let i = 0, state = 1; i < values.length; i++) {
    state = (Math.imul(state, 1664525) + 1013904223) | 0;
    values[i] = state / 2 ** 31;
  }
  return (...shape) => tensor(values.subarray(shape[0], shape[0] + shape.reduce((a, b) => a * b)), { shape });
}

function fingerprint(tensor) {
  let hash = 0;
  for (const word of new Int32Array(tensor.bytes().buffer)) hash = Math.imul(hash ^ word ^ (hash >>> 15), 0x01000193);
  return `${tensor.dtype}<${tensor.shape}> ${hash}`;
}

/** A hash of each workload's result. `after` is called with each name, and `where` runs each workload. */
export function fingerprints(library, after = () => {}, where = (run) => run()) {
  const hashes = {};
  for (const [name, run] of Object.entries(workloads(library, randomTensors(library)))) {
    hashes[name] = library.scope(() => fingerprint(where(run)));
    after(name);
  }
  return hashes;
}
