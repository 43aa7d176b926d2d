// Starts one of the package's workers, in browsers and outside them.
import { locate } from "../init/locate.js";
import { builtin } from "../platform.js";

/** One of the package's worker scripts. Bundlers follow only a URL that is spelled out, hence the two functions. @internal */
export interface Script {
  /** Its place in the package. */
  path: string;
  url(): URL;
  start(): Worker;
}

/** @internal */
export interface Thread {
  post(message: unknown, transfer?: ArrayBuffer[]): void;
  /** Whether the worker keeps a Node process running. */
  keepAlive(keeps: boolean): void;
  terminate(): Promise<unknown>;
}

/** @internal */
export interface Listener {
  onMessage(message: never): void;
  onFailure(reason: string): void;
}

const UNREADABLE = "a message from it could not be read";

/** A worker's script must be on the page's origin. One on a CDN is therefore imported by a script of one line. */
function startAt(url: string): Worker {
  if (!isForeign(url)) return new Worker(url, { type: "module", name: "tensorlet" });
  const importer = URL.createObjectURL(new Blob([`import ${JSON.stringify(url)};`], { type: "text/javascript" }));
  const worker = new Worker(importer, { type: "module", name: "tensorlet" });
  for (const type of ["message", "error"])
    worker.addEventListener(type, () => URL.revokeObjectURL(importer), { once: true });
  return worker;
}

/** Next.js gives a path for a URL. */
const isForeign = (href: string) => /^https?:/.test(href) && new URL(href).origin !== location.origin;

function startInBrowser(script: Script | URL): Worker {
  if (typeof Worker === "undefined") throw new Error("workers cannot be started from here");
  if (script instanceof URL) return startAt(script.href);
  const url = String(locate(script.path, script.url));
  const isMoved = url !== script.url().href;
  return isMoved || isForeign(url) ? startAt(url) : script.start();
}

/** @internal */
export function spawn(script: Script | URL, { onMessage, onFailure }: Listener): Thread {
  const threads = builtin("node:worker_threads");
  if (threads) {
    // Flags such as --input-type or --import are meant for the main script, and would break or slow this one.
    const worker = new threads.Worker(script instanceof URL ? script : locate(script.path, script.url), {
      execArgv: [],
    });
    worker.on("message", (message) => onMessage(message as never));
    worker.on("messageerror", () => onFailure(UNREADABLE));
    worker.on("error", (error) => onFailure(error?.message ?? String(error)));
    worker.on("exit", (code) => onFailure(`it exited with code ${code}`));
    return {
      post: (message, transfer) => worker.postMessage(message, transfer),
      keepAlive: (keeps) => (keeps ? worker.ref() : worker.unref()),
      terminate: () => worker.terminate(),
    };
  }
  const worker = startInBrowser(script);
  worker.onmessage = (event) => onMessage(event.data as never);
  worker.onmessageerror = () => onFailure(UNREADABLE);
  worker.onerror = (event) => {
    event.preventDefault();
    onFailure(event.message || "its script could not be loaded");
  };
  return {
    post: (message, transfer) => worker.postMessage(message, { transfer }),
    keepAlive() {},
    terminate: async () => worker.terminate(),
  };
}
