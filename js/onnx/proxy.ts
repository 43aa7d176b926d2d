// Sessions that live in a worker, for `env.wasm.proxy`. Every tensor is copied on its way there and back.
import { TensorError } from "../errors.js";
import { kindOf, locate, open } from "../files/source.js";
import { consuming } from "../files/store.js";
import type { Progress, Transfer } from "../files/transfer.js";
import { loadError } from "../init/compile.js";
import { locate as locateScript } from "../init/locate.js";
import { builtin } from "../platform.js";
import { checkSignal } from "../queue.js";
import type { Tensor as WasmTensor } from "../tensor.js";
import { buffersOf, type Command, type Created, type Reply } from "./messages.js";
import type { LoadSettings } from "./options.js";
import type { Copied, Feed, Outcome, Runner, Value } from "./runner.js";
import { warnOnce } from "./start.js";

interface Port {
  post(message: Command & { id: number }, transfer: ArrayBuffer[]): void;
  /** In Node, the worker keeps the process alive only while it is busy. */
  setBusy(isBusy: boolean): void;
}

interface Call {
  op: string;
  resolve(result: unknown): void;
  reject(error: unknown): void;
  onProgress: ((progress: Progress) => void) | undefined;
}

interface CallOptions {
  signal?: AbortSignal | undefined;
  onProgress?: Call["onProgress"];
  transfer?: ArrayBuffer[];
}

/** A worker is off the page's thread already, so there the flag changes nothing. @internal */
export const canProxy = (): boolean => builtin("node:worker_threads") !== undefined || typeof document !== "undefined";

function spawn(receive: (reply: Reply) => void, fail: (reason: string) => void): Port {
  const threads = builtin("node:worker_threads");
  if (threads) {
    const script = locateScript("onnx/worker.js", () => new URL("./worker.js", import.meta.url));
    const worker = new threads.Worker(script, { execArgv: [] });
    worker.on("message", receive).on("error", (error) => fail(error.message));
    return {
      post: (message, transfer) => worker.postMessage(message, transfer),
      setBusy: (isBusy) => (isBusy ? worker.ref() : worker.unref()),
    };
  }
  const worker = new Worker(new URL("./worker.js", import.meta.url), { type: "module", name: "tensorlet-onnx" });
  worker.onmessage = (event) => receive(event.data);
  worker.onerror = (event) => {
    event.preventDefault();
    worker.terminate();
    fail(event.message || "its script could not be loaded");
  };
  return { post: (message, transfer) => worker.postMessage(message, transfer), setBusy() {} };
}

class Connection {
  readonly #calls = new Map<number, Call>();
  readonly #port: Port;
  #nextId = 0;
  /** Why the worker is gone. */
  failure: string | undefined;

  constructor() {
    try {
      this.#port = spawn(this.#receive.bind(this), this.#fail.bind(this));
    } catch (cause) {
      // A script from another origin cannot be a worker.
      throw loadError("create", "the worker of env.wasm.proxy could not start", cause);
    }
  }

  /** Gives the call's id and its result. An aborted call ends when the worker has dropped it. */
  async call<T>(command: Command, { signal, onProgress, transfer = [] }: CallOptions = {}): Promise<[number, T]> {
    const [id, op] = [this.#nextId++, command.kind];
    const abort = () => this.#port.post({ id, kind: "abort" }, []);
    try {
      checkSignal(op, signal);
      if (this.failure) throw new TensorError("load", op, this.failure);
      const result = new Promise((resolve, reject) => {
        this.#port.post({ id, ...command }, transfer);
        this.#calls.set(id, {
          op,
          resolve,
          reject: (error) => reject(signal?.aborted ? signal.reason : error),
          onProgress,
        });
      });
      signal?.addEventListener("abort", abort);
      this.#port.setBusy(true);
      return [id, (await result.finally(() => signal?.removeEventListener("abort", abort))) as T];
    } finally {
      this.#calls.delete(id);
      this.#port.setBusy(this.#calls.size > 0);
    }
  }

  #receive(reply: Reply): void {
    const call = this.#calls.get(reply.id);
    if ("progress" in reply) call?.onProgress?.(reply.progress);
    else if ("failure" in reply) call?.reject(new TensorError(...reply.failure));
    else call?.resolve(reply.result);
  }

  #fail(reason: string): void {
    this.failure = `the worker of env.wasm.proxy failed: ${reason}`;
    for (const { op, reject } of this.#calls.values()) reject(new TensorError("load", op, this.failure));
  }
}

let connection: Connection | undefined;

/** A source in a form that can be sent: a relative URL would mean something else in the worker. */
async function portable(source: unknown, transfer: Transfer): Promise<unknown> {
  const url = locate(source, transfer);
  if (url) return url.href;
  if (ArrayBuffer.isView(source) || /^(Blob|File|(Shared)?ArrayBuffer)$/.test(kindOf(source))) return source;
  return consuming(await open(source, transfer), async ({ name, read }) => {
    const parts: Blob[] = [];
    for (;;) {
      const bytes = await transfer.input(`cannot read ${name}`, read);
      if (!bytes) return new Blob(parts);
      parts.push(new Blob([bytes as Uint8Array<ArrayBuffer>]));
    }
  });
}

/** A quantized tensor goes as the float32 values that it stands for. */
function copyTensor(tensor: Copied | WasmTensor): Copied {
  if (Array.isArray(tensor)) return [tensor[0], tensor[1], tensor[2].slice()];
  if (/^(bool|u?int|b?float)/.test(tensor.dtype)) return [tensor.dtype, tensor.shape, tensor.bytes()];
  return ["float32", tensor.shape, new Uint8Array(tensor.data().buffer)];
}

function copyFeed(feed: Feed): Value<Copied> {
  if (feed === null) return null;
  return Array.isArray(feed) && feed.length === 1 ? [feed[0].map(copyTensor)] : copyTensor(feed);
}

function runnerIn(worker: Connection, session: number, { inputs, outputs }: Created): Runner {
  return {
    inputs,
    outputs,
    async run(request, signal) {
      const feeds = request.feeds.map(copyFeed);
      const command = { kind: "run", session, request: { ...request, feeds } } as const;
      const [, outcome] = await worker.call<Outcome>(command, { signal, transfer: buffersOf(feeds) });
      signal?.throwIfAborted();
      return outcome;
    },
    async release() {
      if (!worker.failure) await worker.call({ kind: "release", session });
    },
  };
}

/** @internal */
export async function loadInWorker(
  settings: LoadSettings,
  transfer: Transfer,
  report: Call["onProgress"],
): Promise<Runner> {
  const controller = new AbortController();
  const { signal } = controller;
  transfer.signal.addEventListener("abort", () => controller.abort(transfer.signal.reason));
  // An exception from the caller's function ends the load, as it does without a worker.
  const onProgress = (progress: Progress) => {
    try {
      if (!signal.aborted) report?.(progress);
    } catch (error) {
      controller.abort(error);
    }
  };
  const sent: LoadSettings = { ...settings, model: await portable(settings.model, transfer), externalData: [] };
  for (const [path, source] of settings.externalData) sent.externalData.push([path, await portable(source, transfer)]);
  if (!connection || connection.failure) connection = new Connection();
  const worker = connection;
  const [session, created] = await worker.call<Created>({ kind: "create", settings: sent }, { signal, onProgress });
  warnOnce(created.warning);
  const runner = runnerIn(worker, session, created);
  // The worker may have finished before it heard of the abort.
  if (signal.aborted) await runner.release();
  signal.throwIfAborted();
  return runner;
}
