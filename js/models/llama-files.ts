// Reads a Llama-like model from a Hugging Face folder or a GGUF file.
import { engine } from "../engine.js";
import {
  type Conversion,
  type Convert,
  type Metadata,
  type StoredTensor,
  type Weights,
  watched,
} from "../files/weights.js";
import type { Decoder, DecoderSettings } from "../generated/glue.js";
import { cleanUp } from "../guard.js";
import type { QuantizedDType } from "../types.js";
import { type Chat, readFolderChat, readGgufChat } from "./chat-files.js";
import { Config } from "./config.js";
import type { ModelFiles } from "./files.js";
import { calling, type Find, isNarrow, Network, quantized, reorder } from "./network.js";

const OP = "loadLanguageModel";

/** The token table and the output layer. */
const ENDS = {
  folder: { table: "model.embed_tokens.weight", head: "lm_head.weight" },
  gguf: { table: "token_embd.weight", head: "output.weight" },
};

/** @internal */
export interface DecoderDescription extends Chat {
  vocabulary: number;
  /** The most tokens that a context holds. */
  context: number;
}

interface Options {
  quantize?: QuantizedDType | undefined;
  context?: number | undefined;
}

type Check = (name: string, values: object) => DecoderSettings;
type Summed = (checksum: bigint) => void;
type Read = { chat: Chat; tensors: Weights["tensors"] };

/**
 * The output layer decides between close logits, so it keeps 8 bits. It is also by far the largest matrix and often the
 * first, so it is reordered on arrival, while there is still room for a copy.
 */
function asHead(tensor: StoredTensor, quantize: QuantizedDType | undefined, summed?: Summed): Conversion {
  const stored = quantized(tensor, quantize && isNarrow(quantize) ? "q8_0" : quantize);
  return watched(stored, { arrived: (weight) => reorder(OP, weight), summed });
}

/**
 * A tied model may store its table, its head or both, and transformers unties two that differ. They seldom do, so only
 * the first is kept, and the files are read again for the second if its checksum turns out to be another.
 */
async function readTied(files: ModelFiles, quantize: QuantizedDType | undefined, others: Convert) {
  const names: string[] = [];
  const contents = new Set<string>();
  const { tensors } = await files.weights((tensor, metadata) => {
    if (!Object.values(ENDS.folder).includes(tensor.name)) return others(tensor, metadata);
    names.push(tensor.name);
    const summed: Summed = (checksum) => contents.add(`${tensor.dtype} ${tensor.shape} ${checksum}`);
    return tensor.name === names[0] ? asHead(tensor, quantize, summed) : watched("skip", { summed });
  });
  if (contents.size < 2) return tensors;
  const second = await files.weights((tensor) => (tensor.name === names[1] ? asHead(tensor, quantize) : "skip"));
  return new Map([...tensors, ...second.tensors]);
}

async function readFolder(files: ModelFiles, quantize: QuantizedDType | undefined, check: Check): Promise<Read> {
  const config = await Config.read(files, "config.json");
  const { tied } = check("config.json", config.values);
  const chat = await readFolderChat(files, config);
  const convert: Convert = (tensor) => {
    if (tensor.name.endsWith("rotary_emb.inv_freq")) return "skip";
    return tensor.name === ENDS.folder.head ? asHead(tensor, quantize) : quantized(tensor, quantize);
  };
  return { chat, tensors: tied ? await readTied(files, quantize, convert) : (await files.weights(convert)).tensors };
}

/** The metadata without the tokenizer's long lists, of which the network needs only one length. */
function withoutTokenizer(metadata: Metadata): object {
  const tokens = metadata["tokenizer.ggml.tokens"];
  const others = Object.entries(metadata).filter(([key]) => !key.startsWith("tokenizer."));
  return { ...Object.fromEntries(others), "tokenizer.ggml.tokens": Array.isArray(tokens) ? tokens.length : tokens };
}

async function readGguf(files: ModelFiles, quantize: QuantizedDType | undefined, check: Check): Promise<Read> {
  const name = "the GGUF file";
  let finishChat!: () => Promise<Chat>;
  const { tensors } = await files.weights(
    // Whether the table is the head too is not known yet.
    (tensor) =>
      Object.values(ENDS.gguf).includes(tensor.name) ? asHead(tensor, quantize) : quantized(tensor, quantize),
    async (metadata) => {
      check(name, withoutTokenizer(metadata));
      finishChat = await readGgufChat(new Config(files, name, metadata));
    },
  );
  return { chat: await files.wait(finishChat()), tensors };
}

/** Settings that are not implemented are refused before the weights download. @internal */
export async function readDecoder(files: ModelFiles, options: Options): Promise<Network<Decoder, DecoderDescription>> {
  const isGguf = files.kind === "gguf";
  // wasm would wrap a larger number around.
  const context = options.context && Math.min(options.context, 2 ** 32 - 1);
  let settings!: DecoderSettings;
  const check: Check = (name, values) => {
    settings = calling(OP, () => new (engine().DecoderSettings)(name, values, isGguf, context));
    return settings;
  };
  try {
    const { chat, tensors } = await (isGguf ? readGguf : readFolder)(files, options.quantize, check);
    const { table, head } = ENDS[files.kind];
    const description = { ...chat, vocabulary: 0, context: 0 };
    const create = (find: Find) => {
      const decoder = settings.build(find);
      Object.assign(description, { vocabulary: decoder.vocabulary, context: decoder.maxTokens });
      return decoder;
    };
    return await Network.build(OP, files, tensors, (name) => name === table && tensors.has(head), description, create);
  } finally {
    cleanUp(() => settings?.free());
  }
}
