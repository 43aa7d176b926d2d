// The feeds of the zoo's cases, and how far two runtimes' outputs are apart. It runs in Node and in browsers.
import { Random } from "../../oracle/random.mjs";

/** From `[type, dims, fill]` by input name, as scripts/zoo/make.py describes them. */
export function feedsOf(specs, Tensor) {
  const random = new Random(1);
  const feed = ([type, dims, fill]) => {
    const size = dims.reduce((product, dim) => product * dim, 1);
    const next = { noise: () => 2 * random.float() - 1, ids: () => random.int(1000, 9999) }[fill] ?? (() => fill);
    return new Tensor(type, Array.isArray(fill) ? fill : Array.from({ length: size }, next), dims);
  };
  return Object.fromEntries(Object.entries(specs).map(([name, spec]) => [name, feed(spec)]));
}

/** The RMS of the difference, relative to that of `expected`. NaN if either has one, and infinite for other lengths. */
export function relativeError(actual, expected) {
  if (actual.length !== expected.length) return Number.POSITIVE_INFINITY;
  let [error, size] = [0, 0];
  for (let i = 0; i < expected.length; i++) {
    error += (Number(actual[i]) - Number(expected[i])) ** 2;
    size += Number(expected[i]) ** 2;
  }
  return error === 0 ? 0 : Math.sqrt(error / size);
}

/** The RMS of each stretch of `frame` samples. */
export function loudness(samples, frame) {
  const length = Math.floor(samples.length / frame);
  return Array.from(
    { length },
    (_, i) => Math.hypot(...samples.subarray(i * frame, (i + 1) * frame)) / Math.sqrt(frame),
  );
}
