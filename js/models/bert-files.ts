// Reads a sentence-transformers model of the BERT family from its folder.
import type { QuantizedDType } from "../types.js";
import { Config } from "./config.js";
import type { ModelFiles } from "./files.js";
import { isNarrow, quantized } from "./network.js";
import { readTokenizer } from "./tokenizer-files.js";

const EMBEDDINGS = {
  tokens: "embeddings.word_embeddings",
  positions: "embeddings.position_embeddings",
  tokenTypes: "embeddings.token_type_embeddings",
  norm: "embeddings.LayerNorm",
};

type Names = Record<string, string>;

/** The names of an architecture's tensors, and of the settings that differ. */
interface Architecture {
  names: Names;
  keys: Record<"size" | "innerSize" | "layers" | "heads" | "activation", string>;
  tokenTypes: number;
  positionsFollowPadding?: boolean;
}

const BERT: Architecture = {
  names: {
    ...EMBEDDINGS,
    query: "encoder.layer.#.attention.self.query",
    key: "encoder.layer.#.attention.self.key",
    value: "encoder.layer.#.attention.self.value",
    output: "encoder.layer.#.attention.output.dense",
    attentionNorm: "encoder.layer.#.attention.output.LayerNorm",
    up: "encoder.layer.#.intermediate.dense",
    down: "encoder.layer.#.output.dense",
    innerNorm: "encoder.layer.#.output.LayerNorm",
  },
  keys: {
    size: "hidden_size",
    innerSize: "intermediate_size",
    layers: "num_hidden_layers",
    heads: "num_attention_heads",
    activation: "hidden_act",
  },
  tokenTypes: 2,
};

const DISTILBERT: Architecture = {
  names: {
    ...EMBEDDINGS,
    query: "transformer.layer.#.attention.q_lin",
    key: "transformer.layer.#.attention.k_lin",
    value: "transformer.layer.#.attention.v_lin",
    output: "transformer.layer.#.attention.out_lin",
    attentionNorm: "transformer.layer.#.sa_layer_norm",
    up: "transformer.layer.#.ffn.lin1",
    down: "transformer.layer.#.ffn.lin2",
    innerNorm: "transformer.layer.#.output_layer_norm",
  },
  keys: { size: "dim", innerSize: "hidden_dim", layers: "n_layers", heads: "n_heads", activation: "activation" },
  tokenTypes: 0,
};

const ROBERTA: Architecture = { ...BERT, positionsFollowPadding: true };
const ARCHITECTURES = {
  bert: BERT,
  distilbert: DISTILBERT,
  roberta: ROBERTA,
  "xlm-roberta": ROBERTA,
  camembert: ROBERTA,
};

const ACTIVATIONS = {
  gelu: "gelu",
  gelu_new: "geluTanh",
  gelu_pytorch_tanh: "geluTanh",
  relu: "relu",
  silu: "silu",
  swish: "silu",
};

/** Each mode's flag in older files, in the order in which their results are joined. */
const POOLINGS: Record<string, string> = {
  cls: "cls_token",
  max: "max_tokens",
  mean: "mean_tokens",
  mean_sqrt_len_tokens: "mean_sqrt_len_tokens",
  weightedmean: "weightedmean_tokens",
  lasttoken: "lasttoken",
};

/** `Settings` of src/models/bert.rs. */
function bertSettings(config: Config, { keys, tokenTypes, positionsFollowPadding }: Architecture) {
  config.allowOnly({ position_embedding_type: "absolute", is_decoder: false, quantization_config: null });
  const [size, heads] = [config.integer(keys.size), config.integer(keys.heads)];
  if (size % heads !== 0) config.fail(`has a size of ${size}, which its ${heads} heads do not divide`);
  return {
    vocabulary: config.integer("vocab_size"),
    size,
    innerSize: config.integer(keys.innerSize),
    layers: config.integer(keys.layers),
    heads,
    positions: config.integer("max_position_embeddings"),
    tokenTypes: tokenTypes && config.integer("type_vocab_size", tokenTypes, 0),
    eps: config.positive("layer_norm_eps", 1e-12),
    padding: positionsFollowPadding ? config.integer("pad_token_id", 1, 0) : undefined,
    activation: config.choice(keys.activation, ACTIVATIONS, "gelu"),
  };
}

