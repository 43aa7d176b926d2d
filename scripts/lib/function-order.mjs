// gzip finds a repeat only within the last 32 KB. Placing each function after those that share the most runs of bytes
// with it makes the download about 4% smaller than sorting them by their own names does.
import { gzipSync } from "node:zlib";
import { concat, leb128, Reader, SECTION, sized, WasmFile } from "./wasm-file.mjs";

const RUN_BYTES = 6;
/** gzip's own window, and a short one, since a repeat that is near takes fewer bits. */
const WINDOWS = [
  { bytes: 32_000, weight: 1 },
  { bytes: 4000, weight: 0.5 },
];
/** A run that more functions have is in every window anyway. */
const MOST_OWNERS = 200;
/**
 * A bias keeps tiny functions, which match anything, from being placed first. Any change moves the size by up to a
 * kilobyte either way, so several are tried.
 */
const SIZE_BIASES = [50, 75, 100, 125, 150, 200];
const FUNCTION_NAMES = 1;
/** A call of a function with a lower number takes one byte less. */
const SHORT_NUMBERS = 128;

/** The hashes of a body's distinct runs. */
function runsOf(body) {
  const hashes = new Set();
  for (let end = RUN_BYTES; end <= body.length; end++) {
    let hash = 0;
    for (let at = end - RUN_BYTES; at < end; at++) hash = (Math.imul(hash, 31337) + body[at]) | 0;
    hashes.add(hash);
  }
  return [...hashes];
}

/** Gives a function to call with each body that is placed. It keeps `scores` at how much of every body the window holds. */
function slidingWindow({ bytes, weight }, bodies, runs, scores) {
  const byHash = new Map();
  runs.forEach((hashes, body) => {
    for (const hash of hashes) {
      if (!byHash.has(hash)) byHash.set(hash, { owners: [], inWindow: 0 });
      byHash.get(hash).owners.push(body);
    }
  });

  /** Counts a body's runs as entering the window, with 1, or as leaving it, with -1. */
  function count(body, change) {
    for (const run of runs[body].map((hash) => byHash.get(hash))) {
      const wasAbsent = run.inWindow === 0;
      run.inWindow += change;
      if (run.owners.length > MOST_OWNERS || wasAbsent === (run.inWindow === 0)) continue;
      const score = (change * weight) / Math.log2(1 + run.owners.length);
      for (const owner of run.owners) scores[owner] += score;
    }
  }

  const held = [];
  let heldBytes = 0;
  return (body) => {
    held.push(body);
    count(body, 1);
    for (heldBytes += bodies[body].length; heldBytes > bytes && held.length > 1; held.shift()) {
      count(held[0], -1);
      heldBytes -= bodies[held[0]].length;
    }
  };
}

/** The positions of the bodies, each next one being that of which the windows hold the largest share. */
function order(bodies, runs, sizeBias) {
  const scores = new Float64Array(bodies.length);
  const windows = WINDOWS.map((window) => slidingWindow(window, bodies, runs, scores));
  const share = (body) => scores[body] / (runs[body].length + sizeBias);
  const [waiting, placed] = [[...bodies.keys()], []];
  while (waiting.length > 0) {
    const next = waiting.reduce((best, body) => (share(body) > share(best) ? body : best));
    placed.push(...waiting.splice(waiting.indexOf(next), 1));
    for (const place of windows) place(next);
  }
  return placed;
}

function bestOrder(bodies) {
  const runs = bodies.map(runsOf);
  const orders = SIZE_BIASES.map((bias) => order(bodies, runs, bias));
  const sizes = orders.map(
    (places) => gzipSync(Buffer.concat(places.map((body) => bodies[body])), { level: 9 }).length,
  );
  return orders[sizes.indexOf(Math.min(...sizes))];
}

/**
 * Writes the wasm file with its functions named by their places in that order, for wasm-opt to sort by. The file must
 * start with those that are called most, which keep their places.
 */
export function nameBySimilarity(from, to) {
  const file = new WasmFile(from);
  const [imported, names] = [file.importedFunctions(), []];
  const kept = Math.max(0, SHORT_NUMBERS - imported);
  const rest = bestOrder(file.bodies().slice(kept)).map((body) => kept + body);
  [...Array(kept).keys(), ...rest].forEach((body, place) => {
    names[body] = concat(leb128(imported + body), sized(Buffer.from(String(place).padStart(6, "0"))));
  });
  const isNames = ({ id, bytes }) => id === SECTION.custom && new Reader(bytes).sized().toString() === "name";
  const list = concat(leb128(names.length), Buffer.concat(names));
  file.sections.find(isNames).bytes = concat(sized(Buffer.from("name")), [FUNCTION_NAMES], sized(list));
  file.write(to);
}
