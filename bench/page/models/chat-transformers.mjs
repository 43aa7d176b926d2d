// Decoding through transformers.js, unchanged, on `tensorlet/onnx`.
import "../../../pkg/onnx/hook.js";
import { promptOf } from "./inputs.mjs";

export { load } from "../libraries/tensorlet.mjs";

const DECODED = 32;

export async function prepare({ params: { model: name, options, tokens } }) {
  const { AutoModelForCausalLM, AutoTokenizer, env } = await import("/transformers/transformers.min.js");
  Object.assign(env, { allowRemoteModels: false, allowLocalModels: true, useBrowserCache: false });
  env.localModelPath = "/zoo/";
  const tokenizer = await AutoTokenizer.from_pretrained(name);
  const model = await AutoModelForCausalLM.from_pretrained(name, { device: "auto", ...options });
  const prompt = tokenizer(promptOf(tokens));
  async function measure() {
    const times = [];
    const streamer = { put: () => times.push(performance.now()), end() {} };
    // The streamer is given the prompt, and then each token.
    await model.generate({ ...prompt, min_new_tokens: DECODED + 1, max_new_tokens: DECODED + 1, streamer });
    return (1000 * (times.at(-1) - times[1])) / DECODED;
  }
  return { measure, release: () => model.dispose() };
}
