// What the pages that run a model share: one job at a time, its Stop button, its progress and its errors.
import { $, element, formatBytes } from "./page.js";

/** What to tell a visitor, by the code of a TensorError. */
const EXPLANATIONS = {
  load: "The model could not be loaded. Check your connection, and the model's name if you changed it.",
  format: "This page cannot run that model.",
  memory: "This device has too little memory for that. Try a smaller model, or less input.",
};

/** An error whose message is written for the visitor. */
export class VisitorError extends Error {}

/** Says what went wrong in plain words, and folds the technical reason away. */
export function explain(error) {
  const isPlain = error instanceof VisitorError;
  const text = isPlain ? error.message : (EXPLANATIONS[error.code] ?? "That did not work.");
  const reason = (isPlain ? error.cause : error)?.message;
  const details = reason ? [element("details", {}, element("summary", {}, "Details"), reason)] : [];
  return element("div", { className: "error", role: "alert" }, element("p", {}, text), ...details);
}

export function setStatus(...children) {
  $("#status").replaceChildren(...children);
}

/** Without a `total`, the bar only shows that something is going on. */
export function showProgress(value, total, text = "") {
  const bar = $("progress");
  bar.hidden = false;
  if (total) Object.assign(bar, { max: total, value });
  else bar.removeAttribute("value");
  $("#count").textContent = text;
}

export function hideProgress() {
  $("progress").hidden = true;
  $("#count").textContent = "";
}

export function showDownload({ loaded, total }) {
  showProgress(loaded, total, formatBytes(loaded) + (total ? ` of ${formatBytes(total)}` : ""));
}

/** The model that each loader has loaded. */
const held = new Map();

function release(loader) {
  held.get(loader)?.model.dispose();
  held.delete(loader);
}

/**
 * Gives a function that loads a model in a worker with `loader`. It keeps the model until it is asked for another
 * source, or the same with other weights.
 */
export function modelSlot(loader, noun) {
  return async (source, quantize, signal) => {
    const key = [source, quantize].flat();
    const known = held.get(loader);
    if (known?.key.length === key.length && key.every((part, i) => part === known.key[i])) return known.model;
    release(loader);
    setStatus(`Loading ${noun}…`);
    showProgress();
    const options = { quantize, signal, onProgress: showDownload, worker: { threads: "auto" } };
    const model = await loader(source, options).finally(hideProgress);
    held.set(loader, { key, model });
    return model;
  };
}

let running;

export const stopJob = () => running?.abort();

/** Runs `job` with the signal of the Stop button, unless another is running. Controls of the class "starts" wait for it. */
export async function runJob(job) {
  if (running) return;
  running = new AbortController();
  const { signal } = running;
  const stop = Object.assign($("[name=stop]"), { disabled: false, onclick: stopJob });
  const starters = [...document.querySelectorAll(".starts")];
  for (const control of starters) control.disabled = true;
  setStatus();
  try {
    await job(signal);
  } catch (error) {
    setStatus(signal.aborted ? "Stopped." : explain(error));
    $("#status").scrollIntoView({ block: "nearest" });
    // A worker may have died, so the next try starts anew.
    if (error.code === "load" || error.code === "internal") for (const loader of held.keys()) release(loader);
  }
  hideProgress();
  for (const control of starters) control.disabled = false;
  if (document.activeElement === stop) ($("[name=text]") ?? starters[0]).focus();
  stop.disabled = true;
  running = undefined;
}

/** Runs `job` whenever `form` is submitted. */
export function onSubmit(form, job) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    runJob(job);
  });
}

// Enter in a field of the model's form must not load the page anew.
$("#model")?.addEventListener("submit", (event) => event.preventDefault());
