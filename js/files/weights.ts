import { engine } from "../engine.js";
import { TensorError } from "../errors.js";
import type { Tensor } from "../tensor.js";
import type { DTypeName, PlainDType, QuantizedDType } from "../types.js";
import { chunksOf, type Input } from "./source.js";
import type { Transfer } from "./transfer.js";

/** A safetensors file holds only strings. In GGUF, an integer past 2^53 is a bigint. */
export type MetadataValue = string | number | bigint | boolean | MetadataValue[];
export type Metadata = Record<string, MetadataValue>;

export interface Weights {
  /** In the order of their data in the file. */
  tensors: Map<string, Tensor>;
  metadata: Metadata;
  format: "safetensors" | "gguf";
  /** Frees every tensor that was loaded. Their views stay valid. */
  dispose(): void;
}

/** A tensor as its file describes it. */
export interface StoredTensor {
  name: string;
  dtype: PlainDType | QuantizedDType;
  shape: number[];
}

/** Nothing keeps a tensor as it is stored. A quantized dtype may come with the options of `quantize`. */
export type Conversion = undefined | "skip" | DTypeName | ({ dtype: DTypeName } & Parameters<Tensor["quantize"]>[1]);

/** Called for each tensor of a file once its header has been read, before any of its data. */
export type Convert = (tensor: StoredTensor, metadata: Metadata) => Conversion;

/** A conversion whose tensor is lent to `arrived` as soon as it is whole, before the later ones take memory. @internal */
export class Watched {
  constructor(
    readonly conversion: Conversion,
    readonly arrived: (tensor: Tensor) => void,
  ) {}
}

interface Header {
  format: Weights["format"];
  metadata: [string, MetadataValue][];
  tensors: StoredTensor[];
}

/** @internal */
export function weightsOf(tensors: Map<string, Tensor>, metadata: Metadata, format: Weights["format"]): Weights {
  const owned = [...tensors.values()];
  function dispose() {
    for (const tensor of owned) tensor.dispose();
  }
  return { tensors, metadata, format, dispose };
}

/** The dtype and options that the reader takes. */
function choiceOf(conversion: Conversion): [unknown, object?] {
  if (typeof conversion !== "object" || conversion === null) return [conversion];
  const { dtype, ...options } = conversion;
  // An object without a dtype, such as a promise, is passed on to be refused.
  return [dtype ?? conversion, Object.keys(options).length > 0 ? options : undefined];
}

/** Reads one file to its end, counting its progress under `key`. @internal */
export async function readWeightsFile(
  input: Input,
  key: unknown,
  transfer: Transfer,
  convert?: Convert,
  only?: "gguf",
): Promise<Weights> {
  function step<T>(call: () => T): T {
    try {
      return call();
    } catch (error) {
      if (!(error instanceof TensorError))
        throw transfer.error("internal", `${error}; this is a bug in tensorlet`, error);
      throw transfer.error(error.code, input.name + error.message);
    }
  }
  function refuseRepeats(what: string, names: string[]) {
    const seen = new Set<string>();
    const repeated = names.find((name) => seen.size === seen.add(name).size);
    if (repeated !== undefined)
      throw transfer.error("format", `${input.name} has two ${what} named ${JSON.stringify(repeated)}`);
  }

  const chunks = chunksOf(input, key, transfer);
  const reader = step(() => new (engine().WeightsReader)(input.exact ? input.size : undefined));
  try {
    let header: Header | undefined;
    while (!header) {
      const { value } = await chunks.next();
      header = step(() => reader.readHeader(value));
    }
    if (only && header.format !== only) {
      throw transfer.error(
        "format",
        `${input.name} holds only weights; pass the folder that also has the model's config.json`,
      );
    }
    const names = header.tensors.map(({ name }) => name);
    refuseRepeats("tensors", names);
    refuseRepeats(
      "metadata keys",
      header.metadata.map(([key]) => key),
    );
    const metadata = Object.fromEntries(header.metadata);
    const wishes: unknown[] = header.tensors.map((tensor) => convert?.(tensor, metadata));
    const choices = wishes.map((wish) => choiceOf(wish instanceof Watched ? wish.conversion : (wish as Conversion)));
    for (const choice of choices) step(() => reader.choose(choice));
    const isKept = (_: unknown, index: number) => choices[index][0] !== "skip";
    const watched = wishes.filter(isKept).flatMap((wish, index) => (wish instanceof Watched ? [{ wish, index }] : []));

    for await (const chunk of chunks) {
      step(() => reader.readData(chunk));
      const arrived: Tensor | undefined = watched.length > 0 ? step(() => reader.peek(watched[0].index)) : undefined;
      try {
        if (arrived) watched.shift()?.wish.arrived(arrived);
      } finally {
        arrived?.dispose();
      }
    }
    const tensors: Tensor[] = step(() => reader.finish());
    const kept = names.filter(isKept);
    return weightsOf(new Map(kept.map((name, index) => [name, tensors[index]])), metadata, header.format);
  } finally {
    reader.free();
  }
}
