import { loadEmbedder } from "../../../pkg/models/index.js";
import { bertIds } from "./inputs.mjs";

export { load } from "../libraries/tensorlet.mjs";

export async function prepare({ params: { tokens, quantize } }) {
  const embedder = await loadEmbedder(new URL("/minilm/", location.href), { quantize, cache: false });
  const ids = bertIds(tokens);
  function call() {
    const states = embedder.forward(ids);
    const values = states.data();
    states.dispose();
    return values;
  }
  return { call, answer: call, release: () => embedder.dispose() };
}
