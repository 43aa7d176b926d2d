// Runs the exercise in the place that the URL names and posts the result back, so that a browser needs no driver.
import { exercise } from "./exercise.mjs";

function ask(worker, options) {
  const { port1, port2 } = new MessageChannel();
  worker.postMessage(options, [port2]);
  return new Promise((resolve) => {
    port1.onmessage = (event) => resolve(event.data);
  });
}

const workerScript = new URL("./worker.mjs", import.meta.url);
const places = {
  page: exercise,
  worker: (options) => ask(new Worker(workerScript, { type: "module" }), options),
  async serviceWorker(options) {
    await navigator.serviceWorker.register(workerScript, { type: "module" });
    return ask((await navigator.serviceWorker.ready).active, options);
  },
  async precompiled(options) {
    const compiled = (name) => WebAssembly.compileStreaming(fetch(`/node_modules/tensorlet/tensorlet-${name}.wasm`));
    const [wasm, tokenizer, template, grammar] = await Promise.all(
      ["plain", "tokenizer", "template", "grammar"].map(compiled),
    );
    return places.worker({ ...options, wasm, textWasm: { tokenizer, template, grammar } });
  },
};

const { place, ...options } = JSON.parse(new URLSearchParams(location.search).get("options"));
const result = await places[place](options).catch((error) => ({ error: String(error) }));
await fetch("/result", { method: "POST", body: JSON.stringify(result) });
