// A language model's network without the JavaScript that keeps its contexts.
import { withModelFiles } from "../../pkg/models/files.js";
import { readDecoder } from "../../pkg/models/llama-files.js";

/** Gives a function that makes an empty context. All is freed when the test ends. */
export async function contextMaker(t, model, options = {}) {
  const network = await withModelFiles("load", model, {}, (files) => readDecoder(files, options));
  t.after(() => network.dispose("test"));
  return () => network.call("context", (decoder) => decoder.context());
}

export function logitsOf(context) {
  for (;;) {
    const logits = context.advance(1000);
    if (logits) return logits;
  }
}
