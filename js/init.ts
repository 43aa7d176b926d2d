/// <reference lib="esnext.disposable" preserve="true" />
import { connect } from "./call.js";
import { TensorError } from "./errors.js";
import * as glue from "./generated/glue.js";
import * as sharedGlue from "./generated/glue-shared.js";
import { checkAlive, guard } from "./guard.js";
import { buildOf, engineHasRelaxedSimd, urlOf } from "./init/builds.js";
import { compile, compileSync, loadError, type WasmSource } from "./init/compile.js";
import { createSharedMemory } from "./init/memory.js";
import { automaticThreads, MAX_THREADS, obstacleToThreads, startWorkers } from "./init/pool.js";
import { readOptions } from "./options.js";

export interface InitOptions {
  /** The build to run. By default the best one for this engine is loaded from beside the package's scripts. */
  wasm?: WasmSource;
  /** How many threads compute, the caller's included; "auto" is one for each core, up to 8. Default 1. */
  threads?: number | "auto";
  /** Whether to use the faster instructions of newer engines. Without them, results are the same everywhere. Default true. */
  relaxedSimd?: boolean;
}

export interface InitResult {
  /** Whether the running build uses relaxed SIMD. */
  relaxedSimd: boolean;
  /** How many threads compute, the caller's included. */
  threads: number;
  /** Why there are fewer threads than asked for, or less memory than 4 GiB. */
  note?: string;
}

let running: InitResult | undefined;
let runningModule: WebAssembly.Module | undefined;
let starting: Promise<InitResult> | undefined;
/** Whether the running build is the caller's choice, so that the package's other files may not be there. */
let isWasmGiven = true;
let defaultWasm: (() => WasmSource) | undefined;

/**
 * Replaces the files beside the package's scripts as what `init` loads.
 * @internal
 */
export function setDefaultWasm(source: () => WasmSource): void {
  defaultWasm = source;
}

/** Connects the library to a new instance of `module`, on one thread, and gives its memory. */
function instantiate(module: WebAssembly.Module): { result: InitResult; memory: WebAssembly.Memory } {
  const { relaxedSimd, sharedMemory } = buildOf(module);
  const bindings = sharedMemory ? sharedGlue : glue;
  if (!WebAssembly.Module.exports(module).some(({ name }) => name === "stackPointer")) {
    throw new Error("it is not one of this package's builds");
  }
  const shared = sharedMemory ? createSharedMemory() : undefined;
  const exports = bindings.initSync({ module, memory: shared?.memory } as Parameters<typeof bindings.initSync>[0]);
  if (shared) bindings.setMaximumPages(shared.maximum);
  guard(exports as glue.InitOutput);
  connect(bindings as typeof glue);
  running = { relaxedSimd, threads: 1 };
  runningModule = module;
  addNote(running, shared?.note);
  return { result: running, memory: exports.memory };
}

function addNote(result: InitResult, note: string | undefined): void {
  if (note) result.note = result.note ? `${result.note}; ${note}` : note;
}

/** @internal */
export function checkInitOptions(op: string, options: InitOptions | undefined): InitOptions {
  const read = readOptions(op, options, ["wasm", "threads", "relaxedSimd"]);
  const { threads = 1, relaxedSimd = true } = read;
  if (threads !== "auto" && !(Number.isInteger(threads) && threads >= 1)) {
    throw new TensorError("value", op, 'threads must be a whole number from 1 up, or "auto"');
  }
  if (typeof relaxedSimd !== "boolean") throw new TensorError("value", op, "relaxedSimd must be true or false");
  return read;
}

/** Instantiates `module` and adds workers up to `threads`. `note` says why that is fewer than were asked for. */
async function launch(module: WebAssembly.Module, threads: number, note?: string): Promise<InitResult> {
  // initSync may have been called during the download.
  if (running) return running;
  const { result, memory } = instantiate(module);
  if (threads > 1 && buildOf(module).sharedMemory) {
    const pool = await startWorkers(threads - 1, { module, memory });
    result.threads += pool.started;
    sharedGlue.setThreads(result.threads);
    note = pool.note ?? note;
  } else if (threads > 1) {
    note = "this wasm build has no shared memory; threads need tensorlet-shared.wasm or tensorlet-relaxed-shared.wasm";
  }
  addNote(result, note);
  return result;
}

async function start({ wasm = defaultWasm?.(), threads = 1, relaxedSimd = true }: InitOptions): Promise<InitResult> {
  isWasmGiven = wasm !== undefined;
  const asked = threads === "auto" ? automaticThreads() : threads;
  const obstacle = asked > 1 ? obstacleToThreads() : undefined;
  const count = obstacle ? 1 : Math.min(asked, MAX_THREADS);
  let note = obstacle ?? (count < asked ? `the limit is ${MAX_THREADS} threads` : undefined);
  if (wasm !== undefined) return launch(await compile(wasm), count, note);

  relaxedSimd &&= engineHasRelaxedSimd();
  if (count > 1) {
    const module = await compile(urlOf({ relaxedSimd, sharedMemory: true }));
    try {
      return await launch(module, count, note);
    } catch (error) {
      note = `shared memory was refused: ${(error as Error).message}`;
    }
  }
  return launch(await compile(urlOf({ relaxedSimd, sharedMemory: false })), 1, note);
}

/**
 * Loads the WebAssembly module. Await it once before making tensors. Later calls give the first one's result, whatever
 * their options; after a failure, the next call tries again.
 */
export async function init(options?: InitOptions): Promise<InitResult> {
  const settings = checkInitOptions("init", options);
  checkAlive("init");
  starting ??= (running ? Promise.resolve(running) : start(settings)).catch((cause) => {
    starting = undefined;
    if (running) return running;
    throw loadError("init", "could not start the WebAssembly module", cause);
  });
  return starting;
}

/**
 * How a worker starts so that it computes the same bits as this thread, which has started. It gets this thread's module,
 * wherever that came from, unless its threads need another build.
 * @internal
 */
export function optionsForWorker(threads: number | "auto"): InitOptions {
  const wasm = runningModule as WebAssembly.Module;
  const { relaxedSimd, sharedMemory } = buildOf(wasm);
  const wantsThreads = (threads === "auto" ? automaticThreads() : threads) > 1 && !obstacleToThreads();
  return wantsThreads && !sharedMemory && !isWasmGiven ? { threads, relaxedSimd } : { threads, wasm };
}

/** Starts the library at once, on one thread, from the bytes or the compiled module of any of its four builds. */
export function initSync(wasm: BufferSource | WebAssembly.Module): InitResult {
  checkAlive("initSync");
  try {
    return running ?? instantiate(compileSync(wasm)).result;
  } catch (cause) {
    throw loadError("initSync", "could not start the WebAssembly module", cause);
  }
}
