// The option `worker` of the loaders: starts a worker, and has it load the model.
import { TensorError } from "../errors.js";
import { kindOf, locate } from "../files/source.js";
import { Transfer, type TransferOptions } from "../files/transfer.js";
import { host } from "../host.js";
import { checkInitOptions, init, optionsForWorker } from "../init.js";
import type { ModelHandlers } from "../models-worker.js";
import { readOptions } from "../options.js";
import { Connection } from "../worker/connection.js";
import { type PortableSource, portableSource, sourceHandlers } from "../worker/sources.js";
import type { Script } from "../worker/spawn.js";
import { pack } from "../worker/values.js";
import { isHubId, type Model } from "./files.js";
import type { LoaderName } from "./local-loaders.js";
import { pickedFiles } from "./picked-folder.js";
import { type InWorker, standIn } from "./remote-model.js";
import { compileTextWasm, type TextWasmName } from "./text-wasm.js";

export interface ModelWorkerOptions {
  /** How many threads compute in the worker, as for `init`. Default 1. */
  threads?: number | "auto" | undefined;
  /** Your bundle of "tensorlet/models/worker", if your bundler does not follow workers by itself. */
  url?: string | URL | undefined;
}

/** Loads a model. With `worker`, it runs in a worker of its own, which `dispose()` ends. */
export interface Loader<Loaded, Options> {
  (model: Model, options: Options & { worker: true | ModelWorkerOptions }): Promise<InWorker<Loaded>>;
  (model: Model, options?: Options & { worker?: false | undefined }): Promise<Loaded>;
  (
    model: Model,
    options?: Options & { worker?: boolean | ModelWorkerOptions | undefined },
  ): Promise<Loaded | InWorker<Loaded>>;
}

const SCRIPT: Script = {
  path: "models-worker.js",
  url: () => new URL("../models-worker.js", import.meta.url),
  start: () => new Worker(new URL("../models-worker.js", import.meta.url), { type: "module", name: "tensorlet-model" }),
};

const ADVICE = `Serve the package's whole folder, or bundle "tensorlet/models/worker" and pass worker: { url }`;

const handlers = {
  ...sourceHandlers,
  textWasm: ({ op, name }: { op: string; name: TextWasmName }) => compileTextWasm(op, name),
};

/** What the worker may ask of this thread. @internal */
export type CallerHandlers = typeof handlers;

function readWorkerOption(op: string, worker: unknown): ModelWorkerOptions {
  if (worker === true) return {};
  if (kindOf(worker) !== "Object") {
    throw new TensorError("value", op, `worker must be true, false or { threads }, not ${host.describe(worker)}`);
  }
  const { threads, url } = readOptions(op, worker as ModelWorkerOptions, ["threads", "url"]);
  checkInitOptions(op, { threads });
  if (url !== undefined && typeof url !== "string" && kindOf(url) !== "URL") {
    throw new TensorError("value", op, `worker.url must be a URL, not ${host.describe(url)}`);
  }
  return { threads, url };
}

/** Picked files go by their paths, which a cloned File may lose. @internal */
export type PortableModel = PortableSource | Map<string, PortableSource>;

async function portableModel(model: unknown, transfer: Transfer): Promise<PortableModel> {
  if (isHubId(model)) return { sent: model };
  const files = pickedFiles(model, transfer);
  if (!files) return portableSource(model, transfer);
  const portable = new Map<string, PortableSource>();
  for (const [path, file] of files) portable.set(path, await portableSource(file, transfer));
  return portable;
}

function loadInWorker(op: LoaderName, model: unknown, { worker, ...options }: TransferOptions & { worker?: unknown }) {
  const { threads = 1, url } = readWorkerOption(op, worker);
  const { packed } = pack(op, options);
  return Transfer.run(op, options, async (transfer) => {
    const script = locate(url, transfer) ?? SCRIPT;
    const connection = new Connection<ModelHandlers>(script, { name: "the model's worker", advice: ADVICE, handlers });
    try {
      // This thread needs the library too, to hold the tensors that come back.
      const starting = [portableModel(model, transfer), transfer.wait(init()), connection.ready(transfer)] as const;
      const [source] = await Promise.all(starting);
      const request = { loader: op, start: optionsForWorker(threads), source, options: packed };
      const { onProgress } = options;
      return standIn(connection, await connection.call("load", request, { op, signal: transfer.signal, onProgress }));
    } catch (error) {
      connection.abandon();
      throw error;
    }
  });
}

/** A copy of `options` if they ask for a worker. Their getters may throw. */
function readForWorker(op: string, options: { worker?: unknown } | undefined): { worker: unknown } | undefined {
  try {
    const worker = options?.worker ?? false;
    return worker === false ? undefined : { ...options, worker };
  } catch (cause) {
    throw new TensorError("value", op, "reading the options threw an exception", { cause });
  }
}

/** Gives a loader the option `worker`. @internal */
export function withWorker<Loaded, Options>(
  op: LoaderName,
  loadHere: (model: Model, options?: Options) => Promise<Loaded>,
): Loader<Loaded, Options> {
  const load = async (model: Model, options?: Options & { worker?: unknown }) => {
    const forWorker = readForWorker(op, options);
    return forWorker ? loadInWorker(op, model, forWorker) : loadHere(model, options);
  };
  return load as Loader<Loaded, Options>;
}
