import { after } from "node:test";
import { launchChromium, openPage } from "../support/browser.mjs";
import { testFaults } from "../support/faults.mjs";
import { engineOf } from "../support/page-engine.mjs";
import { testSnapshots } from "../support/snapshots.mjs";

const browser = await launchChromium();
after(() => browser.close());

const { engine } = await testFaults(async (origin) => {
  const page = await openPage(browser, `${origin}/blank.html`);
  const devtools = await page.context().newCDPSession(page);
  return {
    ...engineOf(page),
    async fill() {
      await devtools.send("Storage.overrideQuotaForOrigin", { origin, quotaSize: 100_000 });
      return () => devtools.send("Storage.overrideQuotaForOrigin", { origin });
    },
  };
});

await testSnapshots(engine);
