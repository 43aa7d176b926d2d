// Real models for the tests, downloaded once into the user's cache folder.
import { randomUUID } from "node:crypto";
import { createWriteStream, existsSync } from "node:fs";
import { mkdir, rename, rm } from "node:fs/promises";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { pipeline } from "node:stream/promises";

const models = join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "tensorlet/models");

/** Makes sure that `files` of a Hugging Face model are on disk, and gives their folder. */
export async function download(id, files) {
  for (const file of files) {
    const path = join(models, id, file);
    if (existsSync(path)) continue;
    const url = `${process.env.HF_ENDPOINT || "https://huggingface.co"}/${id}/resolve/main/${file}`;
    const response = await fetch(url);
    if (!response.ok) throw new Error(`${url} answered ${response.status}`);
    await mkdir(dirname(path), { recursive: true });
    const part = `${path}.${randomUUID()}.part`;
    try {
      await pipeline(response.body, createWriteStream(part));
      await rename(part, path);
    } finally {
      await rm(part, { force: true });
    }
  }
  return join(models, id);
}