function poolingModes(config: Config): string[] {
  const all = Object.keys(POOLINGS);
  const flagged = () => all.filter((mode) => config.flag(`pooling_mode_${POOLINGS[mode]}`));
  const modes = config.has("pooling_mode") ? ([config.get("pooling_mode")].flat() as string[]) : flagged();
  if (modes.length === 0) config.fail("names no pooling mode");
  if (!modes.every((mode) => all.includes(mode))) config.unsupported("pooling_mode", `these are: ${all.join(", ")}`);
  return modes;
}

/** What follows the network. Without a list of modules, sentence-transformers takes the mean. */
async function readModules(files: ModelFiles, hasPrompt: boolean) {
  const list = await files.optionalJson("modules.json");
  if (list === undefined) return { pooling: ["mean"], normalized: false };
  const modules: { type?: unknown; path?: unknown }[] = Array.isArray(list) ? list : [];
  const kinds = modules.map((module) => String(module?.type).split(".").pop()).join(", ");
  if (!/^Transformer, Pooling(, Normalize)?$/.test(kinds) || modules[0].path) {
    const implemented = "a Transformer in the model's own folder, then Pooling, then perhaps Normalize";
    throw files.error("format", `modules.json lists [${kinds}]; what is implemented is ${implemented}`);
  }
  const config = await Config.read(files, `${modules[1].path}/config.json`);
  if (hasPrompt) config.allowOnly({ include_prompt: true });
  return { pooling: poolingModes(config), normalized: modules.length === 3 };
}

/** A model saved with a head has a prefix, and old ones have other names for a norm's parts. */
const plainName = (name: string) =>
  name
    .replace(/^(bert|distilbert|roberta)\./, "")
    .replace(/\.gamma$/, ".weight")
    .replace(/\.beta$/, ".bias");

/** Leaves out the pooler, any head, and stored lists of ids. */
const isUsed = (name: string) => /^(embeddings|encoder|transformer)\./.test(name) && !name.endsWith("_ids");

/** @internal */
export async function readBert(files: ModelFiles, quantize: QuantizedDType | undefined) {
  const config = await Config.read(files, "config.json");
  const architecture = config.choice("model_type", ARCHITECTURES);
  const settings = bertSettings(config, architecture);
  const [sentenceConfig, promptConfig] = await Promise.all([
    ...["sentence_bert_config.json", "config_sentence_transformers.json"].map((path) =>
      Config.read(files, path, { optional: true }),
    ),
  ]);
  const prompt = promptConfig.has("default_prompt_name")
    ? String(promptConfig.choice("default_prompt_name", promptConfig.section("prompts").values))
    : "";
  const modules = await readModules(files, prompt !== "");
  const positions = settings.positions - (settings.padding === undefined ? 0 : settings.padding + 1);
  const lowerCase = sentenceConfig.flag("do_lower_case");
  const tokenizer = await readTokenizer("loadEmbedder", files, { model: config, lowerCase });
  const stated = sentenceConfig.has("max_seq_length")
    ? sentenceConfig.integer("max_seq_length")
    : (tokenizer.maxLength ?? positions);
  const maxTokens = Math.max(1, Math.min(stated, positions));
  const encode = (text: string) => {
    const limit = tokenizer.truncationSide === "right" ? maxTokens : undefined;
    const [ids] = tokenizer.truncate(maxTokens, tokenizer.encode("embed", (prompt + text).trim(), { limit }));
    return tokenizer.frame(ids).ids;
  };

  const { tensors } = await files.weights((tensor) => {
    const name = plainName(tensor.name);
    if (!isUsed(name)) return "skip";
    // The small tables are added to every token, and so would their rounding errors be.
    if (name.startsWith(EMBEDDINGS.positions) || name.startsWith(EMBEDDINGS.tokenTypes)) return undefined;
    // At 8 bits, longer blocks are faster, but blocks of 128 are too coarse for texts of a token or two.
    return quantized(tensor, quantize, quantize && isNarrow(quantize) ? 32 : 64);
  });
  return {
    settings: { ...settings, ...modules },
    names: architecture.names,
    tensors: new Map([...tensors].map(([name, tensor]) => [plainName(name), tensor])),
    encode,
    maxTokens,
    size: settings.size * modules.pooling.length,
  };
}
