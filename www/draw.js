// Pictures of a tensor: a grid of numbers when it is small, a heat map when it is not, and its packed bits.
import { scope } from "../pkg/index.js";
import { element } from "./page.js";

const GRID = { rows: 12, columns: 12 };
const MAP = { rows: 96, columns: 256 };
const [NEGATIVE, POSITIVE, NOT_A_NUMBER] = [
  [56, 132, 255],
  [255, 116, 56],
  [150, 150, 150],
];

/** Gives each of `values` a red, green, blue and opacity (0 to 1), the strongest for the largest. */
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

function grid(values, columns, isBool) {
  const colorOf = palette(values);
  const digits = columns <= 2 ? 7 : 4;
  const table = element("table");
  for (const [index, value] of values.entries()) {
    const cell = (index % columns ? table.rows[table.rows.length - 1] : table.insertRow()).insertCell();
    const exact = typeof value === "bigint" || Number.isSafeInteger(value);
    cell.textContent = isBool ? Boolean(value) : exact ? value : Number(value.toPrecision(digits));
    cell.title = value;
    cell.style.width = `${100 / columns}%`;
    const [red, green, blue, opacity] = colorOf(value);
    cell.style.background = `rgb(${red} ${green} ${blue} / ${0.04 + 0.62 * opacity})`;
  }
  // A grid that is wider than a phone scrolls, also by keyboard.
  return element("div", { className: "grid", tabIndex: 0, role: "group", ariaLabel: "Values" }, table);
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
  if (tensor.numel === 0) return element("p", { className: "note" }, "No values.");
  return scope(() => {
    const matrix = tensor.reshape([-1, tensor.shape.at(-1) ?? 1]);
    const [rows, columns] = matrix.shape;
    if (rows <= GRID.rows && columns <= GRID.columns) return grid(matrix.data(), columns, tensor.dtype === "bool");
    const steps = [Math.ceil(rows / MAP.rows), Math.ceil(columns / MAP.columns)];
    const sample = matrix.slice(0, 0, rows, steps[0]).slice(1, 0, columns, steps[1]);
    const shown = sample.numel < matrix.numel ? `An even sample of ${sample.shape.join(" × ")} values` : "All values";
    const caption = `${shown}. Blue is negative.`;
    return heatMap(sample.data(), sample.shape, caption);
  });
}

/** The first words of a quantized tensor, each cut into its codes. */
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
