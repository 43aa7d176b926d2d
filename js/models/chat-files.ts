// Reads what a language model needs besides its network: tokenizer, chat template and generation settings.
import { Config } from "./config.js";
import type { ModelFiles } from "./files.js";
import { type Defaults, readDefaults } from "./generate-options.js";
import { Prompts } from "./prompts.js";
import type { Tokenizer } from "./tokenizer.js";
import { readTokenizer } from "./tokenizer-files.js";
import { ggufTokenizer } from "./tokenizer-gguf.js";

/** @internal */
export interface Chat {
  prompts: Prompts;
  defaults: Defaults;
  /** The tokens that end a reply. */
  endings: number[];
}

function folderPrompts(tokenizer: Tokenizer, templateFile: string | undefined): Prompts {
  const given = templateFile ?? tokenizer.config.get("chat_template");
  const template = Array.isArray(given) ? given.find((entry) => entry?.name === "default")?.template : given;
  return new Prompts(tokenizer, template, tokenizer.named);
}

/** `config` is the model's config.json. @internal */
export async function readFolderChat(files: ModelFiles, config: Config): Promise<Chat> {
  const [tokenizer, generationFile, template] = await Promise.all([
    readTokenizer("loadLanguageModel", files, { model: config }),
    Config.read(files, "generation_config.json", { optional: true }),
    files.optionalText("chat_template.jinja"),
  ]);
  // Older models keep these settings in config.json.
  const generation = Object.keys(generationFile.values).length > 0 ? generationFile : config;
  return {
    defaults: readDefaults(generation, false),
    endings: (generation.has("eos_token_id") ? generation : config).ids("eos_token_id"),
    prompts: folderPrompts(tokenizer, template),
  };
}

/** A GGUF file has room for few ending tokens, so these count by their names too, as in llama.cpp. */
const ENDINGS = ["<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>"];

/** @internal */
export async function readGgufChat(metadata: Config): Promise<Chat> {
  const tokenizer = await ggufTokenizer("loadLanguageModel", metadata);
  const tokens = metadata.get("tokenizer.ggml.tokens") as string[];
  const idsOf = (role: string) => metadata.ids(`tokenizer.ggml.${role}_token_id`);
  const named = ENDINGS.map((token) => tokens.indexOf(token)).filter((id) => tokenizer.isSpecial(id));
  return {
    prompts: new Prompts(tokenizer, metadata.get("tokenizer.chat_template") as string | undefined, tokenizer.named),
    defaults: readDefaults(metadata, true),
    endings: [...["eos", "eot", "eom"].flatMap(idsOf), ...named],
  };
}
