// The search and chat pages in Chromium, on the models that they offer.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { launchChromium } from "../support/browser.mjs";
import { tinyModel } from "../support/models.mjs";
import { openOnPhone, statusIs, submit } from "../support/pages.mjs";
import { serveWithHub } from "./hub.mjs";
import { chatGguf } from "./real-models.mjs";

const server = await serveWithHub({}, ["sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"]);
const browser = await launchChromium();
after(() => Promise.all([browser.close(), server.close()]));

async function ask(page, text, status) {
  await submit(page, text);
  await page.waitForSelector("[name=go]:enabled", { timeout: 300_000 });
  await statusIs(page, status);
}

const open = (t, name) => openOnPhone(t, browser, `${server.url}/www/${name}.html`);

test("search finds passages that share no word with the query, at the end of a long one, and across languages", async (t) => {
  const page = await open(t, "search");
  const best = async (question) => {
    await ask(page, question, "Searched");
    return page.textContent("#hits li");
  };
  assert.match(await best("My wifi is not working"), /Restart the router.*reranker/);
  assert.match(await best("baking bread"), /Knead the dough/);
  assert.ok(page.workers().length >= 2);

  const sample = await page.inputValue("#passages");
  const filler = Array.from({ length: 40 }, (_, day) => `Dr. Lee went to the office on day ${day} and read the mail.`);
  await page.fill("#passages", `${sample}\n${filler.join(" ")} The spare key is under the blue flower pot.`);
  assert.match(await best("Where is the spare key?"), /blue flower pot/);
  await best("doctor");
  for (const hit of await page.locator("#hits span").allTextContents()) assert.ok(hit.length > 30, hit);

  await page.fill("#passages", sample);
  await page.selectOption("[name=language]", "many");
  assert.match(await best("Wie lange schläft eine junge Katze?"), /A kitten sleeps/);
});

test("chat answers from the hub, a picked GGUF file and a picked folder, and explains a full context", async (t) => {
  const page = await open(t, "chat");
  await ask(page, "What is the capital of France?", "Done.");
  assert.match(await page.textContent("#log .assistant"), /Paris/);
  assert.match(await page.textContent("#rate"), /^\d+ tokens\/s$/);
  const long = "word ".repeat(5000);
  await ask(page, long, "Start a new chat");
  assert.equal(await page.inputValue("[name=text]"), long);

  await page.click("#new");
  await page.setInputFiles("[name=file]", await chatGguf("Q4_0"));
  await ask(page, "What is the capital of Italy?", "Done.");
  assert.match(await page.textContent("#log .assistant"), /Rome/);

  await page.click("#new");
  await page.setInputFiles("[name=folder]", tinyModel("bert"));
  await ask(page, "Hello", /cannot run that model.*bert/);
});
