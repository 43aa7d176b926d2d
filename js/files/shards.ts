// Weights that are split over several files, and the index file that lists them.

import type { Tensor } from "../tensor.js";
import { beside, nameOf } from "./source.js";
import type { Store } from "./store.js";
import type { Transfer } from "./transfer.js";
import {
  type Convert,
  checkFit,
  countTensors,
  type OnHeader,
  readWeightsFile,
  type Weights,
  weightsOf,
} from "./weights.js";

/** The files that hold one set of weights. */
export interface Shards {
  sources: readonly unknown[];
  /** The tensors that they must hold between them. */
  names?: readonly string[];
  /** The bytes of those tensors, if the index says. */
  bytes?: number | undefined;
}

export const MAX_SHARDS = 10_000;

/** From this total size on, it is worth an extra request for each shard's header, to learn early whether they fit. */
const LARGE_BYTES = 2 ** 30;

/** The shards that the parsed `model.safetensors.index.json` at `url` lists. */
export function shardsOf(index: unknown, url: URL, transfer: Transfer): Shards {
  const map = (index as { weight_map?: unknown } | null)?.weight_map;
  const files = [...new Set(typeof map === "object" && map ? Object.values(map) : [])];
  if (files.length === 0 || !files.every((file) => typeof file === "string")) {
    throw transfer.error("format", `${nameOf(url)} is not an index of shards: it needs a "weight_map" of file names`);
  }
  if (files.length > MAX_SHARDS) {
    throw transfer.error("format", `${nameOf(url)} lists ${files.length} shards, over the limit of ${MAX_SHARDS}`);
  }
  const bytes = (index as { metadata?: { total_size?: unknown } }).metadata?.total_size;
  return {
    sources: files.sort().map((file) => beside(url, file, transfer)),
    names: Object.keys(map as object),
    bytes: typeof bytes === "number" ? bytes : undefined,
  };
}

/** Refuses shards that cannot fit by their headers alone. Gives a `convert` that does not ask the caller's again. */
async function checkHeaders(
  sources: readonly unknown[],
  store: Store,
  transfer: Transfer,
  convert?: Convert,
): Promise<Convert> {
  const answers = new Map<string, ReturnType<Convert>>();
  const convertOnce: Convert = (tensor, metadata) => {
    if (!answers.has(tensor.name)) answers.set(tensor.name, convert?.(tensor, metadata));
    return answers.get(tensor.name);
  };
  await checkFit(`the ${sources.length} shards`, transfer, async (footprint) => {
    for (const source of sources)
      await store.peek(source, (input) => countTensors(input, footprint, transfer, convertOnce));
  });
  return convertOnce;
}

/** Reads the files one after the other into one set of weights. The first file to give a metadata key decides it. */
export async function readShards(
  shards: Shards,
  store: Store,
  transfer: Transfer,
  convert?: Convert,
  onHeader?: OnHeader,
): Promise<Weights> {
  const { sources, names = [], bytes } = shards;
  const needsSizes = sources.length > 1 && (transfer.wantsProgress || bytes === undefined);
  const sizes = needsSizes ? sources.map((source) => store.sizeOf(source)) : [];
  const known = await transfer.wait(Promise.all(sizes));
  transfer.listLast(sources.map((_, index) => [index, known[index]]));
  const total = bytes ?? known.reduce((sum: number, size) => sum + (size ?? 0), 0);
  if (sources.length > 1 && total >= LARGE_BYTES) convert = await checkHeaders(sources, store, transfer, convert);

  const parts: Weights[] = [];
  const fileOf = new Map<string, number>();
  try {
    for (const [index, source] of sources.entries()) {
      const convertNew: Convert = (tensor, metadata) => {
        if ((fileOf.get(tensor.name) ?? index) !== index) {
          throw transfer.error("format", `tensor ${JSON.stringify(tensor.name)} is in two of the files`);
        }
        fileOf.set(tensor.name, index);
        return convert?.(tensor, metadata);
      };
      parts.push(await store.read(source, (input) => readWeightsFile(input, index, transfer, convertNew, onHeader)));
    }
    const missing = names.find((name) => !fileOf.has(name));
    if (missing !== undefined) {
      throw transfer.error("format", `the index lists tensor ${JSON.stringify(missing)}, but no shard holds it`);
    }
  } catch (error) {
    for (const part of parts) part.dispose();
    throw error;
  }
  const tensors = new Map<string, Tensor>(parts.flatMap((part) => [...part.tensors]));
  const metadata = Object.fromEntries(parts.toReversed().flatMap((part) => Object.entries(part.metadata)));
  return weightsOf(tensors, metadata, parts[0].format);
}
