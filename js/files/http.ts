// Requests that are tried again, and what their answers say of a file.

/** What tells one version of a file from another. */
export interface Version {
  etag?: string | undefined;
  modified?: string | undefined;
  size?: number | undefined;
}

/** Development servers answer an unknown path with the app's page, unless the request does not accept HTML. */
export const NOT_HTML = { accept: "application/json, text/plain, application/octet-stream" };

const PASSING_STATUSES = [408, 429, 500, 502, 503, 504];
const FIRST_WAIT_MILLISECONDS = 250;
const LONGEST_WAIT_MILLISECONDS = 60_000;

/** Content-Length counts the bytes on the wire, which are the file's only if the server did not compress it. */
export function contentLength({ headers }: Response): number | undefined {
  const length = headers.get("content-length") ?? "";
  return /^\d{1,15}$/.test(length) && !headers.has("content-encoding") ? Number(length) : undefined;
}

export function versionOf({ headers }: Response, size: number | undefined): Version {
  const modified = headers.get("last-modified") ?? undefined;
  // A file that changed in this very second can change again under the same date (RFC 9110, 8.8.2.2).
  const isSettled = modified !== headers.get("date");
  // Proxies mark a tag as weak when they compress, which they do not do to a range.
  return { etag: headers.get("etag")?.replace(/^W\//, ""), modified: isSettled ? modified : undefined, size };
}

export const hasValidator = ({ etag, modified }: Version): boolean => Boolean(etag || modified);

/** Whether both are the same version. False also if that cannot be determined. */
export function isSameVersion(known: Version, seen: Version): boolean {
  if (known.etag && seen.etag) return known.etag === seen.etag;
  const sizesDiffer = known.size !== undefined && seen.size !== undefined && known.size !== seen.size;
  return Boolean(known.modified) && known.modified === seen.modified && !sizesDiffer;
}

export const mayPass = (response: Response): boolean => PASSING_STATUSES.includes(response.status);

export function dropBody(response: Response | undefined): void {
  response?.body?.cancel().catch(() => {});
}

/** The milliseconds that the server asks for, by Retry-After or by Hugging Face's `RateLimit: "api";r=0;t=55`. */
function askedWait({ headers }: Response): number | undefined {
  const after = headers.get("retry-after") ?? headers.get("ratelimit")?.match(/;\s*r=0\s*;\s*t=(\d+)/)?.[1] ?? "";
  const now = Date.parse(headers.get("date") ?? "") || Date.now();
  const wait = /^\d+$/.test(after) ? 1000 * Number(after) : Date.parse(after) - now;
  return Number.isNaN(wait) ? undefined : Math.max(wait, 0);
}

/** The error for an answer that is not the file. */
export function refusal(response: Response): Error {
  dropBody(response);
  const wait = askedWait(response);
  let message = `the server answered ${response.status} ${response.statusText}`.trimEnd();
  // Hugging Face answers 401 for a model that does not exist, too.
  if (response.status === 401) message += "; check the name, and that the file needs no login";
  else if (wait) message += `; it asks to try again in ${Math.ceil(wait / 1000)} s`;
  return new Error(message);
}

/** Spaces out the retries of one request, and counts them. */
export class Backoff {
  readonly signal: AbortSignal;
  readonly #retries: number;
  #failures = 0;

  constructor(signal: AbortSignal, retries = 4) {
    this.signal = signal;
    this.#retries = retries;
  }

  reset(): void {
    this.#failures = 0;
  }

  /** Waits after a broken connection or a `response`. Gives false, at once, if another try is not worth making. */
  async wait(response?: Response): Promise<boolean> {
    const { signal } = this;
    signal.throwIfAborted();
    if (this.#failures >= this.#retries || (response && !mayPass(response))) return false;
    // The random part keeps clients that failed together from returning together.
    const usual = FIRST_WAIT_MILLISECONDS * 2 ** this.#failures++ * (1 + Math.random() / 4);
    const wait = (response && askedWait(response)) ?? usual;
    if (wait > LONGEST_WAIT_MILLISECONDS) return false;
    if (response) dropBody(response);
    await new Promise<void>((resolve) => {
      const end = () => {
        clearTimeout(timer);
        signal.removeEventListener("abort", end);
        resolve();
      };
      const timer = setTimeout(end, wait);
      signal.addEventListener("abort", end);
    });
    signal.throwIfAborted();
    return true;
  }
}

/** `fetch`, retried as long as the failure may be temporary. */
export async function request(url: URL, init: RequestInit, backoff: Backoff): Promise<Response> {
  for (;;) {
    try {
      const response = await fetch(url, { ...init, signal: backoff.signal });
      if (!(await backoff.wait(response))) return response;
    } catch (error) {
      if (!(await backoff.wait())) throw error;
    }
  }
}

/**
 * Whether the server still has this version of a file or, with none, still lacks the file. It compares the answer's
 * headers, as a conditional request to another origin would need a preflight that many servers refuse.
 */
export async function isUnchanged(url: URL, version: Version | undefined, backoff: Backoff): Promise<boolean> {
  const init: RequestInit = { cache: "no-store", headers: version ? {} : NOT_HTML };
  function agrees(response: Response): boolean {
    if (version) return response.ok && isSameVersion(version, versionOf(response, contentLength(response)));
    // A network's login page is not the missing file.
    return response.status === 404 || (response.ok && /^text\/html/i.test(response.headers.get("content-type") ?? ""));
  }
  const head = await fetch(url, { ...init, method: "HEAD", signal: backoff.signal }).catch(() => undefined);
  if (head && agrees(head)) return true;
  if (head) await backoff.wait(head);
  // A signed URL refuses HEAD, and some servers describe a file differently to it.
  const response = await request(url, init, backoff);
  if (!response.ok && response.status !== 404) throw refusal(response);
  dropBody(response);
  return agrees(response);
}
