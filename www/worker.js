// Holds the model of the search or the chat page, so that the page itself never waits.
import { init, scope } from "../pkg/index.js";
import { loadEmbedder, loadLanguageModel } from "../pkg/models/index.js";

let model;
let indexed;
let running;

function forgetIndex() {
  indexed?.vectors.dispose();
  indexed = undefined;
}

/** One row of unit length for each text. */
async function embed(texts, signal) {
  const vectors = await model.embed(texts, { signal });
  const unit = vectors.normalize();
  vectors.dispose();
  return unit;
}

/** Each takes its request, a function that tells the page how far it has come, and the signal of the Stop button. */
const TASKS = {
  async load({ kind, source, quantize }, report, signal) {
    await init({ threads: "auto" });
    forgetIndex();
    model?.dispose();
    model = undefined;
    model = await (kind === "search" ? loadEmbedder : loadLanguageModel)(source, {
      quantize,
      signal,
      onProgress: report,
    });
  },

  async search({ passages, query }, _, signal) {
    const start = performance.now();
    const key = passages.join("\n");
    const fresh = indexed?.key !== key;
    if (fresh) {
      forgetIndex();
      indexed = { key, vectors: await embed(passages, signal) };
    }
    const question = await embed([query], signal);
    const hits = scope(() => {
      const { values, indices } = question.linear(indexed.vectors).flatten().topk(Math.min(5, passages.length));
      return { scores: values.toArray(), indices: indices.toArray() };
    });
    question.dispose();
    return { ...hits, fresh, milliseconds: performance.now() - start };
  },

  async chat({ messages }, report, signal) {
    const reply = model.generate(messages, { maxTokens: 512, signal });
    let first;
    for await (const text of reply) {
      // The first token's time is mostly the prompt's, so the rate counts from there.
      const now = { time: performance.now(), tokens: reply.tokens };
      first ??= now;
      report({ text, tokens: now.tokens, perSecond: (1000 * (now.tokens - first.tokens)) / (now.time - first.time) });
    }
    return reply.finishReason;
  },
};

addEventListener("message", async ({ data: { task, ...request } }) => {
  if (task === "stop") return running?.abort();
  running = new AbortController();
  try {
    postMessage({ result: await TASKS[task](request, (report) => postMessage({ report }), running.signal) });
  } catch ({ name, code, message }) {
    postMessage({ error: { name, code, message } });
  }
});
