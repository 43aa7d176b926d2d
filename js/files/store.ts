import { type Input, open, sizeOf } from "./source.js";
import type { Transfer } from "./transfer.js";

/** How a load gets at its files: directly, or through a cache. */
export interface Store {
  sizeOf(source: unknown): Promise<number | undefined>;
  /** Lets `consume` read a file to its end. If it resolves, the file was whole and valid. It may be called again. */
  read<T>(source: unknown, consume: (input: Input) => Promise<T>): Promise<T>;
}

/** Closes `input` once `consume` is done with it. */
export function consuming<T>(input: Input, consume: (input: Input) => Promise<T>): Promise<T> {
  return consume(input).finally(input.close);
}

export function directStore(transfer: Transfer): Store {
  return {
    sizeOf: (source) => sizeOf(source, transfer),
    read: async (source, consume) => consuming(await open(source, transfer), consume),
  };
}
