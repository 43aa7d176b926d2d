// The worker of `env.wasm.proxy`. It has a wasm instance of its own, which holds every proxied session.
import { Transfer } from "../files/transfer.js";
import { type Incoming, ParentChannel } from "../worker/channel.js";
import { type PortableSource, receiveSource, type sourceHandlers } from "../worker/sources.js";
import { loadModel } from "./load.js";
import type { LoadSettings } from "./options.js";
import { buffersOf, type Copied, LocalRunner, type RunRequest, type Value } from "./runner.js";
import { start } from "./start.js";

const runners = new Map<number, LocalRunner>();
let nextSession = 0;

const handlers = {
  async create(sent: LoadSettings, call: Incoming) {
    const receive = (source: unknown) => receiveSource("create", source as PortableSource, parent);
    const externalData = sent.externalData.map(([path, source]): [string, unknown] => [path, receive(source)]);
    const settings = { ...sent, model: receive(sent.model), externalData };
    const warning = await start(settings);
    const loaded = await Transfer.run("create", call, (transfer) => loadModel(settings, transfer));
    const [session, runner] = [nextSession++, new LocalRunner(loaded, false)];
    runners.set(session, runner);
    return { session, inputs: runner.inputs, outputs: runner.outputs, warning };
  },

  async run({ session, request }: { session: number; request: RunRequest }, call: Incoming) {
    const outcome = await (runners.get(session) as LocalRunner).run(request, call.signal);
    call.transfer = buffersOf(outcome.outputs as Value<Copied>[]);
    return outcome;
  },

  async release(session: number) {
    const runner = runners.get(session);
    runners.delete(session);
    await runner?.release();
  },
};

/** @internal */
export type SessionHandlers = typeof handlers;

const parent: ParentChannel<typeof sourceHandlers> = new ParentChannel(handlers);
