// Tensors as plain loops see them: `{ shape, values }`, row-major in a Float64Array.
import { countOf } from "./values.mjs";

export const dimsOf = (shape) => shape.map((_, dim) => dim);

/** Calls `visit(place, i)` for each element in row-major order. `place` is reused. */
export function eachPlace(shape, visit) {
  const place = shape.map(() => 0);
  for (let i = 0, count = countOf(shape); i < count; i++) {
    visit(place, i);
    for (let dim = shape.length - 1; dim >= 0 && ++place[dim] === shape[dim]; dim--) place[dim] = 0;
  }
}

export function build(shape, valueAt) {
  const values = new Float64Array(countOf(shape));
  eachPlace(shape, (place, i) => {
    values[i] = valueAt(place, i);
  });
  return { shape, values };
}

/** The row-major position of `place`, which may belong to a shape that `shape` broadcasts to. */
function positionOf(shape, place) {
  let position = 0;
  for (let dim = 0, extra = place.length - shape.length; dim < shape.length; dim++) {
    position = position * shape[dim] + (shape[dim] === 1 ? 0 : place[dim + extra]);
  }
  return position;
}

export const at = ({ shape, values }, place) => values[positionOf(shape, place)];

/** The elements of `plain` whose place along `dim` is `from(place)`, as `size` of them along that dim. */
export function along(plain, dim, size, from) {
  const source = [];
  return build(plain.shape.with(dim, size), (place) => {
    for (let d = 0; d < place.length; d++) source[d] = place[d];
    source[dim] = from(place[dim], place);
    return at(plain, source);
  });
}

export function permuted(plain, dims) {
  if (dims.every((dim, d) => dim === d)) return plain;
  const strides = dims.map((dim) => countOf(plain.shape.slice(dim + 1)));
  const shape = dims.map((dim) => plain.shape[dim]);
  return build(shape, (place) => {
    let position = 0;
    for (let d = 0; d < place.length; d++) position += place[d] * strides[d];
    return plain.values[position];
  });
}

/** Passes each group of elements that differ only in `dims` to `fold`, which gives one value. Keeps the dims. */
export function reduced(plain, dims, fold) {
  const shape = plain.shape.map((size, dim) => (dims.includes(dim) ? 1 : size));
  const { values } = permuted(plain, [...dimsOf(shape).filter((dim) => !dims.includes(dim)), ...dims]);
  const length = values.length / countOf(shape);
  return build(shape, (_, i) => fold(values.subarray(i * length, (i + 1) * length)));
}

/** Replaces each line along `dim` by `change(line)`. */
export function mapLines(plain, dim, change) {
  const order = [...dimsOf(plain.shape).filter((d) => d !== dim), dim];
  const { shape, values } = permuted(plain, order);
  const lines = [];
  for (let start = 0; start < values.length; start += shape.at(-1)) {
    lines.push(change(values.subarray(start, start + shape.at(-1))));
  }
  const changed = build(
    shape.with(-1, lines[0].length),
    (place, i) => lines[Math.floor(i / lines[0].length)][place.at(-1)],
  );
  const back = dimsOf(order).map((d) => order.indexOf(d));
  return permuted(changed, back);
}

export const sum = (values) => values.reduce((total, value) => total + value, 0);
