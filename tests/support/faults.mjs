// Loads from a local server that misbehaves. The same cases run in Node and in Chromium.
import assert from "node:assert/strict";
import { after, beforeEach, test } from "node:test";
import { gzipSync } from "node:zlib";
import { loadsIn } from "./loads.mjs";
import { root, serve } from "./server.mjs";
import { floatFile, gguf } from "./weight-files.mjs";

const ones = new Float32Array(2 ** 18).fill(1);
const index = JSON.stringify({ weight_map: { a: "1.safetensors", b: "2.safetensors" } });
const FILES = {
  "/single/config.json": Buffer.from('{"size": 7}'),
  "/single/model.safetensors": floatFile("a", ones),
  "/sharded/config.json": Buffer.from('{"size": 7}'),
  "/sharded/model.safetensors.index.json": Buffer.from(index),
  "/sharded/1.safetensors": floatFile("a", ones),
  "/sharded/2.safetensors": floatFile("b", [1, 2]),
  "/model.gguf": gguf({ tensors: [["a", [ones.length], 0, 0]], data: Buffer.from(ones.buffer) }),
};
const WEIGHTS = "/single/model.safetensors";

const half = (bytes) => bytes.subarray(0, bytes.length / 2);
const head = (response, bytes, headers) => response.writeHead(200, { "content-length": bytes.length, ...headers });
const send = (response, bytes, headers) => head(response, bytes, headers).end(bytes);

/** How the server answers, then the code and message of the error; with none, the load succeeds. */
const FAULTS = {
  "cuts the connection": [
    (to, bytes) => head(to, bytes).write(half(bytes), () => to.destroy()),
    "load",
    /failed after|cannot read/,
  ],
  "hangs up at once": [(to) => to.destroy(), "load", /cannot read/],
  "sends half the file": [(to, bytes) => send(to, half(bytes)), "format", /cut short|not valid JSON/],
  "ends a chunked answer early": [
    (to, bytes) => to.write(half(bytes), () => to.end()),
    "format",
    /cut short|not valid JSON/,
  ],
  "stalls before answering": [() => {}, "TimeoutError", /./],
  "stalls halfway": [(to, bytes) => head(to, bytes).write(half(bytes)), "TimeoutError", /./],
  "answers 404": [(to) => to.writeHead(404).end("Not found"), "load", /404|neither/],
  "answers 503": [(to) => to.writeHead(503).end(), "load", /503/],
  "sends an HTML page": [(to) => to.end("<!DOCTYPE html><title>Sign in</title>"), "format", /HTML page/],
  "redirects in a loop": [(to, _, path) => to.writeHead(302, { location: path }).end(), "load", /cannot read/],
  redirects: [(to, _, path) => to.writeHead(302, { location: `/mirror${path}` }).end()],
  compresses: [(to, bytes) => send(to, gzipSync(bytes), { "content-encoding": "gzip" })],
  "gives no length": [(to, bytes) => to.write(bytes, () => to.end())],
};

/**
 * Declares the tests. `connect(serverUrl)` gives the engine: `{ pkg, evaluate(fn, argument) }`, and for its cache
 * `entries()` (`{ name, size }` of each), `damage(name, how)` and `fill()` (gives a function that makes room again).
 */
