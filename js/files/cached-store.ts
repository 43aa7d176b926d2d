// Reads a model's files through the cache: what is stored is read from there, and the rest is downloaded into it.

import { type Download, download, downloadRange, type FetchOptions, StaleError } from "./download.js";
import { Backoff } from "./http.js";
import { type CachedFile, checksumOf } from "./model-cache.js";
import { PIECE_BYTES, Recorder, replay } from "./pieces.js";
import { contentsOf, isCheckable, type Snapshot } from "./snapshot.js";
import { type Input, isHttp, locate, NOT_FOUND, nameOf, opening } from "./source.js";
import { type Consumer, consuming, directStore, type Store } from "./store.js";
import type { Transfer } from "./transfer.js";

/** How long a cached model, once it is built, waits to hear whether the server still lacks a file. */
const RECHECK_MILLISECONDS = 1000;

type Purpose = "required" | "optional" | "peek";

/** One attempt at a load. It reads http URLs from a snapshot, and downloads into it what that lacks. */
export class CachedStore implements Store {
  /** What was read cannot be completed from the server, so the load must start again. */
  stale = false;
  readonly #snapshot: Snapshot;
  readonly #transfer: Transfer;
  readonly #direct: Store;
  readonly #isRepeat: boolean;
  readonly #controller = new AbortController();
  readonly #used = new Map<string, CachedFile>();
  readonly #reads: Promise<unknown>[] = [];
  readonly #rechecks: Promise<boolean>[] = [];
  #refreshed: Promise<void> | undefined;
  #lastDownload: CachedFile | undefined;

  constructor(snapshot: Snapshot, transfer: Transfer, isRepeat: boolean) {
    this.#snapshot = snapshot;
    this.#transfer = transfer;
    this.#direct = directStore(transfer);
    this.#isRepeat = isRepeat;
  }

