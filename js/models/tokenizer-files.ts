// Reads the tokenizer of a folder, as `AutoTokenizer` of transformers 5 does.
import { Config } from "./config.js";
import type { ModelFiles } from "./files.js";
import { compileTextWasm } from "./text-wasm.js";
import { Tokenizer } from "./tokenizer.js";
import { readAddedTokens } from "./tokenizer-added.js";
import { classOf, stepsOf, type TokenizerClass, type TokenizerKind } from "./tokenizer-classes.js";
import { packMerges, type Stage, type Stages, type Tables, WORDS } from "./tokenizer-definition.js";

/** Above any model's vocabulary or context. */
const MOST = 2 ** 24;

/** A vocabulary, from whichever files hold it. */
interface Vocabulary {
  source: Config;
  tables: Tables;
  kind: TokenizerKind | undefined;
  stages?: Stages;
}

function tablesOf(source: Config, vocab: unknown): Tables {
  if (Array.isArray(vocab)) {
    const isScored = (entry: unknown[]) => typeof entry?.[0] === "string" && Number.isFinite(entry[1]);
    if (!vocab.every(isScored)) source.fail("has a vocab entry that is not a token and its score");
    return { tokens: vocab.map(([token]) => token), ids: [...vocab.keys()], scores: vocab.map(([, score]) => score) };
  }
  if (typeof vocab !== "object" || vocab === null) source.fail("has no vocab");
  const tokens = Object.keys(vocab);
  const ids = tokens.map((token) => (vocab as Record<string, number>)[token]);
  if (!ids.every((id) => Number.isInteger(id) && id >= 0 && id < MOST)) {
    source.fail(`has an id in its vocab that is not a whole number below ${MOST}`);
  }
  return { tokens, ids };
}

/** Old files do not name their model's type. */
function typeOf(model: Config): unknown {
  if (model.has("type")) return model.get("type");
  if (model.has("merges")) return "BPE";
  if (model.has("continuing_subword_prefix")) return "WordPiece";
  return Array.isArray(model.get("vocab")) ? "Unigram" : "WordLevel";
}

function vocabularyIn(file: Config): Vocabulary {
  const model = file.section("model");
  const { vocab, merges: _, ...settings } = model.values;
  const tables = tablesOf(file, vocab);
  tables.merges = packMerges(file, model.checked("merges", "a list", Array.isArray, []));
  const keys = ["version", "normalizer", "piece_normalizer", "pre_tokenizer", "post_processor", "decoder"];
  const type = typeOf(model);
  const stages = { ...Object.fromEntries(keys.map((key) => [key, file.get(key)])), model: { ...settings, type } };
  const isByteLevel = settings.byte_level === true || JSON.stringify(stages).includes('"ByteLevel"');
  const kind = type === "BPE" ? (isByteLevel ? "bytes" : "characters") : type;
  return { source: file, tables, kind: kind as TokenizerKind, stages: stages as Stages };
}

/** Models from before tokenizer.json have files that only their class can make sense of. */
async function readOlderVocabulary(files: ModelFiles, config: Config, chosen?: TokenizerClass): Promise<Vocabulary> {
  const lines = async (path: string) => {
    const text = await files.optionalText(path);
    if (text === undefined) throw files.error("load", `the model has neither tokenizer.json nor ${path}`);
    if (text.trim() === "") throw files.error("format", `${path} is empty`);
    const all = text.trimEnd().split(/\r\n?|\n/);
    return all.map((line) => line.trimEnd());
  };
  if (chosen?.kind === "WordPiece") {
    const tokens = await lines("vocab.txt");
    return { source: new Config(files, "vocab.txt"), tables: { tokens, ids: [...tokens.keys()] }, kind: chosen.kind };
  }
  if (chosen?.kind === "bytes") {
    const merges = packMerges(new Config(files, "merges.txt"), (await lines("merges.txt")).filter(Boolean));
    const source = await Config.read(files, "vocab.json");
    return { source, tables: { ...tablesOf(source, source.values), merges }, kind: chosen.kind };
  }
  const name = config.has("tokenizer_class") ? `a ${String(config.get("tokenizer_class")).slice(0, 80)}` : "it";
  const remedy = "save the tokenizer again with transformers, which writes that file";
  throw files.error("load", `the model has no tokenizer.json, and ${name} cannot be read from other files; ${remedy}`);
}

