// A worker with a wasm memory of its own, which never shrinks: its size after one call is the most that was needed.
import * as tensorlet from "./tensorlet.mjs";

globalThis.onmessage = async ({ data: { settings, work } }) => {
  try {
    await tensorlet.load(settings);
    const { memory } = await import(settings.entry);

    tensorlet.prepare(work).call();
    postMessage({ bytes: memory().heapBytes });
  } catch (error) {
    postMessage({ error: error.message });
  }
};
