export { launchChromium } from "../../scripts/lib/chromium.mjs";

/**
 * Opens `url` in a fresh context (its own caches and workers); `options` are Playwright's, such as `viewport`.
 * The page's uncaught exceptions collect in `page.errors`.
 */
export async function openPage(browser, url, options) {
  const page = await browser.newPage(options);
  page.errors = [];
  page.on("pageerror", (error) => page.errors.push(error));
  await page.goto(url);
  return page;
}
