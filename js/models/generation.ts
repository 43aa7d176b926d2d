// One reply, from its prompt to its last piece.
import { engine } from "../engine.js";
import { TensorError } from "../errors.js";
import type { Decoder } from "../generated/glue.js";
import { nextTask } from "../turns.js";
import type { Contexts, Sequence } from "./contexts.js";
import type { GenerateRequest } from "./generate-options.js";
import type { Constraint, Grammars } from "./grammar.js";
import type { DecoderDescription } from "./llama-files.js";
import type { Message, ToolCall } from "./messages.js";
import { type Network, takeTurn } from "./network.js";
import { PlainText, StopFilter } from "./text-stream.js";

/** A token, and the natural logarithm of the probability that the model gave it before any option applied. */
export interface Logprob {
  id: number;
  /** As `decode` gives it. */
  text: string;
  logprob: number;
}

/** The new text, piece by piece. Nothing runs until it is iterated. */
export interface Generation extends AsyncIterable<string> {
  /** How many tokens have been generated, not counting the one that ends the reply. */
  tokens: number;
  /** "stop" after an ending token, a stop string, or whole JSON or calls; "length" after `maxTokens`. */
  finishReason?: "stop" | "length";
  /** The calls that the reply made, once it has ended with "stop". They are no part of the text. */
  toolCalls: ToolCall[];
  /** With the option `logprobs`, an entry for each of the `tokens`. `top` has the likeliest tokens at that step. */
  logprobs: (Logprob & { top: Logprob[] })[];
  /** The whole reply, once it has ended, to add to the chat. After `continueLast` it replaces the last message. */
  message?: Message & { role: "assistant"; content: string };
}

/** What the replies of one model share. @internal */
export interface Shared {
  network: Network<Decoder, DecoderDescription>;
  contexts: Contexts;
  grammars: Grammars;
}

/** What `nextToken` of src/bindings/sampler.rs reads. */
type Sampling = GenerateRequest["sampling"] & { drawn: number; mask: Uint32Array };

/** More replies at once would end no sooner, and would take more memory. */
const MOST_AT_ONCE = 4;
const STEP_MILLISECONDS = 10;
const NO_MASK = new Uint32Array();

/** @internal */
export class Reply {
  /** The prompt's tokens, and those generated so far. */
  readonly sequence: Sequence = { ids: [], busy: false };
  readonly #shared: Shared;
  readonly #request: GenerateRequest;
  readonly #result: Generation;
  readonly #check: () => void;
  #constraint: Constraint | undefined;
  /** The reply waits for a context while this many others are being computed. */
  #mostAtOnce = MOST_AT_ONCE;

  /** `check` throws if the reply is no longer wanted. */
  constructor(shared: Shared, request: GenerateRequest, result: Generation, check: () => void) {
    this.#shared = shared;
    this.#request = request;
    this.#result = result;
    this.#check = check;
  }

