// Reads what a language model needs besides its network: tokenizer, chat template and generation settings.
import { Config } from "./config.js";
import type { ModelFiles } from "./files.js";
import { type Defaults, readDefaults } from "./generation-config.js";
import { isRecord } from "./messages.js";
import { Prompts, type Templates } from "./prompts.js";
import { compileTextWasm } from "./text-wasm.js";
import { readTokenizer } from "./tokenizer-files.js";
import { ggufTokenizer } from "./tokenizer-gguf.js";

/** @internal */
export interface Chat {
  prompts: Prompts;
  defaults: Defaults;
  /** The tokens that end a reply. */
  endings: number[];
}

const OP = "loadLanguageModel";

const text = (value: unknown) => (typeof value === "string" ? value : undefined);

/** tokenizer_config.json has one template, or several by name: in an object, or in a list. */
function configuredTemplates(config: Config): Templates {
  const given = config.get("chat_template");
  const named = Array.isArray(given) ? Object.fromEntries(given.map((entry) => [entry?.name, entry?.template])) : given;
  return isRecord(named) ? { default: text(named.default), tool_use: text(named.tool_use) } : { default: text(named) };
}

/** Template files replace the templates in tokenizer_config.json. */
async function templateFiles(files: ModelFiles): Promise<Templates | undefined> {
  const main = await files.optionalText("chat_template.jinja");
  if (main === undefined) return undefined;
  return { default: main, tool_use: await files.recentText("additional_chat_templates/tool_use.jinja") };
}

/** `config` is the model's config.json. @internal */
export async function readFolderChat(files: ModelFiles, config: Config): Promise<Chat> {
  const [tokenizer, generationFile, templates] = await Promise.all([
    readTokenizer(OP, files, { model: config }),
    Config.read(files, "generation_config.json", { optional: true }),
    templateFiles(files),
  ]);
  // Older models keep these settings in config.json.
  const generation = Object.keys(generationFile.values).length > 0 ? generationFile : config;
  const endings = (generation.has("eos_token_id") ? generation : config).ids("eos_token_id");
  const sources = templates ?? configuredTemplates(tokenizer.config);
  const prompts = await files.wait(Prompts.start(OP, tokenizer, sources, endings));
  return { prompts, defaults: readDefaults(generation, false), endings };
}

/** A GGUF file has room for few ending tokens, so these count by their names too, as in llama.cpp. */
const ENDINGS = [
  "<|im_end|>",
  "<|endoftext|>",
  "<|eot_id|>",
  "<|eom_id|>",
  "<|end_of_text|>",
  "<|end|>",
  "<end_of_turn>",
];

/** Checks the metadata, and gives the step that is left. That one may have to wait for the templates' wasm. @internal */
export async function readGgufChat(metadata: Config): Promise<() => Promise<Chat>> {
  const [main, forTools] = ["", ".tool_use"].map((name) => text(metadata.get(`tokenizer.chat_template${name}`)));
  // Fetched and compiled while the tokenizer and the weights load. A failure shows in the last step.
  if ((main ?? forTools) !== undefined) compileTextWasm(OP, "template").catch(() => {});
  const tokenizer = await ggufTokenizer(OP, metadata);
  const tokens = metadata.get("tokenizer.ggml.tokens") as string[];
  const idsOf = (role: string) => metadata.ids(`tokenizer.ggml.${role}_token_id`);
  const named = ENDINGS.map((token) => tokens.indexOf(token)).filter((id) => tokenizer.isSpecial(id));
  const endings = [...["eos", "eot", "eom"].flatMap(idsOf), ...named];
  const [templates, defaults] = [{ default: main ?? forTools, tool_use: forTools }, readDefaults(metadata, true)];
  return async () => ({ prompts: await Prompts.start(OP, tokenizer, templates, endings), defaults, endings });
}
