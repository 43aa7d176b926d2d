// What the search and chat pages share: the worker, the model's form, download progress and the Stop button.
import { $, errorBox, formatBytes } from "./page.js";

const worker = new Worker(new URL("worker.js", import.meta.url), { type: "module" });
const broken = new Promise((_, reject) => {
  worker.onerror = ({ message }) => reject(new Error(`The worker failed: ${message ?? "it could not be loaded"}.`));
});
broken.catch(() => {});

const settings = $("#model");
/** The choices that the worker's model was loaded with. */
let loaded = [];

/** Runs one of the worker's tasks. Only one may run at a time. */
export function ask(task, request, onReport) {
  const answered = new Promise((resolve, reject) => {
    worker.onmessage = ({ data }) => {
      if (data.report) onReport(data.report);
      else if (data.error) reject(data.error);
      else resolve(data.result);
    };
  });
  worker.postMessage({ task, ...request });
  return Promise.race([answered, broken]);
}

export function setStatus(...children) {
  $("#status").replaceChildren(...children);
}

async function loadModel(kind) {
  const { name, quantize, file } = settings.elements;
  const wanted = [file?.files[0] ?? name.value.trim(), quantize.value || undefined];
  if (wanted.every((choice, index) => choice === loaded[index])) return;
  loaded = [];
  const bar = $("progress");
  bar.removeAttribute("value");
  bar.hidden = false;
  setStatus("Loading the model…");
  const onProgress = ({ loaded, total }) => {
    if (total) Object.assign(bar, { max: total, value: loaded });
    $("#downloaded").textContent = formatBytes(loaded) + (total ? ` of ${formatBytes(total)}` : "");
  };
  await ask("load", { kind, source: wanted[0], quantize: wanted[1] }, onProgress).finally(() => {
    bar.hidden = true;
    $("#downloaded").textContent = "";
  });
  loaded = wanted;
}

/** On each submit of the page's main form, runs `action`, which calls the function it is given to load the model. */
export function onSubmit(kind, action) {
  const form = $("#ask");
  const { go, stop, text } = form.elements;
  settings.addEventListener("submit", (event) => event.preventDefault());
  settings.elements.name.addEventListener("input", () => {
    if (settings.elements.file) settings.elements.file.value = "";
  });
  stop.addEventListener("click", () => worker.postMessage({ task: "stop" }));
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (go.disabled) return;
    [go.disabled, stop.disabled] = [true, false];
    text.focus();
    try {
      await action(() => loadModel(kind));
    } catch (error) {
      setStatus(error.name === "AbortError" ? "Stopped." : errorBox(error));
    }
    if (document.activeElement === stop) text.focus();
    [go.disabled, stop.disabled] = [false, true];
  });
}
