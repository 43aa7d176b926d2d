// Turns each kind of source that a caller may give into an `Input`, which is read in chunks from start to end.

import { builtin } from "../platform.js";
import { download } from "./download.js";
import { contentLength, refusal } from "./http.js";
import type { Transfer } from "./transfer.js";

/** Where a file comes from. A string is a URL or, outside browsers, a path. */
export type Source =
  | string
  | URL
  | Response
  | PromiseLike<Response>
  | Blob
  | ReadableStream<Uint8Array>
  | ArrayBufferLike
  | ArrayBufferView;

/** A file being read from start to end. */
export interface Input {
  /** How messages name the file. */
  name: string;
  size: number | undefined;
  /** Whether `size` is certain, and not merely good enough for a progress bar. */
  exact: boolean;
  /** The next bytes, valid until the next call, or `undefined` at the end. */
  read(): Promise<Uint8Array | undefined>;
  close(): void;
}

/** Small enough to stay in the processor's cache on its way into wasm memory. */
export const CHUNK_BYTES = 1 << 20;

export const NOT_FOUND = "the server answered 404 Not Found";

/** The kind of a built-in object, also one from another realm. */
export function kindOf(value: unknown): string {
  try {
    return Object.prototype.toString.call(value).slice(8, -1);
  } catch {
    return "an unreadable object";
  }
}

/** The URL of a source that has one; a path gives a `file:` URL. */
export function locate(source: unknown, transfer: Transfer): URL | undefined {
  if (typeof source !== "string" && kindOf(source) !== "URL") return undefined;
  const text = String(source);
  const urls = builtin("node:url");
  if (urls && typeof source === "string" && !/^(https?|file|data|blob):/i.test(text)) return urls.pathToFileURL(text);
  try {
    // Nothing is relative to the URL of a worker that was started from a blob.
    const own = globalThis.location?.protocol === "blob:" ? location.origin : globalThis.location?.href;
    return new URL(text, globalThis.document?.baseURI ?? own);
  } catch (error) {
    throw transfer.error("value", `${JSON.stringify(text.slice(0, 200))} is not a URL`, error);
  }
}

export const isHttp = (url: URL | undefined): url is URL & { protocol: "http:" | "https:" } =>
  url?.protocol === "http:" || url?.protocol === "https:";

/** Whether a source can be read more than once. */
export const isRepeatable = (source: unknown): boolean =>
  !["Response", "Promise", "ReadableStream"].includes(kindOf(source));

/** The URL of the file at `path` in the folder of `url`. The path comes from a file, so it may not lead outside. */
export function beside(url: URL, path: string, transfer: Transfer): URL {
  const parts = path.split("/");
  if (parts.some((part) => /^\.{0,2}$|[\\\p{Surrogate}]/u.test(part))) {
    throw transfer.error("format", `${JSON.stringify(path)} is not a file inside the folder of ${nameOf(url)}`);
  }
  return new URL(parts.map(encodeURIComponent).join("/") + url.search, url);
}

/** Leaves out the query and the credentials, which may be secret. */
export function nameOf(url: URL): string {
  if (url.protocol === "data:") return "the data: URL";
  return url.host ? url.origin + url.pathname : url.href;
}

export function streamInput(
  name: string,
  stream: ReadableStream<Uint8Array>,
  size: number | undefined,
  exact: boolean,
): Input {
  const reader = stream.getReader();
  return {
    name,
    size,
    exact,
    async read() {
      const { done, value } = await reader.read();
      if (!done && kindOf(value) !== "Uint8Array") throw new TypeError("the stream must give Uint8Arrays");
      return value;
    },
    close: () => void reader.cancel().catch(() => {}),
  };
}

function bytesInput(name: string, bytes: Uint8Array): Input {
  const chunks = [bytes];
  return { name, size: bytes.length, exact: true, read: async () => chunks.pop(), close() {} };
}

export function responseInput(name: string, response: Response): Input {
  if (!response.ok) throw refusal(response);
  if (response.bodyUsed) throw new Error("its body has been read already");
  if (!response.body) return bytesInput(name, new Uint8Array());
  // Another origin's Content-Encoding is hidden, and the headers of a Response made by hand may be anything.
  return streamInput(name, response.body, contentLength(response), response.type === "basic");
}

