import { Wllama } from "../../node_modules/@wllama/wllama/esm/index.js";
import { ggufBlob, promptOf } from "./inputs.mjs";

const WASM = new URL("../../node_modules/@wllama/wllama/esm/wasm/wllama.wasm", import.meta.url).href;
const DECODED = 8;
let threads;

export function load(settings) {
  threads = settings.threads;
}

/** Decode and prefill are timed by wllama itself, inside its worker. */
export async function prepare({ params: { type, task, tokens } }) {
  const file = await ggufBlob(type);
  const wllama = new Wllama({ default: WASM }, { suppressNativeLog: true, skipVersionCheck: true });
  const start = () => wllama.loadModel([file], { n_ctx: 2048, n_threads: threads, n_gpu_layers: 0, warmup: false });
  async function complete(max_tokens, cache_prompt) {
    const options = { prompt: promptOf(tokens), max_tokens, cache_prompt, ignore_eos: true, seed: 1 };
    return (await wllama.createCompletion(options)).timings;
  }
  const measures = {
    decode: async () => 1000 * (await complete(DECODED, true)).predicted_per_token_ms,
    prefill: async () => 1000 * tokens * (await complete(1, false)).prompt_per_token_ms,
    async start() {
      const began = performance.now();
      await start();
      await complete(1, false);
      return 1000 * (performance.now() - began);
    },
  };
  if (task !== "start") await start();
  return { measure: measures[task], release: () => wllama.exit() };
}
