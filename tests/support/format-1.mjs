// Caches that version 0.2.0 wrote.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { loadsIn } from "./loads.mjs";
import { modelOf } from "./model-host.mjs";
import { assertClose, floats, readJson, tinyModel } from "./models.mjs";

/**
 * What 0.2.0's `loadEmbedder(MODEL)` left for the tiny DistilBERT: Node's folder, and in `browser.json` the entries of
 * Chromium's cache, whose bodies were the same files.
 */
const FIXTURE = new URL("../fixtures/cache-0.2.0/", import.meta.url);
const MODEL = "https://models.example/distilbert/";

/** Runs in the engine under test. */
async function embedOffline({ pkg, model, texts }) {
  await (await import(`${pkg}index.js`)).init();
  const { loadEmbedder } = await import(`${pkg}models/index.js`);
  const { fetch } = globalThis;
  // The package's own files are the app's to keep.
  globalThis.fetch = (url) => (String(url).startsWith(pkg) ? fetch(url) : Promise.reject(new TypeError("offline")));
  try {
    const embedder = await loadEmbedder(model, { long: "truncate" });
    const embeddings = await embedder.embed(texts);
    const values = [...embeddings.data()];
    embeddings.dispose();
    embedder.dispose();
    return values;
  } finally {
    globalThis.fetch = fetch;
  }
}

export function testFormat1(engine, host) {
  const { loads } = loadsIn(engine);
  const [first, second] = [modelOf(1), modelOf(2)];
  const folder = { model: host.folder };
  const install = (files) =>
    engine.installFormat1(
      Object.entries(files).map(([name, body]) => ({
        url: host.folder + name,
        ...(body ? { body: Buffer.from(body) } : { status: 404 }),
      })),
    );
  const whole = { ...first.files, "extra.json": null, "model.safetensors": null };
  const assertMigrated = async () => assert.ok((await engine.entries()).every(({ name }) => name.includes(".v2.")));

  test("a cache of 0.2.0 loads offline, before and after it is moved to the new format", async () => {
    const entries = readJson(new URL("browser.json", FIXTURE)).map(({ file, ...entry }) => {
      const bytes = readFileSync(new URL(`node/${file}`, FIXTURE));
      return { ...entry, body: entry.status === 200 ? bytes : undefined };
    });
    await engine.installFormat1(entries);
    const expected = readJson(tinyModel("expected.json"));
    for (let load = 0; load < 2; load++) {
      const values = await engine.evaluate(embedOffline, { pkg: engine.pkg, model: MODEL, texts: expected.texts });
      assertClose(values, floats(expected.encoders.distilbert.embeddings));
      await assertMigrated();
    }
  });

  test("a file that 0.2.0 never read is added to its cache, or done without while offline", async () => {
    const readRecent = async ({ pkg, model }) => {
      const { withModelFiles } = await import(`${pkg}models/files.js`);
      const { value } = await withModelFiles("load", model, {}, async (files) => {
        await files.json("model.safetensors.index.json");
        return { value: (await files.recentJson("recent.json")) ?? null, dispose() {} };
      });
      return value;
    };
    await install(whole);
    host.publish({ ...second.files, "recent.json": "7" });
    for (const [offline, value] of [
      [true, null],
      [false, 7],
      [true, 7],
    ]) {
      host.offline = offline;
      assert.equal(await engine.evaluate(readRecent, { pkg: engine.pkg, ...folder }), value);
    }
    await loads(folder, first.total);
  });

  test("a cache of 0.2.0 stays whole if there is no room to move it", async () => {
    await install(whole);
    const before = await engine.entries();
    host.offline = true;
    const makeRoom = await engine.fill();
    await loads(folder, first.total).finally(makeRoom);
    assert.deepEqual(await engine.entries(), before);
    await loads(folder, first.total);
    await assertMigrated();
  });

  const flaws = {
    "only a shard": { "1.safetensors": first.files["1.safetensors"] },
    "a shard missing": Object.fromEntries(Object.entries(whole).filter(([name]) => name !== "2.safetensors")),
    "a shard cut short": { ...whole, "2.safetensors": first.files["2.safetensors"].subarray(0, 1000) },
  };
  for (const [flaw, files] of Object.entries(flaws)) {
    test(`a cache of 0.2.0 with ${flaw} is not mixed with the server's files`, async () => {
      await install(files);
      host.publish(second.files);
      await loads(folder, second.total);
      await assertMigrated();
    });
  }

  test("a 404 that 0.2.0 remembered is asked about again", async () => {
    await install(whole);
    host.publish({ ...second.files, "extra.json": '{"add": 0.5}' });
    await loads(folder, second.total + 0.5);
    await assertMigrated();
  });
}
