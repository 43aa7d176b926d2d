import { isPacked } from "./contenders.mjs";

/** The relative error allowed between two float answers. */
export function toleranceOf(row) {
  const dtypes = [...Object.values(row.inputs ?? {}).map((input) => input.dtype), row.params?.dtype];
  // Packed products round their float operand to 8 bits.
  const roundsOperand = isPacked(row) && ["matmul", "linear"].includes(row.operator);
  return row.tolerance ?? (roundsOperand || dtypes.some((dtype) => dtype?.endsWith("float16")) ? 2e-2 : 1e-3);
}

function areClose(left, right, tolerance) {
  let [error, size] = [0, 0];
  for (const [i, a] of left.entries()) {
    const b = right[i];
    if (Number.isFinite(a) && Number.isFinite(b)) [error, size] = [Math.hypot(error, a - b), Math.hypot(size, a)];
    else if (!Object.is(a, b)) return false;
  }
  return error <= tolerance * size;
}

/** Compares two digests of page/main.mjs. Integers must be equal. */
export function agree(a, b, floatTolerance) {
  const tolerance = a.isInteger && b.isInteger ? 0 : floatTolerance;
  const numbers = (text) => text.split(",").map(Number);
  return (
    a.length === b.length &&
    ["sample", "magnitude"].every((part) => areClose(numbers(a[part]), numbers(b[part]), tolerance))
  );
}
