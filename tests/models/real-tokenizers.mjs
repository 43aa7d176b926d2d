// The tokenizers of real models. scripts/oracle/real_tokenizers.py records what Python makes of the same folders.
import { download } from "./download.mjs";

const USUAL = ["config.json", "tokenizer.json", "tokenizer_config.json"];
const FILES = {
  "sentence-transformers/all-MiniLM-L6-v2": USUAL,
  "sentence-transformers/all-mpnet-base-v2": [...USUAL, "special_tokens_map.json"],
  "google-bert/bert-base-cased": USUAL,
  "distilbert/distilbert-base-uncased-finetuned-sst-2-english": ["config.json", "tokenizer_config.json", "vocab.txt"],
  "HuggingFaceTB/SmolLM2-135M-Instruct": USUAL,
  "openai-community/gpt2": ["config.json", "tokenizer_config.json", "vocab.json", "merges.txt"],
  "FacebookAI/roberta-base": USUAL,
  "FacebookAI/xlm-roberta-base": USUAL,
  "google-t5/t5-small": USUAL,
};

/** The folder of each model, by its id. */
export async function tokenizerFolders() {
  const entries = Object.entries(FILES).map(async ([id, files]) => [id, await download(id, files)]);
  return Object.fromEntries(await Promise.all(entries));
}
