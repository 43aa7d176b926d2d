import { test } from "node:test";
import { launchChromium, openPage } from "../support/browser.mjs";
import { loadsIn } from "../support/loads.mjs";
import { modelOf, startHost } from "../support/model-host.mjs";
import { engineOf } from "../support/page-engine.mjs";
import { root, serve } from "../support/server.mjs";

test("a cached model loads while garbage is collected", async (t) => {
  const routes = { "/blank.html": (_, response) => response.writeHead(200, { "content-type": "text/html" }).end() };
  const [browser, host, site] = await Promise.all([launchChromium(), startHost(), serve({ "/": root }, { routes })]);
  t.after(() => Promise.all([browser.close(), host.close(), site.close()]));
  const { files, total } = modelOf(1);
  host.publish(files);
  const page = await openPage(browser, `${site.url}/blank.html`);
  const devtools = await page.context().newCDPSession(page);
  const { loads } = loadsIn(engineOf(page));

  async function collectUntilClosed() {
    for (;;) await devtools.send("HeapProfiler.collectGarbage");
  }
  collectUntilClosed().catch(() => {});
  for (let i = 0; i < 10; i++) await loads({ model: host.folder }, total);
});
