// The real models of the tests and the benchmark. Each is downloaded or made once, in the user's cache folder.
import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { existsSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { conda } from "../../scripts/lib/toolchain.mjs";
import { download } from "./download.mjs";

/** Which tensors get which type in Q4_K_M is llama.cpp's choice, so the recorded figures belong to one version. */
const LLAMA_CPP = 9222;
const COMMON = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"];

export const embedderFolder = (id) =>
  download(id, [...COMMON, "modules.json", "sentence_bert_config.json", "1_Pooling/config.json"]);

export const rerankerFolder = () => download("cross-encoder/ms-marco-MiniLM-L6-v2", COMMON);

export const classifierFolder = () =>
  download("distilbert/distilbert-base-uncased-finetuned-sst-2-english", [
    "config.json",
    "vocab.txt",
    "tokenizer_config.json",
    "model.safetensors",
  ]);

export const chatFolder = () => download("HuggingFaceTB/SmolLM2-135M-Instruct", [...COMMON, "generation_config.json"]);

async function madeOnce(path, make) {
  if (existsSync(path)) return path;
  const part = `${path}.${randomUUID()}.part`;
  try {
    await make(part);
    renameSync(part, path);
  } finally {
    rmSync(part, { force: true });
  }
  return path;
}

/** The path of SmolLM2 as a GGUF file of a type such as "Q4_0", quantized by llama.cpp. */
export async function chatGguf(type) {
  const folder = await chatFolder();
  return madeOnce(join(folder, `${type}.gguf`), async (part) => {
    if (type === "F16") {
      const { convertToGguf } = await import("../support/convert-to-gguf.mjs");
      return writeFileSync(part, await convertToGguf(folder, "smollm"));
    }
    const quantize =
      process.env.LLAMA_QUANTIZE ??
      (await conda(`llama.cpp-${LLAMA_CPP}`, [`llama.cpp=${LLAMA_CPP}=cpu*`], "llama-quantize"));
    execFileSync(quantize, [await chatGguf("F16"), part, type], { stdio: "pipe" });
  });
}
