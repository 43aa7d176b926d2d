// The search and chat pages in Chromium, on the models that they offer.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { launchChromium, openPage } from "../support/browser.mjs";
import { root, serve } from "../support/server.mjs";
import { chatFolder, chatGguf, embedderFolder } from "./real-models.mjs";

const folders = {
  "/": root,
  "/search/": await embedderFolder("sentence-transformers/all-MiniLM-L6-v2"),
  "/chat/": await chatFolder(),
};
const server = await serve(folders, { isolated: true });
const browser = await launchChromium();
after(() => Promise.all([browser.close(), server.close()]));

/** Submits `text`, and waits until the page has finished with it. */
async function ask(page, text) {
  await page.fill("[name=text]", text);
  await page.keyboard.press("Enter");
  await page.waitForSelector("[name=go]:enabled", { timeout: 300_000 });
  assert.deepEqual([await page.locator(".error").allTextContents(), page.errors], [[], []]);
}

async function open(t, name) {
  const page = await openPage(browser, `${server.url}/www/${name}.html`);
  t.after(() => page.close());
  await page.fill("[name=name]", `/${name}/`);
  return page;
}

test("search finds passages that share no word with the query", async (t) => {
  const page = await open(t, "search");
  await ask(page, "My wifi is not working");
  assert.match(await page.textContent("#hits li"), /Restart the router/);
  await ask(page, "baking bread");
  assert.match(await page.textContent("#hits li"), /Knead the dough/);
  assert.ok(page.workers().length > 0);
});

test("chat answers from a folder and from a picked GGUF file, and shows its speed", async (t) => {
  const page = await open(t, "chat");
  await ask(page, "What is the capital of France?");
  assert.match(await page.textContent("#log .assistant"), /Paris/);
  assert.match(await page.textContent("#rate"), /^\d+ tokens\/s$/);

  await page.click("#new");
  await page.setInputFiles("[name=file]", await chatGguf("Q4_0"));
  await ask(page, "What is the capital of Italy?");
  assert.match(await page.textContent("#log .assistant"), /Rome/);
});
