// The page that opens any ONNX file. tests/models/onnx-pages.test.mjs gives it real ones.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { launchChromium } from "../support/browser.mjs";
import { ARITHMETIC, COUNTER } from "../support/onnx-models.mjs";
import { openOnPhone, statusIs } from "../support/pages.mjs";
import { root, serve } from "../support/server.mjs";

const server = await serve(root, { routes: { "/counter.onnx": Buffer.from(COUNTER) } });
const browser = await launchChromium();
after(() => Promise.all([browser.close(), server.close()]));

const pick = (page, name, bytes) =>
  page.setInputFiles("#file", { name, mimeType: "text/plain", buffer: Buffer.from(bytes) });

test("a picked model shows its inputs and outputs, runs on the chosen values, and is charted", async (t) => {
  const page = await openOnPhone(t, browser, `${server.url}/www/onnx.html`);
  await pick(page, "cut.onnx", ARITHMETIC.subarray(0, 20));
  await statusIs(page, "This model cannot be opened: cut.onnx");
  assert.ok(await page.isHidden("[name=go]"));
  await pick(page, "<img src=x>.onnx", ARITHMETIC);
  await page.waitForSelector("#session");
  assert.equal(await page.textContent("#inputs li"), "xfloat32 [batch, 2]");

  await page.getByLabel("batch").fill("3");
  await page.getByLabel("Values of x").fill("5");
  await page.click("[name=go]");
  await statusIs(page, "A run takes");
  assert.match(await page.textContent("#outputs"), /sumfloat32 \[3, 2]: 15, 25, 15, 25, …/);
  const shares = await page.locator("#operators small").allTextContents();
  assert.ok(shares.length > 0 && shares.every((text) => /^[\d.]+ [µm]?s, \d+%$/.test(text)), `${shares}`);

  await page.getByLabel("Values of x").fill("oops");
  await page.click("[name=go]");
  await statusIs(page, "Fill “x” with a number");
  assert.ok(await page.isHidden("#profile"));
});

test("a model opens by its URL, and an endless run can be stopped", async (t) => {
  const page = await openOnPhone(t, browser, `${server.url}/www/onnx.html`);
  await page.fill("[name=url]", "/counter.onnx");
  await page.keyboard.press("Enter");
  await page.getByLabel("Values of count").fill("1e15");
  await page.click("[name=go]");
  await statusIs(page, "Running");
  await page.click("[name=stop]");
  await statusIs(page, "Stopped.");
});
