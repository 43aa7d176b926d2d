// `LanguageModel`: continues a text or answers a chat.

import { TensorError } from "../errors.js";
import type { Decoder } from "../generated/glue.js";
import { host } from "../host.js";
import { readOptions } from "../options.js";
import { checkSignal } from "../queue.js";
import { DISPOSE, type Tensor } from "../tensor.js";
import { idsIn } from "./arguments.js";
import { Contexts, type Sequence } from "./contexts.js";
import { type Model, withModelFiles } from "./files.js";
import { type GenerateOptions, type GenerateRequest, readRequest } from "./generate-options.js";
import { type Generation, Reply, type Shared } from "./generation.js";
import { Grammars } from "./grammar.js";
import { type DecoderDescription, readDecoder } from "./llama-files.js";
import { checkQuantize, LOAD_OPTIONS, type ModelOptions, type Network } from "./network.js";
import { CHAT_OPTIONS, type ChatOptions, type Prompt, readInput } from "./prompts.js";

export interface LanguageModelOptions extends ModelOptions {
  /** The most tokens of a prompt and its reply. Default: the model's own limit, up to 4096. Memory is taken on demand. */
  context?: number | undefined;
}

export interface LanguageModel {
  /** `dispose`, for `using` declarations. */
  [Symbol.dispose](): void;
}

/** A language model and its contexts. Make one with `loadLanguageModel`. */
// biome-ignore lint/suspicious/noUnsafeDeclarationMerging: the method is installed below.
export class LanguageModel {
  readonly #shared: Shared;
  /** What `forward` appends to. */
  #current: Sequence = { ids: [], busy: false };
  #resets = 0;

  /** @internal */
  constructor(network: Network<Decoder, DecoderDescription>) {
    const { prompts, endings, vocabulary } = network.description;
    this.#shared = {
      network,
      contexts: new Contexts(),
      grammars: new Grammars(prompts.tokenizer, endings, vocabulary),
    };
  }

  /** The most tokens of a prompt and its reply. */
  get context(): number {
    return this.#shared.network.description.context;
  }

  /**
   * Continues a text, or answers a chat. Pass the whole conversation each time: the part that was computed before is
   * not computed again. Calls may overlap, and none waits for another's reader.
   */
  generate(prompt: Prompt, options?: GenerateOptions): Generation {
    // The arguments are read now, as the caller may change them while it waits. Like any other failure, a mistake in
    // them shows when the reply is read.
    let request: GenerateRequest | { error: unknown };
    try {
      const { defaults, vocabulary } = this.#shared.network.description;
      request = readRequest(prompt, options, defaults, vocabulary);
    } catch (error) {
      request = { error };
    }
    const generation: Generation = { tokens: 0, toolCalls: [], logprobs: [], [Symbol.asyncIterator]: () => pieces };
    const pieces = this.#pieces(request, generation);
    return generation;
  }

  async *#pieces(request: GenerateRequest | { error: unknown }, generation: Generation): AsyncGenerator<string> {
    if ("error" in request) throw request.error;
    const resets = this.#resets;
    const check = () => {
      checkSignal("generate", request.signal);
      this.#shared.network.checkLoaded("generate");
      if (this.#resets !== resets)
        throw new TensorError("value", "generate", "reset() was called before the reply had ended");
    };
    check();
    const reply = new Reply(this.#shared, request, generation, check);
    let hasFailed = false;
    try {
      yield* reply.pieces();
    } catch (error) {
      hasFailed = true;
      throw error;
    } finally {
      if (!hasFailed && this.#resets === resets) {
        this.#shared.contexts.release(this.#current);
        this.#current = reply.sequence;
      }
    }
  }

  /**
   * Appends `ids` to the context, and gives a score (logit) for each token that could come next, `[vocabulary]`. A
   * generation that ends makes its prompt and reply the context.
   */
  forward(ids: readonly number[]): Tensor {
    const [{ network, contexts }, sequence] = [this.#shared, this.#current];
    const added = idsIn("forward", ids, network.description.vocabulary);
    const logits = network.call("forward", (decoder) =>
      contexts.use(decoder, sequence, (context) => context.forward([Uint32Array.from(added)])),
    );
    for (const id of added) sequence.ids.push(id);
    return logits;
  }

  /** Empties the context, and frees what was kept of earlier ones. Generations that are under way fail. */
  reset(): void {
    this.#shared.network.checkLoaded("reset");
    this.#resets++;
    this.#shared.contexts.clear();
    this.#current = { ids: [], busy: false };
  }

  /** The tokens that `generate` starts from: a text's, or a chat's through the model's template. */
  encode(prompt: Prompt, options?: ChatOptions): number[] {
    const { prompts, vocabulary } = this.#shared.network.description;
    return prompts.encode(
      "encode",
      readInput("encode", prompt, readOptions("encode", options, CHAT_OPTIONS), vocabulary),
    );
  }

  /** The text of some tokens, special ones included. */
  decode(ids: readonly number[]): string {
    const { prompts, vocabulary } = this.#shared.network.description;
    return prompts.tokenizer.decode("decode", idsIn("decode", ids, vocabulary));
  }

  /** Frees the weights and the contexts. Generations that are under way fail, and a second call does nothing. */
  dispose(): void {
    const { network, contexts, grammars } = this.#shared;
    contexts.clear();
    grammars.dispose();
    network.description.prompts.dispose();
    network.dispose("generate");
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
