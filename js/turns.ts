// Lets long work give the event loop a turn now and then, so that a page stays responsive.

const SLICE_MILLISECONDS = 50;

/** Lets the event loop run a task. Timers will not do: a background tab runs them once a second. */
export function nextTask(): Promise<void> {
  return new Promise((resolve) => {
    const { setImmediate } = globalThis as { setImmediate?: (task: () => void) => void };
    if (setImmediate) return setImmediate(resolve);
    const { port1, port2 } = new MessageChannel();
    port1.onmessage = () => {
      port1.close();
      resolve();
    };
    port2.postMessage(0);
  });
}

/**
 * Returns a function for long work to await between its steps. It gives the event loop a turn about every 50 ms, and
 * rejects with the signal's reason once that is aborted.
 */
export function turnTaker(signal?: AbortSignal): () => Promise<void> {
  let lastTurn = performance.now();
  // Concurrent callers share one turn. If each had its own, each would work for a whole slice before Node runs a timer.
  let turn: Promise<void> | undefined;
  return async () => {
    if (performance.now() - lastTurn >= SLICE_MILLISECONDS) {
      turn ??= nextTask().then(() => {
        [lastTurn, turn] = [performance.now(), undefined];
      });
      await turn;
    }
    signal?.throwIfAborted();
  };
}