export async function testFaults(connect) {
  const faults = new Map();
  const routes = {};
  for (const [path, bytes] of Object.entries(FILES)) {
    routes[path] = (_, response) => (faults.get(path) ?? ((to) => send(to, bytes)))(response, bytes, path);
    routes[`/mirror${path}`] = (_, response) => send(response, bytes);
  }
  const server = await serve(root, {
    routes,
    headers: { "access-control-allow-origin": "*", "cache-control": "no-store" },
  });
  after(server.close);
  const engine = await connect(server.url);
  const { clear, fails, loads: loadsTo } = loadsIn(engine);
  const loads = async (request, expected = ones.length) => (await loadsTo(request, expected)).progress;

  /** All that a cached model may ask for is a file that the server lacked. */
  async function loadsOffline(request, expected) {
    server.requests.length = 0;
    const progress = await loads(request, expected);
    assert.deepEqual(
      server.requests.filter((path) => path in routes),
      [],
    );
    return progress;
  }

  const single = { model: `${server.url}/single` };
  const sharded = { model: `${server.url}/sharded/` };
  beforeEach(async () => {
    faults.clear();
    await clear();
  });

  for (const [name, [fault, code, message]] of Object.entries(FAULTS)) {
    test(`a server that ${name}`, async () => {
      const check = (request) => (code ? fails(request, code, message) : loads(request));
      faults.set(WEIGHTS, fault);
      await check({ weights: server.url + WEIGHTS });
      // To a browser this is another origin, whose Content-Encoding it hides.
      await check({ weights: server.url.replace("localhost", "127.0.0.1") + WEIGHTS });
      for (const path of [WEIGHTS, "/single/config.json"]) {
        await clear();
        faults.clear();
        faults.set(path, fault);
        await check(single);
        if (code) assert.deepEqual(await engine.entries(), []);
        faults.clear();
        await loads(single);
        await loadsOffline(single);
      }
    });
  }

  test("a GGUF file is cached, and nothing is with cache: false", async () => {
    const model = `${server.url}/model.gguf?download=true`;
    await loads({ model, options: { cache: false } });
    assert.deepEqual(await engine.entries(), []);
    await loads({ model });
    await loadsOffline({ model });
    faults.set("/model.gguf", FAULTS["answers 503"][0]);
    await fails({ model, options: { cache: false } }, "load", /model\.gguf: the server answered 503/);
  });

  test("shards have one total, and a failed load keeps those that it finished", async () => {
    faults.set("/sharded/1.safetensors", (to, bytes) => send(to, bytes, { etag: '"1"' }));
    faults.set("/sharded/2.safetensors", FAULTS["sends half the file"][0]);
    await fails(sharded, "format", /2\.safetensors/);
    faults.delete("/sharded/2.safetensors");
    faults.set("/sharded/1.safetensors", (to, bytes) => send(to, Buffer.alloc(bytes.length), { etag: '"1"' }));
    const size = Object.entries(FILES).reduce(
      (sum, [path, bytes]) => sum + (path.startsWith("/sharded") ? bytes.length : 0),
      0,
    );
    const totals = (progress) => [...new Set(progress.map(({ total }) => total))];
    assert.deepEqual(totals(await loads(sharded, ones.length + 3)), [undefined, size]);
    assert.deepEqual(totals(await loadsOffline(sharded, ones.length + 3)), [undefined, size]);
    faults.clear();
    await loads({ weights: `${sharded.model}model.safetensors.index.json` }, ones.length + 3);
  });

  test("settings that no model could be built from are not cached", async () => {
    faults.set("/single/config.json", (to) => to.end('{"error": "try again later"}'));
    await fails(single, "format", /wrong settings/);
    faults.clear();
    await loads(single);
  });

  test("a bad answer does not come back from the browser's own cache", async () => {
    faults.set("/single/config.json", (to) => send(to, Buffer.from("<html>"), { "cache-control": "max-age=600" }));
    await fails(single, "format", /HTML page/);
    faults.clear();
    await loads(single);
  });

  test("damaged copies are replaced", async () => {
    await loads(single);
    for (const { name } of await engine.entries()) await engine.damage(name, "cut");
    await loads(single);
    await loadsOffline(single);
  });

  test("a full cache costs only speed", async () => {
    const makeRoom = await engine.fill();
    await loads(single).finally(makeRoom);
    server.requests.length = 0;
    await loads(single);
    assert.ok(server.requests.includes(WEIGHTS));
    await loadsOffline(single);
  });

  return { engine, server, routes, loads, fails, loadsOffline };
}
