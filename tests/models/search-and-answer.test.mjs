// The example of docs/search-and-answer.md, as it is written there, in Chromium on the real models.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { examplesIn } from "../../scripts/lib/examples.mjs";
import { launchChromium, openPage } from "../support/browser.mjs";
import { serveWithHub } from "./hub.mjs";

const DOCUMENTS = [
  `The Harbour Museum opened in 1974 in a former customs house. Its collection covers four centuries of shipbuilding, and
its library holds the logbooks of more than nine hundred voyages.

The museum is closed on Mondays. On all other days it opens at ten and closes at six. The last visitors are let in half an
hour before closing, and large bags must be left in the cloakroom.

The director of the museum is Ingrid Halvorsen. She trained as a marine archaeologist, and led the raising of the wreck
that now stands in the main hall.`,
  `To make the soup, soften two onions in butter, add a kilo of chopped tomatoes and a litre of stock, and let it simmer
for 25 minutes. Blend it until it is smooth, and season it with salt and basil.

The bread needs flour, water, salt and yeast. Knead the dough well, let it rise overnight in a cool place, and bake it for
40 minutes in a very hot oven.`,
];

const imports = { tensorlet: "/pkg/index.js", "tensorlet/models": "/pkg/models/index.js" };
const server = await serveWithHub({
  "/app.html": `<script type="importmap">${JSON.stringify({ imports })}</script>`,
  "/example.js": examplesIn("docs/search-and-answer.md", "js no-run")[0].code,
});
const browser = await launchChromium();
after(() => Promise.all([browser.close(), server.close()]));

test("the example stores an index, and after a reload answers from it as JSON", { timeout: 600_000 }, async () => {
  const page = await openPage(browser, `${server.url}/app.html`);
  const call = (name, argument) =>
    page.evaluate(async ([name, argument]) => (await import("/example.js"))[name](argument), [name, argument]);

  await call("store", DOCUMENTS);
  assert.ok(page.workers().length >= 3);
  await page.reload();
  for (const [question, fact] of [
    ["Who is the director of the museum?", "Ingrid Halvorsen"],
    ["How long does the soup simmer?", "25 minutes"],
  ]) {
    const reply = await call("answer", question);
    assert.deepEqual(Object.keys(reply), ["answer", "source"]);
    assert.ok(reply.source.includes(fact) && !DOCUMENTS.includes(reply.source), reply.source);
    assert.ok(reply.answer.includes(fact), reply.answer);
  }
  assert.deepEqual(page.errors, []);
});
