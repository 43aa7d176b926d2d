// The feeds of the zoo's cases, and how far two runtimes' outputs are apart. It runs in Node and in browsers.
import { Random } from "../../oracle/random.mjs";

/** From `[type, dims, fill]` by input name. A fill is a number, a list, "noise" (from -1 to 1) or "ids" (of tokens). */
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

/** Runs a session of any runtime once and releases it. Gives `{ name, type, dims, data }` for each output. */
export async function outputsOf(session, feeds) {
  try {
    const outputs = await session.run(feeds);
    return session.outputNames.map((name) => {
      const { type, dims, data } = outputs[name];
      return { name, type, dims, data };
    });
  } finally {
    await session.release();
  }
}
