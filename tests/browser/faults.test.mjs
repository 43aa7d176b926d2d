import { after } from "node:test";
import { launchChromium, openPage } from "../support/browser.mjs";
import { testFaults } from "../support/faults.mjs";

const browser = await launchChromium();
after(() => browser.close());

await testFaults(async (origin) => {
  const page = await openPage(browser, `${origin}/blank.html`);
  const devtools = await page.context().newCDPSession(page);
  return {
    pkg: "/pkg/",
    evaluate: (attempt, request) => page.evaluate(attempt, request),
    count: () => page.evaluate(async () => (await (await caches.open("tensorlet-models")).keys()).length),
    damage: () =>
      page.evaluate(async () => {
        const cache = await caches.open("tensorlet-models");
        for (const key of await cache.keys()) {
          const entry = await cache.match(key);
          const blob = await entry.blob();
          if (entry.ok) await cache.put(key, new Response(blob.slice(0, blob.size >> 1)));
        }
      }),
    async fill() {
      await devtools.send("Storage.overrideQuotaForOrigin", { origin, quotaSize: 100_000 });
      return () => devtools.send("Storage.overrideQuotaForOrigin", { origin });
    },
  };
});