  async *pieces(): AsyncGenerator<string> {
    const [{ prompts, endings }, result] = [this.#shared.network.description, this.#result];
    try {
      await this.#begin();
      const constraint = this.#constraint;
      const detokenizer = constraint ?? new PlainText(prompts.tokenizer, this.sequence.ids);
      const filter = new StopFilter(this.#request.stops);
      let [text, ending, ended] = ["", "", constraint?.isComplete ?? false];
      while (!ended && result.tokens < this.#request.maxTokens) {
        const [id, ...scores] = await this.#nextToken();
        ended = endings.includes(id);
        if (ended) {
          ending = this.#textOf(id);
          break;
        }
        result.tokens++;
        if (scores.length > 0) this.#report(id, scores);
        let piece = filter.push(detokenizer.push(id));
        if (prompts.tokenizer.isSpecial(id)) piece += filter.pushSpecial(this.#textOf(id));
        ended = filter.stopped || (constraint?.isComplete ?? false);
        if (piece === "") continue;
        text += piece;
        this.sequence.busy = false;
        yield piece;
        this.#check();
      }
      const rest = filter.finish(detokenizer.finish(), ending);
      this.#conclude(text + rest, ended || filter.stopped);
      this.#leave();
      if (rest) yield rest;
    } finally {
      this.#leave();
    }
  }

  async #begin(): Promise<void> {
    const [{ network, grammars }, { input }] = [this.#shared, this.#request];
    const { prompts, context } = network.description;
    const { ids, syntax } = await prompts.encodeInTurns("generate", input, context, this.#check);
    this.#check();
    if (ids.length === 0) throw new TensorError("value", "generate", "the prompt has no tokens; pass some text");
    if (ids.length > context) {
      const remedy = "shorten it, or load with a larger context";
      throw new TensorError(
        "context",
        "generate",
        `the prompt's tokens do not fit the context of ${context}; ${remedy}`,
      );
    }
    for (const id of ids) this.sequence.ids.push(id);
    if (input.schema !== undefined || input.toolbox)
      this.#constraint = await grammars.constrain(input, syntax, this.#check);
    this.#check();
    this.#constraint?.resume(input.start);
  }

  /** Gives what `nextToken` does. */
  async #nextToken(): Promise<number[]> {
    const mask = this.#constraint?.mask() ?? NO_MASK;
    const sampling: Sampling = { ...this.#request.sampling, drawn: this.#result.tokens, mask };
    const [{ contexts }, { sequence }] = [this.#shared, this];
    sequence.busy = true;
    for (;;) {
      // A reply whose reader has paused is not busy, so this waits only for work that is being done.
      const mustWait = () => !contexts.has(sequence) && contexts.busy >= this.#mostAtOnce;
      await (mustWait() ? nextTask() : takeTurn());
      this.#check();
      const choice = mustWait() ? undefined : this.#step(sampling);
      if (choice === undefined) continue;
      sequence.ids.push(choice[0]);
      return choice;
    }
  }

  #step(sampling: Sampling): number[] | undefined {
    const { network, contexts } = this.#shared;
    try {
      return network.call("generate", (decoder) =>
        contexts.use(decoder, this.sequence, (context) => engine().nextToken(context, STEP_MILLISECONDS, sampling)),
      );
    } catch (error) {
      if (!(error instanceof TensorError && error.code === "memory")) throw error;
      contexts.discard(this.sequence);
      if (contexts.busy === 0) throw error;
      // It may fit once the others have ended.
      this.#mostAtOnce = 1;
      return undefined;
    }
  }

  #textOf(id: number): string {
    return this.#shared.network.description.prompts.tokenizer.decode("generate", [id]);
  }

  #report(id: number, [logprob, ...likeliest]: number[]): void {
    const top: Logprob[] = [];
    for (let index = 0; index < likeliest.length; index += 2) {
      top.push({ id: likeliest[index], text: this.#textOf(likeliest[index]), logprob: likeliest[index + 1] });
    }
    this.#result.logprobs.push({ id, text: this.#textOf(id), logprob, top });
  }

  #conclude(text: string, hasStopped: boolean): void {
    const [{ input }, result] = [this.#request, this.#result];
    const content = (this.#constraint?.startText ?? input.start) + text;
    if (hasStopped && this.#constraint) result.toolCalls.push(...this.#constraint.calls(input));
    const tool_calls = result.toolCalls.map(({ id, name, arguments: given }) => ({
      id,
      type: "function" as const,
      function: { name, arguments: JSON.stringify(given) },
    }));
    // Templates write their own space before a call.
    const fields = tool_calls.length > 0 ? { content: content.trimEnd(), tool_calls } : { content };
    result.message = { role: "assistant", ...fields };
    result.finishReason = hasStopped ? "stop" : "length";
  }

  #leave(): void {
    this.sequence.busy = false;
    this.#shared.contexts.release(this.sequence);
    this.#constraint?.free();
    this.#constraint = undefined;
  }
}