  async sizeOf(source: unknown): Promise<number | undefined> {
    const url = locate(source, this.#transfer);
    if (!isHttp(url)) return this.#direct.sizeOf(source);
    const file = this.#snapshot.get(url);
    if (file) return file.state === "whole" ? file.bytes : file.version.size;
    const old = await this.#openFormat1(url);
    if (typeof old !== "object") return this.#direct.sizeOf(this.#snapshot.locate(url));
    old.close();
    return old.size;
  }

  read<T>(source: unknown, consume: Consumer<T>): Promise<T> {
    return (this.#readHttp(source, consume, "required") as Promise<T>) ?? this.#direct.read(source, consume);
  }

  readOptional<T>(url: URL, consume: Consumer<T>, options?: { isRecent: boolean }): Promise<T | undefined> {
    const isOfFormat1 = this.#snapshot.takesFormat1 && this.#used.size > 0;
    if (options?.isRecent && isOfFormat1 && isHttp(url) && !this.#snapshot.get(url)) {
      return this.#addToFormat1(url, consume);
    }
    return this.#readHttp(url, consume, "optional") ?? this.#direct.readOptional(url, consume);
  }

  peek<T>(source: unknown, consume: Consumer<T>): Promise<T | undefined> {
    return this.#readHttp(source, consume, "peek") ?? this.#direct.peek(source, consume);
  }

  /** The checksums of all that was read, if they were taken. */
  fingerprint(): string | undefined {
    const lines = [...this.#used].map(([href, file]) => `${href} ${contentsOf(file)}`);
    return this.#takesChecksums ? lines.sort().join("\n") : undefined;
  }

  /** Whether the files that were read are one version, and lack none that the server has. `undefined` if unknown. */
  async confirm(): Promise<boolean | undefined> {
    if (!this.#refreshed) {
      const timer = setTimeout(() => this.#controller.abort(), RECHECK_MILLISECONDS);
      const answers = await this.#transfer.wait(Promise.all(this.#rechecks)).finally(() => clearTimeout(timer));
      return !answers.includes(false);
    }
    // If the other files are unchanged now, they were also current when the last one was opened.
    const checks = [...this.#used]
      .filter(([, file]) => file !== this.#lastDownload && !file.commit && isCheckable(file))
      .map(([href, file]) => this.#snapshot.isUnchanged(new URL(href), file, new Backoff(this.#controller.signal)));
    const answers = await this.#transfer.wait(Promise.all(checks.map((check) => check.catch(() => undefined))));
    return !answers.includes(false) && (answers.includes(undefined) ? undefined : true);
  }

  /**
   * Drops the cached settings files of a model that could not be built. Weights need no such care, as they are checked
   * while they are read.
   */
  forgetSettings(): void {
    for (const href of this.#used.keys()) {
      const url = new URL(href);
      if (/\.(json|jinja)$/.test(url.pathname)) this.#snapshot.delete(url);
    }
  }

  /** Ends the requests that are under way, so that none adds to the snapshot later. */
  async end(): Promise<void> {
    this.#controller.abort();
    await Promise.allSettled(this.#reads);
  }

  /** Without a cache, checksums are needed only to compare two attempts at a load. */
  get #takesChecksums(): boolean {
    return this.#snapshot.cache !== undefined || this.#isRepeat;
  }

  #readHttp<T>(source: unknown, consume: Consumer<T>, purpose: Purpose): Promise<T | undefined> | undefined {
    const url = locate(source, this.#transfer);
    if (!isHttp(url)) return undefined;
    const read = this.#read(url, consume, purpose);
    this.#reads.push(read);
    return read;
  }

  async #read<T>(url: URL, consume: Consumer<T>, purpose: Purpose): Promise<T | undefined> {
    const name = nameOf(url);
    const input = await opening(name, this.#transfer, () => this.#watch(url, this.#open(url, purpose)));
    if (!input) return undefined;
    const read = () => this.#watch(url, input.read());
    try {
      return await consuming({ ...input, read }, async (watched) => {
        const result = await consume(watched);
        // A consumer may stop before the end, but only whole files can be loaded offline. So the rest is read too.
        const isUnfinished = () =>
          purpose !== "peek" && this.#snapshot.cache && this.#snapshot.get(url)?.state === "partial";
        while (isUnfinished() && (await this.#transfer.wait(read()).catch(() => undefined)));
        return result;
      });
    } catch (error) {
      const code = this.#transfer.faultOfFile(error);
      // Format 1 has no checksums, so its files show damage only by failing.
      if (code && this.#snapshot.takesFormat1) this.stale = true;
      if (code === "format") this.#snapshot.delete(url);
      throw error;
    }
  }

  async #watch<T>(url: URL, step: Promise<T>): Promise<T> {
    try {
      return await step;
    } catch (error) {
      if (error instanceof StaleError) {
        this.stale = true;
        this.#snapshot.delete(url);
      }
      throw error;
    }
  }

  async #open(url: URL, purpose: Purpose): Promise<Input | undefined> {
    const snapshot = this.#snapshot;
    const answers = (file?: CachedFile) =>
      file?.state === "whole" || (file?.state === "absent" && purpose === "optional");
    const old = snapshot.get(url) ? undefined : await this.#openFormat1(url);
    if (this.#refreshed || this.#isRepeat) {
      if (typeof old === "object") old.close();
      await this.#refresh();
    } else if (typeof old === "object") {
      return purpose === "peek" ? old : this.#record(url, { ...old, version: {} });
    } else {
      if (old) this.#add(url, "absent", {});
      if (!answers(snapshot.get(url))) await this.#refresh();
    }
    const file = snapshot.cache && snapshot.get(url);
    if (file && answers(file)) return this.#openCached(url, file);
    if (file?.state === "partial" && file.bytes > 0 && purpose !== "peek") return this.#resume(url, file);

    const input = await this.#download(url, { optional: purpose === "optional" });
    if (input) return purpose === "peek" ? input : this.#record(url, input);
    if (purpose === "optional") return void this.#add(url, "absent", {});
    if (snapshot.locate(url).href === url.href) throw new Error(NOT_FOUND);
    // A mirror may report a commit, and yet serve files only by the revision's name.
    snapshot.unpin();
    throw new StaleError(NOT_FOUND);
  }

  #refresh(): Promise<void> {
    this.#refreshed ??= this.#snapshot.refresh(this.#controller.signal).then(() => {
      if ([...this.#used].every(([href, file]) => this.#snapshot.get(new URL(href)) === file)) return;
      throw new StaleError("the model changed on the server");
    });
    return this.#refreshed;
  }

  async #openFormat1(url: URL): Promise<Input | "absent" | undefined> {
    const { takesFormat1, cache } = this.#snapshot;
    return takesFormat1 && !this.#isRepeat ? cache?.openFormat1(url, nameOf(url)) : undefined;
  }

  /** Fetches a small file that a model of format 1 lacks, and keeps the others. Offline, it does without. */
  async #addToFormat1<T>(url: URL, consume: Consumer<T>): Promise<T | undefined> {
    const signal = AbortSignal.timeout(RECHECK_MILLISECONDS);
    const asking = download(url, nameOf(url), { signal, cache: "no-store", optional: true, retries: 0 });
    const input = await this.#transfer.wait(asking.catch(() => null));
    if (input) return consuming(this.#record(url, input), consume);
    if (input === undefined) this.#add(url, "absent", {});
    return undefined;
  }

  #openCached(url: URL, file: CachedFile): Input | undefined {
    this.#used.set(url.href, file);
    if (file.state === "whole") {
      const pieces = this.#replay(url, file);
      return {
        name: nameOf(url),
        size: file.bytes,
        exact: true,
        read: async () => (await pieces.next()).value,
        close() {},
      };
    }
    if (!file.commit && !this.#refreshed) {
      const recheck = this.#snapshot.isUnchanged(url, file, new Backoff(this.#controller.signal, 0));
      this.#rechecks.push(recheck.catch(() => true));
    }
    return undefined;
  }

  async *#replay(url: URL, file: CachedFile): AsyncGenerator<Uint8Array, undefined> {
    const { cache } = this.#snapshot;
    if (!cache) return;
    yield* replay(file, cache, async (start, length, checksum) => {
      const location = this.#snapshot.locate(url, file.commit);
      const piece = await downloadRange(location, start, length, this.#controller.signal).catch((cause) => {
        throw new Error("the cached copy is damaged, and cannot be downloaded again", { cause });
      });
      // The checksum proves that it is of the same version, whatever the server's headers say.
      if (checksumOf(piece) !== checksum) throw new StaleError("the cached copy is damaged");
      await cache.writePiece(checksum, piece);
      return piece;
    });
  }

  #download(url: URL, options: Pick<FetchOptions, "optional" | "resume">): Promise<Download | undefined> {
    // The browser's own cache would keep a second copy, and might answer a repeat with the same bad file.
    const cache = this.#snapshot.cache ? "no-store" : this.#isRepeat ? "reload" : "default";
    const pinned = this.#snapshot.commitFor(url) !== undefined;
    const { signal } = this.#controller;
    return download(this.#snapshot.locate(url), nameOf(url), { ...options, signal, cache, pinned });
  }

  /** Reads the pieces that an earlier load stored, and then the rest from the server. */
  #resume(url: URL, kept: CachedFile): Input {
    const { version } = kept;
    const pieces = this.#replay(url, kept);
    let rest: Download | undefined;
    const read = async () => {
      const { value } = await pieces.next();
      if (value) return value;
      rest ??= await this.#download(url, { resume: kept });
      return rest?.read();
    };
    const input = { name: nameOf(url), size: version.size, exact: false, version, read, close: () => rest?.close() };
    return this.#record(url, input, kept.pieces.slice(0, Math.floor(kept.bytes / PIECE_BYTES)));
  }

  /** Stores what is read from `input`, but for its first pieces if those are `stored` already. */
  #record(url: URL, input: Download, stored: string[] = []): Input {
    const file = this.#add(url, "partial", input.version, stored);
    this.#lastDownload = file;
    if (!this.#takesChecksums) return input;
    const recorder = new Recorder(file, (checksum, piece) => this.#snapshot.storePiece(checksum, piece));
    let skipped = stored.length;
    let closed = false;
    return {
      ...input,
      async read() {
        const bytes = await input.read();
        if (closed) return undefined;
        if (!bytes) {
          file.state = "whole";
          recorder.end();
        } else if (skipped-- <= 0) await recorder.write(bytes);
        return bytes;
      },
      close() {
        closed = true;
        recorder.end();
        input.close();
      },
    };
  }

  #add(url: URL, state: CachedFile["state"], version: CachedFile["version"], pieces: string[] = []): CachedFile {
    const file = { state, commit: this.#snapshot.commitFor(url), version, pieces, bytes: pieces.length * PIECE_BYTES };
    this.#snapshot.set(url, file);
    this.#used.set(url.href, file);
    return file;
  }
}
