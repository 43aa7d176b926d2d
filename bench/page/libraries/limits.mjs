// What the machine can do at best: the bare loops of runner/limit-loops.mjs, and a plain JS copy.

// Regions start at different offsets within a page of memory, as separate allocations mostly do.
const SKEW = 1024 + 64;
const DEPTH = 256;
const TILES = 200;
const modules = {};

async function instantiate(relaxedSimd) {
  const url = `/bench/node_modules/.cache/limits-${relaxedSimd ? "relaxed" : "plain"}.wasm`;
  modules[url] ??= await WebAssembly.instantiateStreaming(fetch(url));
  return modules[url].instance.exports;
}

/** Addresses of regions of these sizes, filled with ordinary floats. */
function regions({ memory }, ...sizes) {
  let end = 0;
  const starts = sizes.map((size) => {
    const start = end;
    end += Math.ceil(size / 64) * 64 + SKEW;
    return start;
  });
  memory.grow(Math.max(0, Math.ceil((end - memory.buffer.byteLength) / 65536)));
  new Float32Array(memory.buffer, 0, end / 4).fill(0.5);
  return starts;
}

/** A register tile run on data in the first-level cache, scaled to `operations` multiplications and additions. */
function tile(loops, loop, operationsPerStep, operations) {
  const [a, b, out] = regions(loops, DEPTH * 64, DEPTH * 64, 256);
  const call = () => {
    for (let i = 0; i < TILES; i++) loop(a, b, out, DEPTH);
  };
  return { call, scale: operations / (TILES * DEPTH * operationsPerStep) };
}

export async function prepare({ loop, bytes, values, operations, relaxedSimd }) {
  const loops = await instantiate(relaxedSimd);
  switch (loop) {
    case "read": {
      const [source, out] = regions(loops, bytes, 16);
      return { call: () => loops.read(source, out, bytes) };
    }
    case "copy": {
      const [source, out] = regions(loops, bytes, bytes);
      return { call: () => loops.copy(source, out, bytes) };
    }
    case "add": {
      const [a, b, out] = regions(loops, values * 4, values * 4, values * 4);
      return { call: () => loops.add(a, b, out, values * 4) };
    }
    case "maskedFill": {
      const [source, mask, out] = regions(loops, values * 4, values, values * 4);
      return { call: () => loops.maskedFill(source, mask, out, values) };
    }
    case "multiplyAdd":
      return tile(loops, loops.multiplyAdd, 2 * (relaxedSimd ? 6 : 4) * 8, operations);
    case "integerDot":
      return tile(loops, loops.integerDot, 2 * 4 * 8 * (relaxedSimd ? 4 : 2), operations);
    case "packedRow": {
      // 2048 inputs for each call, and 8 outputs: a block of 32 is 128 bytes of codes and 32 of scales.
      const [blocks, panels] = [64, operations / (2 * 2048 * 8)];
      const [weights, row, out] = regions(loops, panels * blocks * 160, blocks * 80, 32);
      const call = () => {
        for (let panel = 0; panel < panels; panel++) loops.packedRow(weights + panel * blocks * 160, row, out, blocks);
      };
      return { call };
    }
    case "typedArrayCopy": {
      const source = new Uint8Array(bytes).fill(1);
      return { call: () => (globalThis.kept = source.slice()) };
    }
    default:
      throw new Error(`no limit loop is called ${loop}`);
  }
}
