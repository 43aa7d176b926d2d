// Regression ceilings for the rows of --costs and --growth that are known to miss their mark. A row under its ceiling is
// still a miss; one above it has got worse. `most` is the row's time over its rival's, for the same values as contiguous
// float32 or for a tenth of the data. The first ceiling that applies counts.
import { FAMILIES } from "../operators/index.mjs";

const isNarrowInteger = (dtype) => /int8|int16|bool/.test(dtype);

const COSTS = [
  {
    why: "Packed values are decoded to float32 first, so the cost is for each value and not each byte.",
    most: 5,
    applies: ({ format }) => format,
  },
  {
    why: "float16 is computed in float32. Wasm cannot convert it: eight values take 17 vector operations in, and 21 out.",
    most: 8,
    applies: ({ dtype }) => dtype === "float16",
  },
  {
    why: "bfloat16 is computed in float32, with a pass in and a pass out.",
    most: 4.5,
    applies: ({ dtype }) => dtype === "bfloat16",
  },
  {
    why: "Every second element spans twice the bytes, and is gathered in a pass of its own.",
    most: 5.5,
    applies: ({ layout }) => layout === "strided",
  },
  {
    why: "Bytes are transposed in a pass of their own, which takes four rounds of shuffles.",
    most: 9,
    applies: ({ layout, dtype }) => layout === "transposed" && dtype === "bool",
  },
  {
    why: "One operand is transposed in a pass of its own, which costs twice as much as an addition.",
    most: 6,
    applies: ({ layout }) => layout === "transposed",
  },
  {
    why: "A broadcast operand has almost no bytes, and the kernel starts anew for each row.",
    most: 2.2,
    applies: ({ other }) => other,
  },
  {
    why: "Integer products have 64 bits, and x64 has no fast vector multiplication of those.",
    most: 7.5,
    applies: ({ name, dtype }) => (name === "prod" ? /int/ : /int64/).test(dtype) && ["prod", "matmul"].includes(name),
  },
  {
    why: "Wasm has no vector division of integers: they go through floats, and those of 32 bits or more through float64.",
    most: 5,
    applies: ({ name, dtype }) => ["floorDivide", "remainder", "fmod"].includes(name) && dtype.includes("int"),
  },
  {
    why: "Bytes are widened to be summed or multiplied, as wasm has no product of bytes and a sum needs wider lanes.",
    most: 1.2,
    applies: ({ name, dtype }) => /int8|bool/.test(dtype) && ["sum", "mean", "mul", "square"].includes(name),
  },
  {
    why: "Picking, ordering, drawing, checking and listing cost the same for each value, however few its bytes.",
    most: 2,
    applies: ({ name, dtype }) =>
      isNarrowInteger(dtype) && (name in FAMILIES.indexing || name in FAMILIES.inAndOut || /sort|topk/.test(name)),
  },
];

const GROWTH = [
  {
    why: "Transposed or picked values are fetched a cache line here and there, which no prefetcher follows once they outgrow the caches.",
    most: 60,
    applies: ({ name, layout }) =>
      layout === "transposed" || name in FAMILIES.indexing || ["contiguous", "gridSample"].includes(name),
  },
];

const firstOf = (ceilings) => (choice) => {
  const { why, most } = ceilings.find(({ applies }) => applies(choice)) ?? {};
  return why && { why, most };
};

export const ceilingForCost = firstOf(COSTS);
export const ceilingForGrowth = firstOf(GROWTH);
