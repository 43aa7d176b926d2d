// A model in this thread's wasm instance. js/onnx/proxy.ts has the same interface for one in a worker.
import type { OnnxRun, OnnxSession } from "../generated/glue.js";
import type { InferenceSession } from "../generated/onnxruntime-common/inference-session.js";
import { cleanUp, guarded } from "../guard.js";
import { Queue } from "../queue.js";
import type { Tensor as WasmTensor } from "../tensor.js";
import { turnTaker } from "../turns.js";
import type { CopiedTensor } from "../worker/tensors.js";
import type { ProfiledStep } from "./types.js";

/** A tensor as it crosses into wasm or out of it. @internal */
export type Copied = CopiedTensor;
/** An output that is a key/value cache. Views of one cache have the same identity. @internal */
export type Held = [type: string, dims: readonly number[], tensor: WasmTensor, identity: number | undefined];
/** A tensor, a sequence or nothing. @internal */
export type Value<Tensor> = Tensor | [items: Tensor[]] | null;
/** @internal */
export type Feed = Value<Copied | WasmTensor>;

/** @internal */
export interface RunRequest {
  /** In the order of the inputs. They have been copied when `run` returns. */
  feeds: Feed[];
  /** Positions among the outputs. */
  fetches: number[];
  profile: boolean;
}

/** @internal */
export interface Outcome {
  outputs: (Value<Copied> | Held)[];
  steps: ProfiledStep[];
}

/** @internal */
export interface Runner {
  readonly inputs: InferenceSession.ValueMetadata[];
  readonly outputs: InferenceSession.ValueMetadata[];
  run(request: RunRequest, signal: AbortSignal | undefined): Promise<Outcome>;
  /** Resolves once the runs that were started have ended, and the model is freed. */
  release(): Promise<void>;
}

/** The buffers of tensors that were copied for a worker's message, which can be moved with it. @internal */
export function buffersOf(values: Value<Copied>[]): ArrayBuffer[] {
  const tensors = values.flatMap((value) => (value === null ? [] : value.length === 1 ? value[0] : [value]));
  return tensors.map(([, , bytes]) => bytes.buffer as ArrayBuffer);
}

/** How long wasm works before the signal is looked at, and the event loop gets a turn if one is due. @internal */
export const SLICE_MILLISECONDS = 10;

/** One clock for all runs, so that a loop of short ones gives the event loop its turns too. */
const takeTurn = turnTaker();

/** Adds up the steps that wasm reports. */
function recorder(steps: Map<number, ProfiledStep>) {
  return (id: number, name: string, operator: string, milliseconds: number) => {
    const step = steps.get(id) ?? { name, operator, calls: 0, milliseconds: 0 };
    step.calls++;
    step.milliseconds += milliseconds;
    steps.set(id, step);
  };
}

/** @internal */
export class LocalRunner implements Runner {
  readonly inputs: InferenceSession.ValueMetadata[];
  readonly outputs: InferenceSession.ValueMetadata[];
  readonly #session: OnnxSession;
  readonly #holdsCaches: boolean;
  /** Runs are queued. Otherwise a thousand of them would hold their activations at once. */
  readonly #queue = new Queue();

  constructor(session: OnnxSession, holdsCaches: boolean) {
    this.#session = session;
    this.#holdsCaches = holdsCaches;
    [this.inputs, this.outputs] = guarded("create", () => [session.inputs(), session.outputs()]);
  }

  async run({ feeds, fetches, profile }: RunRequest, signal: AbortSignal | undefined): Promise<Outcome> {
    const ticket = this.#queue.join("run", signal);
    const steps = new Map<number, ProfiledStep>();
    let run: OnnxRun | undefined;
    try {
      const started = guarded("run", () => this.#session.start(feeds, Uint32Array.from(fetches)));
      run = started;
      await ticket.ready;
      const onStep = profile ? recorder(steps) : undefined;
      for (;;) {
        await takeTurn();
        ticket.check();
        const outputs = guarded("run", () => started.advance(SLICE_MILLISECONDS, this.#holdsCaches, onStep));
        if (outputs) return { outputs, steps: [...steps.values()] };
      }
    } finally {
      ticket.leave();
      cleanUp(() => run?.free());
    }
  }

  async release(): Promise<void> {
    const ticket = this.#queue.join("release", undefined);
    await ticket.ready;
    ticket.leave();
    cleanUp(() => this.#session.free());
  }
}
