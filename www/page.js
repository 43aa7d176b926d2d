// Small helpers that the three pages share. Text reaches a page only through `element` and `textContent`.

export const $ = (selector, parent = document) => parent.querySelector(selector);

/** A new element. Strings among `children` become text nodes, never markup. */
export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export function formatBytes(bytes) {
  if (bytes < 1e3) return `${bytes} B`;
  return bytes < 1e6 ? `${(bytes / 1e3).toFixed(1)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}

export function formatTime(milliseconds) {
  const rounded = (value) => Number(value.toPrecision(2));
  if (milliseconds < 1) return `${rounded(milliseconds * 1e3)} µs`;
  return milliseconds < 1e3 ? `${rounded(milliseconds)} ms` : `${rounded(milliseconds / 1e3)} s`;
}

export function errorBox({ name, code, message }) {
  const title = name === "TensorError" ? [element("b", {}, `TensorError, code "${code}"`)] : [];
  return element("p", { className: "error" }, ...title, message);
}
