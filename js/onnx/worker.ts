// The worker of `env.wasm.proxy`. It has a wasm instance of its own, which holds every proxied session.
import { Transfer } from "../files/transfer.js";
import { builtin } from "../platform.js";
import { loadModel } from "./load.js";
import { buffersOf, type Command, type Created, failureOf, type Reply } from "./messages.js";
import type { LoadSettings } from "./options.js";
import { type Copied, LocalRunner, type Value } from "./runner.js";
import { start } from "./start.js";

const parent = builtin("node:worker_threads")?.parentPort;
const sessions = new Map<number, LocalRunner>();
const calls = new Map<number, AbortController>();

function send(reply: Reply, transfer: ArrayBuffer[] = []): void {
  if (parent) parent.postMessage(reply, transfer);
  else self.postMessage(reply, { transfer });
}

async function create(id: number, settings: LoadSettings, signal: AbortSignal): Promise<Created> {
  const warning = await start(settings);
  const session = await Transfer.run(
    "create",
    { signal, onProgress: (progress) => send({ id, progress }) },
    (transfer) => loadModel(settings, transfer),
  );
  const runner = new LocalRunner(session, false);
  sessions.set(id, runner);
  return { inputs: runner.inputs, outputs: runner.outputs, warning };
}

async function obey({ id, ...command }: Command & { id: number }): Promise<void> {
  if (command.kind === "abort") return calls.get(id)?.abort();
  const controller = new AbortController();
  calls.set(id, controller);
  try {
    if (command.kind === "create") return send({ id, result: await create(id, command.settings, controller.signal) });
    const runner = sessions.get(command.session) as LocalRunner;
    if (command.kind === "release") {
      sessions.delete(command.session);
      return send({ id, result: await runner.release() });
    }
    const result = await runner.run(command.request, controller.signal);
    send({ id, result }, buffersOf(result.outputs as Value<Copied>[]));
  } catch (error) {
    send({ id, failure: failureOf(command.kind, error) });
  } finally {
    calls.delete(id);
  }
}

if (parent) parent.on("message", obey);
else self.addEventListener("message", (event) => obey(event.data));
