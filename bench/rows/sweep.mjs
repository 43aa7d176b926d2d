// Cases that nobody tuned for: each pass visits every operator once, with everything else drawn from the seed.
import { OPERATORS } from "../operators/index.mjs";
import { DTYPES } from "../operators/operands.mjs";
import { seeded } from "../page/values.mjs";
import { drawnRow, layoutsOf } from "./row.mjs";
import { PACKED_FORMATS } from "./targets.mjs";

const FEWEST_VALUES = 16;

function drawShape(random, mostValues) {
  // The largest sizes take the longest by far, so they are drawn less often.
  const values = FEWEST_VALUES * (mostValues / FEWEST_VALUES) ** (1 - random() ** 0.7);
  const shares = Array.from({ length: random() < 0.7 ? 2 : 3 }, () => 0.15 + random());
  const total = shares.reduce((a, b) => a + b);
  return shares.map((share) => Math.max(2, Math.round(values ** (share / total))));
}

function drawRow(name, random, mostValues) {
  const pick = (list) => list[Math.floor(random() * list.length)];
  const operator = OPERATORS[name];
  const shape = drawShape(random, mostValues);
  const taken = DTYPES[operator.dtypes];
  const dtype = random() < 0.35 ? taken[0] : pick(taken);
  const dims = [...shape.keys()];
  const dim = pick(operator.dims === "anyOrAll" ? [...dims, undefined] : dims);
  const other =
    operator.broadcasts && dtype !== "bool" ? pick([undefined, undefined, "scalar", "row", "column"]) : undefined;
  const layout = operator.plainOnly ? undefined : pick([undefined, undefined, undefined, ...layoutsOf(operator)]);
  const format = !operator.plainOnly && dtype === "float32" && random() < 0.25 ? pick(PACKED_FORMATS) : undefined;
  // Most views of a packed tensor have no packed bytes of their own.
  const isWhole = format && operator.givesStoredBytes;
  const row = drawnRow(name, { shape, dim, dtype, other, layout: isWhole ? undefined : layout, format });
  return { group: "sweep", ...row, target: 0.95, effort: 0.6, orCopy: true };
}

/** Passes beyond this would only be reached by a filter that matches nothing. */
const MOST_PASSES = 2000;

export function* sweepRows({ seed, mostValues }) {
  const random = seeded(seed);
  for (let pass = 0; pass < MOST_PASSES; pass++) {
    const order = Object.keys(OPERATORS)
      .map((name) => [random(), name])
      .sort(([a], [b]) => a - b);
    for (const [, name] of order) yield drawRow(name, random, mostValues);
  }
}
