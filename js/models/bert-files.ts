// Reads an embedder, a reranker or a classifier of the BERT family from its folder.
import { engine } from "../engine.js";
import type { Conversion, StoredTensor, Weights } from "../files/weights.js";
import { cleanUp } from "../guard.js";
import { host } from "../host.js";
import type { QuantizedDType } from "../types.js";
import { Config } from "./config.js";
import type { ModelFiles } from "./files.js";
import { calling, checkQuantize, type Find, isNarrow, Network, quantized } from "./network.js";
import { findSentenceFiles, PLAIN, readSentenceModel, type SentenceModel } from "./sentence-files.js";
import { checkLong, type Long, TextNetwork } from "./text-network.js";
import { readTokenizer } from "./tokenizer-files.js";

type LoaderName = "loadEmbedder" | "loadReranker" | "loadClassifier";

/** A model saved with a head has a prefix, and old ones have other names for a norm's parts. */
const plainName = (name: string) =>
  name
    .replace(/^(bert|distilbert|electra|mpnet|roberta)\./, "")
    .replace(/\.gamma$/, ".weight")
    .replace(/\.beta$/, ".bias");

const isInNetwork = (name: string) => /^(embeddings(_project)?|encoder|transformer)\./.test(name);
const isInClassifier = (name: string) => /^(pre_)?classifier\./.test(name);
const isTable = (name: string) => /_embeddings\.weight$|relative_attention_bias/.test(name);

const FOR_SCORES = "load a cross-encoder with loadReranker, and a classifier with loadClassifier";

/** The files of a folder within the model's. `folder` ends in a slash, or is empty. */
function within(files: ModelFiles, folder: string): ModelFiles {
  return {
    ...files,
    json: (path) => files.json(folder + path),
    optionalJson: (path) => files.optionalJson(folder + path),
    recentJson: (path) => files.recentJson(folder + path),
    optionalText: (path) => files.optionalText(folder + path),
    weights: (convert, onMetadata) => files.weights(convert, onMetadata, folder),
  };
}

/** A config may name no architecture. The weights then show whether there is a head. */
function checkArchitecture(op: LoaderName, config: Config): void {
  const names = config.strings("architectures", []);
  const isClassifier = names.some((name) => name.endsWith("ForSequenceClassification"));
  const refuse = (reason: string) => config.fail(`describes a ${names[0]}, ${reason}`);
  if (names.some((name) => /For(TokenClassification|QuestionAnswering|MultipleChoice)$/.test(name))) {
    refuse("whose head is not implemented");
  }
  if (op === "loadEmbedder" && isClassifier) refuse(`which gives scores and not embeddings; ${FOR_SCORES}`);
  if (op !== "loadEmbedder" && !isClassifier && names.length > 0) {
    refuse("which has no head that gives scores; load an embedder with loadEmbedder");
  }
}

/** What sentence-transformers saved, if that is a model for this loader. transformers' classifiers read none of it. */
async function readSaved(op: LoaderName, files: ModelFiles): Promise<SentenceModel | undefined> {
  const saved = op === "loadClassifier" ? undefined : await findSentenceFiles(files);
  if (!saved) return undefined;
  if (saved.type === (op === "loadEmbedder" ? "SentenceTransformer" : "CrossEncoder")) {
    return readSentenceModel(files, saved);
  }
  // Its config.json tells whether it has a head.
  if (saved.type === "SentenceTransformer") return undefined;
  return saved.config.unsupported("model_type", saved.type === "CrossEncoder" ? FOR_SCORES : "");
}

/** The classifier's labels, as many as transformers would give its head. */
function readLabels(config: Config): string[] {
  const names = config.section("id2label");
  const named = Object.keys(names.values).length;
  const isName = (value: unknown) => typeof value === "string" || typeof value === "number";
  if (named > 0) return Array.from({ length: named }, (_, id) => String(names.checked(`${id}`, "a name", isName)));
  return Array.from({ length: config.integer("num_labels", 2) }, (_, id) => `LABEL_${id}`);
}

function conversionOf(tensor: StoredTensor, quantize: QuantizedDType | undefined): Conversion {
  const name = plainName(tensor.name);
  // These stay unquantized. The small tables are added to every token or score, errors included, and heads are too
  // small to matter.
  if (!isInNetwork(name) || (isTable(name) && !name.includes("word_"))) return undefined;
  // At 8 bits, longer blocks are faster, but blocks of 128 are too coarse for texts of a token or two.
  return quantized(tensor, quantize, quantize && isNarrow(quantize) ? 32 : 64);
}

