// Runs a load with the store that its options ask for: direct, or through the cache.

import { TensorError } from "../errors.js";
import { init } from "../init.js";
import { CachedStore } from "./cached-store.js";
import { ModelCache } from "./model-cache.js";
import { Snapshot } from "./snapshot.js";
import { isHttp, locate, nameOf } from "./source.js";
import { directStore, type Store } from "./store.js";
import type { Transfer } from "./transfer.js";

const MAX_ATTEMPTS = 4;

export interface FilesOptions<T> {
  /** Whether downloads are kept, and used again. */
  cache: boolean;
  /** There is only the one file, so the hub need not be asked for its commit. */
  alone?: boolean;
  /** Frees a result that is not handed on. */
  dispose(result: T): void;
}

async function openSnapshot(model: URL, cached: boolean, signal: AbortSignal): Promise<Snapshot> {
  const [cache] = cached ? await Promise.all([ModelCache.open(model, signal), init()]) : [];
  return new Snapshot(model, cache, await cache?.readManifest("snapshot"));
}

/**
 * Lets `load` read the files of one model: `model`, which is any source or a folder's URL, and those beside it. From a
 * server they are all of one version, for which `load` is run again if the model changes under it.
 */
export async function withFiles<T>(
  model: unknown,
  options: FilesOptions<T>,
  transfer: Transfer,
  load: (store: Store) => Promise<T>,
): Promise<T> {
  const url = locate(model, transfer);
  if (!isHttp(url)) return load(directStore(transfer));
  const snapshot = await transfer.wait(openSnapshot(url, options.cache, transfer.signal));
  if (options.alone) snapshot.unpin();
  let lastFingerprint: string | undefined;

  /** Two attempts that read the same bytes need no check, which a server with unsteady ETags would never pass. */
  async function confirm(store: CachedStore): Promise<boolean | undefined> {
    const fingerprint = store.fingerprint();
    const isRepeated = fingerprint !== undefined && fingerprint === lastFingerprint;
    lastFingerprint = fingerprint;
    const confirmed = isRepeated || (await store.confirm());
    if (confirmed !== false) return confirmed;
    store.stale = true;
    throw transfer.error("load", `${nameOf(snapshot.model)} keeps changing on the server; try again later`);
  }

  async function attempt(store: CachedStore): Promise<T> {
    const result = await load(store).catch(async (error) => {
      // Files of two versions may well not fit together.
      if (error instanceof TensorError && error.code === "format" && !store.stale) {
        await confirm(store);
        store.forgetSettings();
      }
      throw error;
    });
    try {
      const confirmed = await confirm(store);
      await store.end();
      // What could not be checked stays a draft, which the next load checks.
      await (confirmed ? snapshot.save() : snapshot.abandon());
      return result;
    } catch (error) {
      options.dispose(result);
      throw error;
    }
  }

  for (let count = 1; ; count++) {
    const store = new CachedStore(snapshot, transfer, count > 1);
    try {
      return await attempt(store);
    } catch (error) {
      await store.end();
      if (!store.stale || count === MAX_ATTEMPTS || transfer.signal.aborted) {
        await snapshot.abandon();
        throw error;
      }
      // A repeated attempt takes checksums even without a cache, and those need the wasm.
      await transfer.wait(init());
    }
  }
}
