import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import {
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  utimesSync,
  writeFileSync,
} from "node:fs";
import { open } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, mock, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { clearModelCache } from "../../pkg/models/index.js";
import { testFaults } from "../support/faults.mjs";
import { modelOf, startHost } from "../support/model-host.mjs";
import { testSnapshots } from "../support/snapshots.mjs";
import "../support/library.mjs";
import { floatFile } from "../support/weight-files.mjs";

const folder = mkdtempSync(join(tmpdir(), "tensorlet-"));
const cache = join(folder, "cache");
mkdirSync(cache);
process.env.TENSORLET_MODEL_CACHE = cache;
after(() => rmSync(folder, { recursive: true }));

const hashOf = (url) => createHash("sha256").update(url).digest("hex");

const { engine, server, routes, loads, fails, loadsOffline } = await testFaults(() => {
  return {
    pkg: new URL("../../pkg/", import.meta.url).href,
    evaluate: (attempt, request) => attempt(request),
    useHub: (url) => Object.assign(process.env, { HF_ENDPOINT: url }),
    entries: () => readdirSync(cache).map((name) => ({ name, size: statSync(join(cache, name)).size })),
    damage(name, how) {
      const bytes = readFileSync(join(cache, name));
      const half = bytes.length >> 1;
      if (how === "remove") rmSync(join(cache, name));
      else
        writeFileSync(
          join(cache, name),
          how === "cut" ? bytes.subarray(0, half) : bytes.fill(0, half, Math.min(bytes.length, half + 2 ** 20)),
        );
    },
    installFormat1(entries) {
      for (const { url, body } of entries)
        writeFileSync(join(cache, hashOf(url) + (body ? "" : ".absent")), body ?? "");
    },
    async fill() {
      const handle = await open(new URL(import.meta.url));
      await handle.close();
      const write = mock.method(Object.getPrototypeOf(handle), "writeFile", () => Promise.reject(new Error("ENOSPC")));
      return () => write.mock.restore();
    },
  };
});

test("a hub id and its revision name a folder on the hub", async () => {
  engine.useHub(server.url);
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
  assert.deepEqual(readdirSync(cache), []);
  await fails({ model: join(folder, "model.safetensors") }, "format", /folder/);
});

test("entries keep their names, and clearing leaves other files alone", async () => {
  const model = `${server.url}/model.gguf?token=secret`;
  await loads({ model });
  const names = ["49e28540092e0f26", "snapshot"].map((name) => `${hashOf(model)}.v2.${name}`);
  // The checksum is from Python's xxhash.xxh3_64_hexdigest.
  assert.deepEqual(readdirSync(cache).sort(), names);
  assert.doesNotMatch(readFileSync(join(cache, names[1]), "utf8"), /secret/);
  writeFileSync(join(cache, "notes.txt"), "");
  await clearModelCache();
  assert.deepEqual(readdirSync(cache), ["notes.txt"]);
  rmSync(join(cache, "notes.txt"));
});

test("a killed load leaves only what the next one goes on from", async (t) => {
  const host = await startHost();
  t.after(host.close);
  const { files, total } = modelOf(1, { large: true });
  host.publish(files);
  await loads({ model: host.folder }, total);
  const whole = readdirSync(cache).sort();
  await clearModelCache();

  const abandoned = join(cache, `${hashOf("of format 1")}.${crypto.randomUUID()}.part`);
  writeFileSync(abandoned, "");
  utimesSync(abandoned, 0, 0);
  host.fault = ({ name, send }) => name === "2.safetensors" && send({ stallAt: 9e6 });
  const program = `
    const { withModelFiles } = await import("${engine.pkg}models/files.js");
    await withModelFiles("load", "${host.folder}", {}, (files) => files.weights());`;
  const child = spawn(process.execPath, ["--input-type=module", "--eval", program], { stdio: "inherit" });
  const exited = once(child, "exit");
  while (child.exitCode === null && !engine.entries().some(({ size }) => size === 2 ** 23)) await sleep(10);
  child.kill("SIGKILL");
  await exited;

  host.fault = undefined;
  host.log.length = 0;
  await loads({ model: host.folder }, total);
  assert.deepEqual(host.downloads(/safetensors$/), [`2.safetensors bytes=${2 ** 23}-`]);
  assert.deepEqual(readdirSync(cache).sort(), whole);
});

await testSnapshots(engine);
