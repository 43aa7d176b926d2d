// The speech page and the ONNX page in Chromium, on real models.
import assert from "node:assert/strict";
import { join } from "node:path";
import { after, test } from "node:test";
import { launchChromium } from "../support/browser.mjs";
import { openOnPhone, statusIs } from "../support/pages.mjs";
import { root, serve } from "../support/server.mjs";
import { createProject } from "../support/tarball.mjs";
import { spokenWav } from "./speech.mjs";
import { zooWith } from "./zoo/files.mjs";

const SENTENCE = "Hello, my name is John and I live in New York.";
const PATIENCE = 300_000;

const zoo = await zooWith(["minilm", "mobilenet", "silero", "smol-fused", "whisper"]);
const scratch = createProject();
scratch.write({ "speech.wav": await spokenWav(SENTENCE), "notes.txt": "no sound" });
const speech = join(scratch.folder, "speech.wav");

const server = await serve({ "/": root, "/zoo/": zoo }, { isolated: true });
const microphone = ["ui", "device"].map((part) => `--use-fake-${part}-for-media-stream`);
const browser = await launchChromium({ args: [...microphone, `--use-file-for-fake-audio-capture=${speech}`] });
after(() => Promise.all([browser.close(), server.close()]));

test("speech from a file and from the microphone becomes text, on tensorlet and with nothing from a CDN", async (t) => {
  const page = await openOnPhone(t, browser, `${server.url}/www/speech.html`);
  const outside = [];
  await page.context().route(
    (url) => url.origin !== server.url,
    (route) => {
      outside.push(route.request().url());
      return route.abort();
    },
  );
  await page.setInputFiles("#file", join(scratch.folder, "notes.txt"));
  await statusIs(page, "finds no sound in that file");
  await page.fill("[name=name]", "/zoo/missing");
  await page.setInputFiles("#file", speech);
  await statusIs(page, "The model could not be loaded");

  await page.fill("[name=name]", "/zoo/whisper");
  await page.setInputFiles("#file", speech);
  await statusIs(page, "Transcribed", PATIENCE);
  assert.equal(await page.textContent("#transcript"), SENTENCE);

  await page.click("#record");
  await statusIs(page, "Recording");
  await page.getByRole("button", { name: "Cancel" }).click();
  await statusIs(page, "Stopped.");

  await page.click("#record");
  await statusIs(page, "Recording");
  // The fake microphone repeats the file, so this holds the whole sentence.
  await page.waitForTimeout(9000);
  await page.getByRole("button", { name: "Finish" }).click();
  await statusIs(page, "Transcribed", PATIENCE);
  assert.match(await page.textContent("#transcript"), /New York/);
  assert.deepEqual(outside, []);
  assert.ok(server.requests.some((path) => /^\/pkg\/tensorlet-.*\.wasm$/.test(path)));
});

test("real models run on the inputs that the ONNX page makes up", async (t) => {
  const page = await openOnPhone(t, browser, `${server.url}/www/onnx.html`);
  await page.setInputFiles("#file", join(zoo, "smol-fused/onnx/model.onnx"));
  await statusIs(page, "keeps its weights in “model.onnx.data”. Pick both");
  for (const [files, output] of [
    [["minilm/onnx/model_quantized.onnx"], "float32 [1, 16, 384]"],
    [["silero/silero_vad.onnx"], "float32 [1, 1]"],
    [["mobilenet/model.onnx"], "float32 [1, 1000]"],
    [["smol-fused/onnx/model.onnx.data", "smol-fused/onnx/model.onnx"], "float32 [1, 16, 49152]"],
  ]) {
    await page.setInputFiles(
      "#file",
      files.map((file) => join(zoo, file)),
    );
    await statusIs(page, "It has", PATIENCE);
    await page.click("[name=go]");
    await statusIs(page, "A run takes", PATIENCE);
    const first = await page.textContent("#outputs li");
    assert.ok(first.includes(output), first);
    const percents = (await page.locator("#operators small").allTextContents()).map((text) =>
      parseInt(text.split(",")[1], 10),
    );
    const sum = percents.reduce((a, b) => a + b);
    assert.ok(Math.abs(sum - 100) <= percents.length / 2, `the shares add up to ${sum}`);
  }
});
