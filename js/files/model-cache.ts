// One model's entries in the cache, in format 2. Their names are the SHA-256 of the model's URL, ".v2." and one of:
//
//   snapshot    the manifest of the last load that succeeded
//   draft       the manifest of a download that has not finished
//   a checksum  a piece of a file
//
// A manifest is a line with the checksum of the next, and a line of JSON. As a piece is named by its contents, loads
// that run at once need no lock: whichever manifest is written last describes one version.
import { engine } from "../engine.js";
import { guarded } from "../guard.js";
import type { Version } from "./http.js";
import { hashOf, openStorage, type Storage } from "./storage.js";

export interface CachedFile {
  state: "partial" | "whole" | "absent";
  /** The commit on the hub that it belongs to. */
  commit?: string | undefined;
  version: Version;
  /** The checksums of its pieces, which hold `bytes` between them. */
  pieces: string[];
  bytes: number;
}

export interface Manifest {
  /** By the path of their URLs, as the query may be secret. */
  files: Record<string, CachedFile>;
  /** The files came from format 1, which may hold more of the same model. */
  migrated?: boolean;
}

type ManifestName = "snapshot" | "draft";

export const checksumOf = (bytes: Uint8Array): string =>
  guarded("checksum", () => engine().checksum(bytes))
    .toString(16)
    .padStart(16, "0");

const encode = (text: string) => new TextEncoder().encode(text);
const piecesIn = (manifest?: Manifest) => Object.values(manifest?.files ?? {}).flatMap((file) => file.pieces);
const ignore = () => undefined;

const inUse = new Set<ModelCache>();

/** No method fails: what cannot be read is missing, and after a write has failed, the others are left out. */
export class ModelCache {
  readonly #storage: Storage;
  readonly #prefix: string;
  /** The pieces that this load has come across. Any others may belong to a load that is under way elsewhere. */
  readonly #known = new Set<string>();
  #writes = Promise.resolve();
  #full = false;

  private constructor(storage: Storage, prefix: string) {
    this.#storage = storage;
    this.#prefix = prefix;
  }

  /** Opens a model's entries. They count as in use until `signal` aborts. */
  static async open(model: URL, signal: AbortSignal): Promise<ModelCache | undefined> {
    const storage = await openStorage();
    if (!storage) return undefined;
    const cache = new ModelCache(storage, `${await hashOf(model)}.v2.`);
    if (!signal.aborted) inUse.add(cache);
    signal.addEventListener("abort", () => inUse.delete(cache));
    return cache;
  }

  /** Whether this thread has another load of the model under way. */
  get isShared(): boolean {
    return [...inUse].some((other) => other !== this && other.#prefix === this.#prefix);
  }

  /** Whether a write has failed. */
  get full(): boolean {
    return this.#full;
  }

  /** Resolves once the writes so far have ended. */
  written(): Promise<void> {
    return this.#writes;
  }

  async readManifest(name: ManifestName): Promise<Manifest | undefined> {
    const bytes = await this.#storage.read(this.#prefix + name).catch(ignore);
    const [checksum, json] = new TextDecoder().decode(bytes).split("\n");
    if (!json || checksum !== checksumOf(encode(json))) return undefined;
    const manifest: Manifest = JSON.parse(json);
    for (const piece of piecesIn(manifest)) this.#known.add(piece);
    return manifest;
  }

  writeManifest(name: ManifestName, manifest: Manifest): Promise<void> {
    const json = JSON.stringify(manifest);
    return this.#write(name, encode(`${checksumOf(encode(json))}\n${json}\n`));
  }

  /** Reads a piece without verifying it. The caller compares the checksum. */
  readPiece(checksum: string, scratch: ArrayBuffer): ReturnType<Storage["read"]> {
    return this.#storage.read(this.#prefix + checksum, scratch).catch(ignore);
  }

  writePiece(checksum: string, bytes: Uint8Array<ArrayBuffer>): Promise<void> {
    this.#known.add(checksum);
    return this.#write(checksum, bytes);
  }

  /** Removes the known pieces that neither manifest lists, and then replaces the draft or removes it. */
  async tidy(snapshot: Manifest | undefined, draft: Manifest | undefined): Promise<void> {
    const wanted = new Set([...piecesIn(snapshot), ...piecesIn(draft)]);
    for (const piece of this.#known) if (!wanted.has(piece)) await this.#remove(piece);
    await (draft ? this.writeManifest("draft", draft) : this.#remove("draft"));
  }

  openFormat1(url: URL, name: string): ReturnType<Storage["openFormat1"]> {
    return this.#storage.openFormat1(url, name).catch(ignore);
  }

  removeFormat1(url: URL): Promise<void> {
    return this.#storage.removeFormat1(url).catch(ignore);
  }

  #remove(name: string): Promise<void> {
    return this.#storage.remove(this.#prefix + name).catch(ignore);
  }

  /** Writes happen in the order of their calls. */
  #write(name: string, bytes: Uint8Array<ArrayBuffer>): Promise<void> {
    this.#writes = this.#writes
      .then(() => (this.#full ? undefined : this.#storage.write(this.#prefix + name, bytes)))
      .catch(() => {
        this.#full = true;
      });
    return this.#writes;
  }
}