function lowerCasing(normalizer: Stage | undefined): Stage | undefined {
  const steps = stepsOf(normalizer);
  if (steps.some((step) => step?.type === "Lowercase")) return normalizer;
  return { type: "Sequence", normalizers: [{ type: "Lowercase" }, ...steps] };
}

/** Some of Mistral's files were published with another model's way of splitting, which this setting corrects. */
function withMistralFix(preTokenizer: Stage | undefined, config: Config): Stage {
  const steps = preTokenizer?.pretokenizers;
  if (!Array.isArray(steps)) config.unsupported("fix_mistral_regex");
  return { type: "Sequence", pretokenizers: [WORDS.tekken, ...steps.slice(1)] };
}

function textSettings(config: Config, file: Config, stages: Stages, chosen?: TokenizerClass) {
  const side = file.section("truncation").get("direction") === "Left" ? "left" : "right";
  const maxLength = Math.ceil(config.positive("model_max_length", config.positive("max_len", MOST)));
  const inputs = config.strings("model_input_names", chosen?.usesTypeIds ? ["token_type_ids"] : []);
  const cleansAny = config.flag("clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output");
  return {
    truncationSide: config.choice("truncation_side", { left: "left", right: "right" } as const, side),
    maxLength: maxLength < MOST ? maxLength : undefined,
    usesTypeIds: inputs.includes("token_type_ids"),
    splitsSpecialTokens: config.flag("split_special_tokens"),
    cleansUpSpaces: config.flag("clean_up_tokenization_spaces") && (cleansAny || stages.model.type !== "BPE"),
  };
}

/** @internal */
export interface TokenizerOptions {
  /** The model's config.json, if it has been read. */
  model?: Config;
  /** Lower-cases texts before all else, as `do_lower_case` of sentence-transformers does. */
  lowerCase?: boolean;
}

/** @internal */
export async function readTokenizer(op: string, files: ModelFiles, options: TokenizerOptions = {}): Promise<Tokenizer> {
  const [json, config, model] = await Promise.all([
    files.optionalJson("tokenizer.json"),
    Config.read(files, "tokenizer_config.json", { optional: true }),
    options.model ?? Config.read(files, "config.json", { optional: true }),
    files.wait(compileTextWasm(op, "tokenizer")),
  ]);
  const file = new Config(files, "tokenizer.json", json);
  const wanted = classOf(config, model);
  const vocabulary = json === undefined ? await readOlderVocabulary(files, config, wanted) : vocabularyIn(file);
  // A class would make nonsense of another kind of vocabulary.
  const chosen = wanted?.kind === vocabulary.kind ? wanted : undefined;
  const { added, named } = await readAddedTokens(files, config, file, chosen);
  const { source, tables } = vocabulary;
  const built = chosen?.build({ config, named, tokens: tables.tokens, stages: vocabulary.stages });
  const { frame, ...stages } = built ?? { ...(vocabulary.stages as Stages), frame: undefined };
  if (options.lowerCase) stages.normalizer = lowerCasing(stages.normalizer);
  if (config.flag("fix_mistral_regex") && model.get("model_type") === "mistral" && tables.ids.length > 100_000) {
    stages.pre_tokenizer = withMistralFix(stages.pre_tokenizer, config);
  }
  await files.takeTurn();
  const settings = textSettings(config, file, stages, chosen);
  return Tokenizer.build(op, { source, config, stages, tables, added, frame, named, ...settings });
}
