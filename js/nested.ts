// Walks nested arrays. Doing it from wasm would cost a call for every element.

/** One more than a tensor's greatest rank, so that an array that contains itself is refused for its rank. */
const MAX_DEPTH = 33;
/** The most values that are kept as they are, when they are not all numbers. */
const MAX_MIXED = 2 ** 25;

const isList = (value: unknown): value is ArrayLike<unknown> =>
  Array.isArray(value) || (ArrayBuffer.isView(value) && "length" in value);

/** Calls `visit` for each innermost list. Returns what breaks the shape, if anything does. */
function eachRow(
  list: unknown,
  shape: number[],
  depth: number,
  visit: (row: ArrayLike<unknown>) => void,
): string | undefined {
  if (!isList(list)) return `an entry at depth ${depth} is not an array`;
  if (list.length !== shape[depth]) return `an array at depth ${depth} has length ${list.length}`;
  if (depth === shape.length - 1) return void visit(list);
  for (let i = 0; i < shape[depth]; i++) {
    const fault = eachRow(list[i], shape, depth + 1, visit);
    if (fault) return fault;
  }
  return undefined;
}

/**
 * The shape, values and default dtype of nested arrays. The values are a Float64Array if all are numbers or booleans,
 * else an array; or a string that says why the arrays are ragged; or undefined if there is no room for them.
 * @internal
 */
export function flatten(value: unknown): [number[], unknown, string] | undefined {
  if (!Array.isArray(value)) return undefined;
  const shape: number[] = [];
  let first: unknown = value;
  for (; isList(first) && shape.length < MAX_DEPTH; first = first[0]) shape.push(first.length);
  const count = shape.reduce((product, size) => product * size, 1);
  const width = shape[shape.length - 1];
  const extent = shape.reduce((product, size) => product * (size || 1), 1);
  if (shape.length === MAX_DEPTH || extent >= 2 ** 28) return [shape, undefined, "float32"];

  let filled = 0;
  let booleans = 0;
  let others = 0;
  if (count === 0 || typeof first === "number" || typeof first === "boolean") {
    const numbers = new Float64Array(count);
    const fault = eachRow(value, shape, 0, (row) => {
      for (let i = 0; i < width && others === 0; i++) {
        const item = row[i];
        if (typeof item === "number") numbers[filled++] = item;
        else if (typeof item !== "boolean") others++;
        else [numbers[filled++], booleans] = [Number(item), booleans + 1];
      }
    });
    if (fault || others === 0) return [shape, fault ?? numbers, count > 0 && booleans === count ? "bool" : "float32"];
  }
  if (count > MAX_MIXED) return [shape, undefined, "float32"];
  const items: unknown[] = [];
  const fault = eachRow(value, shape, 0, (row) => {
    for (let i = 0; i < width; i++) items.push(row[i]);
  });
  return [shape, fault ?? (items.some(isList) ? `an entry at depth ${shape.length} is an array` : items), "int64"];
}

/** Rows are sized at once, as a growing array is copied again and again. */
function rowOf(values: ArrayLike<unknown>, start: number, size: number, booleans: boolean): unknown[] {
  // Numbers get a `new Array` call of their own. Once a call site's arrays have held anything else, V8 boxes every
  // number in them.
  if (booleans || typeof values[0] === "bigint") {
    const row: unknown[] = new Array(size);
    for (let i = 0; i < size; i++) row[i] = booleans ? values[start + i] === 1 : values[start + i];
    return row;
  }
  const numbers: unknown[] = new Array(size);
  for (let i = 0; i < size; i++) numbers[i] = values[start + i];
  return numbers;
}

/** Row-major `values` as nested arrays. @internal */
export function nest(values: ArrayLike<unknown>, shape: ArrayLike<number>, booleans: boolean): unknown {
  let rows = 0;
  const build = (depth: number): unknown[] => {
    const size = shape[depth];
    if (depth === shape.length - 1) return rowOf(values, size * rows++, size, booleans);
    const list: unknown[] = new Array(size);
    for (let i = 0; i < size; i++) list[i] = build(depth + 1);
    return list;
  };
  return shape.length > 0 ? build(0) : rowOf(values, 0, 1, booleans)[0];
}
