// Runs in any engine, so it imports nothing.

/** Uses each wasm file of the `models` entry. `tiny` is the URL of tests/fixtures/tiny/. The result survives JSON. */
export async function useTextModels({ loadEmbedder, loadLanguageModel }, tiny) {
  const embedder = await loadEmbedder(`${tiny}bert/`, { cache: false });
  const lm = await loadLanguageModel(`${tiny}llama/`, { cache: false });
  const chat = [{ role: "user", content: "The river?" }];
  let reply = "";
  for await (const piece of lm.generate(chat, { schema: { const: "yes" } })) reply += piece;
  const { shape } = await embedder.embed("a cat");
  embedder.dispose();
  lm.dispose();
  return { shape, reply: JSON.parse(reply) };
}

export const TEXT_MODELS_RESULT = { shape: [1, 32], reply: "yes" };
