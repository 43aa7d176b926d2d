// Reads a whole file as text or JSON.

import { chunksOf, type Input } from "./source.js";
import type { Transfer } from "./transfer.js";

const MAX_TEXT_BYTES = 100_000_000;

export async function readText(input: Input, key: unknown, transfer: Transfer): Promise<string> {
  const decoder = new TextDecoder();
  let text = "";
  let length = 0;
  for await (const chunk of chunksOf(input, key, transfer)) {
    length += chunk.length;
    if (length > MAX_TEXT_BYTES)
      throw transfer.error("format", `${input.name} is over the limit of 100 MB for a text file`);
    text += decoder.decode(chunk, { stream: true });
  }
  if (/^\s*<(!doctype|html|head|body)/i.test(text)) {
    throw transfer.error("format", `${input.name} is an HTML page, not the file itself; check the URL`);
  }
  return text + decoder.decode();
}

export async function readJson(input: Input, key: unknown, transfer: Transfer): Promise<unknown> {
  const text = await readText(input, key, transfer);
  try {
    return JSON.parse(text);
  } catch (error) {
    throw transfer.error("format", `${input.name} is not valid JSON: ${(error as Error).message}`, error);
  }
}
