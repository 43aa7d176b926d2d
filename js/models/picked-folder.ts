// A model as the files of a folder that the user picked or dropped.
import { kindOf, nameOf, open } from "../files/source.js";
import { type Consumer, consuming, type Store } from "../files/store.js";
import type { Transfer } from "../files/transfer.js";

/** The files of a folder: those of `<input type="file" webkitdirectory>`, or any by their paths. */
export type PickedFolder = readonly File[] | FileList | ReadonlyMap<string, Blob>;

const isBlob = (value: unknown): value is Blob => /^(Blob|File)$/.test(kindOf(value));

function entriesOf(model: unknown): [unknown, unknown][] | undefined {
  const kind = kindOf(model);
  if (kind === "Map") return [...(model as Map<unknown, unknown>)];
  if (kind !== "Array" && kind !== "FileList") return undefined;
  const entries: [unknown, unknown][] = [];
  for (const file of model as Iterable<File | undefined>) {
    entries.push([file?.webkitRelativePath || file?.name, file]);
    // A sparse list may be endless.
    if (!isBlob(file)) break;
  }
  return entries;
}

/** The files by their paths, or `undefined` if `model` is no list of files. @internal */
export function pickedFiles(model: unknown, transfer: Transfer): Map<string, Blob> | undefined {
  let entries: ReturnType<typeof entriesOf>;
  try {
    entries = entriesOf(model);
  } catch (cause) {
    throw transfer.error("value", "the list of files cannot be read", cause);
  }
  if (!entries) return undefined;
  if (entries.length === 0) throw transfer.error("value", "the list of files is empty; pick the model's folder");
  const files = new Map<string, Blob>();
  for (const [path, file] of entries) {
    if (typeof path !== "string" || !isBlob(file)) {
      throw transfer.error("value", "a picked folder is a list of Files, or a Map from paths to Blobs");
    }
    if (files.has(path)) {
      const advice = "pick the folder itself, or pass a Map from paths to files";
      throw transfer.error("value", `two of the files are named ${JSON.stringify(path)}; ${advice}`);
    }
    files.set(path, file);
  }
  return files;
}

const urlOf = (path: string) =>
  new URL(
    `picked:/${path
      .replace(/\p{Surrogate}/gu, "\ufffd")
      .split("/")
      .filter(Boolean)
      .map(encodeURIComponent)
      .join("/")}`,
  );

const depthOf = (url: URL) => url.pathname.split("/").length;

/** Of a GGUF model in several files, only the first stands for it. */
const isGguf = (url: URL) => /\.gguf$/i.test(url.pathname) && !/-(?!00001)\d{5}-of-\d{5}\.gguf$/i.test(url.pathname);
const isSettings = (url: URL) => /\/(config|modules|tokenizer|tokenizer_config)\.json$/.test(url.pathname);

/** The folder with the outermost settings, or the one GGUF file if there are no other weights. */
function findModel(urls: URL[], transfer: Transfer): URL {
  const settings = urls.filter(isSettings);
  const depth = settings.reduce((least, url) => Math.min(least, depthOf(url)), Number.POSITIVE_INFINITY);
  const folders = new Set(settings.filter((url) => depthOf(url) === depth).map((url) => new URL(".", url).href));
  const ggufs = urls.filter(isGguf).map(({ href }) => href);
  const isGgufModel = ggufs.length > 0 && !urls.some(({ pathname }) => pathname.endsWith(".safetensors"));
  const found = isGgufModel ? ggufs : [...folders];
  if (found.length === 1) return new URL(found[0]);
  if (found.length === 0)
    throw transfer.error("load", "the files hold no model: none is a config.json or a .gguf file");
  const names = found.slice(0, 5).map((href) => decodeURIComponent(new URL(href).pathname.slice(1)));
  throw transfer.error("value", `the files hold ${found.length} models, such as ${names.join(", ")}; pick one`);
}

/**
 * Serves picked files under made-up URLs, so that they are found beside each other as on a server. Gives the URL of the
 * model's folder or GGUF file, or `undefined` if `model` is no list of files.
 * @internal
 */
export function openPicked(model: unknown, transfer: Transfer): { model: URL; store: Store } | undefined {
  const files = pickedFiles(model, transfer);
  if (!files) return undefined;
  const blobs = new Map([...files].map(([path, blob]) => [urlOf(path).href, blob]));
  const readOptional = async <T>(url: unknown, consume: Consumer<T>) => {
    const blob = blobs.get(String(url));
    return blob && consuming({ ...(await open(blob, transfer)), name: nameOf(new URL(String(url))) }, consume);
  };
  const read = async <T>(url: unknown, consume: Consumer<T>) => {
    if (!blobs.has(String(url))) throw transfer.error("load", `cannot read ${url}: it is not among the picked files`);
    return readOptional(url, consume) as Promise<T>;
  };
  const store: Store = { sizeOf: async (url) => blobs.get(String(url))?.size, read, readOptional, peek: read };
  const urls = [...blobs.keys()].map((href) => new URL(href));
  return { model: findModel(urls, transfer), store };
}
