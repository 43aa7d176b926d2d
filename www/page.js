// Small helpers that the pages share. Text reaches a page only through `element` and `textContent`.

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

export const hasTouchScreen = () => matchMedia("(pointer: coarse)").matches;

export const list = (values) => `[${values.join(", ")}]`;

/** An error as a programmer would catch it. */
export function errorBox({ name, code, message }) {
  const title = name === "TensorError" ? [element("b", {}, `TensorError, code "${code}"`)] : [];
  return element("p", { className: "error", role: "alert" }, ...title, message);
}

/** Keeps what `read` gives when the visitor leaves the page, and gives what was kept the last time in this tab. */
export function remember(name, read) {
  const key = `${location.pathname} ${name}`;
  addEventListener("pagehide", () => {
    try {
      sessionStorage.setItem(key, JSON.stringify(read()));
    } catch {
      // The value is too large to store. An older value must not come back in its place.
      sessionStorage.removeItem(key);
    }
  });
  try {
    return JSON.parse(sessionStorage.getItem(key));
  } catch {
    // The browser blocks storage.
    return null;
  }
}

/** What was typed into the fields that match `selector` is there again when the visitor comes back. */
export function rememberFields(selector) {
  for (const field of document.querySelectorAll(selector)) {
    field.value = remember(`${field.form?.id} ${field.name}`, () => field.value) ?? field.value;
  }
}
