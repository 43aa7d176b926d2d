// A static file server on localhost, for the demo, the tests and the benchmarks.
import { once } from "node:events";
import { createReadStream, statSync } from "node:fs";
import { createServer } from "node:http";
import { extname, join, resolve, sep } from "node:path";
import { pipeline } from "node:stream";

const TYPES = {
  ".css": "text/css; charset=utf-8",
  ".html": "text/html; charset=utf-8",
  ".jpg": "image/jpeg",
  ".js": "text/javascript; charset=utf-8",
  ".json": "application/json",
  ".mjs": "text/javascript; charset=utf-8",
  ".png": "image/png",
  ".svg": "image/svg+xml",
  ".txt": "text/plain; charset=utf-8",
  ".wasm": "application/wasm",
};

/** The headers that give a page shared memory, and so threads. */
export const ISOLATION = {
  "cross-origin-opener-policy": "same-origin",
  "cross-origin-embedder-policy": "require-corp",
};

/** The file that a URL's path names under the longest matching mount, unless it climbs out of that folder. */
function locate(mounts, path) {
  const [prefix] = Object.keys(mounts)
    .filter((candidate) => path.startsWith(candidate))
    .sort((a, b) => b.length - a.length);
  if (!prefix) return undefined;
  const folder = resolve(mounts[prefix]);
  const file = join(folder, path.slice(prefix.length), path.endsWith("/") ? "index.html" : "");
  return file.startsWith(folder + sep) ? file : undefined;
}

function sendFile(mounts, pathname, response) {
  const file = locate(mounts, decodeURIComponent(pathname));
  const stats = file && statSync(file, { throwIfNoEntry: false });
  if (!stats?.isFile()) return response.writeHead(404, { "content-type": TYPES[".txt"] }).end("Not found");
  const type = TYPES[extname(file)] ?? "application/octet-stream";
  response.writeHead(200, { "content-type": type, "content-length": stats.size, "cache-control": "no-cache" });
  pipeline(createReadStream(file), response, () => {});
}

/**
 * Serves a folder, or several (`{ "/pkg/": folder }`). `/blank.html` is an empty page.
 *
 * `routes` maps a path to its text or to a `(request, response)` handler, and may be changed while serving.
 * `isolated` adds the headers that threads need. Gives `{ url, requests, close }`, where `url` has no final slash and
 * `requests` lists the paths asked for.
 */
export async function serve(folders, { routes = {}, isolated = false, headers = {}, port = 0 } = {}) {
  const mounts = typeof folders === "string" ? { "/": folders } : folders;
  const builtIn = { "/blank.html": '<!doctype html><meta charset="utf-8"><title>Blank</title>' };
  const requests = [];
  const server = createServer(async (request, response) => {
    try {
      const { pathname } = new URL(request.url, "http://localhost");
      requests.push(pathname);
      response.setHeaders(new Map(Object.entries({ ...(isolated && ISOLATION), ...headers })));
      const route = routes[pathname] ?? builtIn[pathname];
      if (typeof route === "function") await route(request, response);
      else if (route === undefined) sendFile(mounts, pathname, response);
      else response.writeHead(200, { "content-type": TYPES[extname(pathname)] ?? TYPES[".html"] }).end(route);
    } catch {
      if (!response.headersSent) response.writeHead(400);
      response.end();
    }
  });
  await once(server.listen(port, "127.0.0.1"), "listening");
  return {
    url: `http://localhost:${server.address().port}`,
    requests,
    async close() {
      server.close().closeAllConnections();
      await once(server, "close");
    },
  };
}
