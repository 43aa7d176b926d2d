// Reads a Llama-like model from a Hugging Face folder or a GGUF file.
import { type Conversion, type StoredTensor, Watched, type Weights } from "../files/weights.js";
import type { QuantizedDType } from "../types.js";
import { type Chat, readFolderChat, readGgufChat } from "./chat-files.js";
import { Config } from "./config.js";
import type { ModelFiles } from "./files.js";
import { isNarrow, type Names, quantized, reorder } from "./network.js";

const DEFAULT_CONTEXT = 4096;

/** Each role's name in transformers and in GGUF. */
const ROLES = {
  tokens: ["model.embed_tokens", "token_embd"],
  attentionNorm: ["model.layers.#.input_layernorm", "blk.#.attn_norm"],
  query: ["model.layers.#.self_attn.q_proj", "blk.#.attn_q"],
  queryNorm: ["model.layers.#.self_attn.q_norm", "blk.#.attn_q_norm"],
  key: ["model.layers.#.self_attn.k_proj", "blk.#.attn_k"],
  keyNorm: ["model.layers.#.self_attn.k_norm", "blk.#.attn_k_norm"],
  value: ["model.layers.#.self_attn.v_proj", "blk.#.attn_v"],
  output: ["model.layers.#.self_attn.o_proj", "blk.#.attn_output"],
  innerNorm: ["model.layers.#.post_attention_layernorm", "blk.#.ffn_norm"],
  gate: ["model.layers.#.mlp.gate_proj", "blk.#.ffn_gate"],
  up: ["model.layers.#.mlp.up_proj", "blk.#.ffn_up"],
  down: ["model.layers.#.mlp.down_proj", "blk.#.ffn_down"],
  norm: ["model.norm", "output_norm"],
  head: ["lm_head", "output"],
  ropeDivisors: ["rope_freqs", "rope_freqs"],
};

const namesIn = (column: number): Names =>
  Object.fromEntries(Object.entries(ROLES).map(([role, names]) => [role, names[column]]));

/** What `Rope` in src/models/llama.rs takes when nothing is scaled. */
const UNSCALED = { factor: 1, trained: 0, low: 0, high: 1 };

/** `Settings` of src/models/llama.rs. `context` is the most that the model allows. */
type Settings = typeof UNSCALED &
  Record<"vocabulary" | "size" | "innerSize" | "layers" | "heads" | "keyHeads" | "headSize" | "context", number> & {
    eps: number;
    headNorms: boolean;
    theta: number;
    interleaved: boolean;
  };

/** @internal */
export interface Description extends Chat {
  settings: Settings;
}

/** @internal */
export interface Wishes {
  quantize?: QuantizedDType | undefined;
  context?: number | undefined;
}

type Loaded = Description & { names: Names; tensors: Weights["tensors"] };

function checked(settings: Settings, config: Config, files: ModelFiles, { context }: Wishes): Settings {
  const { heads, keyHeads, headSize, context: most } = settings;
  if (heads % keyHeads !== 0) config.fail(`has ${heads} heads, which ${keyHeads} key/value heads do not divide`);
  if (headSize % 2 !== 0) config.fail(`has heads of size ${headSize}, which is not even`);
  if (context !== undefined && context > most) {
    throw files.error("value", `context is ${context}, but this model takes at most ${most} tokens`);
  }
  return { ...settings, context: context ?? Math.min(most, DEFAULT_CONTEXT) };
}

