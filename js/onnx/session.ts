// The `InferenceSession` of onnxruntime's API.
import { TensorError } from "../errors.js";
import { Transfer } from "../files/transfer.js";
import { env } from "../generated/onnxruntime-common/env.js";
import type { InferenceSession as Api } from "../generated/onnxruntime-common/inference-session.js";
import { host } from "../host.js";
import { Caches, type CacheView } from "./caches.js";
import { loadModel } from "./load.js";
import { isRecord, readCreateArguments, readRunOptions } from "./options.js";
import { canProxy, loadInWorker } from "./proxy.js";
import { LocalRunner, type Runner } from "./runner.js";
import { start, warnOnce } from "./start.js";
import type { Tensor } from "./tensor.js";
import type { ProfiledStep } from "./types.js";
import { fill, type Output, outputOf, readFeed } from "./values.js";

/** The outputs to give, each with the tensor to write it to, if the caller has one. */
type Fetches = [name: string, target: Tensor | null][];

const invalid = (message: string) => new TensorError("value", "run", message);

function unknownName(kind: string, name: unknown, names: readonly string[]): TensorError {
  return invalid(`the model has no ${kind} ${host.describe(name)}; its ${kind}s are [${names.join(", ")}]`);
}

/** Tells the two meanings of the second argument of `run` apart: undefined if it is the options. */
function readFetches(given: unknown, names: readonly string[]): Fetches | undefined {
  if (Array.isArray(given)) {
    if (given.length === 0) throw invalid("fetches is an empty array");
    for (const name of given) if (!names.includes(name)) throw unknownName("output", name, names);
    return given.map((name) => [name, null]);
  }
  if (!isRecord(given)) return undefined;
  const isFetch = ([name, value]: [string, unknown]) =>
    names.includes(name) && (value === null || (isRecord(value) && "dims" in value));
  const fetches = Object.entries(given).filter(isFetch);
  return fetches.length > 0 ? (fetches as Fetches) : undefined;
}

/** Frameworks wrap objects in proxies, which have no private fields. So a session's state lives in closures. */
function operate(runner: Runner, inputNames: readonly string[], outputNames: readonly string[]) {
  const caches = new Caches();
  const inputs = new Set(inputNames);
  const positions = new Map(outputNames.map((name, position) => [name, position]));
  let releasing: Promise<void> | undefined;
  let isFreed = false;

  async function execute(feeds: unknown, fetches: Fetches, options: unknown, profile: boolean) {
    if (releasing) throw new TensorError("disposed", "run", "the session was released; create it again");
    if (!isRecord(feeds))
      throw invalid(`feeds must be an object of tensors by input name, not ${host.describe(feeds)}`);
    const signal = readRunOptions(options);
    for (const name of Object.keys(feeds)) if (!inputs.has(name)) throw unknownName("input", name, inputNames);
    const views: CacheView[] = [];
    const request = {
      feeds: inputNames.map((name) => readFeed(name, feeds[name], views)),
      fetches: fetches.map(([name]) => positions.get(name) as number),
      profile,
    };
    const { outputs, steps } = await runner.run(request, signal);
    const values = outputs.map((output) => outputOf(output, caches));
    caches.endRun(views);
    if (isFreed) caches.release();
    return { values, steps };
  }

  async function free(): Promise<void> {
    await runner.release();
    isFreed = true;
    caches.release();
  }

  return { execute, release: () => (releasing ??= free()) };
}

/** @internal */
export class InferenceSession {
  readonly inputNames: readonly string[];
  readonly outputNames: readonly string[];
  readonly inputMetadata: readonly Api.ValueMetadata[];
  readonly outputMetadata: readonly Api.ValueMetadata[];
  private readonly handler: ReturnType<typeof operate>;

  private constructor(runner: Runner) {
    const namesOf = (values: Api.ValueMetadata[]) => values.map(({ name }) => name);
    this.inputMetadata = runner.inputs;
    this.outputMetadata = runner.outputs;
    this.inputNames = namesOf(runner.inputs);
    this.outputNames = namesOf(runner.outputs);
    this.handler = operate(runner, namesOf(runner.inputs), namesOf(runner.outputs));
  }

  static async create(model: unknown, ...rest: unknown[]): Promise<InferenceSession> {
    const [settings, transferOptions] = readCreateArguments(model, rest);
    const isProxied = Boolean(env.wasm.proxy) && canProxy();
    const runner = await Transfer.run("create", transferOptions, async (transfer): Promise<Runner> => {
      if (isProxied) return loadInWorker(settings, transfer, transferOptions.onProgress);
      warnOnce(await transfer.wait(start(settings)));
      return new LocalRunner(await loadModel(settings, transfer), true);
    });
    return new InferenceSession(runner);
  }

  async run(feeds: unknown, second?: unknown, third?: unknown): Promise<Record<string, Output>> {
    const chosen = readFetches(second, this.outputNames);
    const fetches: Fetches = chosen ?? this.outputNames.map((name) => [name, null]);
    const { values } = await this.handler.execute(feeds, fetches, chosen ? third : (second ?? third), false);
    const entries = fetches.map(([name, target], i) => [name, target ? fill(name, target, values[i]) : values[i]]);
    return Object.fromEntries(entries);
  }

  async profile(feeds: unknown, options?: unknown): Promise<ProfiledStep[]> {
    return (await this.handler.execute(feeds, [], options, true)).steps;
  }

  release(): Promise<void> {
    return this.handler.release();
  }

  /** These two write a trace file in onnxruntime. `profile` is the way here. */
  startProfiling(): void {}

  endProfiling(): void {}
}
