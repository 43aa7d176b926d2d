// `loadWeights`: checks its arguments, then reads one file or several shards into tensors.

import { init } from "../init.js";
import { readOptions } from "../options.js";
import { MAX_SHARDS, readShards, type Shards, shardsOf } from "./shards.js";
import { isRepeatable, kindOf, locate, type Source } from "./source.js";
import { directStore, type Store } from "./store.js";
import { readJson } from "./text.js";
import { Transfer, type TransferOptions } from "./transfer.js";
import type { Convert, Weights } from "./weights.js";
import { withFiles } from "./with-files.js";

/** The options of `loadWeights`. */
export interface LoadOptions extends TransferOptions {
  /** Chooses, for each tensor, whether to skip it, or to cast or quantize it as it arrives. */
  convert?: Convert | undefined;
}

async function listOf(source: unknown, transfer: Transfer): Promise<unknown[] | undefined> {
  if (kindOf(source) !== "Array") return undefined;
  const list = source as unknown[];
  const sources = await transfer.input("cannot read the list of sources", () => list.slice(0, MAX_SHARDS + 1));
  if (sources.length === 0) throw transfer.error("value", "the list of sources is empty");
  if (sources.length > MAX_SHARDS) throw transfer.error("value", `the list is over the limit of ${MAX_SHARDS} sources`);
  return [...sources];
}

const isIndex = (url: URL | undefined) => /^\/.*\.json$/i.test(url?.pathname ?? "");

async function filesOf(source: unknown, store: Store, transfer: Transfer): Promise<Shards> {
  const url = locate(source, transfer);
  if (!url || !isIndex(url)) return { sources: [source] };
  return shardsOf(await store.read(url, (input) => readJson(input, url, transfer)), url, transfer);
}

/**
 * Streams a safetensors, GGUF or `.npy` file into tensors, without holding a second copy of it. It also reads `.npz`
 * archives. The one tensor of an `.npy` file is named "array".
 *
 * Shards load as one set, from a list of sources or from the URL or path of their `.index.json`. A file that is cut
 * short or of another kind is a `format` error, and one that cannot be read a `load` error. A load that fails frees
 * everything.
 */
export async function loadWeights(source: Source | readonly Source[], options?: LoadOptions): Promise<Weights> {
  const { convert, ...rest } = readOptions("loadWeights", options, ["onProgress", "signal", "convert"]);
  return Transfer.run("loadWeights", rest, async (transfer) => {
    if (convert !== undefined && typeof convert !== "function")
      throw transfer.error("value", "convert must be a function");
    const list = await listOf(source, transfer);
    const load = async (store: Store) => {
      const shards = list ? { sources: list } : filesOf(source, store, transfer);
      const [files] = await Promise.all([shards, transfer.wait(init())]);
      return readShards(files, store, transfer, convert);
    };
    // A load that starts again reads every source again.
    if (list && !list.every(isRepeatable)) return load(directStore(transfer));
    const alone = list ? list.length === 1 : !isIndex(locate(source, transfer));
    const dispose = (weights: Weights) => weights.dispose();
    return withFiles(list ? list[0] : source, { cache: false, alone, dispose }, transfer, load);
  });
}
