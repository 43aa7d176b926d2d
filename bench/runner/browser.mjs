import { cpus } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
// Playwright, which the tests use, cannot drive an ordinary Firefox.
import puppeteer from "puppeteer-core";
import { CHROMIUM_FLAGS, findChromium, setUpChromium } from "../../scripts/lib/chromium.mjs";
import { which } from "../../scripts/lib/run.mjs";
import { serve } from "../../scripts/lib/server.mjs";

// Each of these starts a process of its own, which would compete with the first rows.
const IDLE_FEATURES =
  "SpareRendererForSitePerProcess,WebUIOmniboxPopup,WebUIOmniboxAimPopup,InitialWebUI,WebUIReloadButton,PreloadTopChromeWebUI";

async function launch({ browser, vnni }) {
  if (browser === "firefox") {
    const executablePath = process.env.FIREFOX ?? which("firefox", "firefox-esr");
    if (!executablePath) throw new Error("Firefox is not on PATH; install it, or set FIREFOX to its path");
    // It would otherwise round its timer to a millisecond.
    return puppeteer.launch({ browser, executablePath, extraPrefsFirefox: { "privacy.reduceTimerPrecision": false } });
  }
  if (!findChromium()) await setUpChromium();
  const args = [
    ...CHROMIUM_FLAGS,
    `--disable-features=${IDLE_FEATURES}`,
    ...(vnni ? [] : ["--js-flags=--no-enable-avx-vnni"]),
  ];
  return puppeteer.launch({ executablePath: findChromium(), args, protocolTimeout: 0 });
}

/** Waits, for two seconds at most, until the machine is nearly idle. */
async function settle() {
  const busy = () => cpus().reduce((total, { times }) => total + times.user + times.sys, 0);
  for (let turn = 0; turn < 25; turn++) {
    const before = busy();
    await sleep(80);
    if (busy() - before <= 10 * cpus().length) return;
  }
}

export class TookTooLong extends Error {}

/** The browser, with a page for each library and thread count, so that none can slow or break another. */
export async function openBrowser(options, folders) {
  const browser = await launch(options);
  const [open, isolated] = await Promise.all([serve(folders), serve(folders, { isolated: true })]);
  const pages = new Map();
  let hasNewPage = false;

  async function newPage(key, url, settings, isIsolated) {
    const page = await browser.newPage();
    const library = {
      async ask(method, args, seconds) {
        let timer;
        const late = new Promise((_, reject) => {
          timer = setTimeout(() => reject(new TookTooLong(`no answer in ${seconds} s`)), seconds * 1000);
        });
        const answer = page.evaluate(
          (name, json) => globalThis.bench[name](...JSON.parse(json)),
          method,
          JSON.stringify(args),
        );
        return Promise.race([answer, late]).finally(() => clearTimeout(timer));
      },
      async close() {
        if (pages.delete(key)) await page.close();
      },
    };
    await page.goto(`${(isIsolated ? isolated : open).url}/bench/page/index.html`);
    library.facts = await library.ask("load", [url, settings], 60);
    hasNewPage = true;
    return library;
  }

  return {
    version: await browser.version(),
    /** Pages of the same module and thread count are told apart by `slot`. A failure to load is remembered. */
    page(url, settings, { slot = 0, isIsolated = settings.threads > 1 } = {}) {
      const key = [url, settings.threads, slot, isIsolated].join();
      if (!pages.has(key)) pages.set(key, newPage(key, url, settings, isIsolated));
      return pages.get(key);
    },
    /** A new page keeps the browser busy for a while, compiling and tidying up. */
    async settleAfterNewPages() {
      if (hasNewPage) await settle();
      hasNewPage = false;
    },
    settle,
    async close() {
      await browser.close();
      await Promise.all([open.close(), isolated.close()]);
    },
  };
}
