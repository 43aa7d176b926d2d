// A file as pieces with checksums. Browsers hold a cache entry in memory while they store it, and limit its size.
import { type CachedFile, checksumOf, type ModelCache } from "./model-cache.js";

/** Part of the cache's format. Opening an entry is slow in Chromium, so that smaller pieces would slow a load. */
export const PIECE_BYTES = 8 << 20;

/** Cuts the bytes that it is given into pieces, and adds them to a file. */
export class Recorder {
  readonly #file: CachedFile;
  readonly #store: (checksum: string, piece: Uint8Array<ArrayBuffer>) => Promise<void> | undefined;
  #piece: Uint8Array<ArrayBuffer> | undefined;
  #filled = 0;
  #storing: Promise<void> | undefined;
  #ended = false;

  /** `store` is called for each piece once `file` lists it. */
  constructor(
    file: CachedFile,
    store: (checksum: string, piece: Uint8Array<ArrayBuffer>) => Promise<void> | undefined,
  ) {
    this.#file = file;
    this.#store = store;
  }

  /** A piece is stored while the next one arrives. Storing never falls more than one piece behind. */
  async write(bytes: Uint8Array): Promise<void> {
    const earlier = this.#storing;
    for (let rest = bytes; rest.length > 0 && !this.#ended; ) {
      const taken = rest.subarray(0, PIECE_BYTES - this.#filled);
      this.#piece ??= new Uint8Array(PIECE_BYTES);
      this.#piece.set(taken, this.#filled);
      this.#filled += taken.length;
      rest = rest.subarray(taken.length);
      if (this.#filled === PIECE_BYTES) this.#flush();
    }
    if (this.#storing !== earlier) await earlier;
  }

  /** Stores the last piece, also of a file that was cut short. */
  end(): void {
    this.#ended = true;
    this.#flush();
  }

  #flush(): void {
    const piece = this.#piece?.subarray(0, this.#filled);
    if (!piece) return;
    this.#piece = undefined;
    this.#filled = 0;
    const checksum = checksumOf(piece);
    this.#file.pieces.push(checksum);
    this.#file.bytes += piece.length;
    this.#storing = this.#store(checksum, piece);
  }
}

/**
 * A cached file's pieces, each checked, and valid until the next. One that is damaged or missing comes from `repair`,
 * which gets its place in the file and its checksum.
 */
export async function* replay(
  file: CachedFile,
  cache: ModelCache,
  repair: (start: number, length: number, checksum: string) => Promise<Uint8Array>,
): AsyncGenerator<Uint8Array, undefined> {
  const { pieces, bytes } = file;
  const size = Math.min(bytes, PIECE_BYTES);
  const read = (index: number, scratch?: ArrayBuffer) =>
    index < pieces.length
      ? cache.readPiece(pieces[index], scratch?.byteLength === size ? scratch : new ArrayBuffer(size))
      : undefined;
  // The next piece is read while this one is checked and used.
  const reads = [read(0), read(1)];
  for (const [index, checksum] of pieces.entries()) {
    const start = index * PIECE_BYTES;
    const length = Math.min(bytes - start, PIECE_BYTES);
    const piece = (await reads.shift())?.subarray(0, length);
    yield piece && checksumOf(piece) === checksum ? piece : await repair(start, length, checksum);
    reads.push(read(index + 2, piece?.buffer));
  }
}
