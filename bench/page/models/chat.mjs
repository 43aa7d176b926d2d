import { loadLanguageModel } from "../../../pkg/models/index.js";
import * as tensorlet from "../libraries/tensorlet.mjs";
import { ggufBlob, promptOf } from "./inputs.mjs";

const SAMPLING = { temperature: 0.8, topK: 40, topP: 0.95 };
const DECODED = 32;
const PERSON = {
  type: "object",
  properties: { name: { type: "string" }, age: { type: "integer" }, city: { type: "string", maxLength: 40 } },
  required: ["name", "age", "city"],
};
/** Too long to end within the tokens that are timed. */
const SCHEMA = { type: "array", items: PERSON, minItems: 10 };
let settings;

export function load(given) {
  settings = given;
}

export async function prepare({ params: { type, task, tokens, constrained } }) {
  const [file, prompt] = [await ggufBlob(type), promptOf(tokens)];
  let [lm, seed] = [undefined, 1];
  async function start() {
    await tensorlet.load(settings);
    lm = await loadLanguageModel(file);
  }
  /** Microseconds to the first piece of text, and for each token after it. */
  async function generate(maxTokens) {
    const options = { ...SAMPLING, seed, maxTokens, schema: constrained ? SCHEMA : undefined };
    const [began, reply] = [performance.now(), lm.generate(prompt, options)];
    let first;
    for await (const _ of reply) first ??= { time: performance.now(), tokens: reply.tokens };
    if (reply.tokens < maxTokens) {
      // This sample ended early.
      seed++;
      lm.reset();
      return generate(maxTokens);
    }
    const perToken = (performance.now() - first.time) / (reply.tokens - first.tokens);
    return { first: 1000 * (first.time - began), perToken: 1000 * perToken };
  }
  const measures = {
    decode: async () => (await generate(DECODED + 1)).perToken,
    async prefill() {
      lm.reset();
      return (await generate(1)).first;
    },
    async start() {
      const began = performance.now();
      await start();
      await generate(1);
      return 1000 * (performance.now() - began);
    },
  };
  if (task !== "start") {
    await start();
    if (lm.encode(prompt).length !== tokens) throw new Error(`the prompt does not have ${tokens} tokens`);
  }
  return { measure: measures[task], release: () => lm?.dispose() };
}
