// Calls between two threads, in both directions, with progress, cancellation and errors.
import { type ErrorCode, TensorError } from "../errors.js";
import type { Progress } from "../files/transfer.js";
import { host } from "../host.js";
import { builtin } from "../platform.js";
import { checkSignal } from "../queue.js";

/** What a handler gets beside its request. @internal */
export interface Incoming {
  signal: AbortSignal;
  onProgress(progress: Progress): void;
  /** Buffers of the result that are added here are moved, and not copied. */
  transfer: ArrayBuffer[];
}

/** What one side can be asked to do, by name. @internal */
export type Handlers = Record<string, (request: never, call: Incoming) => unknown>;

/** @internal */
export interface CallOptions<Result> {
  /** The call's name in errors. */
  op: string;
  signal?: AbortSignal | undefined;
  /** An exception from it ends the call. */
  onProgress?: ((progress: Progress) => void) | undefined;
  transfer?: ArrayBuffer[];
  /** Frees a result that was made before the other side heard of an abort. */
  discard?(result: Result): unknown;
}

/** Cloning keeps the class of a built-in error, but not that of a `TensorError`. */
type Failure = { code: ErrorCode; op: string; reason: string; cause: Failure | undefined } | { builtIn: Error };

/** @internal */
export type WorkerMessage =
  | { kind: "ready" }
  | { kind: "call"; id: number; op: string; name: string; request: unknown }
  | { kind: "abort"; id: number }
  | { kind: "progress"; id: number; progress: Progress }
  | { kind: "result"; id: number; result: unknown }
  | { kind: "failure"; id: number; failure: Failure };

interface Outgoing {
  op: string;
  resolve(result: unknown): void;
  reject(error: unknown): void;
  onProgress(progress: Progress): void;
}

const BUILT_IN_ERRORS = [RangeError, SyntaxError, TypeError];

function failureOf(error: unknown): Failure {
  if (error instanceof TensorError) {
    const cause = error.cause === undefined ? undefined : failureOf(error.cause);
    return { code: error.code, op: error.op, reason: error.message.slice(error.op.length + 2), cause };
  }
  // A new one, as the original's own cause may not be cloneable.
  const BuiltIn = BUILT_IN_ERRORS.find((kind) => error instanceof kind) ?? Error;
  return { builtIn: new BuiltIn(error instanceof Error ? error.message : host.describe(error)) };
}

function errorOf(failure: Failure): Error {
  if ("builtIn" in failure) return failure.builtIn;
  const { code, op, reason, cause } = failure;
  return new TensorError(code, op, reason, cause && { cause: errorOf(cause) });
}

/** One end of a channel. It serves `handlers`, and calls the other end's, whose type is `Remote`. @internal */
export abstract class Channel<Remote extends Handlers> {
  readonly #handlers: Handlers;
  readonly #outgoing = new Map<number, Outgoing>();
  readonly #incoming = new Map<number, AbortController>();
  #nextId = 0;
  #errorFor: ((op: string) => TensorError) | undefined;

  constructor(handlers: Handlers) {
    this.#handlers = handlers;
  }

  protected abstract post(message: WorkerMessage, transfer?: ArrayBuffer[]): void;

  /** Hears whether any call is waiting for its answer. */
  protected setBusy(_isBusy: boolean): void {}

  get isClosed(): boolean {
    return this.#errorFor !== undefined;
  }

  /** The request is copied at once. An aborted call ends when the other side has dropped it. */
  async call<Name extends keyof Remote & string, Result extends Awaited<ReturnType<Remote[Name]>>>(
    name: Name,
    request: Parameters<Remote[Name]>[0],
    { op, signal, onProgress, transfer, discard }: CallOptions<Result>,
  ): Promise<Result> {
    checkSignal(op, signal);
    if (this.#errorFor) throw this.#errorFor(op);
    const id = this.#nextId++;
    try {
      this.post({ kind: "call", id, op, name, request }, transfer);
    } catch (cause) {
      throw new TensorError("value", op, `an argument cannot be sent to a worker: ${host.describe(cause)}`, { cause });
    }

    let aborted: { reason: unknown } | undefined;
    const abort = (reason: unknown) => {
      aborted ??= { reason };
      this.post({ kind: "abort", id });
    };
    const onAbort = () => abort(signal?.reason);
    const report = (progress: Progress) => {
      try {
        if (!aborted) onProgress?.(progress);
      } catch (error) {
        abort(error);
      }
    };
    signal?.addEventListener("abort", onAbort);
    this.setBusy(true);
    try {
      const answer = new Promise((resolve, reject) =>
        this.#outgoing.set(id, { op, resolve, reject, onProgress: report }),
      );
      const result = (await answer) as Result;
      if (!aborted) return result;
      await discard?.(result);
    } catch (error) {
      if (!aborted) throw error;
    } finally {
      signal?.removeEventListener("abort", onAbort);
      this.#outgoing.delete(id);
      this.setBusy(this.#outgoing.size > 0);
    }
    throw aborted.reason;
  }

  protected receive(message: WorkerMessage): void {
    if (message.kind === "call") void this.#serve(message.id, message.op, message.name, message.request);
    else if (message.kind === "abort") this.#incoming.get(message.id)?.abort();
    else if (message.kind === "progress") this.#outgoing.get(message.id)?.onProgress(message.progress);
    else if (message.kind === "result") this.#outgoing.get(message.id)?.resolve(message.result);
    else if (message.kind === "failure") this.#outgoing.get(message.id)?.reject(errorOf(message.failure));
  }

  /** The calls that are waiting fail, and so do all later ones. The first reason stands. */
  protected failAll(errorFor: (op: string) => TensorError): void {
    this.#errorFor ??= errorFor;
    for (const { op, reject } of this.#outgoing.values()) reject(this.#errorFor(op));
  }

  async #serve(id: number, op: string, name: string, request: unknown): Promise<void> {
    const controller = new AbortController();
    const onProgress = (progress: Progress) => this.post({ kind: "progress", id, progress });
    const call: Incoming = { signal: controller.signal, onProgress, transfer: [] };
    this.#incoming.set(id, controller);
    try {
      this.post({ kind: "result", id, result: await this.#handlers[name](request as never, call) }, call.transfer);
    } catch (cause) {
      const isKnown = cause instanceof TensorError || cause instanceof RangeError;
      const error = isKnown ? cause : new TensorError("internal", op, host.describe(cause), { cause });
      this.post({ kind: "failure", id, failure: failureOf(error) });
    } finally {
      this.#incoming.delete(id);
    }
  }
}

/** A worker's end of the channel. Making it tells the parent that the worker has started. @internal */
export class ParentChannel<Remote extends Handlers> extends Channel<Remote> {
  readonly #parent = builtin("node:worker_threads")?.parentPort;

  constructor(handlers: Handlers) {
    super(handlers);
    // The call that was lost is not known, so the worker fails as a whole.
    const onLost = () => {
      throw new Error("a message to it could not be read");
    };
    if (this.#parent) {
      this.#parent.on("message", (message) => this.receive(message)).on("messageerror", onLost);
    } else {
      self.addEventListener("message", (event) => this.receive(event.data));
      self.addEventListener("messageerror", onLost);
    }
    this.post({ kind: "ready" });
  }

  protected override post(message: WorkerMessage, transfer: ArrayBuffer[] = []): void {
    if (this.#parent) this.#parent.postMessage(message, transfer);
    else self.postMessage(message, { transfer });
  }
}
