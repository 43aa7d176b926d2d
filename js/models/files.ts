// Finds a model's files, given a Hugging Face id, a folder or a GGUF file.

import { type ErrorCode, TensorError } from "../errors.js";
import { readSplits, splitsOf } from "../files/gguf-splits.js";
import { hubEndpoint } from "../files/hub.js";
import { readShards, shardsOf } from "../files/shards.js";
import { beside, type Input, locate, nameOf, type Source } from "../files/source.js";
import type { Store } from "../files/store.js";
import { readJson, readText } from "../files/text.js";
import { Transfer, type TransferOptions } from "../files/transfer.js";
import { type Convert, type Metadata, readGgufMetadata, readWeightsFile, type Weights } from "../files/weights.js";
import { withFiles } from "../files/with-files.js";
import { init } from "../init.js";
import { builtin } from "../platform.js";
import { openPicked, type PickedFolder } from "./picked-folder.js";
import { compileTextWasm } from "./text-wasm.js";

/** A Hugging Face id, a folder (URL, path or picked files) laid out like one, or a source that holds a GGUF file. */
export type Model = Source | PickedFolder;

/** The options of every loader of a model's files. */
export interface DownloadOptions extends TransferOptions {
  /** Whether downloads are kept, and used again. Default: true. */
  cache?: boolean | undefined;
  /** A branch, tag or commit of a Hugging Face model. Default: "main". */
  revision?: string | undefined;
  /** js/models/in-worker.ts has acted on it. @internal */
  worker?: unknown;
}

/** @internal */
export interface ModelFiles {
  kind: "folder" | "gguf";
  json(path: string): Promise<unknown>;
  /** Gives `undefined` if the model has no such file. */
  optionalJson(path: string): Promise<unknown>;
  optionalText(path: string): Promise<string | undefined>;
  /** `optionalJson` for a file that 0.2.0 did not read, and that the models it cached must do without when offline. */
  recentJson(path: string): Promise<unknown>;
  recentText(path: string): Promise<string | undefined>;
  /** A GGUF file's metadata, without reading on into its weights. */
  metadata(): Promise<Metadata>;
  /**
   * Call it last: progress gets its total here. The handles are disposed when the load ends. A GGUF file's metadata
   * goes to `onMetadata` before anything else. `subfolder` ends in a slash.
   */
  weights(convert?: Convert, onMetadata?: (metadata: Metadata) => Promise<void>, subfolder?: string): Promise<Weights>;
  /** A small file of weights, to be read before the others. Its handles too are disposed when the load ends. */
  extraWeights(path: string): Promise<Weights>;
  error(code: ErrorCode, message: string): TensorError;
  /** Await it between long steps. */
  takeTurn(): Promise<void>;
  /** Stops waiting for `work` if the load is aborted. */
  wait<T>(work: Promise<T>): Promise<T>;
}

const HUB_ID = /^\w[\w.-]*\/\w[\w.-]*$/;
const GGUF_NAME = /\.gguf$/i;

/** Whether `model` looks like a Hugging Face id. Outside browsers, a folder of that name comes first. @internal */
export const isHubId = (model: unknown): boolean =>
  typeof model === "string" && HUB_ID.test(model) && !GGUF_NAME.test(model);

/** The URL of the model's folder, ending in a slash, or `undefined` if the model is one file. */
async function folderOf(model: unknown, revision: string | undefined, transfer: Transfer): Promise<URL | undefined> {
  const url = locate(model, transfer);
  const stats =
    url?.protocol === "file:"
      ? await builtin("node:fs/promises")
          ?.stat(url)
          .catch(() => {})
      : undefined;
  if (isHubId(model) && !stats) {
    return locate(`${hubEndpoint()}/${model}/resolve/${encodeURIComponent(revision ?? "main")}/`, transfer);
  }
  if (revision !== undefined) {
    throw transfer.error("value", "revision applies only to a Hugging Face id, and this model is a folder or a file");
  }
  if (!url || /^(data|blob):$/.test(url.protocol)) return undefined;
  if (stats ? !stats.isDirectory() : GGUF_NAME.test(url.pathname)) return undefined;
  if (!url.pathname.endsWith("/")) url.pathname += "/";
  return url;
}

/**
 * Lets `load` build a model from its files, with progress, cancellation and the cache. It cleans up after its own
 * errors, and is run again if the model changes on the server meanwhile.
 * @internal
 */
