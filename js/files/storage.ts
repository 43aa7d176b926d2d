// Where the cache lies: the Cache API, or a folder.
import { builtin } from "../platform.js";
import { fileInput, type Input, responseInput } from "./source.js";

/** Entries of a few MB at most, by name. Any method may fail. An entry may be torn, so each has a checksum. */
export interface Storage {
  /**
   * The entry, perhaps with stray bytes after it. It may be read into `scratch`, as far as that reaches, which then
   * lives on as the result's buffer.
   */
  read(name: string, scratch?: ArrayBuffer): Promise<Uint8Array<ArrayBuffer> | undefined>;
  write(name: string, bytes: Uint8Array<ArrayBuffer>): Promise<void>;
  remove(name: string): Promise<void>;
  /** Format 1 has a whole file under each URL, or notes that the server lacked it. */
  openFormat1(url: URL, name: string): Promise<Input | "absent" | undefined>;
  removeFormat1(url: URL): Promise<void>;
  clear(): Promise<void>;
}

const CACHE_NAME = "tensorlet-models";

export async function hashOf(url: URL): Promise<string> {
  const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(url.href));
  return Array.from(new Uint8Array(digest), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** In Chromium, reading into memory that is used again takes half the time of `arrayBuffer()`. */
async function readInto(response: Response, scratch: ArrayBuffer | undefined): Promise<Uint8Array<ArrayBuffer>> {
  let reader: ReadableStreamBYOBReader | undefined;
  try {
    if (scratch) reader = response.body?.getReader({ mode: "byob" });
  } catch {
    // In some browsers a body is not a byte stream.
  }
  if (!reader || !scratch) return new Uint8Array(await response.arrayBuffer());
  let filled = 0;
  while (filled < scratch.byteLength) {
    // Each read moves the memory to a new ArrayBuffer.
    const { value }: { value?: Uint8Array<ArrayBuffer> } = await reader.read(new Uint8Array(scratch, filled));
    if (value) scratch = value.buffer;
    if (!value?.length) break;
    filled += value.length;
  }
  reader.cancel().catch(() => {});
  return new Uint8Array(scratch, 0, filled);
}

/** Chromium collects a response that only its own read waits for, and that read then never ends. */
const beingRead = new Set<Response>();

function browserStorage(cache: Cache): Storage {
  // The Cache API takes only http URLs as keys. This one is never requested.
  const keyOf = (name: string) => `https://tensorlet.invalid/${name}`;
  return {
    async read(name, scratch) {
      const response = await cache.match(keyOf(name));
      if (!response) return undefined;
      beingRead.add(response);
      return readInto(response, scratch).finally(() => beingRead.delete(response));
    },
    write: (name, bytes) => cache.put(keyOf(name), new Response(bytes)),
    remove: async (name) => void (await cache.delete(keyOf(name))),
    async openFormat1(url, name) {
      const response = await cache.match(url);
      return response && (response.ok ? responseInput(name, response) : "absent");
    },
    removeFormat1: async (url) => void (await cache.delete(url)),
    clear: async () => void (await caches.delete(CACHE_NAME)),
  };
}

const ENTRY_NAME = /^[0-9a-f]{64}(\.v2\.\w+|\.absent|\.[0-9a-f-]{36}\.part)?$/;
const ABANDONED_MILLISECONDS = 60 * 60 * 1000;

function folderStorage(): Storage | undefined {
  const [fs, os, path] = [builtin("node:fs/promises"), builtin("node:os"), builtin("node:path")];
  if (!fs || !os || !path) return undefined;
  const { TENSORLET_MODEL_CACHE, XDG_CACHE_HOME } = process.env;
  const folder = TENSORLET_MODEL_CACHE || path.join(XDG_CACHE_HOME || path.join(os.homedir(), ".cache"), CACHE_NAME);
  const pathOf = (name: string) => path.join(folder, name);
  const remove = (name: string) => fs.rm(pathOf(name), { force: true });
  // The user may have chosen a folder that holds other files too.
  const entries = async () => (await fs.readdir(folder).catch(() => [])).filter((name) => ENTRY_NAME.test(name));

  /** Format 1 wrote to temporary files, which a killed process left behind. */
  const removeAbandoned = async () => {
    for (const part of (await entries()).filter((name) => name.endsWith(".part"))) {
      if (Date.now() - (await fs.stat(pathOf(part))).mtimeMs > ABANDONED_MILLISECONDS) await remove(part);
    }
  };
  let tidied: Promise<void> | undefined;

  return {
    async read(name, scratch) {
      if (!scratch) return fs.readFile(pathOf(name));
      const handle = await fs.open(pathOf(name));
      const { bytesRead } = await handle.read(new Uint8Array(scratch)).finally(() => handle.close());
      return new Uint8Array(scratch, 0, bytesRead);
    },
    async write(name, bytes) {
      tidied ??= removeAbandoned().catch(() => {});
      await Promise.all([tidied, fs.mkdir(folder, { recursive: true })]);
      // The file is not truncated, so a process that is killed while it rewrites a piece leaves that piece intact.
      const handle = await fs.open(pathOf(name), fs.constants.O_WRONLY | fs.constants.O_CREAT);
      await handle.writeFile(bytes).finally(() => handle.close());
    },
    remove,
    async openFormat1(url, name) {
      const file = pathOf(await hashOf(url));
      const isAbsent = () => fs.stat(`${file}.absent`).catch(() => undefined);
      return (await fileInput(file, name)) ?? ((await isAbsent()) && "absent");
    },
    async removeFormat1(url) {
      const name = await hashOf(url);
      await Promise.all([remove(name), remove(`${name}.absent`)]);
    },
    async clear() {
      for (const name of await entries()) await remove(name);
    },
  };
}

/** Gives `undefined` where nothing can be stored, as on a page that is not served securely. */
export async function openStorage(): Promise<Storage | undefined> {
  try {
    return folderStorage() ?? browserStorage(await caches.open(CACHE_NAME));
  } catch {
    return undefined;
  }
}

/** Deletes every model file that the loaders have cached, so that the next load downloads them again. */
export async function clearModelCache(): Promise<void> {
  await (await openStorage())?.clear();
}
