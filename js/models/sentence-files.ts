// Reads what sentence-transformers keeps beside a network: its modules, its prompts, and how it tokenizes.
import { Config } from "./config.js";
import type { ModelFiles } from "./files.js";

/** A module after the network, as `Module::new` of src/models/encoder takes it. @internal */
export type Module = [kind: string, folder: string, settings: object];

/** @internal */
export interface SentenceModel {
  /** The network's folder and a slash, or nothing for the model's own. */
  folder: string;
  /** With none, the network ends in its own classifier. */
  modules: Module[];
  /** Settings that replace those of config.json. */
  overrides: Record<string, unknown>;
  /** Replaces the tokenizer's limit. */
  maxTokens: number | undefined;
  lowerCase: boolean;
  /** Whether texts go between the tokenizer's special tokens. */
  framed: boolean;
  prompts: Map<string, string>;
  defaultPrompt: string;
  /** How many values of an embedding are kept. */
  maxSize: number;
}

/** A network with no files of sentence-transformers. @internal */
export const PLAIN: SentenceModel = {
  folder: "",
  modules: [],
  overrides: {},
  maxTokens: undefined,
  lowerCase: false,
  framed: true,
  prompts: new Map(),
  defaultPrompt: "",
  maxSize: Infinity,
};

/** The list of modules, and the settings of the whole. @internal */
export interface SentenceFiles {
  /** The class that saved the model, such as "SentenceTransformer" or "CrossEncoder". */
  type: string;
  list: { type?: unknown; path?: unknown }[];
  config: Config;
}

/** Without modules.json, sentence-transformers reads none of its other files. @internal */
export async function findSentenceFiles(files: ModelFiles): Promise<SentenceFiles | undefined> {
  const list = await files.optionalJson("modules.json");
  if (list === undefined) return undefined;
  const config = await Config.read(files, "config_sentence_transformers.json", { optional: true });
  return {
    type: String(config.get("model_type") ?? "SentenceTransformer"),
    list: Array.isArray(list) ? list : [],
    config,
  };
}

/** Refuses every setting but the `known` ones. */
function allowKeys(config: Config, known: readonly string[]): void {
  for (const key of Object.keys(config.values)) if (config.has(key) && !known.includes(key)) config.unsupported(key);
}

/** The first file that is not empty counts. Old versions named it after the architecture. */
async function readNetworkConfig(files: ModelFiles, folder: string): Promise<Config> {
  for (const name of ["bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet"]) {
    const path = `${folder}sentence_${name}_config.json`;
    const config = new Config(files, path, await (name === "bert" ? files.optionalJson(path) : files.recentJson(path)));
    if (Object.keys(config.values).length > 0) return config;
  }
  return new Config(files, "sentence_bert_config.json");
}

/** Each task, with the network's output that it takes and the name that it gives it. */
const TASKS = {
  "feature-extraction": ["last_hidden_state", "token_embeddings"],
  "sequence-classification": ["logits", "scores"],
};

function checkTask(config: Config, task: keyof typeof TASKS): void {
  const [output, name] = config.choice("transformer_task", { [task]: TASKS[task] }, "feature-extraction");
  if (!config.has("modality_config")) return;
  const modalities = config.section("modality_config");
  // With a "message" entry, texts would go through a chat template.
  allowKeys(modalities, ["text"]);
  modalities.section("text").allowOnly({ method: "forward", method_output_name: output });
  config.allowOnly({ module_output_name: name });
}

/** The arguments of each call of the tokenizer. Those for images, sound and chats do not apply to texts. */
function readProcessing(config: Config) {
  const read = { maxLength: undefined as number | undefined, truncates: true, framed: true };
  for (const part of ["text", "common"].map((key) => config.section("processing_kwargs").section(key))) {
    const ofPadding = ["padding", "pad_to_multiple_of", "return_tensors"];
    allowKeys(part, ["max_length", "truncation", "add_special_tokens", ...ofPadding]);
    if (part.has("max_length")) read.maxLength = part.integer("max_length");
    if (part.has("truncation")) read.truncates = ![false, "do_not_truncate"].includes(part.get("truncation") as string);
    read.framed = part.flag("add_special_tokens", read.framed);
  }
  return read;
}