/** What a model's settings say, before its tokenizer and weights are read. */
interface Settings {
  /** Those of the network's own folder. */
  files: ModelFiles;
  config: Config;
  sentence: SentenceModel;
  /** Those of the network's own classifier, if it ends in that. */
  labels: string[];
  /** Whether modules.json says what follows the network, so that a stored head is no sign of a mistake. */
  listsModules: boolean;
}

async function readSettings(op: LoaderName, root: ModelFiles): Promise<Settings> {
  if (root.kind === "gguf") {
    throw root.error("format", "GGUF is implemented only for language models; pass a Hugging Face id or a folder");
  }
  const saved = await readSaved(op, root);
  const sentence: SentenceModel = saved ?? { ...PLAIN, modules: op === "loadEmbedder" ? [["Pooling", "", {}]] : [] };
  const files = within(root, sentence.folder);
  const stored = await Config.read(files, "config.json");
  const config = new Config(files, "config.json", { ...stored.values, ...sentence.overrides });
  const listsModules = Boolean(saved?.modules.length);
  if (!listsModules) checkArchitecture(op, config);
  return { files, config, sentence, labels: sentence.modules.length > 0 ? [] : readLabels(config), listsModules };
}

/** By the names that src/models/encoder asks for. Those of a module have its folder before them. */
async function readWeights(root: ModelFiles, settings: Settings, quantize: QuantizedDType | undefined) {
  const { files, config, sentence, labels, listsModules } = settings;
  const tensors: Weights["tensors"] = new Map();
  for (const [kind, folder] of sentence.modules) {
    if (kind !== "Dense" && kind !== "LayerNorm") continue;
    const weights = await root.extraWeights(`${folder}/model.safetensors`);
    for (const [name, tensor] of weights.tensors) tensors.set(`${folder}/${name}`, tensor);
  }
  const weights = await files.weights((tensor) => {
    const name = plainName(tensor.name);
    if (isInClassifier(name) && labels.length === 0 && !listsModules) {
      throw files.error("format", `the weights hold ${host.describe(name)}, which gives scores; ${FOR_SCORES}`);
    }
    // Only BERT's classifier reads the pooler.
    const isInHead = isInClassifier(name) || (name.startsWith("pooler.") && config.get("model_type") === "bert");
    const isUsed = isInHead ? labels.length > 0 : isInNetwork(name) && !name.endsWith("_ids");
    return isUsed ? conversionOf(tensor, quantize) : "skip";
  });
  for (const [name, tensor] of weights.tensors) tensors.set(plainName(name), tensor);
  return tensors;
}

function checkScores(op: LoaderName, files: ModelFiles, count: number): void {
  if (op !== "loadReranker" || count <= 1) return;
  throw files.error("format", `the model gives ${count} scores, and a reranker one; load it with loadClassifier`);
}

/** Settings that are not implemented are refused before the weights download. @internal */
export async function readBert(
  op: LoaderName,
  root: ModelFiles,
  { quantize, long = "error" }: { quantize?: QuantizedDType | undefined; long?: Long | undefined },
): Promise<{ network: TextNetwork; config: Config; labels: string[] }> {
  checkQuantize(op, quantize);
  checkLong(op, long);
  const settings = await readSettings(op, root);
  const { files, config, sentence, labels } = settings;
  checkScores(op, files, labels.length);
  const scores = op === "loadReranker" ? 1 : labels.length;
  const encoder = calling(op, () => new (engine().Encoder)(config.values, sentence.modules, scores));
  let isHandedOver = false;
  try {
    const tokenizer = await readTokenizer(op, files, { model: config, lowerCase: sentence.lowerCase });
    const tensors = await readWeights(root, settings, quantize);
    const description = { ...sentence, tokenizer, long, size: 0, maxTokens: 0 };
    const create = (find: Find) => {
      description.size = encoder.build(find);
      description.maxTokens = Math.min(sentence.maxTokens ?? tokenizer.maxLength ?? Infinity, encoder.maxTokens);
      checkScores(op, files, description.size);
      isHandedOver = true;
      return encoder;
    };
    const network = new TextNetwork(await Network.build(op, files, tensors, isTable, description, create));
    return { network, config, labels };
  } finally {
    if (!isHandedOver) cleanUp(() => encoder.free());
  }
}
