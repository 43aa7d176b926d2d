// A queue that runs the calls on one model one at a time.

import { TensorError } from "./errors.js";
import { kindOf } from "./files/source.js";

/** One call's time in a queue. @internal */
export interface Ticket {
  /** Resolves when the earlier calls have left, or this one is cancelled. */
  ready: Promise<void>;
  /** Throws the reason if the call was cancelled. Call it after every `await` and `yield`. */
  check(): void;
  leave(): void;
}

interface Entry {
  wake(): void;
  cancel(reason: unknown): void;
}

/** Refuses what is no signal, and throws the reason of one that is aborted. @internal */
export function checkSignal(op: string, signal: AbortSignal | undefined): void {
  if (signal !== undefined && kindOf(signal) !== "AbortSignal") {
    throw new TensorError("value", op, "signal must be an AbortSignal, such as new AbortController().signal");
  }
  signal?.throwIfAborted();
}

/** Lets the calls on one model run one at a time, in order. A cancelled call leaves at once. @internal */
export class Queue {
  readonly #entries = new Set<Entry>();

  join(op: string, signal: AbortSignal | undefined): Ticket {
    checkSignal(op, signal);
    let cancelled: { reason: unknown } | undefined;
    const abort = () => entry.cancel(signal?.reason);
    const leave = () => {
      signal?.removeEventListener("abort", abort);
      this.#entries.delete(entry);
      this.#wakeFirst();
    };
    const entry: Entry = {
      wake() {},
      cancel(reason) {
        cancelled = { reason };
        entry.wake();
        leave();
      },
    };
    const ready = new Promise<void>((resolve) => {
      entry.wake = resolve;
    });
    signal?.addEventListener("abort", abort);
    this.#entries.add(entry);
    this.#wakeFirst();
    function check() {
      if (cancelled) throw cancelled.reason;
    }
    return { ready, check, leave };
  }

  cancelAll(reason: () => unknown): void {
    for (const entry of this.#entries) entry.cancel(reason());
  }

  #wakeFirst(): void {
    const [first] = this.#entries;
    first?.wake();
  }
}
