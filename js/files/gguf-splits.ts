// GGUF files, which llama.cpp's `gguf-split` may have cut into several.
import { readShards } from "./shards.js";
import { locate } from "./source.js";
import type { Store } from "./store.js";
import type { Transfer } from "./transfer.js";
import { type Convert, type Metadata, type OnHeader, readWeightsFile, type Weights } from "./weights.js";

/** Up to 9,999 parts. */
const PART = /-\d{5}-of-(0\d{4})\.gguf$/;

/** The files of the model that `source` is a part of, by its name. Any other source is the only one. */
export function splitsOf(source: unknown, transfer: Transfer): unknown[] {
  const url = locate(source, transfer);
  const count = url?.pathname.match(PART)?.[1];
  if (!url || Number(count ?? 0) < 2) return [source];
  return Array.from({ length: Number(count) }, (_, index) => {
    const part = new URL(url);
    part.pathname = url.pathname.replace(PART, `-${String(index + 1).padStart(5, "0")}-of-${count}.gguf`);
    return part;
  });
}

/** Reads all the parts. Only the first has the model's metadata, for which `onMetadata` is awaited before any data. */
export async function readSplits(
  sources: unknown[],
  store: Store,
  transfer: Transfer,
  convert?: Convert,
  onMetadata?: (metadata: Metadata) => Promise<void>,
): Promise<Weights> {
  const refusal = (message: string) => transfer.error("format", message);
  const onHeader: OnHeader = async ({ name, key, format, metadata }) => {
    if (format !== "gguf") {
      throw refusal(`${name} holds only weights; pass the folder that also has the model's config.json`);
    }
    // A file that was merged again has a count of 0.
    const [count, number] = [metadata["split.count"] || 1, metadata["split.no"] ?? 0];
    const index = sources.length > 1 ? key : 0;
    if (count !== sources.length || number !== index) {
      const remedy =
        "keep the parts together, under the names that gguf-split gave them, and pass the first one's URL or path";
      throw refusal(`${name} sets split.count to ${count} and split.no to ${number}, against its name; ${remedy}`);
    }
    if (index === 0) await onMetadata?.(metadata);
  };
  if (sources.length === 1) {
    transfer.listLast([]);
    return store.read(sources[0], (input) => readWeightsFile(input, sources[0], transfer, convert, onHeader));
  }
  return readShards({ sources }, store, transfer, convert, onHeader);
}
