// Streams a weights file into the engine's reader, which converts each tensor as its bytes arrive.

import { type Engine, engine } from "../engine.js";
import { TensorError } from "../errors.js";
import { cleanUp, guarded } from "../guard.js";
import type { Tensor } from "../tensor.js";
import type { DTypeName, PlainDType, QuantizedDType } from "../types.js";
import { type Member, membersOf } from "./archive.js";
import { PACKED_KEY, parsePacked } from "./packed.js";
import { chunksOf, type Input } from "./source.js";
import type { Transfer } from "./transfer.js";

/** A safetensors file holds only strings. In GGUF, an integer past 2^53 is a bigint. */
export type MetadataValue = string | number | bigint | boolean | MetadataValue[];
export type Metadata = Record<string, MetadataValue>;

export interface Weights {
  /** In the order of their data in the file. */
  tensors: Map<string, Tensor>;
  metadata: Metadata;
  format: "safetensors" | "gguf" | "npy" | "npz";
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

interface Watchers {
  /** Called with the tensor as soon as it is whole, before later ones take memory. It must not dispose of it. */
  arrived?: ((tensor: Tensor) => void) | undefined;
  /** Is given a checksum of the stored bytes at the end of their file, even if the tensor is skipped. */
  summed?: ((checksum: bigint) => void) | undefined;
}

/** A conversion whose tensor is watched. Callers of `loadWeights` are not offered this kind. @internal */
export const watched = (conversion: Conversion, watchers: Watchers) =>
  new Watched(conversion, watchers) as unknown as Conversion;

class Watched {
  constructor(
    readonly conversion: Conversion,
    readonly watchers: Watchers,
  ) {}
}

/** Is awaited once a file's header has been read. `key` is the one that its progress is counted under. @internal */
export type OnHeader = (file: { name: string; key: unknown } & Pick<Weights, "format" | "metadata">) => Promise<void>;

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
function choiceOf(requested: unknown): [unknown, object?] {
  const conversion = requested instanceof Watched ? requested.conversion : (requested as Conversion);
  if (typeof conversion !== "object" || conversion === null) return [conversion];
  const { dtype, ...options } = conversion;
  // An object without a dtype, such as a promise, is passed on to be refused.
  return [dtype ?? conversion, Object.keys(options).length > 0 ? options : undefined];
}

type WeightsReader = InstanceType<Engine["WeightsReader"]>;
type Footprint = InstanceType<Engine["WeightsFootprint"]>;

/** Runs a call into wasm, and puts the name of what it reads before its errors. */
function naming<T>(name: string, transfer: Transfer, call: () => T): T {
  try {
    return guarded("", call);
  } catch (error) {
    if (!(error instanceof TensorError)) throw error;
    throw transfer.error(error.code, name + error.message, error.cause);
  }
}

function newReader(input: Input, transfer: Transfer): WeightsReader {
  return naming(input.name, transfer, () => new (engine().WeightsReader)(input.exact ? input.size : undefined));
}

function refuseRepeats(file: string, what: string, names: string[], transfer: Transfer): void {
  const seen = new Set<string>();
  const repeated = names.find((name) => seen.size === seen.add(name).size);
  if (repeated !== undefined)
    throw transfer.error("format", `${file} has two ${what} named ${JSON.stringify(repeated)}`);
}

/** Turns the byte tensors that a safetensors header describes as quantized into those, in it and in the reader. */
function applyPackings(header: Header, reader: WeightsReader, name: string, transfer: Transfer): void {
  const place = header.metadata.findIndex(([key]) => key === PACKED_KEY);
  if (header.format !== "safetensors" || place < 0) return;
  const refuse = (problem: string): never => {
    throw transfer.error("format", `${name}: the metadata "${PACKED_KEY}" ${problem}`);
  };
  const [[, text]] = header.metadata.splice(place, 1);
  const packings = parsePacked(text as string, refuse);
  for (const [index, tensor] of header.tensors.entries()) {
    const packing = packings.get(tensor.name);
    if (!packing) continue;
    const { dtype, shape, scheme } = packing;
    header.tensors[index] = naming(name, transfer, () => reader.setPacking(index, [dtype, shape, scheme]));
    packings.delete(tensor.name);
  }
  for (const missing of packings.keys()) refuse(`names tensor ${JSON.stringify(missing)}, which the file lacks`);
}

async function readHeader(
  reader: WeightsReader,
  name: string,
  transfer: Transfer,
  chunks: ReturnType<typeof chunksOf>,
): Promise<Header> {
  let header: Header | undefined;
  while (!header) {
    const { value: chunk } = await chunks.next();
    header = naming(name, transfer, () => reader.readHeader(chunk));
  }
  const [names, keys] = [header.tensors.map(({ name }) => name), header.metadata.map(([key]) => key)];
  refuseRepeats(name, "tensors", names, transfer);
  refuseRepeats(name, "metadata keys", keys, transfer);
  applyPackings(header, reader, name, transfer);
  return header;
}

/** Lets `count` add tensors up, and then throws a `memory` error if they cannot fit. @internal */
export async function checkFit(
  name: string,
  transfer: Transfer,
  count: (footprint: Footprint) => Promise<void> | void,
): Promise<void> {
  const footprint = naming(name, transfer, () => new (engine().WeightsFootprint)());
  try {
    await count(footprint);
    naming(name, transfer, () => footprint.check());
  } finally {
    cleanUp(() => footprint.free());
  }
}

/** Reads only a file's header, and adds its tensors to `footprint`. @internal */
export async function countTensors(input: Input, footprint: Footprint, transfer: Transfer, convert: Convert) {
  const reader = newReader(input, transfer);
  try {
    // Progress counts these bytes when the file is read in full.
    const chunks = chunksOf(input, undefined, transfer);
    const header = await readHeader(reader, input.name, transfer, chunks);
    const metadata = Object.fromEntries(header.metadata);
    for (const tensor of header.tensors) {
      const choice = choiceOf(convert(tensor, metadata));
      naming(input.name, transfer, () => reader.choose(choice, false, footprint));
    }
  } finally {
    cleanUp(() => reader.free());
  }
}

/** Reads only the header of a GGUF file. @internal */
export async function readGgufMetadata(input: Input, key: unknown, transfer: Transfer): Promise<Metadata> {
  const reader = newReader(input, transfer);
  try {
    const { format, metadata } = await readHeader(reader, input.name, transfer, chunksOf(input, key, transfer));
    if (format !== "gguf") throw transfer.error("format", `${input.name} holds only weights; pass the model's folder`);
    return Object.fromEntries(metadata);
  } finally {
    cleanUp(() => reader.free());
  }
}

/** Reads one file to its end, counting its progress under `key`. `onHeader` is awaited before `convert`. @internal */
export async function readWeightsFile(
  input: Input,
  key: unknown,
  transfer: Transfer,
  convert?: Convert,
  onHeader?: OnHeader,
): Promise<Weights> {
  const step = <T>(call: () => T) => naming(input.name, transfer, call);
  const chunks = chunksOf(input, key, transfer);
  const reader = newReader(input, transfer);
  try {
    const header = await readHeader(reader, input.name, transfer, chunks);
    const names = header.tensors.map(({ name }) => name);
    const metadata = Object.fromEntries(header.metadata);
    await onHeader?.({ name: input.name, key, format: header.format, metadata });
    if (header.format === "npz") {
      const start = step(() => reader.takeBytes());
      return await readArrays(input.name, await membersOf(input, start, chunks, transfer, step), transfer, convert);
    }
    const conversions: unknown[] = header.tensors.map((tensor) => convert?.(tensor, metadata));
    const choices = conversions.map(choiceOf);
    const watchers = conversions.map((requested) => (requested instanceof Watched ? requested.watchers : {}));
    await checkFit(input.name, transfer, (footprint) => {
      for (const [index, choice] of choices.entries()) {
        step(() => reader.choose(choice, watchers[index].summed !== undefined, footprint));
      }
    });
    const isKept = (_: unknown, index: number) => choices[index][0] !== "skip";
    const awaited = watchers.filter(isKept).flatMap(({ arrived }, index) => (arrived ? [{ arrived, index }] : []));

    for await (const chunk of chunks) {
      step(() => reader.readData(chunk));
      const arrived: Tensor | undefined = awaited.length > 0 ? step(() => reader.peek(awaited[0].index)) : undefined;
      try {
        if (arrived) awaited.shift()?.arrived(arrived);
      } finally {
        arrived?.dispose();
      }
    }
    for (const [index, { summed }] of watchers.filter(({ summed }) => summed).entries()) {
      summed?.(step(() => reader.checksum(index)));
    }
    const tensors: Tensor[] = step(() => reader.finish());
    const kept = names.filter(isKept);
    return weightsOf(new Map(kept.map((name, index) => [name, tensors[index]])), metadata, header.format);
  } finally {
    cleanUp(() => reader.free());
  }
}

/** Asks `convert` about a member of an `.npz` archive, and adds it to `footprint`. */
async function planArray(member: Member, footprint: Footprint, transfer: Transfer, convert?: Convert) {
  const { name } = member;
  const answers: Conversion[] = [];
  const ask = (tensor: StoredTensor) => {
    answers.push(convert?.({ ...tensor, name }, {}));
    return answers[0];
  };
  try {
    await member.read((input) => countTensors(input, footprint, transfer, ask));
    return answers[0];
  } catch (error) {
    if (answers.length > 0 || transfer.faultOfFile(error) !== "format") throw error;
    // Archives often hold labels beside their numbers, and NumPy reads only the arrays that it is asked for.
    if (ask({ name, dtype: "uint8", shape: [member.bytes] }) === "skip") return "skip";
    throw error;
  }
}

/** Reads the members of an `.npz` archive: first all their headers, to see that they fit. */
async function readArrays(file: string, members: Member[], transfer: Transfer, convert?: Convert): Promise<Weights> {
  const names = members.map(({ name }) => name);
  refuseRepeats(file, "tensors", names, transfer);
  const conversions: Conversion[] = [];
  await checkFit(file, transfer, async (footprint) => {
    for (const member of members) conversions.push(await planArray(member, footprint, transfer, convert));
  });
  const tensors = new Map<string, Tensor>();
  try {
    for (const [index, member] of members.entries()) {
      if (conversions[index] === "skip") continue;
      const read = await member.read((input) =>
        readWeightsFile(
          input,
          undefined,
          transfer,
          () => conversions[index],
          async ({ format }) => {
            if (format !== "npy") throw transfer.error("format", `${input.name} is not a NumPy array`);
          },
        ),
      );
      for (const tensor of read.tensors.values()) tensors.set(member.name, tensor);
    }
  } catch (error) {
    for (const tensor of tensors.values()) tensor.dispose();
    throw error;
  }
  return weightsOf(tensors, {}, "npz");
}
