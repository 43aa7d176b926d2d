// The demo pages that run a model, as a visitor on a phone uses them.
import assert from "node:assert/strict";
import { openPage } from "./browser.mjs";

const WIDTH = 340;

/** When the test ends, the page must have thrown nothing, made no markup of its input, and still fit the screen. */
export async function openOnPhone(t, browser, url) {
  const page = await openPage(browser, url, { viewport: { width: WIDTH, height: 700 } });
  t.after(async () => {
    const [images, width] = await page.evaluate(() => [
      document.querySelectorAll("main img").length,
      document.documentElement.scrollWidth,
    ]);
    await page.close();
    assert.deepEqual({ images, width, errors: page.errors }, { images: 0, width: WIDTH, errors: [] });
  });
  return page;
}

/** Waits until the page is idle, then types `text` and presses Enter. */
export async function submit(page, text) {
  await page.waitForSelector("[name=go]:enabled");
  await page.fill("[name=text]", text);
  await page.keyboard.press("Enter");
}

/** Waits for a status that has `hasText`. An error that has not fails at once. */
export async function statusIs(page, hasText, timeout = 30_000) {
  const wanted = page.locator("#status", { hasText });
  await wanted.or(page.locator("#status:has(.error)")).waitFor({ timeout });
  assert.equal(await wanted.count(), 1, await page.textContent("#status"));
}

export async function leaveAndComeBack(page) {
  await page.getByRole("link", { name: "Tensors" }).click();
  await page.waitForSelector("#x");
  await page.goBack();
}
