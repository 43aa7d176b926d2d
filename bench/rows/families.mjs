// Every operator on one dtype, and the common ones on each family of dtypes. None may be slower than a peer.
import { FAMILIES } from "../operators/index.mjs";
import { DTYPES } from "../operators/operands.mjs";
import { grouped, work } from "./row.mjs";

const COMMON = [
  "sum",
  "max",
  "argmax",
  "cumsum",
  "sort",
  "where",
  "indexSelect",
  "contiguous",
  "add",
  "mul",
  "lt",
  "exp",
  "to",
  "matmul",
  "median",
  "unique",
];
const DTYPE_FAMILIES = ["float32", "float64", "float16", "bfloat16", "int32", "int64", "uint8", "bool"];
const shape = [256, 512];

/** With `everyDtype`, each operator gets a row for each dtype that it takes. */
export function familyRows(everyDtype) {
  return Object.entries(FAMILIES).flatMap(([family, operators]) =>
    grouped(
      family,
      Object.entries(operators).flatMap(([name, operator]) => {
        const taken = DTYPES[operator.dtypes];
        const usual = COMMON.includes(name)
          ? taken.filter((dtype) => DTYPE_FAMILIES.includes(dtype))
          : taken.slice(0, 1);
        const row = (label, choice, first) => ({
          name: `${name} ${label}`,
          ...work(name, { shape, dim: 1, ...choice }, first),
          target: 1,
          effort: 0.6,
          orCopy: true,
        });
        const rows = (everyDtype ? taken : usual).map((dtype) => row(dtype, { dtype }));
        if (name === "add")
          rows.push(...["scalar", "row", "column"].map((other) => row(`float32 with a ${other}`, { other })));
        if (name === "to") rows.push(row("float16 from float32", { to: "float16" }));
        if (operator.dims && COMMON.includes(name)) rows.push(row("float32 over dim 0", { dim: 0 }));
        for (const shape of operator.moreShapes ?? []) rows.push(row(`float32 ${shape.join("x")}`, { shape }));
        return rows;
      }),
    ),
  );
}
