import { engine } from "../engine.js";
import { TensorError } from "../errors.js";
import type { Encoder } from "../generated/glue.js";
import { cat, zeros } from "../generated/operators.js";
import { host } from "../host.js";
import { readOptions } from "../options.js";
import { DISPOSE, type Tensor } from "../tensor.js";
import { listOf } from "./arguments.js";
import { readBert } from "./bert-files.js";
import { type Model, withModelFiles } from "./files.js";
import { checkQuantize, type Find, LOAD_OPTIONS, type LoadOptions, Network, takeTurn } from "./network.js";

/** Texts go through the network together until they have this many tokens. More would only take more memory. */
const BATCH_TOKENS = 256;

interface Description {
  encode(text: string): number[];
  maxTokens: number;
  size: number;
}

export interface Embedder {
  /** `dispose`, for `using` declarations. */
  [Symbol.dispose](): void;
}

/** Turns texts into vectors. Make one with `loadEmbedder`. */
// biome-ignore lint/suspicious/noUnsafeDeclarationMerging: the method is installed below.
export class Embedder {
  readonly #network: Network<Encoder, Description>;

  /** @internal */
  constructor(network: Network<Encoder, Description>) {
    this.#network = network;
  }

  /** The length of an embedding. */
  get size(): number {
    return this.#network.description.size;
  }

  /** The tokens of a text that count. The rest is cut off. */
  get maxTokens(): number {
    return this.#network.description.maxTokens;
  }

  /** Gives `[texts, size]`, pooled and normalized as the model's files say. Overlapping calls queue. */
  async embed(texts: string | readonly string[], options?: { signal?: AbortSignal | undefined }): Promise<Tensor> {
    const list = listOf("embed", texts, "a string or a list of them", (text) =>
      typeof text === "string" ? text : undefined,
    );
    const ticket = this.#network.join("embed", readOptions("embed", options, ["signal"]).signal);
    const parts: Tensor[] = [];
    try {
      await ticket.ready;
      for (const batch of this.#batches(list)) {
        ticket.call((encoder) => encoder.start([batch.flat(), batch.map((ids) => ids.length)]));
        let part: Tensor | undefined;
        while (!part) {
          await takeTurn();
          part = ticket.call((encoder) => encoder.step());
        }
        parts.push(part);
      }
      return ticket.call(() => (parts.length > 0 ? cat(parts) : zeros([0, this.size])));
    } finally {
      for (const part of parts) part.dispose();
      ticket.leave();
    }
  }

  *#batches(texts: string[]): Generator<number[][]> {
    let [batch, tokens]: [number[][], number] = [[], 0];
    for (const text of texts) {
      const ids = this.#network.description.encode(text);
      if (ids.length === 0)
        throw new TensorError("value", "embed", `${host.describe(text)} has no tokens in this model`);
      batch.push(ids);
      tokens += ids.length;
      if (tokens < BATCH_TOKENS) continue;
      yield batch;
      [batch, tokens] = [[], 0];
    }
    if (batch.length > 0) yield batch;
  }

  /** The last hidden state of one text's tokens, `[ids, size]`. */
  forward(ids: readonly number[]): Tensor {
    return this.#network.call("forward", (encoder) => encoder.forward([ids]));
  }

  /** The tokens that `embed` uses for a text. */
  encode(text: string): number[] {
    if (typeof text !== "string")
      throw new TensorError("value", "encode", `expected a string, not ${host.describe(text)}`);
    return this.#network.description.encode(text);
  }

  /** Frees the weights. Calls that are under way fail, and a second call does nothing. */
  dispose(): void {
    this.#network.dispose("embed");
  }
}

Embedder.prototype[DISPOSE] = Embedder.prototype.dispose;

/** Loads a sentence-transformers model of the BERT family, from a Hugging Face id or a folder laid out like one. */
export async function loadEmbedder(model: Model, options?: LoadOptions): Promise<Embedder> {
  const op = "loadEmbedder";
  const given = readOptions(op, options, LOAD_OPTIONS);
  return withModelFiles(op, model, given, async (files) => {
    checkQuantize(op, given.quantize);
    if (files.kind === "gguf") {
      throw files.error(
        "format",
        "embedders from one GGUF file are not implemented; pass a Hugging Face id or a folder",
      );
    }
    const { tensors, names, settings, ...description } = await readBert(files, given.quantize);
    const create = (find: Find) =>
      new (engine().Encoder)(settings, (key: string, layer: number) => {
        const [role, part] = key.split(".");
        const name = `${names[role]?.replace("#", `${layer}`)}.${part}`;
        return [name, find(name)];
      });
    const isTable = (name: string) => name.endsWith("_embeddings.weight");
    return new Embedder(await Network.build(op, files, tensors, isTable, description, create));
  });
}
