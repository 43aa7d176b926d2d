// Hugging Face's URLs, in which a commit can stand for a branch or a tag.
import { Backoff, dropBody, request } from "./http.js";

const COMMIT = /^[0-9a-f]{40}$/;
const HUB = "https://huggingface.co";

/** The hub, or the mirror that the environment names. */
export const hubEndpoint = (): string => globalThis.process?.env?.HF_ENDPOINT?.replace(/\/+$/, "") || HUB;

/** One revision of a model on the hub. */
export interface Revision {
  /** The commit that it stands for now, or `undefined` if the server does not say: a mirror may serve only files. */
  resolve(signal: AbortSignal): Promise<string | undefined>;
  /** Whether `url` is one of its files. */
  holds(url: URL): boolean;
  /** The URL of one of its files at a commit. */
  at(commit: string, url: URL): URL;
}

/** The revision that `url` lies in, if that is a model's on the hub. */
export function revisionOf(url: URL): Revision | undefined {
  const endpoint = [hubEndpoint(), HUB].find((each) => url.href.startsWith(`${each}/`));
  const match = endpoint && url.href.slice(endpoint.length).match(/^\/([\w.-]+\/[\w.-]+)\/resolve\/([^/?#]+)\//);
  if (!match) return undefined;
  const [path, model, revision] = match;
  const folder = endpoint + path;
  return {
    async resolve(signal) {
      if (COMMIT.test(revision)) return revision;
      try {
        // A file's X-Repo-Commit would save this request, but it comes on a redirect, which browsers do not show.
        const api = new URL(`${endpoint}/api/models/${model}/revision/${revision}?expand=sha`);
        const response = await request(api, { cache: "no-store" }, new Backoff(signal, 2));
        if (!response.ok) return void dropBody(response);
        const { sha } = await response.json();
        return typeof sha === "string" && COMMIT.test(sha) ? sha : undefined;
      } catch {
        return void signal.throwIfAborted();
      }
    },
    holds: (file) => file.href.startsWith(folder),
    at: (commit, file) => new URL(`${endpoint}/${model}/resolve/${commit}/${file.href.slice(folder.length)}`),
  };
}
