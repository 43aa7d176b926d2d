// Starts the workers that serve as the engine's threads.

import { builtin } from "../platform.js";
import { type Script, spawn, type Thread } from "../worker/spawn.js";

/** What a worker needs to become one of the instance's threads. */
export interface Invitation {
  module: WebAssembly.Module;
  memory: WebAssembly.Memory;
}

/** Each worker takes 2 MiB of the memory for its stack. */
export const MAX_THREADS = 64;
/** Past this, kernels are bound by memory, and phones' slow cores hold the fast ones back. */
const MAX_AUTO_THREADS = 8;
const START_SECONDS = 10;

export function automaticThreads(): number {
  const cores = builtin("node:os")?.availableParallelism() ?? globalThis.navigator?.hardwareConcurrency ?? 1;
  return Math.min(cores, MAX_AUTO_THREADS);
}

/** Why no worker could share this thread's memory, if that is known before trying. */
export function obstacleToThreads(): string | undefined {
  if (builtin("node:worker_threads")) return undefined;
  if (typeof Worker === "undefined") return "workers cannot be started from here";
  if (globalThis.crossOriginIsolated) return undefined;
  return (
    "the page is not cross-origin isolated, so it cannot share memory; serve it with the headers " +
    "Cross-Origin-Opener-Policy: same-origin and Cross-Origin-Embedder-Policy: require-corp"
  );
}

const SCRIPT: Script = {
  path: "init/worker.js",
  url: () => new URL("./worker.js", import.meta.url),
  start: () => new Worker(new URL("./worker.js", import.meta.url), { type: "module", name: "tensorlet" }),
};

/** Browsers may collect a worker that nothing refers to. */
const workers: Thread[] = [];

/**
 * A worker that starts late is left running. Ending it could leave the allocator locked, and it can still join the
 * pool.
 */
function startWorker(invitation: Invitation): Promise<void> {
  let timer: ReturnType<typeof setTimeout>;
  return new Promise<void>((resolve, reject) => {
    timer = setTimeout(() => reject(new Error(`no answer in ${START_SECONDS} s`)), START_SECONDS * 1000);
    const worker = spawn(SCRIPT, { onMessage: () => resolve(), onFailure: (reason) => reject(new Error(reason)) });
    worker.post(invitation);
    worker.keepAlive(false);
    workers.push(worker);
  }).finally(() => clearTimeout(timer));
}

/** Starts `count` workers, and gives how many came and why the others did not. */
export async function startWorkers(count: number, invitation: Invitation): Promise<{ started: number; note?: string }> {
  const outcomes = await Promise.allSettled(Array.from({ length: count }, () => startWorker(invitation)));
  const failures = outcomes.filter((outcome) => outcome.status === "rejected");
  if (failures.length === 0) return { started: count };
  const note = `${failures.length} of ${count} workers failed to start: ${failures[0].reason?.message}`;
  return { started: count - failures.length, note };
}
