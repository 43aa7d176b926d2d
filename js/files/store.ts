// The interface through which a load opens files, and its implementation without a cache.

import { type Input, isRepeatable, open, openUrl, sizeOf } from "./source.js";
import type { Transfer } from "./transfer.js";

export type Consumer<T> = (input: Input) => Promise<T>;

/** How a load gets at its files: directly, or through a cache. */
export interface Store {
  sizeOf(source: unknown): Promise<number | undefined>;
  /** Lets `consume` read a file. If it resolves, the file was valid. */
  read<T>(source: unknown, consume: Consumer<T>): Promise<T>;
  /** The same, but gives `undefined` if there is no such file. One that `isRecent` is in no cache of format 1. */
  readOptional<T>(url: URL, consume: Consumer<T>, options?: { isRecent: boolean }): Promise<T | undefined>;
  /** Lets `consume` read the start of a file that will be read again. Gives `undefined` if it cannot be read twice. */
  peek<T>(source: unknown, consume: Consumer<T>): Promise<T | undefined>;
}

/** Closes `input` once `consume` is done with it. */
export function consuming<T>(input: Input, consume: Consumer<T>): Promise<T> {
  return consume(input).finally(input.close);
}

export function directStore(transfer: Transfer): Store {
  const read: Store["read"] = async (source, consume) => consuming(await open(source, transfer), consume);
  return {
    sizeOf: (source) => sizeOf(source, transfer),
    read,
    async readOptional(url, consume) {
      const input = await openUrl(url, transfer, true);
      return input && consuming(input, consume);
    },
    peek: async (source, consume) => (isRepeatable(source) ? read(source, consume) : undefined),
  };
}
