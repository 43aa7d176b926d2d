// The search and chat pages with scripted models, which can stall, fail and write markup on cue.
// tests/models/model-pages.test.mjs runs them on real ones.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { launchChromium, openPage } from "../support/browser.mjs";
import { leaveAndComeBack, openOnPhone, statusIs, submit } from "../support/pages.mjs";
import { root, serve } from "../support/server.mjs";

/** A model waits at "wait" until the test calls `proceed`. */
const SCRIPTED = `
import { init, tensor, TensorError } from "../index.js";
const waiting = (signal) => new Promise((resolve, reject) => {
  globalThis.proceed = resolve;
  signal.addEventListener("abort", () => reject(signal.reason));
});
async function load(name, { signal, onProgress, worker }) {
  if (!worker) throw new Error("the page would freeze");
  await init();
  onProgress({ loaded: 1e6, total: 4e6 });
  if (name.endsWith("wait")) await waiting(signal);
  if (name.startsWith("<")) throw new TensorError("load", "load", name);
  return {
    maxTokens: 20,
    encode: async (text) => [...text],
    split: async (text) => text.split("|"),
    embed: async (texts) => tensor([texts].flat().map((text) => [..."abc"].map((each) => text.split(each).length - 1))),
    rank: async (_, texts) => texts.map((text, index) => ({ index, score: text.length })).sort((a, b) => b.score - a.score),
    generate(messages, { signal }) {
      const reply = (async function* () {
        if (messages.at(-1).content === "too much") throw new TensorError("context", "generate", "5000 tokens");
        for (const text of [messages.length + ":", ...messages.at(-1).content.split(/(?= )/)]) {
          await (text === " wait" ? waiting(signal) : new Promise((resolve) => setTimeout(resolve, 5)));
          reply.tokens++;
          yield text;
        }
      })();
      return Object.assign(reply, { tokens: 0 });
    },
    dispose() {},
  };
}
export const [loadEmbedder, loadReranker, loadLanguageModel] = [0, 1, 2].map(() => (...args) => load(...args));`;

const server = await serve(root, { routes: { "/pkg/models/index.js": SCRIPTED } });
const browser = await launchChromium();
after(() => Promise.all([browser.close(), server.close()]));

const open = (t, name) => openOnPhone(t, browser, `${server.url}/www/${name}.html`);
const downloading = (page) => page.getByText("1.0 MB of 4.0 MB").waitFor();
const hitsOf = (page) => page.locator("#hits span").allTextContents();
const logOf = (page) => page.locator("#log p").allTextContents();

test("search shows progress, can be stopped, and explains a failure", async (t) => {
  const page = await open(t, "search");
  await page.fill("[name=name]", "wait");
  await submit(page, "b");
  await downloading(page);
  assert.equal(await page.locator("progress").evaluate((bar) => bar.position), 0.25);
  await page.click("[name=stop]");
  await statusIs(page, "Stopped.");

  await page.fill("[name=name]", "<img src=y>");
  await submit(page, "b");
  await statusIs(page, /^The model could not be loaded\..*load: <img src=y>/);
  await page.fill("[name=name]", "works");
  await submit(page, "b".repeat(21));
  await statusIs(page, "That question is too long");
});

test("search splits and reranks, and its hits go with their question", async (t) => {
  const page = await open(t, "search");
  const [text, wrapped] = ["aaa\n\n<img src=x> bbb|ab\n---\n", `${"c".repeat(45)}\ngoes on`];
  await page.fill("#passages", text + wrapped);
  await submit(page, "b");
  await statusIs(page, "Searched 4 passages");
  assert.deepEqual(await hitsOf(page), [wrapped.replace("\n", " "), "<img src=x> bbb", "aaa", "ab"]);
  await page.fill("[name=text]", "a");
  assert.deepEqual(await hitsOf(page), []);

  await page.fill("#passages", "Dr.\nBab\n2.\n\nCab\nab");
  await submit(page, "b");
  await statusIs(page, "Searched 3 passages");
  assert.deepEqual(await hitsOf(page), ["Dr. Bab", "2. Cab", "ab"]);

  await page.selectOption("[name=language]", "many");
  await page.fill("#passages", text);
  await submit(page, "b");
  await statusIs(page, "Searched 3 passages");
  const facts = await page.locator("#hits li").allTextContents();
  assert.deepEqual(facts, ["<img src=x> bbbsimilarity 0.95", "absimilarity 0.71", "aaasimilarity 0.00"]);

  await leaveAndComeBack(page);
  assert.deepEqual([await page.inputValue("#passages"), await page.inputValue("[name=text]")], [text, "b"]);
  assert.match(await page.inputValue("[name=name]"), /multilingual/);
});

test("on a touch screen a search brings up no keyboard over its hits", async () => {
  const page = await openPage(browser, `${server.url}/www/search.html`, { hasTouch: true, isMobile: true });
  await page.fill("[name=text]", "b");
  await page.tap("[name=go]");
  await statusIs(page, "Searched");
  assert.notEqual(await page.evaluate(() => document.activeElement.name), "text");
  await page.close();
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
  await page.keyboard.type("one");
  await page.keyboard.press("Shift+Enter");
  await page.keyboard.type("two");
  await leaveAndComeBack(page);
  assert.deepEqual(await logOf(page), ["<img src=x> hello", "1:<img src=x> hello", "now wait for it", "3:now"]);
  assert.equal(await page.inputValue("[name=text]"), "one\ntwo");

  await submit(page, "too much");
  await statusIs(page, "Start a new chat");
  const { y, height } = await page.locator(".error").boundingBox();
  assert.ok(y + height <= page.viewportSize().height + 1, "the error is on the screen");
  assert.equal(await page.textContent("#rate"), "");
  await page.click("#new");
  assert.equal(await page.textContent("#status"), "");
  await submit(page, "again");
  await statusIs(page, "Done.");
  assert.deepEqual(await logOf(page), ["again", "1:again"]);
});

test("chat sends what was submitted, and gives back a message that failed", async (t) => {
  const page = await open(t, "chat");
  for (const [model, status, log, left] of [
    ["<fails after a wait", "could not be loaded", [], "first\n\nlater"],
    ["wait", "Done.", ["first", "1:first"], "later"],
  ]) {
    await page.fill("[name=name]", model);
    await submit(page, "first");
    await downloading(page);
    await page.keyboard.type("later");
    await page.evaluate(() => proceed());
    await statusIs(page, status);
    assert.deepEqual([await logOf(page), await page.inputValue("[name=text]")], [log, left]);
  }
});
