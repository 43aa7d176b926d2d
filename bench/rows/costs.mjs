// What a dtype, a packed format or a layout costs for each byte read and written, against contiguous float32.
import { FAMILIES } from "../operators/index.mjs";
import { DTYPES } from "../operators/operands.mjs";
import { seeded } from "../page/values.mjs";
import { ceilingForCost } from "./ceilings.mjs";
import { dimsOf, drawnRow, layoutsOf } from "./row.mjs";
import { GGUF_FORMATS, PACKED_FORMATS } from "./targets.mjs";

const MOST_COST = 3;
/** The others all read a packed tensor through the decoder that these do. */
const ON_EVERY_FORMAT = ["to", "sum", "max", "indexSelect", "linear"];

function variantsOf(name, operator) {
  const [usual, ...others] = DTYPES[operator.dtypes];
  const variants = others.map((dtype) => ({ dtype }));
  if (operator.plainOnly) return variants;
  variants.push(...layoutsOf(operator).map((layout) => ({ layout })));
  if (operator.broadcasts && usual !== "bool")
    variants.push(...["scalar", "row", "column"].map((other) => ({ other })));
  const formats = ON_EVERY_FORMAT.includes(name) ? [...PACKED_FORMATS, ...GGUF_FORMATS] : ["q8s", "q4s"];
  return usual === "float32" ? [...variants, ...formats.map((format) => ({ format }))] : variants;
}

export function* costRows({ seed }) {
  const random = seeded(seed);
  // Views and properties move no bytes.
  const { views, properties, ...families } = FAMILIES;
  for (const [name, operator] of Object.values(families).flatMap(Object.entries)) {
    const drawn = [200, 400].map((least) => least + Math.floor(least * random()));
    for (const dim of dimsOf(operator, 2)) {
      for (const variant of variantsOf(name, operator)) {
        // GGUF's blocks hold up to 256 values of a row.
        const shape = GGUF_FORMATS.includes(variant.format) ? [drawn[0], 512] : drawn;
        const usual = { shape, dim, dtype: DTYPES[operator.dtypes][0] };
        const { name: _, ...base } = drawnRow(name, usual);
        const row = drawnRow(name, { ...usual, ...variant });
        yield {
          ...row,
          group: "costs",
          against: { label: usual.dtype, ...base },
          perByte: true,
          target: 1 / MOST_COST,
          ceiling: ceilingForCost({ name, ...usual, ...variant }),
          brief: true,
        };
      }
    }
  }
}
