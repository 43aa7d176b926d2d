// A server of one model, for other origins: as a folder of files, and as Hugging Face serves it.
import { createHash } from "node:crypto";
import { gzipSync } from "node:zlib";
import { serve } from "./server.mjs";
import { floatFile } from "./weight-files.mjs";

const hashOf = (bytes) => createHash("sha1").update(bytes).digest("hex");

/** The files of a model, and its `total`, which no mix of two versions has. A `large` one has a shard of 18 MB. */
export function modelOf(version, { large = false } = {}) {
  const values = Float32Array.from({ length: large ? 4_500_000 : 50_000 }, (_, i) => (i % 1021) + version);
  const files = {
    "config.json": JSON.stringify({ size: 7, add: version / 16 }),
    "model.safetensors.index.json": JSON.stringify({ weight_map: { a: "1.safetensors", b: "2.safetensors" } }),
    "1.safetensors": floatFile("a", [1000 * version]),
    "2.safetensors": floatFile("b", values),
  };
  const weights = values.reduce((a, b) => a + b, 1000 * version);
  return { files, weights, total: weights + version / 16 };
}

/**
 * Gives the host, whose fields may be changed while it serves:
 *
 * - `validator`: "etag", "modified", "unsteady" (a new ETag each time) or "none"
 * - `ranges`, `head`: whether it answers those; ranges may also be "refused" or "dropped"
 * - `compresses`: whether it stores files with gzip, so that ranges count compressed bytes
 * - `api`: whether the hub tells commits, and `byCommit`: whether it serves them
 * - `fault({ name, method, response, send })`: if it returns something truthy, it has answered.
 *   `send({ cutAt, stallAt })` sends the file up to a place in it.
 */
export async function startHost() {
  const commits = new Map();
  let main;
  let answers = 0;

  function sendFile(request, response, file, modified, { cutAt, stallAt } = {}) {
    const bytes = host.compresses ? gzipSync(file) : file;
    const range = host.ranges && request.headers.range?.match(/^bytes=(\d+)-(\d*)$/);
    const [start, end] = range ? [Number(range[1]), range[2] ? Number(range[2]) + 1 : bytes.length] : [0, bytes.length];
    if (range && host.ranges === "refused") return response.writeHead(400).end();
    if (range && host.ranges === "dropped") return response.destroy();
    if (host.compresses) response.setHeader("content-encoding", "gzip");
    if (start >= bytes.length) return response.writeHead(416).end();
    response.writeHead(range ? 206 : 200, {
      "content-length": end - start,
      ...(range && { "content-range": `bytes ${start}-${end - 1}/${bytes.length}` }),
      ...(host.validator === "etag" && { etag: `"${hashOf(bytes)}"` }),
      ...(host.validator === "unsteady" && { etag: `"${answers++}"` }),
      ...(host.validator === "modified" && { "last-modified": modified }),
    });
    const stop = cutAt ?? stallAt;
    if (stop === undefined || request.method === "HEAD") return response.end(bytes.subarray(start, end));
    response.flushHeaders();
    // Clients drop what they have not read when a connection breaks.
    const cut = () => cutAt !== undefined && setTimeout(() => response.destroy(), 50);
    response.write(bytes.subarray(start, Math.max(start, stop < 0 ? bytes.length + stop : stop)), cut);
    return response;
  }

  function answer(request, response, commit, name) {
    const { method, headers } = request;
    const { files, modified } = commits.get(commit);
    const bytes = files[name] && Buffer.from(files[name]);
    host.log.push({ name, method, range: headers.range, found: Boolean(bytes) });
    const send = (how) => (bytes ? sendFile(request, response, bytes, modified, how) : response.writeHead(404).end());
    if (method === "HEAD" && !host.head) response.writeHead(403).end();
    else if (!host.fault?.({ name, method, response, send })) send();
  }

  const commitOf = (revision) => (revision === "main" ? main : host.byCommit && commits.has(revision) && revision);

  function route(request, response) {
    host.paths.push(request.url);
    if (host.offline) return response.destroy();
    // Hugging Face's CDN would refuse the headers of a conditional request, and a plain server allows none.
    if (request.method === "OPTIONS") return response.writeHead(403).end();
    const path = request.url.split("?")[0];
    const [, place, revision, name] = path.match(/^\/(folder|cdn|owner\/name\/resolve)\/([^/]+)\/(.+)/) ?? [];
    if (place !== "folder" || host.exposes)
      response.setHeader("access-control-expose-headers", "ETag, Content-Range, Retry-After");
    if (place === "folder") return answer(request, response, main, name);
    if (place === "cdn") return answer(request, response, revision, name);
    if (host.api && path === "/api/models/owner/name/revision/main") return response.end(JSON.stringify({ sha: main }));
    const commit = place && commitOf(revision);
    if (!commit) return response.writeHead(404).end();
    if (!commits.get(commit).files[name]) return answer(request, response, commit, name);
    // Small files are redirected within the hub, and weights to another origin. Only this answer names the commit.
    const [status, origin] = name.endsWith(".json") ? [307, ""] : [302, cdn.url];
    return response.writeHead(status, { location: `${origin}/cdn/${commit}/${name}`, "x-repo-commit": commit }).end();
  }

  const options = { routes: new Proxy({}, { get: () => route }), headers: { "access-control-allow-origin": "*" } };
  const [server, cdn] = await Promise.all([serve({}, options), serve({}, options)]);
  const host = {
    url: server.url,
    folder: `${server.url}/folder/model/`,
    reset() {
      const usual = { validator: "etag", ranges: true, head: true, exposes: true, api: true, byCommit: true };
      Object.assign(host, usual, { fault: undefined, offline: false, compresses: false, log: [], paths: [] });
    },
    /** Makes `files` the model's latest version, and gives its commit. */
    publish(files) {
      main = hashOf(`${commits.size}`);
      commits.set(main, { files, modified: new Date(1e12 + 1000 * commits.size).toUTCString() });
      return main;
    },
    /** The names and ranges of the files that were sent. */
    downloads: (names = /./) =>
      host.log
        .filter(({ name, method, found }) => found && method === "GET" && names.test(name))
        .map(({ name, range }) => (range ? `${name} ${range}` : name)),
    close: () => Promise.all([server.close(), cdn.close()]),
  };
  host.reset();
  return host;
}
