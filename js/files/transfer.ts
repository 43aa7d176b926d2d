// The state that the files of one load share: progress, cancellation, and the function's name for errors.

import { type ErrorCode, TensorError } from "../errors.js";
import { turnTaker } from "../turns.js";
import { kindOf } from "./source.js";

export interface Progress {
  /** Bytes read so far, over all files. It never goes back. */
  loaded: number;
  /** Bytes in all files, or `undefined` while that is unknown. */
  total: number | undefined;
}

/** The options of every function that reads files. */
export interface TransferOptions {
  /** Called as bytes arrive. */
  onProgress?: ((progress: Progress) => void) | undefined;
  /** Cancels the load, which then frees everything and rejects with the signal's reason. */
  signal?: AbortSignal | undefined;
}

/** What the files of one load share: its name in errors, its progress and its signal. */
export class Transfer {
  readonly op: string;
  /** Aborted by the caller's signal, and when the load ends, so that no request outlives it. */
  readonly signal: AbortSignal;
  readonly takeTurn: () => Promise<void>;
  readonly #controller = new AbortController();
  readonly #onProgress: TransferOptions["onProgress"];
  readonly #files = new Map<unknown, Progress>();
  readonly #fileErrors = new WeakSet<object>();
  #allListed = false;

  private constructor(op: string, onProgress: TransferOptions["onProgress"]) {
    this.op = op;
    this.#onProgress = onProgress;
    this.signal = this.#controller.signal;
    this.takeTurn = turnTaker(this.signal);
  }

  static async run<T>(op: string, options: TransferOptions, load: (transfer: Transfer) => Promise<T>): Promise<T> {
    const { onProgress, signal } = options;
    const transfer = new Transfer(op, onProgress);
    if (onProgress != null && typeof onProgress !== "function") {
      throw transfer.error("value", "onProgress must be a function");
    }
    if (signal != null && kindOf(signal) !== "AbortSignal") {
      throw transfer.error("value", "signal must be an AbortSignal, such as new AbortController().signal");
    }
    signal?.throwIfAborted();
    const abort = () => transfer.#controller.abort(signal?.reason);
    signal?.addEventListener("abort", abort);
    try {
      return await load(transfer);
    } finally {
      signal?.removeEventListener("abort", abort);
      transfer.#controller.abort();
    }
  }

  get wantsProgress(): boolean {
    return this.#onProgress !== undefined;
  }

  error(code: ErrorCode, message: string, cause?: unknown): TensorError {
    const error = new TensorError(code, this.op, message, cause === undefined ? undefined : { cause });
    if (code === "format" || code === "load") this.#fileErrors.add(error);
    return error;
  }

  /** The code of an `error` that says that a file could not be read or parsed. A caller's function may throw others. */
  faultOfFile(error: unknown): ErrorCode | undefined {
    return this.#fileErrors.has(error as object) ? (error as TensorError).code : undefined;
  }

  /** Settles as `promise` does, but no later than the signal. */
  wait<T>(promise: Promise<T> | T): Promise<T> {
    return new Promise((resolve, reject) => {
      const abort = () => reject(this.signal.reason);
      if (this.signal.aborted) abort();
      this.signal.addEventListener("abort", abort);
      Promise.resolve(promise)
        .finally(() => this.signal.removeEventListener("abort", abort))
        .then(resolve, reject);
    });
  }

  /** Runs a step of input. If it fails, that is a `load` error that starts with `failure` and gives the cause. */
  async input<T>(failure: string, step: () => Promise<T> | T): Promise<T> {
    try {
      return await this.wait(step());
    } catch (error) {
      this.signal.throwIfAborted();
      // Node's fetch says only "fetch failed", and keeps the reason in `cause`.
      const reasons = [error, (error as Error | undefined)?.cause].map((each) => (each as Error | undefined)?.message);
      throw this.error("load", `${failure}: ${reasons.filter(Boolean).join(": ") || "no reason given"}`, error);
    }
  }

  /** Lists the last files of the load. From now on, progress has a total whenever every size is known. */
  listLast(sizes: Iterable<[file: unknown, size: number | undefined]>): void {
    for (const [file, total] of sizes) this.#files.set(file, { loaded: this.#files.get(file)?.loaded ?? 0, total });
    this.#allListed = true;
  }

  /** Reports that `loaded` bytes of `file` have been read. A file that is read again does not count twice. */
  advance(file: unknown, loaded: number, size: number | undefined): void {
    const before = this.#files.get(file);
    size ??= before?.total;
    const most = Math.max(loaded, before?.loaded ?? 0);
    // It may be shorter the second time.
    this.#files.set(file, {
      loaded: most,
      total: size !== undefined && size >= loaded ? Math.max(size, most) : undefined,
    });
    const sum: Progress = { loaded: 0, total: this.#allListed ? 0 : undefined };
    for (const { loaded, total } of this.#files.values()) {
      sum.loaded += loaded;
      sum.total = sum.total === undefined || total === undefined ? undefined : sum.total + total;
    }
    this.#onProgress?.(sum);
  }
}