function readNetworkSettings(config: Config) {
  const renamed = { model_args: "model_kwargs", tokenizer_args: "processor_kwargs", config_args: "config_kwargs" };
  const ofTask = ["transformer_task", "modality_config", "module_output_name"];
  const ofTexts = ["max_seq_length", "do_lower_case", "processing_kwargs"];
  allowKeys(config, [...ofTask, ...ofTexts, ...Object.entries(renamed).flat(), "unpad_inputs", "backend"]);
  const [model, tokenizer, overrides] = Object.entries(renamed).map(([old, key]) =>
    config.section(config.has(old) ? old : key),
  );
  const ofLoading = ["trust_remote_code", "use_safetensors"];
  allowKeys(model, ["dtype", "torch_dtype", "attn_implementation", "add_pooling_layer", ...ofLoading]);
  model.allowOnly({ use_safetensors: true });
  allowKeys(tokenizer, ["model_max_length", "use_fast", "trust_remote_code"]);
  const { maxLength, truncates, framed } = readProcessing(config);
  let maxTokens = config.has("max_seq_length") ? config.integer("max_seq_length") : undefined;
  if (tokenizer.has("model_max_length")) maxTokens = Math.ceil(tokenizer.positive("model_max_length"));
  return {
    overrides: overrides.values,
    maxTokens: truncates ? (maxLength ?? maxTokens) : Infinity,
    lowerCase: config.flag("do_lower_case"),
    framed,
  };
}

function readPrompts(config: Config) {
  const section = config.section("prompts");
  const text = (name: string) => section.checked(name, "a string", (value) => typeof value === "string", "");
  const prompts = new Map(Object.keys(section.values).map((name) => [name, text(name)]));
  // Those two names always exist for sentence-transformers.
  const defaults = { query: "", document: "", ...Object.fromEntries(prompts) };
  return {
    prompts,
    defaultPrompt: config.has("default_prompt_name") ? config.choice("default_prompt_name", defaults) : "",
  };
}

/** The classes have moved between the library's packages. One from elsewhere is the model's own code. */
const classOf = (type: unknown) => String(type).replace(/^sentence_transformers\.(\w+\.)*/, "");

async function readModule(files: ModelFiles, { type, path }: SentenceFiles["list"][number]): Promise<Module> {
  const kind = classOf(type);
  // Under this name it had no settings, and often has no folder.
  if (type === "sentence_transformers.models.Normalize") return [kind, String(path), {}];
  const file = `${path}/config.json`;
  const config = new Config(files, file, await (kind === "Normalize" ? files.recentJson(file) : files.json(file)));
  return [kind, String(path), config.values];
}

/** @internal */
export async function readSentenceModel(
  files: ModelFiles,
  { type, list, config }: SentenceFiles,
): Promise<SentenceModel> {
  const used = list.filter((module) => classOf(module?.type) !== "Dropout");
  const kinds = used.map((module) => classOf(module?.type)).join(", ");
  const hasClassifier = type === "CrossEncoder" && kinds === "Transformer";
  if (!hasClassifier && !/^Transformer, Pooling(, (Dense|LayerNorm|Normalize))*$/.test(kinds)) {
    const implemented = "a Transformer, then Pooling, then any of Dense, LayerNorm, Normalize and Dropout";
    throw files.error("format", `modules.json lists [${kinds}]; what is implemented is ${implemented}`);
  }
  const [network, ...later] = used;
  const folder = network.path ? `${network.path}/` : "";
  const networkConfig = await readNetworkConfig(files, folder);
  checkTask(networkConfig, hasClassifier ? "sequence-classification" : "feature-extraction");
  return {
    folder,
    ...readNetworkSettings(networkConfig),
    ...readPrompts(config),
    maxSize: config.has("truncate_dim") ? config.integer("truncate_dim") : Infinity,
    modules: await Promise.all(later.map((module) => readModule(files, module))),
  };
}
