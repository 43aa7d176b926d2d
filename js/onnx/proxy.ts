// Sessions that live in a worker, for `env.wasm.proxy`. Every tensor is copied on its way there and back.
import type { Transfer, TransferOptions } from "../files/transfer.js";
import { builtin } from "../platform.js";
import type { Tensor as WasmTensor } from "../tensor.js";
import { Connection } from "../worker/connection.js";
import { portableSource, sourceHandlers } from "../worker/sources.js";
import type { Script } from "../worker/spawn.js";
import { copyOut } from "../worker/tensors.js";
import type { LoadSettings } from "./options.js";
import { buffersOf, type Copied, type Feed, type Runner, type Value } from "./runner.js";
import { warnOnce } from "./start.js";
import type { SessionHandlers } from "./worker.js";

const SCRIPT: Script = {
  path: "onnx/worker.js",
  url: () => new URL("./worker.js", import.meta.url),
  start: () => new Worker(new URL("./worker.js", import.meta.url), { type: "module", name: "tensorlet-onnx" }),
};

let connection: Connection<SessionHandlers> | undefined;

/** A worker is off the page's thread already, so there the flag changes nothing. @internal */
export const canProxy = (): boolean => builtin("node:worker_threads") !== undefined || typeof document !== "undefined";

function connect(): Connection<SessionHandlers> {
  if (!connection || connection.isClosed) {
    const advice = "Serve the package's whole folder, or use a bundler that follows workers";
    connection = new Connection(SCRIPT, { name: "the worker of env.wasm.proxy", advice, handlers: sourceHandlers });
  }
  return connection;
}

const copyTensor = (tensor: Copied | WasmTensor): Copied =>
  Array.isArray(tensor) ? [tensor[0], tensor[1], tensor[2].slice()] : copyOut(tensor);

function copyFeed(feed: Feed): Value<Copied> {
  if (feed === null) return null;
  return Array.isArray(feed) && feed.length === 1 ? [feed[0].map(copyTensor)] : copyTensor(feed);
}

/** @internal */
export async function loadInWorker(
  settings: LoadSettings,
  transfer: Transfer,
  onProgress: TransferOptions["onProgress"],
): Promise<Runner> {
  const sent: LoadSettings = { ...settings, model: await portableSource(settings.model, transfer), externalData: [] };
  for (const [path, source] of settings.externalData) {
    sent.externalData.push([path, await portableSource(source, transfer)]);
  }
  const worker = connect();
  await worker.ready(transfer);
  const release = async (session: number) => {
    if (!worker.isClosed) await worker.call("release", session, { op: "release" });
  };
  const { session, inputs, outputs, warning } = await worker.call("create", sent, {
    op: "create",
    signal: transfer.signal,
    onProgress,
    discard: (created) => release(created.session),
  });
  warnOnce(warning);
  return {
    inputs,
    outputs,
    async run(request, signal) {
      const feeds = request.feeds.map(copyFeed);
      const options = { op: "run", signal, transfer: buffersOf(feeds) };
      return worker.call("run", { session, request: { ...request, feeds } }, options);
    },
    release: () => release(session),
  };
}