function folderRope(config: Config) {
  // transformers 5 moved these settings into rope_parameters.
  const rope = config.section(config.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
  for (const source of [config, rope]) source.allowOnly({ partial_rotary_factor: 1 });
  const scalings = {
    default: () => UNSCALED,
    linear: () => ({ ...UNSCALED, factor: rope.positive("factor") }),
    llama3: () => ({
      factor: rope.positive("factor"),
      trained: rope.integer("original_max_position_embeddings"),
      low: rope.positive("low_freq_factor"),
      high: rope.positive("high_freq_factor"),
    }),
  };
  const scaling = rope.choice(rope.has("rope_type") ? "rope_type" : "type", scalings, "default")();
  if (scaling.high < scaling.low) rope.fail("has a high_freq_factor below its low_freq_factor");
  return { ...scaling, theta: rope.positive("rope_theta", config.positive("rope_theta", 10000)), interleaved: false };
}

function folderSettings(config: Config): Settings {
  const kind = config.choice("model_type", { llama: "llama", mistral: "mistral", qwen2: "qwen2", qwen3: "qwen3" });
  config.choice("hidden_act", { silu: true, swish: true }, "silu");
  config.allowOnly({ quantization_config: null, use_sliding_window: false, rope_interleaved: false });
  if (config.strings("layer_types", []).some((type) => type !== "full_attention")) config.unsupported("layer_types");
  const [size, heads] = [config.integer("hidden_size"), config.integer("num_attention_heads")];
  const positions = config.integer("max_position_embeddings", 2048);
  // Within its window, Mistral attends as Llama does.
  const window = kind === "mistral" ? config.integer("sliding_window", positions) : positions;
  return {
    vocabulary: config.integer("vocab_size"),
    size,
    innerSize: config.integer("intermediate_size"),
    layers: config.integer("num_hidden_layers"),
    heads,
    keyHeads: config.integer("num_key_value_heads", heads),
    headSize: config.integer("head_dim", kind === "qwen3" ? 128 : size / heads),
    context: Math.min(positions, window),
    eps: config.positive("rms_norm_eps", 1e-6),
    headNorms: kind === "qwen3",
    ...folderRope(config),
  };
}

/**
 * The output layer decides between close logits, so it keeps 8 bits. It is also by far the largest matrix and often the
 * first, so it is reordered on arrival, while there is still room for a copy.
 */
function conversion(tensor: StoredTensor, head: string, { quantize }: Wishes): Conversion {
  if (tensor.name !== `${head}.weight`) return quantized(tensor, quantize);
  const stored = quantized(tensor, quantize && isNarrow(quantize) ? "q8_0" : quantize);
  // Callers of `loadWeights` are not offered this kind.
  return new Watched(stored, (weight) => reorder("loadLanguageModel", weight)) as unknown as Conversion;
}

/** @internal */
export async function readFolder(files: ModelFiles, wishes: Wishes): Promise<Loaded> {
  const config = await Config.read(files, "config.json");
  const settings = checked(folderSettings(config), config, files, wishes);
  const chat = await readFolderChat(files, config);

  const names = namesIn(0);
  const tied = config.flag("tie_word_embeddings");
  if (tied) names.head = names.tokens;
  const isRedundant = (name: string) => name.endsWith("rotary_emb.inv_freq") || (tied && name === "lm_head.weight");
  const { tensors } = await files.weights((tensor) =>
    isRedundant(tensor.name) ? "skip" : conversion(tensor, names.head, wishes),
  );
  return { settings, ...chat, names, tensors };
}

function ggufSettings(metadata: Config): Settings {
  const kind = metadata.choice("general.architecture", { llama: "llama", qwen2: "qwen2", qwen3: "qwen3" });
  const integer = (key: string, fallback?: number) => metadata.integer(`${kind}.${key}`, fallback);
  const [size, heads, positions] = ["embedding_length", "attention.head_count", "context_length"].map((key) =>
    integer(key),
  );
  const headSize = integer("attention.key_length", size / heads);
  metadata.allowOnly({
    "split.count": 1,
    [`${kind}.expert_count`]: 0,
    [`${kind}.attention.value_length`]: headSize,
    [`${kind}.attention.causal`]: true,
    [`${kind}.rope.dimension_count`]: headSize,
    [`${kind}.rope.scaling.attn_factor`]: 1,
  });
  const isScaled = metadata.choice(`${kind}.rope.scaling.type`, { none: false, linear: true }, "linear");
  const factor = metadata.positive(`${kind}.rope.scaling.factor`, metadata.positive(`${kind}.rope.scale_linear`, 1));
  return {
    vocabulary: metadata.strings("tokenizer.ggml.tokens").length,
    size,
    innerSize: integer("feed_forward_length"),
    layers: integer("block_count"),
    heads,
    keyHeads: integer("attention.head_count_kv", heads),
    headSize,
    context: Math.min(positions, metadata.integer(`${kind}.attention.sliding_window`, 0, 0) || positions),
    eps: metadata.positive(`${kind}.attention.layer_norm_rms_epsilon`),
    headNorms: kind === "qwen3",
    ...UNSCALED,
    factor: isScaled ? factor : 1,
    theta: metadata.positive(`${kind}.rope.freq_base`, 10000),
    // The conversion to GGUF reorders the rows of Llama's queries and keys, and not Qwen's.
    interleaved: kind === "llama",
  };
}

/** @internal */
export async function readGguf(files: ModelFiles, wishes: Wishes): Promise<Loaded> {
  const names = namesIn(1);
  let description!: Description;
  const { tensors } = await files.weights(
    // Whether the table is the head too is not known yet.
    (tensor) => conversion(tensor, tensor.name.startsWith(names.tokens) ? names.tokens : names.head, wishes),
    // What is not implemented is refused from the header, before the download.
    async (values) => {
      const metadata = new Config(files, "the GGUF file", values);
      const settings = checked(ggufSettings(metadata), metadata, files, wishes);
      description = { settings, ...(await readGgufChat(metadata)) };
    },
  );
  if (!tensors.has(`${names.head}.weight`)) names.head = names.tokens;
  return { ...description, names, tensors };
}
