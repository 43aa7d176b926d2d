// The caller's end of the channel to a worker, and that worker's life.
import { TensorError } from "../errors.js";
import type { Transfer } from "../files/transfer.js";
import { host } from "../host.js";
import { Channel, type Handlers, type WorkerMessage } from "./channel.js";
import { type Script, spawn, type Thread } from "./spawn.js";

/** Long enough to download the scripts over a slow network. */
const START_SECONDS = 60;

/** @internal */
export interface ConnectionOptions {
  /** What errors call the worker. */
  name: string;
  /** What to try if it cannot start. */
  advice: string;
  /** What the worker may ask of this thread. */
  handlers?: Handlers;
}

/** A worker that answers calls. In Node it keeps the process running only while it starts or is busy. @internal */
export class Connection<Remote extends Handlers> extends Channel<Remote> {
  readonly #options: ConnectionOptions;
  readonly #thread: Thread | undefined;
  /** Gives the reason if the worker did not start. */
  readonly #started: Promise<string | undefined>;
  /** Set while the worker starts. */
  #settleStart: ((failure?: string) => void) | undefined;
  #isBusy = false;
  #isAbandoned = false;

  constructor(script: Script | URL, options: ConnectionOptions) {
    super(options.handlers ?? {});
    this.#options = options;
    const timer = setTimeout(() => this.#fail(`it did not answer in ${START_SECONDS} s`), START_SECONDS * 1000);
    this.#started = new Promise((resolve) => {
      this.#settleStart = (failure) => {
        this.#settleStart = undefined;
        clearTimeout(timer);
        resolve(failure);
      };
    });
    try {
      this.#thread = spawn(script, { onMessage: this.#hear.bind(this), onFailure: this.#fail.bind(this) });
    } catch (error) {
      this.#fail(host.describe(error));
    }
  }

  /** Await it before the first call: a worker loses the messages that come before it listens. */
  async ready(transfer: Transfer): Promise<void> {
    const failure = await transfer.wait(this.#started);
    if (failure) throw transfer.error("load", failure);
  }

  /** Ends the worker. Calls fail with `errorFor` from now on. */
  async close(errorFor: (op: string) => TensorError): Promise<void> {
    this.failAll(errorFor);
    this.#settleStart?.(`${this.#options.name} was closed`);
    this.#thread?.keepAlive(true);
    await this.#thread?.terminate();
  }

  /** Ends the worker once it has answered the calls that are under way. */
  abandon(): void {
    this.#isAbandoned = true;
    this.setBusy(this.#isBusy);
  }

  protected override post(message: WorkerMessage, transfer?: ArrayBuffer[]): void {
    this.#thread?.post(message, transfer);
  }

  protected override setBusy(isBusy: boolean): void {
    this.#isBusy = isBusy;
    if (this.isClosed) return;
    if (this.#isAbandoned && !isBusy) this.#fail("nothing uses it any more");
    else this.#thread?.keepAlive(isBusy);
  }

  #hear(message: WorkerMessage): void {
    if (message?.kind === "ready") {
      this.#settleStart?.();
      this.setBusy(this.#isBusy);
    } else if (!this.#settleStart) {
      this.receive(message);
    }
  }

  #fail(reason: string): void {
    if (this.isClosed) return;
    const { name, advice } = this.#options;
    const message = this.#settleStart ? `${name} could not start: ${reason}. ${advice}` : `${name} failed: ${reason}`;
    this.#settleStart?.(message);
    void this.close((op) => new TensorError("load", op, message));
  }
}
