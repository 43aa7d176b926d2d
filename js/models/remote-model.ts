// The caller's stand-in for a model in a worker.
import { TensorError } from "../errors.js";
import type { InitResult } from "../init.js";
import type { ModelHandlers } from "../models-worker.js";
import { DISPOSE } from "../tensor.js";
import type { Connection } from "../worker/connection.js";
import { type Parcel, pack, unpack } from "../worker/values.js";
import { GENERATE_OPTIONS } from "./generate-options.js";
import { CHAT_OPTIONS, copyChat } from "./prompts.js";

/** A model in a worker. Its methods give promises, but for `generate`, whose text streams as it does without one. */
export type InWorker<Loaded> = {
  [Name in keyof Loaded as Name extends string ? Name : never]: Name extends "generate"
    ? Loaded[Name]
    : Loaded[Name] extends (...args: infer Args) => infer Result
      ? (...args: Args) => Promise<Awaited<Result>>
      : Loaded[Name];
} & {
  /** What `init` gave in the worker: its threads, and why they are fewer than were asked for. */
  readonly worker: InitResult;
  [Symbol.dispose](): void;
  [Symbol.asyncDispose](): Promise<void>;
};

type Worker = Connection<ModelHandlers>;
type Loaded = Awaited<ReturnType<ModelHandlers["load"]>>;
type Fields = Record<string, unknown>;

const ASYNC_DISPOSE = Symbol.asyncDispose ?? Symbol.for("Symbol.asyncDispose");

/** What the caller forgets here is freed in the worker. */
const forgotten = /* @__PURE__ */ new FinalizationRegistry<() => void>((free) => free());

/** Defined out here, because a closure made beside the model would keep that from being garbage collected. */
const abandoning = (worker: Worker) => () => worker.abandon();
const ending = (worker: Worker, id: number, hasFailed: boolean) => async () => {
  // A worker that has gone has no stream to end.
  await worker.call("endStream", { id, hasFailed }, { op: "generate" }).catch(() => {});
};

/** A list arrives as its new items. */
function update(target: Fields, fields: Fields): void {
  for (const [name, value] of Object.entries(fields)) {
    const known = target[name];
    if (Array.isArray(known) && Array.isArray(value)) for (const item of value) known.push(item);
    else target[name] = value;
  }
}

class RemoteModel {
  readonly #worker: Worker;
  #nextStream = 0;

  constructor(worker: Worker) {
    this.#worker = worker;
    forgotten.register(this, abandoning(worker));
  }

  async invoke(method: string, args: unknown[]): Promise<unknown> {
    const { packed, signal, onProgress, transfer } = pack(method, args);
    const options = { op: method, signal, onProgress, transfer };
    return unpack(await this.#worker.call("invoke", { method, args: packed }, options));
  }

  generate(args: unknown[]): Fields {
    // As without a worker, the arguments are read now, and a mistake in them shows when the reply is read.
    let parcel: Parcel | Error;
    try {
      parcel = pack("generate", copyChat("generate", args, GENERATE_OPTIONS));
    } catch (error) {
      parcel = error as Error;
    }
    const id = this.#nextStream++;
    const generation = { tokens: 0, toolCalls: [], logprobs: [], [Symbol.asyncIterator]: () => pieces };
    const pieces = this.#pieces(id, parcel, generation);
    forgotten.register(pieces, ending(this.#worker, id, true));
    return generation;
  }

  async *#pieces(id: number, parcel: Parcel | Error, generation: Fields): AsyncGenerator<unknown> {
    if (parcel instanceof Error) throw parcel;
    const { packed, signal } = parcel;
    let hasFailed = false;
    try {
      for (let isFirst = true; ; isFirst = false) {
        const invocation = isFirst ? { method: "generate", args: packed } : undefined;
        const { done, value, fields } = await this.#worker.call("step", { id, invocation }, { op: "generate", signal });
        update(generation, fields);
        if (done) return;
        yield value;
      }
    } catch (error) {
      hasFailed = true;
      throw error;
    } finally {
      await ending(this.#worker, id, hasFailed)();
    }
  }

  dispose(): Promise<void> {
    return this.#worker.close((op) => new TensorError("disposed", op, "the model was disposed; load it again"));
  }
}

/** A plain object of closures, so that it also works inside a framework's proxy. @internal */
export function standIn(worker: Worker, { methods, fields, started }: Loaded): object {
  const remote = new RemoteModel(worker);
  const forward = (method: string) => {
    if (method === "generate") return (...args: unknown[]) => remote.generate(args);
    const takesChat = method === "encode" && methods.includes("generate");
    return async (...args: unknown[]) => remote.invoke(method, takesChat ? copyChat(method, args, CHAT_OPTIONS) : args);
  };
  const dispose = () => remote.dispose();
  return {
    ...fields,
    ...Object.fromEntries(methods.map((method) => [method, forward(method)])),
    worker: started,
    dispose,
    [DISPOSE]: () => void dispose(),
    [ASYNC_DISPOSE]: dispose,
  };
}
