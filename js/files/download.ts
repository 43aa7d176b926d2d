// Reads a file over HTTP, resuming with a range request when the connection breaks.

import {
  Backoff,
  contentLength,
  dropBody,
  hasValidator,
  isSameVersion,
  mayPass,
  NOT_HTML,
  refusal,
  request,
  type Version,
  versionOf,
} from "./http.js";
import type { Input } from "./source.js";

/** What has been read cannot be continued, because the server's files are, or may be, other ones by now. */
export class StaleError extends Error {}

export interface Download extends Input {
  version: Version;
}

export interface FetchOptions {
  signal: AbortSignal;
  /** The browser's HTTP cache. */
  cache?: RequestCache | undefined;
  /** The file may well not exist. */
  optional?: boolean | undefined;
  /** The URL names a commit, so its contents cannot change. */
  pinned?: boolean | undefined;
  /** How often a failed request is made again. */
  retries?: number | undefined;
  /** Continues a file, of which `bytes` of this version have been read. */
  resume?: { bytes: number; version: Version } | undefined;
}

/** Where an answer's body starts in the file, and the file's size. Another origin may hide its Content-Range. */
function rangeOf(response: Response, asked: number): { start: number; size: number | undefined } {
  const length = contentLength(response);
  if (response.status !== 206) return { start: 0, size: length };
  const range = response.headers.get("content-range")?.match(/^bytes (\d+)-\d+\/(\d+)?/);
  if (range) return { start: Number(range[1]), size: range[2] ? Number(range[2]) : undefined };
  return { start: asked, size: length === undefined ? undefined : asked + length };
}

/** Asks for `range`, or for the whole file if there is none or that fails: some servers refuse ranges, or garble them. */
async function requestAgain(url: URL, range: string | undefined, backoff: Backoff): Promise<Response> {
  let response: Response | undefined;
  if (range) response = await request(url, { cache: "no-store", headers: { range } }, backoff).catch(() => undefined);
  if (response && mayPass(response)) throw refusal(response);
  // A range of compressed bytes cannot be unpacked.
  if (response?.ok && !(response.status === 206 && response.headers.has("content-encoding"))) return response;
  dropBody(response);
  response = await request(url, { cache: "no-store" }, backoff);
  if (!response.ok && response.status !== 404) throw refusal(response);
  return response;
}

/** Reads a URL, and takes it up again with a range wherever the connection breaks. Gives `undefined` for a 404. */
export async function download(url: URL, name: string, options: FetchOptions): Promise<Download | undefined> {
  const { signal, cache = "default", optional, pinned, resume } = options;
  const backoff = new Backoff(signal, options.retries);
  let reader: ReadableStreamDefaultReader<Uint8Array> | undefined;
  /**
   * The bytes returned so far, and the connection's position in the file. That lags behind if the server ignores
   * ranges.
   */
  let position = resume?.bytes ?? 0;
  let received = 0;
  /** The file's size, while a range is read. A server may send less than the range that was asked for. */
  let rangedSize: number | undefined;
  let version: Version;
  let exact = false;
  let closed = false;

  async function reconnect(ranged: boolean): Promise<void> {
    const response = await requestAgain(url, ranged ? `bytes=${position}-` : undefined, backoff);
    const { start, size } = rangeOf(response, position);
    const continues = response.ok && start <= position && (pinned || isSameVersion(version, versionOf(response, size)));
    if (!continues || closed) {
      dropBody(response);
      throw new StaleError("the file changed on the server");
    }
    reader = response.body?.getReader();
    received = start;
    rangedSize = response.status === 206 ? size : undefined;
  }

  /** The connection's next bytes that are new. */
  async function next(): Promise<Uint8Array | undefined> {
    for (;;) {
      const bytes = (await reader?.read())?.value;
      if (!bytes) break;
      received += bytes.length;
      if (received > position) return bytes.subarray(bytes.length - (received - position));
    }
    if (received < (rangedSize ?? position)) throw new Error("the answer ended early");
    return undefined;
  }

  async function read(): Promise<Uint8Array | undefined> {
    for (let ranged = true; ; ) {
      try {
        const bytes = await next();
        position += bytes?.length ?? 0;
        backoff.reset();
        return bytes;
      } catch (error) {
        if (closed || !ranged) throw error;
        if (position === version.size) return undefined;
        if (!pinned && !hasValidator(version)) throw new StaleError("the connection broke", { cause: error });
        // The last try is for the whole file.
        ranged = await backoff.wait();
        await reconnect(ranged);
      }
    }
  }

  function close(): void {
    closed = true;
    reader?.cancel().catch(() => {});
  }

  if (resume) {
    version = resume.version;
    if (position === version.size) received = position;
    else await reconnect(true);
  } else {
    const response = await request(url, { cache, headers: optional ? NOT_HTML : {} }, backoff);
    if (response.status === 404) return void dropBody(response);
    if (!response.ok) throw refusal(response);
    version = versionOf(response, contentLength(response));
    // Browsers hide another origin's Content-Encoding, so there Content-Length may be the compressed size.
    exact = response.type === "basic";
    reader = response.body?.getReader();
  }
  return { name, size: version.size, exact, version, read, close };
}

/** The `length` bytes from `start` on, or fewer if the server does not give them as a range. */
export async function downloadRange(
  url: URL,
  start: number,
  length: number,
  signal: AbortSignal,
): Promise<Uint8Array<ArrayBuffer>> {
  const backoff = new Backoff(signal);
  for (;;) {
    const response = await requestAgain(url, `bytes=${start}-${start + length - 1}`, backoff);
    if (!response.ok || contentLength(response) !== length) {
      dropBody(response);
      return new Uint8Array();
    }
    try {
      return new Uint8Array(await response.arrayBuffer());
    } catch (error) {
      if (!(await backoff.wait())) throw error;
    }
  }
}
