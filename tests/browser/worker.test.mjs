// `worker: true` in Chromium, with the package on the page's origin and on another, as on a CDN.
import assert from "node:assert/strict";
import { join } from "node:path";
import { after, test } from "node:test";
import { launchChromium, openPage } from "../support/browser.mjs";
import { tinyModel } from "../support/models.mjs";
import { ARITHMETIC } from "../support/onnx-models.mjs";
import { root, serve } from "../support/server.mjs";

const routes = { "/app/page.html": '<input type="file" webkitdirectory>', "/app/model.onnx": Buffer.from(ARITHMETIC) };
const site = await serve({ "/pkg/": join(root, "pkg"), "/app/": tinyModel("") }, { routes, isolated: true });
const cdn = await serve(root, { headers: { "access-control-allow-origin": "*" } });
const browser = await launchChromium();
after(() => Promise.all([browser.close(), site.close(), cdn.close()]));

async function open(t, origin) {
  const page = await openPage(browser, `${site.url}/app/page.html`);
  t.after(async () => {
    await page.close();
    assert.deepEqual(page.errors, []);
  });
  await page.evaluate(async (origin) => {
    globalThis.models = await import(`${origin}/pkg/models/index.js`);
    globalThis.ort = await import(`${origin}/pkg/onnx/index.js`);
  }, origin);
  return page;
}

for (const [where, { url }] of Object.entries({ "the page's origin": site, "a CDN": cdn })) {
  test(`from ${where}, models run in workers with threads, which dispose ends`, async (t) => {
    const page = await open(t, url);
    await page.setInputFiles("input", tinyModel("bert"));
    const answers = (worker) =>
      page.evaluate(async (worker) => {
        const embedder = await models.loadEmbedder(document.querySelector("input").files, { worker });
        const lm = await models.loadLanguageModel("llama/", { worker });
        const pieces = [];
        for await (const piece of lm.generate("hello", { maxTokens: 8, temperature: 1, seed: 1 })) pieces.push(piece);
        const vector = (await embedder.embed("a cat")).toArray();
        const { name, code } = await embedder.embed(5).catch((error) => error);
        await Promise.all([embedder.dispose(), lm.dispose()]);
        return { pieces, vector, error: { name, code }, threads: lm.worker?.threads };
      }, worker);
    const closings = [];
    page.on("worker", (worker) => closings.push(worker.waitForEvent("close")));
    const expected = await answers(false);
    assert.deepEqual(expected.error, { name: "TensorError", code: "value" });
    assert.deepEqual(await answers(true), { ...expected, threads: 1 });
    assert.deepEqual(await answers({ threads: 2 }), { ...expected, threads: 2 });
    assert.ok((await Promise.all(closings)).length >= 4);
  });
}

test("from a CDN, env.wasm.proxy works, and so does a Hugging Face id", async (t) => {
  const page = await open(t, cdn.url);
  await page.context().route("https://huggingface.co/**", async (route) => {
    const file = route.request().url().split("/resolve/main/")[1];
    const response = await route.fetch({ url: `${site.url}/app/bert/${file}` });
    await route.fulfill({ response, headers: { "access-control-allow-origin": "*" } });
  });
  const result = await page.evaluate(async () => {
    ort.env.wasm.proxy = true;
    const session = await ort.InferenceSession.create("model.onnx");
    const { sum } = await session.run({ x: new ort.Tensor("float32", [1, 2], [1, 2]) });
    const embedder = await models.loadEmbedder("owner/name", { worker: true });
    return [[...sum.data], (await embedder.embed("a cat")).shape[0]];
  });
  assert.deepEqual(result, [[11, 22], 1]);
});

test("a worker that is missing, forbidden or broken rejects its callers", async (t) => {
  routes["/strict.html"] = `<meta http-equiv="content-security-policy" content="worker-src 'none'">`;
  routes["/throws.js"] = 'import "/trap.js"; import "/pkg/models-worker.js";';
  routes["/trap.js"] = `addEventListener("message", (event) => {
    if (event.data.op !== "embed") return;
    event.stopImmediatePropagation();
    throw new Error("boom");
  });`;
  const page = await open(t, site.url);
  const errorOf = (worker) =>
    page.evaluate(async (worker) => {
      const { loadEmbedder } = await import("/pkg/models/index.js");
      const use = async () => (await loadEmbedder("/app/bert/", { worker })).embed("a cat");
      return use().catch(({ code, message }) => `${code} ${message}`);
    }, worker);
  assert.match(await errorOf({ url: "/missing.js" }), /^load loadEmbedder: .*could not start.*could not be loaded/);
  assert.match(await errorOf({ url: "/throws.js" }), /^load embed: .*worker failed: .*boom/);
  await page.goto(`${site.url}/strict.html`);
  assert.match(await errorOf(true), /^load loadEmbedder: .*could not start/);
});