export async function withModelFiles<T extends { dispose(): void }>(
  op: string,
  model: Model,
  options: DownloadOptions,
  load: (files: ModelFiles) => Promise<T>,
): Promise<T> {
  const { cache = true, revision } = options;
  if (typeof cache !== "boolean") throw new TensorError("value", op, "cache must be true or false");
  if (revision !== undefined && (typeof revision !== "string" || /^\.{0,2}$|\p{Surrogate}/u.test(revision))) {
    throw new TensorError("value", op, "revision must be the name of a branch, a tag or a commit");
  }
  return Transfer.run(op, options, async (transfer) => {
    const picked = openPicked(model, transfer);
    const source = picked?.model ?? model;
    const folder = await folderOf(source, revision, transfer);
    // Fetched now, as it is needed in the middle of a GGUF file. A failure shows then.
    if (!folder) compileTextWasm(op, "tokenizer").catch(() => {});
    await transfer.wait(init());
    return withFiles<T>(folder ?? source, { cache, dispose: (result) => result.dispose() }, transfer, async (usual) => {
      const store = picked?.store ?? usual;
      const files = folder ? folderFiles(folder, store, transfer) : ggufFile(source, store, transfer);
      const loaded: Weights[] = [];
      const keep = (read: Weights) => {
        loaded.push(read);
        return read;
      };
      const weights: Readers["weights"] = (...options) => files.weights(...options).then(keep);
      const extraWeights = (path: string) => files.extraWeights(path).then(keep);
      try {
        const error = (code: ErrorCode, message: string) => new TensorError(code, op, message);
        const wait: ModelFiles["wait"] = (work) => transfer.wait(work);
        return await load({ ...files, weights, extraWeights, error, takeTurn: transfer.takeTurn, wait });
      } finally {
        for (const each of loaded) each.dispose();
      }
    });
  });
}

type Readers = Omit<ModelFiles, "error" | "takeTurn" | "wait">;

function folderFiles(folder: URL, store: Store, transfer: Transfer): Readers {
  type Parser<T> = (input: Input, key: unknown, transfer: Transfer) => Promise<T>;
  const read = async <T>(path: string, parse: Parser<T>, optional: boolean, isRecent = false) => {
    const url = beside(folder, path, transfer);
    const consume = (input: Input) => parse(input, path, transfer);
    return optional ? store.readOptional(url, consume, { isRecent }) : store.read(url, consume);
  };
  return {
    kind: "folder",
    json: (path) => read(path, readJson, false),
    optionalJson: (path) => read(path, readJson, true),
    optionalText: (path) => read(path, readText, true),
    recentJson: (path) => read(path, readJson, true, true),
    recentText: (path) => read(path, readText, true, true),
    metadata: () => Promise.reject(transfer.error("format", "a folder has no GGUF metadata")),
    extraWeights: (path) => read(path, readWeightsFile, false) as Promise<Weights>,
    async weights(convert, _, subfolder = "") {
      const [singlePath, indexPath] = [`${subfolder}model.safetensors`, `${subfolder}model.safetensors.index.json`];
      const readSingle = (input: Input) => {
        transfer.listLast([]);
        return readWeightsFile(input, singlePath, transfer, convert);
      };
      const url = beside(folder, singlePath, transfer);
      const single = await store.readOptional(url, readSingle);
      if (single) return single;
      const index = await read(indexPath, readJson, true);
      if (index === undefined)
        throw transfer.error("load", `${nameOf(folder)} has neither ${singlePath} nor ${indexPath}`);
      return readShards(shardsOf(index, beside(folder, indexPath, transfer), transfer), store, transfer, convert);
    },
  };
}

function ggufFile(source: unknown, store: Store, transfer: Transfer): Readers {
  const lacking = (path: string) =>
    Promise.reject(transfer.error("format", `a single file has no ${path}; pass the model's folder`));
  const sources = splitsOf(source, transfer);
  return {
    kind: "gguf",
    json: lacking,
    extraWeights: lacking,
    optionalJson: async () => undefined,
    optionalText: async () => undefined,
    recentJson: async () => undefined,
    recentText: async () => undefined,
    async metadata() {
      const read = (input: Input) => readGgufMetadata(input, source, transfer);
      return (await store.peek(sources[0], read)) ?? store.read(sources[0], read);
    },
    weights: (convert, onMetadata) => readSplits(sources, store, transfer, convert, onMetadata),
  };
}
