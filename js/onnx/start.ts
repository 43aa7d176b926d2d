// Starts the library as `env.wasm` asks.
import { env } from "../generated/onnxruntime-common/env.js";
import { automaticThreads, obstacleToThreads } from "../init/pool.js";
import { init } from "../init.js";
import type { LoadSettings } from "./options.js";

const MAX_DEFAULT_THREADS = 4;

let hasWarned = false;

/** Half the cores, as many of them are second threads of a core, or slow ones. */
const defaultThreads = () =>
  obstacleToThreads() ? 1 : Math.min(MAX_DEFAULT_THREADS, Math.ceil(automaticThreads() / 2));

/** Gives a warning if the number of threads that was asked for does not apply. @internal */
export async function start({ threads, relaxedSimd }: LoadSettings): Promise<string | undefined> {
  const running = await init({ threads: threads ?? defaultThreads(), relaxedSimd });
  if (threads === undefined || threads === running.threads) return undefined;
  const reason = running.note ?? "the library had already started";
  return `tensorlet: env.wasm.numThreads is ${threads}, but ${running.threads} will compute: ${reason}`;
}

/** @internal */
export function warnOnce(warning: string | undefined): void {
  if (!warning || hasWarned || env.logLevel === "error" || env.logLevel === "fatal") return;
  hasWarned = true;
  console.warn(warning);
}
