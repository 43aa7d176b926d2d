import { type Input, locate, nameOf, opening, openUrl } from "../files/source.js";
import { consuming, directStore, type Store } from "../files/store.js";
import type { Transfer } from "../files/transfer.js";
import type { Draft, FileCache } from "./cache.js";

type Consumer<T> = (input: Input) => Promise<T>;

const ignore = () => undefined;

/** Copies what is read from an input into a draft. If the cache fails, it drops the draft and reading goes on. */
class Recording {
  #draft: Draft | undefined;

  constructor(draft: Draft | undefined) {
    this.#draft = draft;
  }

  tap(input: Input): Input {
    const read = async () => {
      const bytes = await input.read();
      if (bytes) await this.#draft?.write(bytes).catch(() => this.discard());
      return bytes;
    };
    return { ...input, read };
  }

  async commit(): Promise<void> {
    await this.#draft?.commit().catch(() => this.discard());
    this.#draft = undefined;
  }

  async discard(): Promise<void> {
    const draft = this.#draft;
    this.#draft = undefined;
    await draft?.discard().catch(ignore);
  }
}

/**
 * Reads http URLs through a cache. A weights file proves itself valid and is stored at once, so that a cancelled load
 * keeps its finished shards. Settings are stored by `commit`, once a model has been built from them.
 */
export class CachedStore implements Store {
  readonly #cache: FileCache | undefined;
  readonly #transfer: Transfer;
  readonly #direct: Store;
  readonly #pending: Recording[] = [];
  readonly #absent: URL[] = [];

  constructor(cache: FileCache | undefined, transfer: Transfer) {
    this.#cache = cache;
    this.#transfer = transfer;
    this.#direct = directStore(transfer);
  }

  async sizeOf(source: unknown): Promise<number | undefined> {
    const url = locate(source, this.#transfer);
    const cached = url && (await this.#openCached(url));
    if (typeof cached !== "object") return this.#direct.sizeOf(source);
    cached.close();
    return cached.size;
  }

  async read<T>(source: unknown, consume: Consumer<T>): Promise<T> {
    const url = locate(source, this.#transfer);
    return url ? ((await this.readUrl(url, consume, { settings: false })) as T) : this.#direct.read(source, consume);
  }

  /** Gives `undefined` for an `optional` file that does not exist. */
  async readUrl<T>(url: URL, consume: Consumer<T>, { settings = true, optional = false }): Promise<T | undefined> {
    const cached = await this.#openCached(url);
    if (cached === "absent" && optional) return undefined;
    if (typeof cached === "object") {
      try {
        return await consuming(cached, consume);
      } catch (error) {
        // A copy that was damaged on disk is replaced.
        if (!this.#transfer.blamesFile(error)) throw error;
      }
    }
    const cache = this.#cacheFor(url);
    // The browser's own cache would keep a second copy, and might answer a retry with the same bad file.
    const input = await openUrl(url, this.#transfer, optional, cache && { cache: "no-store" });
    if (!input) return void (cache && this.#absent.push(url));
    return consuming(input, async () => {
      const recording = new Recording(await cache?.draft(url, input.size).catch(ignore));
      try {
        const result = await consume(recording.tap(input));
        if (settings) this.#pending.push(recording);
        else await this.#untilAborted(recording.commit());
        return result;
      } catch (error) {
        await recording.discard();
        throw error;
      }
    });
  }

  /** Stores the settings, and which of them do not exist, so that the same load works offline. */
  async commit(): Promise<void> {
    const absent = this.#absent.map((url) => this.#cache?.markAbsent(url).catch(ignore));
    await this.#untilAborted(Promise.all([...absent, ...this.#pending.splice(0).map((each) => each.commit())]));
  }

  async discard(): Promise<void> {
    await Promise.all(this.#pending.splice(0).map((recording) => recording.discard()));
  }

  /** Storing may be slow. An abort ends the wait without an error, as the caller has a result to hand on. */
  async #untilAborted(storing: Promise<unknown>): Promise<void> {
    await this.#transfer.wait(storing).catch(ignore);
  }

  #cacheFor(url: URL): FileCache | undefined {
    return /^https?:$/.test(url.protocol) ? this.#cache : undefined;
  }

  #openCached(url: URL): Promise<Input | "absent" | undefined> {
    return opening(nameOf(url), this.#transfer, async () => this.#cacheFor(url)?.open(url, nameOf(url)).catch(ignore));
  }
}
