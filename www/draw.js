// Pictures of a tensor: a grid of its numbers, a heat map if it is large, and its packed bits.
import { scope } from "../pkg/index.js";
import { element } from "./page.js";

/** The most rows and columns of numbers that are drawn at once. */
const GRID = [50, 32];
const MAP = { rows: 96, columns: 256 };
const [NEGATIVE, POSITIVE, NOT_A_NUMBER] = [
  [56, 132, 255],
  [255, 116, 56],
  [150, 150, 150],
];

/** Gives a function from a value to its red, green, blue and opacity (0 to 1). The largest of `values` is opaque. */
function palette(values) {
  const largest = values.reduce(
    (most, value) => (Number.isFinite(Number(value)) ? Math.max(most, Math.abs(Number(value))) : most),
    0,
  );
  return (value) => {
    if (Number.isNaN(value)) return [...NOT_A_NUMBER, 1];
    return [...(value < 0 ? NEGATIVE : POSITIVE), Math.min(Math.abs(Number(value)) / (largest || 1), 1)];
  };
}

/** The shortest number that stands for `value` in its dtype. Of float64 it keeps 15 digits, as spreadsheets do. */
export function shortest(value, dtype) {
  if (typeof value === "bigint" || Number.isSafeInteger(value) || !Number.isFinite(value)) return value;
  if (dtype === "float64") return Number(value.toPrecision(15));
  const candidates = [1, 2, 3, 4, 5, 6, 7, 8, 9].map((digits) => Number(value.toPrecision(digits)));
  return candidates.find((candidate) => Math.fround(candidate) === value);
}

/** A value's text. One with over four decimals is rounded, and marked with ≈. */
function cellText(value, dtype) {
  if (dtype === "bool") return `${Boolean(value)}`;
  const whole = shortest(value, dtype);
  if (!/\.\d{5}/.test(whole)) return `${whole}`;
  const rounded = Number(Math.abs(whole) >= 100 && Math.abs(whole) < 1e21 ? whole.toFixed(2) : whole.toPrecision(4));
  return rounded === whole ? `${whole}` : `≈${rounded}`;
}

function tableOf(matrix) {
  const [values, columns] = [matrix.data(), matrix.shape[1]];
  const colorOf = palette(values);
  const table = element("table");
  for (const [index, value] of values.entries()) {
    const cell = (index % columns ? table.rows[table.rows.length - 1] : table.insertRow()).insertCell();
    cell.textContent = cellText(value, matrix.dtype);
    cell.title = shortest(value, matrix.dtype);
    cell.style.width = `${100 / columns}%`;
    const [red, green, blue, opacity] = colorOf(value);
    cell.style.background = `rgb(${red} ${green} ${blue} / ${0.04 + 0.62 * opacity})`;
  }
  return table;
}

const asMatrix = (tensor) => tensor.reshape([-1, tensor.shape.at(-1) ?? 1]);

/** The numbers, in a box that scrolls. Where they are too many for it, two fields choose the part that it holds. */
function grid(tensor, sizes) {
  const box = element("div", { className: "grid", tabIndex: 0, role: "group", ariaLabel: "Values" });
  const fields = sizes.map((size) => element("input", { type: "number", min: 1, max: size, value: 1, oninput: fill }));
  function fill() {
    const [top, left] = fields.map((field, dim) => Math.min(Math.max(Math.trunc(field.value), 1), sizes[dim]) - 1);
    const part = () =>
      asMatrix(tensor)
        .slice(0, top, top + GRID[0])
        .slice(1, left, left + GRID[1]);
    scope(() => box.replaceChildren(tableOf(part())));
  }
  fill();
  const labels = ["rows", "columns"].map((noun, dim) =>
    element("label", {}, `Show ${GRID[dim]} of ${sizes[dim]} ${noun}, starting at`, fields[dim]),
  );
  const needed = labels.filter((_, dim) => sizes[dim] > GRID[dim]);
  return needed.length > 0 ? [box, element("div", { className: "fields" }, ...needed)] : [box];
}

function heatMap(values, [height, width], caption) {
  const colorOf = palette(values);
  const image = new ImageData(width, height);
  for (const [index, value] of values.entries()) {
    const [red, green, blue, opacity] = colorOf(value);
    image.data.set([red, green, blue, 255 * opacity ** 0.6], 4 * index);
  }
  const canvas = element("canvas", { width, height, role: "img", ariaLabel: caption });
  canvas.getContext("2d").putImageData(image, 0, 0);
  canvas.style.height = `${Math.min(Math.max(height * 8, 32), 190)}px`;
  return element("figure", {}, canvas, element("figcaption", {}, caption));
}

export function drawTensor(tensor) {
  if (tensor.numel === 0) return [element("p", { className: "note" }, "No values.")];
  const columns = tensor.shape.at(-1) ?? 1;
  const rows = tensor.numel / columns;
  const numbers = grid(tensor, [rows, columns]);
  if (rows <= GRID[0] && columns <= GRID[1]) return numbers;
  const steps = [Math.ceil(rows / MAP.rows), Math.ceil(columns / MAP.columns)];
  let map;
  scope(() => {
    const sample = asMatrix(tensor).slice(0, 0, rows, steps[0]).slice(1, 0, columns, steps[1]);
    const shown = sample.numel < tensor.numel ? `An even sample of ${sample.shape.join(" × ")} values` : "All values";
    map = heatMap(sample.data(), sample.shape, `${shown}. Blue is negative.`);
  });
  return [map, ...numbers];
}

/** The bits of a quantized tensor's first 32-bit words, in a group for each value. */
export function drawBits(quantized, bitsPerCode) {
  const words = Math.min(4, Math.ceil((quantized.numel * bitsPerCode) / 32));
  const { bytes } = quantized.toPacked();
  const view = new DataView(bytes.buffer, bytes.byteOffset);
  const lines = Array.from({ length: words }, (_, index) => {
    const codes = view
      .getUint32(4 * index, true)
      .toString(2)
      .padStart(32, "0")
      .match(new RegExp(`.{${bitsPerCode}}`, "g"));
    return element("div", {}, ...codes.map((code) => element("span", {}, code)));
  });
  return element(
    "figure",
    { className: "bits" },
    ...lines,
    element("figcaption", {}, "The first packed words. Each one's first code is on the right."),
  );
}