/** Gives `undefined` if there is no such file. */
export async function fileInput(path: URL | string, name: string): Promise<Input | undefined> {
  const fs = builtin("node:fs/promises");
  if (!fs) throw new Error("files cannot be opened by path here; pass a File or an http URL");
  const handle = await fs.open(path).catch((error: { code?: string }) => {
    if (error.code !== "ENOENT") throw error;
  });
  if (!handle) return undefined;
  const close = () => void handle.close().catch(() => {});
  const stats = await handle.stat().catch(() => undefined);
  const size = stats?.isFile() ? stats.size : undefined;
  const buffer = new Uint8Array(Math.min(size || CHUNK_BYTES, CHUNK_BYTES));
  const read = async () => {
    const { bytesRead } = await handle.read(buffer, 0, buffer.length, null);
    return bytesRead ? buffer.subarray(0, bytesRead) : undefined;
  };
  return { name, size, exact: size !== undefined, read, close };
}

/** Runs `open`, and closes what it gives if the load has ended in the meantime. */
export function opening<T extends Input | string | undefined>(
  name: string,
  transfer: Transfer,
  open: () => Promise<T>,
): Promise<T> {
  return transfer.input(`cannot read ${name}`, async () => {
    const input = await open();
    if (transfer.signal.aborted && typeof input === "object") input.close();
    return input;
  });
}

/** Opens a URL. If it is `optional`, a file that does not exist gives `undefined`. */
export function openUrl(url: URL, transfer: Transfer, optional = false): Promise<Input | undefined> {
  const name = nameOf(url);
  return opening(name, transfer, async () => {
    if (url.protocol === "file:") {
      const input = await fileInput(url, name);
      if (!input && !optional) throw new Error("there is no such file");
      return input;
    }
    if (!isHttp(url)) return responseInput(name, await fetch(url, { signal: transfer.signal }));
    const input = await download(url, name, { signal: transfer.signal, optional });
    if (!input && !optional) throw new Error(NOT_FOUND);
    return input;
  });
}

export async function open(source: unknown, transfer: Transfer): Promise<Input> {
  if (kindOf(source) === "Promise") source = await transfer.input("cannot read the response", () => source);
  const url = locate(source, transfer);
  if (url) return openUrl(url, transfer) as Promise<Input>;
  const kind = ArrayBuffer.isView(source) ? "view" : kindOf(source);
  const named = (name: string, input: (name: string) => Input) => opening(name, transfer, async () => input(name));
  switch (kind) {
    case "Response": {
      const response = source as Response;
      return named(response.url ? nameOf(new URL(response.url)) : "the response", (name) =>
        responseInput(name, response),
      );
    }
    case "Blob":
    case "File": {
      const blob = source as File;
      return named(blob.name || "the blob", (name) => streamInput(name, blob.stream(), blob.size, true));
    }
    case "ReadableStream":
      return named("the stream", (name) => streamInput(name, source as ReadableStream, undefined, false));
    case "ArrayBuffer":
    case "SharedArrayBuffer":
      return named("the buffer", (name) => bytesInput(name, new Uint8Array(source as ArrayBuffer)));
    case "view": {
      const view = source as ArrayBufferView;
      return named("the buffer", (name) =>
        bytesInput(name, new Uint8Array(view.buffer, view.byteOffset, view.byteLength)),
      );
    }
    default:
      throw transfer.error("value", `a source is a URL, a path, a Response, a Blob, a stream or bytes; got ${kind}`);
  }
}

/** The size of a source, if it can be had without reading it. */
export async function sizeOf(source: unknown, transfer: Transfer): Promise<number | undefined> {
  const url = locate(source, transfer);
  try {
    if (url?.protocol === "file:") return (await builtin("node:fs/promises")?.stat(url))?.size;
    const response = url ? await fetch(url, { method: "HEAD", signal: transfer.signal }) : (source as Response);
    if (kindOf(response) === "Response") return response.ok ? contentLength(response) : undefined;
    const size: unknown = (source as Blob).size ?? (source as ArrayBuffer).byteLength;
    return typeof size === "number" ? size : undefined;
  } catch {
    // Reading the file will say what is wrong.
    return undefined;
  }
}

/** The bytes of `input` in pieces of at most `CHUNK_BYTES`, with progress counted under `key` if there is one. */
export async function* chunksOf(input: Input, key: unknown, transfer: Transfer): AsyncGenerator<Uint8Array, undefined> {
  let loaded = 0;
  for (;;) {
    const bytes = await transfer.input(`reading ${input.name} failed after ${loaded} bytes`, input.read);
    if (!bytes) break;
    await transfer.takeTurn();
    for (let start = 0; start < bytes.length; start += CHUNK_BYTES) {
      const chunk = bytes.subarray(start, start + CHUNK_BYTES);
      loaded += chunk.length;
      yield chunk;
      if (key !== undefined) transfer.advance(key, loaded, input.size);
      await transfer.takeTurn();
    }
  }
  if (key !== undefined && loaded !== input.size) transfer.advance(key, loaded, loaded);
  transfer.signal.throwIfAborted();
}
