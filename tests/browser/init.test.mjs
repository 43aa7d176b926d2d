// Starting the library in Chromium from a plain module script.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { launchChromium, openPage } from "../support/browser.mjs";
import { root, serve } from "../support/server.mjs";

const browser = await launchChromium();
after(() => browser.close());

async function open(t, settings) {
  const server = await serve(root, settings);
  const page = await openPage(browser, `${server.url}/blank.html`);
  t.after(() => page.close().then(server.close));
  const start = (options) =>
    page.evaluate(async (options) => {
      const { init, ones } = await import("/pkg/index.js");
      const result = await init(options);
      return {
        ...result,
        product: ones([300, 300])
          .matmul(ones([300, 300]))
          .min()
          .item(),
      };
    }, options);
  return { page, start, downloads: () => server.requests.filter((path) => path.endsWith(".wasm")) };
}

for (const [options, variant] of [
  [{}, "relaxed"],
  [{ relaxedSimd: false }, "plain"],
  [{ threads: 2 }, "relaxed-shared"],
  [{ threads: 3, relaxedSimd: false }, "shared"],
]) {
  test(`init(${JSON.stringify(options)}) downloads only the ${variant} build`, async (t) => {
    const { start, downloads } = await open(t, { isolated: true });
    assert.deepEqual(await start(options), { relaxedSimd: true, threads: 1, ...options, product: 300 });
    assert.deepEqual(downloads(), [`/pkg/tensorlet-${variant}.wasm`]);
  });
}

test("importing the package loads no wasm", async (t) => {
  const { page, downloads } = await open(t);
  assert.equal(await page.evaluate(async () => typeof (await import("/pkg/index.js")).init), "function");
  assert.deepEqual(downloads(), []);
});

test("a page that is not isolated gets one thread and the reason", async (t) => {
  const { start, downloads } = await open(t);
  const { note, ...result } = await start({ threads: 4 });
  assert.deepEqual(result, { relaxedSimd: true, threads: 1, product: 300 });
  assert.match(note, /Cross-Origin-Opener-Policy/);
  assert.deepEqual(downloads(), ["/pkg/tensorlet-relaxed.wasm"]);
});

test("an HTML page in place of the wasm is an error that says so, and a retry works", async (t) => {
  const routes = { "/pkg/tensorlet-relaxed.wasm": (_, response) => response.end("<!doctype html><title>App</title>") };
  const { start } = await open(t, { routes });
  await assert.rejects(start(), /HTML page/);
  delete routes["/pkg/tensorlet-relaxed.wasm"];
  assert.equal((await start()).product, 300);
});
