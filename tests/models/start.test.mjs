// `npm start` with no release build in the cache, so that it makes its own.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { join } from "node:path";
import { after, test } from "node:test";
import { digest } from "../../scripts/lib/stamp.mjs";
import { launchChromium, openPage } from "../support/browser.mjs";
import { readJson } from "../support/models.mjs";
import { openOnPhone, statusIs, submit } from "../support/pages.mjs";
import { root } from "../support/server.mjs";
import { createProject, userEnv } from "../support/tarball.mjs";
import { chatGguf } from "./real-models.mjs";

const env = { ...userEnv, PORT: "0", TENSORLET_CACHE: createProject().folder };

/** Gives what the script has printed once it serves, and the URL. */
function start() {
  const child = spawn(process.execPath, ["scripts/start.mjs"], {
    cwd: root,
    env,
    stdio: ["ignore", "pipe", "inherit"],
  });
  after(() => child.kill());
  return new Promise((resolve, reject) => {
    let printed = "";
    child.on("exit", (code) => reject(new Error(`npm start ended with ${code}:\n${printed}`)));
    child.stdout.on("data", (data) => {
      printed += data;
      const url = printed.match(/The demos are at (\S+) /)?.[1];
      if (url) resolve({ printed, url });
    });
  });
}

const packageBefore = digest(["pkg"]);
const { printed, url } = await start();
const browser = await launchChromium();
after(() => browser.close());

test("it runs the README's example, and says what it built", () => {
  assert.match(printed, /\/\/ => /);
  assert.match(printed, /a quick build of their own/);
});

test("it leaves pkg/ alone, and its own package cannot be published", () => {
  assert.equal(digest(["pkg"]), packageBefore);
  assert.equal(readJson(join(root, "target/demo/pkg/package.json")).private, true);
});

test("the tensors page computes", async () => {
  const page = await openPage(browser, url);
  await page.waitForSelector("#total td");
  await page.fill("[name=numbers]", "7, -7, 1, 0\n2, 3, -4, 7");
  assert.deepEqual(await page.locator("#total .result td").allTextContents(), ["9", "-4", "-3", "7"]);
  assert.deepEqual(page.errors, []);
});

test("the chat page answers, for which it needs the tokenizer and the template", async (t) => {
  const page = await openOnPhone(t, browser, `${url}chat.html`);
  await page.setInputFiles("[name=file]", await chatGguf("Q4_0"));
  await submit(page, "What is the capital of Italy?");
  await statusIs(page, "Done.", 300_000);
  assert.match(await page.textContent("#log .assistant"), /Rome/);
});
