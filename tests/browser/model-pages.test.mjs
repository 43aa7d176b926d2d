// The search and chat pages with scripted models, which can stall, fail and write markup on cue.
// tests/models/model-pages.test.mjs runs them on real ones.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { launchChromium, openPage } from "../support/browser.mjs";
import { root, serve } from "../support/server.mjs";

const SCRIPTED = `
import { tensor, TensorError } from "../index.js";
const aborted = (signal) => new Promise((_, reject) => signal.addEventListener("abort", () => reject(signal.reason)));
async function load(name, { signal, onProgress }) {
  onProgress({ loaded: 1e6, total: 4e6 });
  if (name === "stalls") await aborted(signal);
  if (name.startsWith("<")) throw new TensorError("load", "load", name);
  return {
    embed: async (texts) => tensor(texts.map((text) => [..."abc"].map((letter) => text.split(letter).length - 1))),
    generate(messages, { signal }) {
      const reply = (async function* () {
        for (const text of [messages.length + ":", ...messages.at(-1).content.split(/(?= )/)]) {
          await (text === " wait" ? aborted(signal) : new Promise((resolve) => setTimeout(resolve, 5)));
          reply.tokens++;
          yield text;
        }
      })();
      return Object.assign(reply, { tokens: 0 });
    },
    dispose() {},
  };
}
export { load as loadEmbedder, load as loadLanguageModel };`;

const server = await serve(root, { routes: { "/pkg/models/index.js": SCRIPTED } });
const browser = await launchChromium();
after(() => Promise.all([browser.close(), server.close()]));

async function open(t, name) {
  const page = await openPage(browser, `${server.url}/www/${name}.html`, { viewport: { width: 340, height: 700 } });
  t.after(async () => {
    assert.equal(await page.locator("main img").count(), 0);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 340);
    assert.deepEqual(page.errors, []);
    await page.close();
  });
  return page;
}

async function submit(page, text) {
  await page.waitForSelector("[name=go]:enabled");
  await page.fill("[name=text]", text);
  await page.keyboard.press("Enter");
}

const statusIs = (page, hasText) => page.locator("#status", { hasText }).waitFor();

test("search shows progress, can be stopped, survives a failure, and ranks passages as text", async (t) => {
  const page = await open(t, "search");
  await page.fill("#passages", "aaa\n\n<img src=x> bbb\nab");
  await page.fill("[name=name]", "stalls");
  await submit(page, "b");
  await page.getByText("1.0 MB of 4.0 MB").waitFor();
  assert.equal(await page.locator("progress").evaluate((bar) => bar.position), 0.25);
  await page.click("[name=stop]");
  await statusIs(page, "Stopped.");

  await page.fill("[name=name]", "<img src=y>");
  await submit(page, "b");
  await statusIs(page, "load: <img src=y>");

  await page.fill("[name=name]", "works");
  await submit(page, "b");
  await statusIs(page, "Embedded and searched 3 passages");
  assert.deepEqual(await page.locator("#hits li").allTextContents(), ["0.95<img src=x> bbb", "0.71ab", "0.00aaa"]);
  await submit(page, "a");
  await statusIs(page, /^Searched 3 passages/);
  assert.equal(await page.textContent("#hits li"), "1.00aaa");
});

test("chat streams text, keeps the conversation, stops, and starts anew", async (t) => {
  const page = await open(t, "chat");
  await submit(page, "<img src=x> hello");
  await statusIs(page, "Done.");
  assert.match(await page.textContent("#rate"), /^\d+ tokens\/s$/);
  await submit(page, "now wait for it");
  await page.getByText("3:now").waitFor();
  await page.click("[name=stop]");
  await statusIs(page, "Stopped.");
  const log = () => page.locator("#log p").allTextContents();
  assert.deepEqual(await log(), ["<img src=x> hello", "1:<img src=x> hello", "now wait for it", "3:now"]);

  await page.click("#new");
  await submit(page, "again");
  await statusIs(page, "Done.");
  assert.deepEqual(await log(), ["again", "1:again"]);
});
