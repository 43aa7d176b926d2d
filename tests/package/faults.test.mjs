import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { mkdirSync, mkdtempSync, readdirSync, rmSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { open } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, mock, test } from "node:test";
import { clearModelCache } from "../../pkg/models/cache.js";
import { testFaults } from "../support/faults.mjs";
import "../support/library.mjs";
import { floatFile } from "../support/weight-files.mjs";

const folder = mkdtempSync(join(tmpdir(), "tensorlet-"));
const cache = join(folder, "cache");
mkdirSync(cache);
process.env.TENSORLET_MODEL_CACHE = cache;
after(() => rmSync(folder, { recursive: true }));

const entries = () => readdirSync(cache).map((name) => join(cache, name));

const { server, routes, loads, fails, loadsOffline } = await testFaults((url) => {
  process.env.HF_ENDPOINT = url;
  return {
    pkg: new URL("../../pkg/", import.meta.url).href,
    evaluate: (attempt, request) => attempt(request),
    count: () => entries().length,
    damage() {
      for (const entry of entries()) truncateSync(entry, statSync(entry).size >> 1);
    },
    async fill() {
      const handle = await open(new URL(import.meta.url));
      await handle.close();
      const write = mock.method(Object.getPrototypeOf(handle), "appendFile", () => Promise.reject(new Error("ENOSPC")));
      return () => write.mock.restore();
    },
  };
});

test("a hub id and its revision name a folder on the hub", async () => {
  for (const file of ["config.json", "model.safetensors"]) {
    routes[`/owner/name/resolve/refs%2Fpr%2F1/${file}`] = routes[`/single/${file}`];
  }
  const request = { model: "owner/name", options: { revision: "refs/pr/1" } };
  await loads(request);
  await loadsOffline(request);
  await fails({ model: "owner/name" }, "load", /owner\/name\/resolve\/main\/config\.json: the server answered 404/);
  await fails({ model: folder, options: { revision: "main" } }, "value", /revision/);
});

test("a folder on disk is not copied into the cache, and a lone safetensors file is no model", async () => {
  await fails({ model: folder }, "load", /config\.json: there is no such file/);
  writeFileSync(join(folder, "config.json"), '\uFEFF{"size": 7}\r\n');
  writeFileSync(join(folder, "model.safetensors"), floatFile("a", [5]));
  await loads({ model: folder }, 5);
  assert.deepEqual(entries(), []);
  await fails({ model: join(folder, "model.safetensors") }, "format", /folder/);
});

test("entries keep their names, and clearing leaves other files alone", async () => {
  const model = `${server.url}/model.gguf`;
  await loads({ model });
  assert.deepEqual(readdirSync(cache), [createHash("sha256").update(model).digest("hex")]);
  writeFileSync(join(cache, "notes.txt"), "");
  await clearModelCache();
  assert.deepEqual(readdirSync(cache), ["notes.txt"]);
  rmSync(join(cache, "notes.txt"));
});
