// The worker of `worker: true`. It has a wasm instance of its own, and holds one model. Under esbuild, bundle this
// script as "tensorlet/models/worker".
import { type InitOptions, init } from "./init.js";
import type { CallerHandlers, PortableModel } from "./models/in-worker.js";
import { LOCAL_LOADERS, type LoaderName } from "./models/local-loaders.js";
import { setTextWasm, TEXT_WASM_NAMES } from "./models/text-wasm.js";
import { type Incoming, ParentChannel } from "./worker/channel.js";
import { receiveSource } from "./worker/sources.js";
import { type Live, type PackedValue, pack, unpack } from "./worker/values.js";

interface Invocation {
  method: string;
  args: PackedValue;
}

interface Stream {
  source: AsyncIterable<unknown>;
  iterator: AsyncIterator<unknown>;
  controller: AbortController;
  /** How many items of each list among the source's fields the caller has. */
  sent: Map<string, number>;
}

let model: Record<string, (...args: unknown[]) => unknown>;
const streams = new Map<number, Stream>();

const invoke = ({ method, args }: Invocation, live: Live) => model[method](...(unpack(args, live) as unknown[]));

/** The names of an object's methods, and the values of its fields and getters. */
function membersOf(object: object): { methods: string[]; fields: Record<string, unknown> } {
  const members = new Map<string, unknown>();
  for (let owner = object; owner !== Object.prototype; owner = Object.getPrototypeOf(owner)) {
    for (const name of Object.getOwnPropertyNames(owner)) members.set(name, Reflect.get(object, name));
  }
  members.delete("constructor");
  const methods = [...members.keys()].filter((name) => typeof members.get(name) === "function");
  return { methods, fields: Object.fromEntries([...members].filter(([name]) => !methods.includes(name))) };
}

/** A list among the fields only grows, so just its new items are sent. */
function changedFields({ source, sent }: Stream): Record<string, unknown> {
  const { fields } = membersOf(source);
  for (const [name, value] of Object.entries(fields)) {
    if (!Array.isArray(value)) continue;
    fields[name] = value.slice(sent.get(name) ?? 0);
    sent.set(name, value.length);
  }
  return fields;
}

/** The caller's thread knows where the wasm files for text are, and compiles each once for all its workers. */
function useCallersTextWasm(loader: LoaderName): void {
  for (const name of TEXT_WASM_NAMES) {
    const ask = (op: string): Promise<WebAssembly.Module> => parent.call("textWasm", { op, name }, { op });
    setTextWasm({ [name]: () => ask(model ? "generate" : loader) });
  }
}

function receiveModel(op: string, portable: PortableModel): unknown {
  if (!(portable instanceof Map)) return receiveSource(op, portable, parent);
  return new Map([...portable].map(([path, file]) => [path, receiveSource(op, file, parent)]));
}

const handlers = {
  async load(
    request: { loader: LoaderName; start: InitOptions; source: PortableModel; options: PackedValue },
    call: Incoming,
  ) {
    useCallersTextWasm(request.loader);
    const started = await init(request.start);
    const options = { ...(unpack(request.options, call) as object), signal: call.signal };
    model = (await LOCAL_LOADERS[request.loader](
      receiveModel(request.loader, request.source) as never,
      options,
    )) as never;
    return { ...membersOf(model), started };
  },

  async invoke(invocation: Invocation, call: Incoming): Promise<PackedValue> {
    const { packed, tensors, transfer } = pack(invocation.method, await invoke(invocation, call));
    for (const tensor of tensors) tensor.dispose();
    call.transfer = transfer;
    return packed;
  },

  /** Gives a stream's next piece. Its first step brings the call that makes it. */
  async step({ id, invocation }: { id: number; invocation: Invocation | undefined }) {
    if (invocation) {
      const controller = new AbortController();
      const source = invoke(invocation, { signal: controller.signal }) as AsyncIterable<unknown>;
      streams.set(id, { source, iterator: source[Symbol.asyncIterator](), controller, sent: new Map() });
    }
    const stream = streams.get(id) as Stream;
    const { done, value } = await stream.iterator.next();
    return { done, value, fields: changedFields(stream) };
  },

  /** `return` makes the reply the model's context, so it is not for one that was aborted or forgotten. */
  async endStream({ id, hasFailed }: { id: number; hasFailed: boolean }): Promise<void> {
    const stream = streams.get(id);
    streams.delete(id);
    if (!stream) return;
    stream.controller.abort();
    if (hasFailed) await stream.iterator.throw?.(stream.controller.signal.reason).catch(() => {});
    else await stream.iterator.return?.();
  },
};

/** @internal */
export type ModelHandlers = typeof handlers;

const parent: ParentChannel<CallerHandlers> = new ParentChannel(handlers);
