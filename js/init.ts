import { connect } from "./call.js";
import { TensorError } from "./errors.js";
import * as glue from "./generated/glue.js";
import * as sharedGlue from "./generated/glue-shared.js";
import { buildOf, engineHasRelaxedSimd, urlOf } from "./init/builds.js";
import { compile, compileSync, loadError, type WasmSource } from "./init/compile.js";
import { readOptions } from "./options.js";

export interface InitOptions {
  /** The build to run. By default the best one for this engine is loaded from beside the package's scripts. */
  wasm?: WasmSource;
  /** How many threads compute, the caller's included; "auto" is one for each core, up to 8. Default 1. */
  threads?: number | "auto";
  /** False keeps to SIMD128, whose results are the same in every engine. By default, used where the engine has it. */
  relaxedSimd?: boolean;
}

export interface InitResult {
  /** Whether the running build uses relaxed SIMD. */
  relaxedSimd: boolean;
  /** How many threads compute, the caller's included. */
  threads: number;
  /** Why there are fewer threads than asked for. */
  note?: string;
}

let running: InitResult | undefined;
let starting: Promise<InitResult> | undefined;

function instantiate(module: WebAssembly.Module): InitResult {
  const { relaxedSimd, sharedMemory } = buildOf(module);
  const bindings = sharedMemory ? sharedGlue : glue;
  bindings.initSync({ module });
  connect(bindings as typeof glue);
  return { relaxedSimd, threads: 1 };
}

function checked(options: InitOptions | undefined): InitOptions {
  const read = readOptions("init", options, ["wasm", "threads", "relaxedSimd"]);
  const { threads = 1, relaxedSimd = true } = read;
  if (threads !== "auto" && !(Number.isInteger(threads) && threads >= 1)) {
    throw new TensorError("value", "init", 'threads must be a whole number from 1 up, or "auto"');
  }
  if (typeof relaxedSimd !== "boolean") throw new TensorError("value", "init", "relaxedSimd must be true or false");
  return read;
}

async function start({ wasm, relaxedSimd = true }: InitOptions): Promise<InitResult> {
  const module = await compile(
    wasm ?? urlOf({ relaxedSimd: relaxedSimd && engineHasRelaxedSimd(), sharedMemory: false }),
  );
  running ??= instantiate(module);
  return running;
}

/**
 * Loads the WebAssembly module. Await it once before making tensors. Later calls give the first one's result, whatever
 * their options; after a failure, the next call tries again.
 */
export async function init(options?: InitOptions): Promise<InitResult> {
  const settings = checked(options);
  starting ??= start(settings).catch((cause) => {
    starting = undefined;
    throw loadError("init", "could not start the WebAssembly module", cause);
  });
  return starting;
}

/** Starts the library at once, on one thread, from the bytes or the compiled module of any of its four builds. */
export function initSync(wasm: BufferSource | WebAssembly.Module): InitResult {
  try {
    running ??= instantiate(compileSync(wasm));
  } catch (cause) {
    throw loadError("initSync", "could not start the WebAssembly module", cause);
  }
  starting ??= Promise.resolve(running);
  return running;
}
