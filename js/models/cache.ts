import { fileInput, type Input, responseInput } from "../files/source.js";
import { builtin } from "../platform.js";

/** A file on its way into the cache. Nobody can read it before `commit`. */
export interface Draft {
  write(bytes: Uint8Array): Promise<void>;
  commit(): Promise<void>;
  discard(): Promise<void>;
}

/** Downloaded files by URL. Any method may fail, and callers carry on without the cache. */
export interface FileCache {
  /** The file, "absent" if the server is known not to have it, or `undefined` if the cache knows nothing of it. */
  open(url: URL, name: string): Promise<Input | "absent" | undefined>;
  draft(url: URL, size: number | undefined): Promise<Draft>;
  markAbsent(url: URL): Promise<void>;
  clear(): Promise<void>;
}

const CACHE_NAME = "tensorlet-models";

function browserCache(cache: Cache): FileCache {
  return {
    async open(url, name) {
      const response = await cache.match(url);
      return response && (response.ok ? responseInput(name, response) : "absent");
    },
    async draft(url, size) {
      const { readable, writable } = new TransformStream<Uint8Array, Uint8Array>();
      const writer = writable.getWriter();
      // `put` stores nothing until its body has ended without an error.
      const stored = cache.put(url, new Response(readable, { headers: size ? { "content-length": `${size}` } : {} }));
      // A `put` that has failed reads no more, which would leave a write waiting for ever.
      const orFailure = (step: Promise<void>) => Promise.race([step, stored]);
      stored.catch(() => {});
      return {
        write: (bytes) => orFailure(writer.write(bytes)),
        commit: () => orFailure(writer.close()).then(() => stored),
        discard: async () => void writer.abort().catch(() => {}),
      };
    },
    markAbsent: (url) => cache.put(url, new Response(null, { status: 404 })),
    clear: async () => void (await caches.delete(CACHE_NAME)),
  };
}

const ENTRY_NAME = /^[0-9a-f]{64}(\.absent|\.[0-9a-f-]{36}\.part)?$/;
const ABANDONED_MILLISECONDS = 24 * 60 * 60 * 1000;

function folderCache(): FileCache | undefined {
  const [fs, crypto] = [builtin("node:fs/promises"), builtin("node:crypto")];
  const [os, path] = [builtin("node:os"), builtin("node:path")];
  if (!fs || !crypto || !os || !path) return undefined;
  const { TENSORLET_MODEL_CACHE, XDG_CACHE_HOME } = process.env;
  const folder = TENSORLET_MODEL_CACHE || path.join(XDG_CACHE_HOME || path.join(os.homedir(), ".cache"), CACHE_NAME);
  const pathOf = (url: URL) => path.join(folder, crypto.createHash("sha256").update(url.href).digest("hex"));
  // The user may have chosen a folder that holds other files too.
  const entries = async () =>
    (await fs.readdir(folder).catch(() => []))
      .filter((name) => ENTRY_NAME.test(name))
      .map((name) => path.join(folder, name));

  /** Removes what killed processes left half written. */
  const removeAbandoned = async () => {
    for (const part of (await entries()).filter((entry) => entry.endsWith(".part"))) {
      if (Date.now() - (await fs.stat(part)).mtimeMs > ABANDONED_MILLISECONDS) await fs.rm(part);
    }
  };

  return {
    async open(url, name) {
      const input = await fileInput(pathOf(url), name);
      return (
        input ??
        fs.stat(`${pathOf(url)}.absent`).then(
          () => "absent" as const,
          () => undefined,
        )
      );
    },
    async draft(url) {
      await fs.mkdir(folder, { recursive: true });
      await removeAbandoned().catch(() => {});
      const part = `${pathOf(url)}.${crypto.randomUUID()}.part`;
      const handle = await fs.open(part, "wx");
      return {
        // Unlike `write`, this fails when the disk takes only some of the bytes.
        write: (bytes) => handle.appendFile(bytes),
        async commit() {
          await handle.datasync();
          await handle.close();
          await fs.rename(part, pathOf(url));
        },
        discard: () => handle.close().finally(() => fs.rm(part, { force: true })),
      };
    },
    async markAbsent(url) {
      await fs.mkdir(folder, { recursive: true });
      await fs.writeFile(`${pathOf(url)}.absent`, "");
    },
    async clear() {
      for (const entry of await entries()) await fs.rm(entry, { force: true });
    },
  };
}

/** Gives `undefined` where nothing can be stored, as on a page that is not served securely. */
export async function openCache(): Promise<FileCache | undefined> {
  try {
    return folderCache() ?? browserCache(await caches.open(CACHE_NAME));
  } catch {
    return undefined;
  }
}

/** Deletes every model file that the loaders have cached, so that the next load downloads them again. */
export async function clearModelCache(): Promise<void> {
  await (await openCache())?.clear();
}
