// Tracks which cached files make up one version of a model, so that a load does not mix two versions.

import { Backoff, hasValidator, isUnchanged } from "./http.js";
import { type Revision, revisionOf } from "./hub.js";
import type { CachedFile, Manifest, ModelCache } from "./model-cache.js";

/** Whether the server can be asked if this is still its file. */
export const isCheckable = (file: CachedFile): boolean => file.state === "absent" || hasValidator(file.version);

export const contentsOf = (file: CachedFile): string => `${file.state} ${file.pieces}`;

/** A partial file has only some of its pieces, so there the server's word decides. */
function areOneVersion(a: CachedFile, b: CachedFile): boolean {
  const originOf = ({ commit, version }: CachedFile) => JSON.stringify([commit, version]);
  return a.state === "partial" || b.state === "partial" ? originOf(a) === originOf(b) : contentsOf(a) === contentsOf(b);
}

/** A save adds to the manifest that it has read, so this thread's saves take turns. */
let lastSave = Promise.resolve();

/** The files of one version of a model, as far as a load knows them. It starts from what the cache has. */
export class Snapshot {
  readonly model: URL;
  readonly cache: ModelCache | undefined;
  /** Whether files of the cache's format 1 belong to it. They are of no known version, so none does after `refresh`. */
  takesFormat1: boolean;
  #files: Map<string, CachedFile>;
  readonly #stored: string | undefined;
  #revision: Revision | undefined;
  #commit: string | undefined;
  #refreshed = false;
  #changed = false;

  constructor(model: URL, cache: ModelCache | undefined, stored: Manifest | undefined) {
    this.model = model;
    this.cache = cache;
    this.takesFormat1 = !stored || stored.migrated === true;
    this.#files = new Map(Object.entries(stored?.files ?? {}));
    this.#stored = JSON.stringify(stored);
    this.#revision = revisionOf(model);
  }

  get(url: URL): CachedFile | undefined {
    return this.#files.get(this.#keyOf(url));
  }

  set(url: URL, file: CachedFile): void {
    this.#files.set(this.#keyOf(url), file);
    this.#changed = true;
  }

  delete(url: URL): void {
    this.#files.delete(this.#keyOf(url));
  }

  /** The commit that new downloads of `url` are made at. */
  commitFor(url: URL): string | undefined {
    return this.#revision?.holds(url) ? this.#commit : undefined;
  }

  /** Where to ask for `url`. */
  locate(url: URL, commit = this.commitFor(url)): URL {
    return (commit && this.#revision?.at(commit, url)) || url;
  }

  /** From the next `refresh` on, files are requested by the revision's name and not by its commit. */
  unpin(): void {
    this.#revision = undefined;
  }

  /** Whether the server still has `file`, or still lacks it. It fails if the server does not say. */
  isUnchanged(url: URL, file: CachedFile, backoff: Backoff): Promise<boolean> {
    return isUnchanged(this.locate(url), file.state === "absent" ? undefined : file.version, backoff);
  }

  /** Comes before any download: keeps only those files, and those of an unfinished load, that the server has now. */
  async refresh(signal: AbortSignal): Promise<void> {
    const draft = this.#refreshed ? undefined : await this.cache?.readManifest("draft");
    this.#refreshed = true;
    const kept = [...this.#files.values(), ...Object.values(draft?.files ?? {})];
    const earlier = kept.find((file) => file.commit)?.commit;
    // A download that began without a commit goes on without one, as the server may serve none.
    if (!earlier && kept.some((file) => hasValidator(file.version))) this.unpin();
    this.#commit = this.#revision && ((await this.#revision.resolve(signal)) ?? earlier);
    const own = this.cache && !this.cache.full ? this.#files : new Map<string, CachedFile>();
    const current = new Map<string, CachedFile>();
    const keepCurrent = async (key: string) => {
      const url = this.#urlOf(key);
      const commit = this.commitFor(url);
      for (const file of [own.get(key), draft?.files[key]]) {
        if (!file) continue;
        const isPinned = commit !== undefined && file.commit === commit;
        if (isPinned || (isCheckable(file) && (await this.isUnchanged(url, file, new Backoff(signal))))) {
          file.commit = commit;
          return void current.set(key, file);
        }
      }
    };
    await Promise.all([...new Set([...own.keys(), ...Object.keys(draft?.files ?? {})])].map(keepCurrent));
    this.#files = current;
    this.takesFormat1 = false;
    this.#changed = true;
  }

  /** The draft manifest is written first, so that a killed load leaves no piece that no manifest lists. */
  storePiece(checksum: string, piece: Uint8Array<ArrayBuffer>): Promise<void> | undefined {
    void this.#saveDraft();
    return this.cache?.writePiece(checksum, piece);
  }

  /** Makes these files the cached model, in one write. Until then, the earlier ones still load. */
  async save(): Promise<void> {
    const { cache } = this;
    if (!cache || !this.#changed) return;
    const saving = lastSave.then(() => this.#saveTo(cache));
    lastSave = saving.catch(() => {});
    await saving;
  }

  async #saveTo(cache: ModelCache): Promise<void> {
    const manifest = this.#manifest();
    // Another load of the same version may have finished meanwhile, with files that this one had no use for.
    const other = await cache.readManifest("snapshot");
    const others = Object.entries(other && JSON.stringify(other) !== this.#stored ? other.files : {});
    if (others.every(([key, file]) => areOneVersion(this.#files.get(key) ?? file, file))) {
      for (const [key, file] of others) {
        if ((this.#files.get(key)?.state ?? "partial") === "partial") manifest.files[key] = file;
      }
    }
    await cache.writeManifest("snapshot", manifest);
    if (cache.full) return this.abandon();
    await cache.tidy(manifest, undefined);
    for (const key of this.#files.keys()) await cache.removeFormat1(this.#urlOf(key));
  }

  /** Ends a load that failed. What the next one could go on from stays as the draft, unless the cache is full. */
  async abandon(): Promise<void> {
    const { cache } = this;
    if (!cache || !this.#changed) return;
    await cache.written();
    // Another load of the model may have written the same pieces, and count on them.
    if (cache.isShared && !cache.full) return this.#saveDraft();
    for (const [key, file] of this.#files) {
      if (cache.full || file.bytes === 0 || !(file.commit || isCheckable(file))) this.#files.delete(key);
    }
    await cache.tidy(await cache.readManifest("snapshot"), this.#files.size > 0 ? this.#manifest() : undefined);
  }

  async #saveDraft(): Promise<void> {
    await this.cache?.writeManifest("draft", this.#manifest());
  }

  #manifest(): Manifest {
    return { files: Object.fromEntries(this.#files), migrated: this.takesFormat1 };
  }

  #keyOf(url: URL): string {
    return url.origin === this.model.origin && url.search === this.model.search ? url.pathname : url.href;
  }

  #urlOf(key: string): URL {
    return new URL(key.startsWith("/") ? this.model.origin + key + this.model.search : key);
  }
}
