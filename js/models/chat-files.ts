// Reads what a language model needs besides its network: tokenizer, chat template and generation settings.
import { Config } from "./config.js";
import type { ModelFiles } from "./files.js";
import { type Defaults, readDefaults } from "./generate-options.js";
import { Prompts } from "./prompts.js";
import { ggufTokenizer, Tokenizer } from "./tokenizer.js";

/** @internal */
export interface Chat {
  prompts: Prompts;
  defaults: Defaults;
  /** The tokens that end a reply. */
  endings: number[];
}

function folderPrompts(definition: Config, config: Config, templateFile: string | undefined): Prompts {
  const given = templateFile ?? config.get("chat_template");
  const template = Array.isArray(given) ? given.find((entry) => entry?.name === "default")?.template : given;
  const variables = ["bos_token", "eos_token", "pad_token", "unk_token"].map((key) => {
    const token = config.get(key) as { content?: string } | undefined;
    return [key, token?.content ?? token];
  });
  return new Prompts(new Tokenizer(definition), template, Object.fromEntries(variables));
}

/** `config` is the model's config.json. @internal */
export async function readFolderChat(files: ModelFiles, config: Config): Promise<Chat> {
  const [definition, tokenizerConfig, generationFile, template] = await Promise.all([
    Config.read(files, "tokenizer.json"),
    Config.read(files, "tokenizer_config.json", { optional: true }),
    Config.read(files, "generation_config.json", { optional: true }),
    files.optionalText("chat_template.jinja"),
  ]);
  // Older models keep these settings in config.json.
  const generation = Object.keys(generationFile.values).length > 0 ? generationFile : config;
  return {
    defaults: readDefaults(generation, false),
    endings: (generation.has("eos_token_id") ? generation : config).ids("eos_token_id"),
    prompts: folderPrompts(definition, tokenizerConfig, template),
  };
}

/** A GGUF file has room for few ending tokens, so these count by their names too, as in llama.cpp. */
const ENDINGS = ["<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>"];

/** @internal */
export async function readGgufChat(metadata: Config): Promise<Chat> {
  const tokenizer = ggufTokenizer(metadata);
  const tokens = metadata.get("tokenizer.ggml.tokens") as string[];
  const idsOf = (role: string) => metadata.ids(`tokenizer.ggml.${role}_token_id`);
  const variables = { bos_token: tokens[idsOf("bos")[0]], eos_token: tokens[idsOf("eos")[0]] };
  const named = ENDINGS.map((token) => tokens.indexOf(token)).filter((id) => tokenizer.isSpecial(id));
  return {
    prompts: new Prompts(tokenizer, metadata.get("tokenizer.chat_template") as string | undefined, variables),
    defaults: readDefaults(metadata, true),
    endings: [...["eos", "eot", "eom"].flatMap(idsOf), ...named],
  };
}
