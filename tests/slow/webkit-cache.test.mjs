// Downloads and the model cache in WebKit: the cases that Node and Chromium run in `npm test`.
import { after } from "node:test";
import { testFaults } from "../support/faults.mjs";
import { engineOf } from "../support/page-engine.mjs";
import { testSnapshots } from "../support/snapshots.mjs";
import { openInWebKit } from "./engines/webkit.mjs";

const { engine } = await testFaults(async (origin) => {
  const page = await openInWebKit(`${origin}/blank.html`);
  after(page.close);
  return {
    ...engineOf(page),
    // WebDriver cannot lower the quota.
    async fill() {
      await page.evaluate(() => {
        globalThis.put = Cache.prototype.put;
        Cache.prototype.put = () => Promise.reject(new DOMException("Quota exceeded", "QuotaExceededError"));
      });
      return () => page.evaluate(() => void Object.assign(Cache.prototype, { put: globalThis.put }));
    },
  };
});

await testSnapshots(engine);
