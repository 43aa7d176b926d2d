// Large operands whose memory orders differ go through tiles of their own size.
import { test } from "node:test";
import { scope, where } from "./support/library.mjs";
import { LAYOUTS } from "./support/rearranged.mjs";
import { assertValues, drawWhole, wholeNumbers } from "./support/whole-numbers.mjs";

// The tiles are whole, cut at either edge, and narrower at the end than a row that is worth a call.
const SHAPES = [
  [33, 65],
  [32, 2100],
  [197, 657],
  [101, 1400],
  [1100, 70],
  [3, 130, 661],
  // Many small planes, in one part and in several.
  [2, 9001, 3, 4],
  [301, 3, 3],
  [5, 7, 9, 13],
];
const DTYPES = ["float32", "int8", "float64", "float16", "int64"];

test("a transposed operand beside others of any layout and dtype", () => {
  const next = wholeNumbers(1);
  const pick = (list) => list[next(0, list.length - 1)];
  for (const shape of SHAPES) {
    for (const layout of Object.keys(LAYOUTS)) {
      scope(() => {
        const dtypes = [pick(DTYPES), pick(DTYPES)];
        const [a, b] = dtypes.map((dtype) => drawWhole(next, shape, dtype));
        const row = drawWhole(next, shape.slice(-1), pick(DTYPES));
        const [x, y] = [LAYOUTS.columns(a.tensor), LAYOUTS[layout](b.tensor)];
        const check = (result, reference) =>
          assertValues(
            result,
            a.values.map((value, at) => reference(value, b.values[at], row.values[at % row.values.length], at)),
            `${shape} ${layout} ${dtypes}: ${reference}`,
          );
        check(x.sub(y), (a, b) => a - b);
        check(y.sub(x), (a, b) => b - a);
        const columns = shape.at(-1);
        const firstRow = (at) => at - (at % (shape.at(-2) * columns)) + (at % columns);
        check(y.slice(-2, 0, 1).sub(x), (a, _b, _row, at) => b.values[firstRow(at)] - a);
        check(y.lt(x), (a, b) => Number(b < a));
        check(where(y.gt(0), x, row.tensor), (a, b, row) => (b > 0 ? a : row));
      });
    }
  }
});
