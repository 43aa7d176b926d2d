import { engine } from "../engine.js";
import { TensorError } from "../errors.js";
import type { Decoder, DecoderContext, Sampler } from "../generated/glue.js";
import { cleanUp } from "../guard.js";
import { host } from "../host.js";
import { readOptions } from "../options.js";
import { DISPOSE, type Tensor } from "../tensor.js";
import { idsIn } from "./arguments.js";
import { type Model, withModelFiles } from "./files.js";
import { type GenerateOptions, resolveOptions } from "./generate-options.js";
import { type Description, readDecoder } from "./llama-files.js";
import { checkQuantize, LOAD_OPTIONS, type LoadOptions, type Network, takeTurn } from "./network.js";
import type { Message } from "./prompts.js";
import { TextStream } from "./text-stream.js";

export interface LanguageModelOptions extends LoadOptions {
  /** The most tokens of a prompt and its reply. Default: the model's own limit, up to 4096. Memory is taken on demand. */
  context?: number | undefined;
}

/** The new text, piece by piece. Nothing runs until it is iterated. */
export interface Generation extends AsyncIterable<string> {
  /** How many tokens have been generated, not counting the one that ends the reply. */
  tokens: number;
  /** "stop" after an ending token or a stop string, and "length" after `maxTokens`. */
  finishReason?: "stop" | "length";
}

type Request = ReturnType<typeof resolveOptions> & { ids: number[] };

export interface LanguageModel {
  /** `dispose`, for `using` declarations. */
  [Symbol.dispose](): void;
}

/** A language model and its context. Make one with `loadLanguageModel`. */
// biome-ignore lint/suspicious/noUnsafeDeclarationMerging: the method is installed below.
export class LanguageModel {
  readonly #network: Network<Decoder, Description>;
  readonly #context: DecoderContext;
  #isDisposed = false;

  /** @internal */
  constructor(network: Network<Decoder, Description>) {
    this.#network = network;
    this.#context = network.call("loadLanguageModel", (decoder) => decoder.context());
  }

  /** The most tokens that the context holds. */
  get context(): number {
    return this.#network.description.context;
  }

  /**
   * Continues a text, or answers a chat. Pass the whole conversation each time: the part that the context already
   * holds is not computed again. Overlapping calls queue.
   */
  generate(prompt: string | readonly Message[], options?: GenerateOptions): Generation {
    // The arguments are read now, as the caller may change them while it waits. Like any other failure, a mistake in
    // them shows when the reply is read.
    let request: Request | { error: unknown };
    try {
      const { prompts, defaults } = this.#network.description;
      request = { ...resolveOptions(options, defaults), ids: prompts.encode("generate", prompt) };
    } catch (error) {
      request = { error };
    }
    const generation: Generation = { tokens: 0, [Symbol.asyncIterator]: () => pieces };
    const pieces = this.#pieces(request, generation);
    return generation;
  }

  async *#pieces(request: Request | { error: unknown }, generation: Generation): AsyncGenerator<string> {
    if ("error" in request) throw request.error;
    const { ids, maxTokens, stop, signal } = request;
    if (ids.length === 0) throw new TensorError("value", "generate", "the prompt has no tokens; pass some text");
    const { prompts, endings } = this.#network.description;
    const stream = new TextStream(prompts.tokenizer, ids, stop);
    const ticket = this.#network.join("generate", signal);
    let ended = false;
    let sampler: Sampler | undefined;
    try {
      await ticket.ready;
      sampler = ticket.call(() => new (engine().Sampler)(request));
      ticket.call(() => this.#context.replace([ids]));
      while (!ended && !stream.stopped && generation.tokens < maxTokens) {
        await takeTurn();
        const token = ticket.call(() => sampler?.next(this.#context, 10));
        if (token === undefined) continue;
        ended = endings.includes(token);
        if (ended) break;
        generation.tokens++;
        const text = stream.push(token);
        if (text) yield text;
      }
      ticket.check();
    } finally {
      ticket.leave();
      cleanUp(() => sampler?.free());
    }
    const rest = stream.finish();
    generation.finishReason = ended || stream.stopped ? "stop" : "length";
    if (rest) yield rest;
  }

  /** Appends `ids` to the context, and gives the logits of the last position, `[vocabulary]`. */
  forward(ids: readonly number[]): Tensor {
    if (this.#network.queue.isBusy) {
      throw new TensorError(
        "value",
        "forward",
        "generate() is using the context; finish it, break out of it, or reset()",
      );
    }
    return this.#network.call("forward", () => this.#context.forward([ids]));
  }

  /** Empties the context. Generations that are under way fail. */
  reset(): void {
    this.#network.queue.cancelAll(
      () => new TensorError("value", "generate", "reset() was called before the reply had ended"),
    );
    this.#network.call("reset", () => this.#context.truncate(0));
  }

  /** The tokens that `generate` starts from: a text's, or a chat's through the model's template. */
  encode(prompt: string | readonly Message[]): number[] {
    return this.#network.description.prompts.encode("encode", prompt);
  }

  /** The text of some tokens, special ones included. */
  decode(ids: readonly number[]): string {
    const { prompts, vocabulary } = this.#network.description;
    return prompts.tokenizer.decode("decode", idsIn("decode", ids, vocabulary));
  }

  /** Frees the weights and the context. Generations that are under way fail, and a second call does nothing. */
  dispose(): void {
    if (!this.#isDisposed) cleanUp(() => this.#context.free());
    this.#isDisposed = true;
    this.#network.dispose("generate");
  }
}

LanguageModel.prototype[DISPOSE] = LanguageModel.prototype.dispose;

/** Loads a Llama, Mistral, Qwen2, Qwen3 or Gemma 3 model, from a Hugging Face id, a folder laid out like one, or a GGUF file. */
export async function loadLanguageModel(model: Model, options?: LanguageModelOptions): Promise<LanguageModel> {
  const op = "loadLanguageModel";
  const given = readOptions(op, options, [...LOAD_OPTIONS, "context"]);
  if (given.context !== undefined && !(Number.isInteger(given.context) && given.context > 0)) {
    throw new TensorError("value", op, `context must be a whole number above 0, not ${host.describe(given.context)}`);
  }
  return withModelFiles(op, model, given, async (files) => {
    checkQuantize(op, given.quantize);
    return new LanguageModel(await readDecoder(files, given));
  });
}
