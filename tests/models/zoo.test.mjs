// Every case of the zoo against onnxruntime-web, and some of them in Chromium.
import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { basename, join } from "node:path";
import { test } from "node:test";
import { InferenceSession, Tensor } from "../../pkg/onnx/index.js";
import { npmPackages } from "../../scripts/lib/toolchain.mjs";
import { launchChromium, openPage } from "../support/browser.mjs";
import { memory } from "../support/library.mjs";
import { root, serve } from "../support/server.mjs";
import { CASES, SMOL_PROMPT } from "./zoo/cases.mjs";
import { feedsOf, loudness, outputsOf, relativeError } from "./zoo/feeds.mjs";
import { zooWith } from "./zoo/files.mjs";

const IN_CHROMIUM = /^(minilm 16|sst2 32 tokens q4f16|smol-fused 64|mobilenet|ocr read|silero|piper)/;
/** A twentieth of a second of Kokoro's samples. */
const FRAME = 1200;

const libraries = join(root, "tests/models/libraries");
const [zoo] = await Promise.all([zooWith(CASES.map(({ model }) => model)), npmPackages(libraries)]);
const peer = createRequire(`${libraries}/`)("onnxruntime-web");
peer.env.wasm.numThreads = 1;

/** The style for 14 phonemes. With a constant one, onnxruntime's own builds differ by a fifth in loudness. */
const VOICE = new Float32Array(
  Uint8Array.from(readFileSync(join(libraries, "node_modules/kokoro-js/voices/af_heart.bin"))).buffer,
  14 * 1024,
  256,
);
const answers = new Map();

/** Made-up caches and voices serve for timing, but make these models chaotic, so they get real ones. */
async function feedsFor({ name, feeds: specs }, Tensor) {
  const feeds = feedsOf(specs, Tensor);
  if (name.startsWith("kokoro")) return { ...feeds, style: new Tensor("float32", VOICE, [1, 256]) };
  if (!/^smol.* step/.test(name)) return feeds;
  const [, ...caches] = await peerOutputs(SMOL_PROMPT);
  for (const { name, type, data, dims } of caches)
    feeds[name.replace("present", "past_key_values")] = new Tensor(type, data, dims);
  return feeds;
}

async function peerOutputs(zooCase) {
  if (!answers.has(zooCase)) {
    const path = join(zoo, zooCase.file);
    const dataFiles = [`${path}.data`].filter(existsSync);
    const externalData = dataFiles.map((file) => ({ path: basename(file), data: readFileSync(file) }));
    const session = await peer.InferenceSession.create(readFileSync(path), { externalData, logSeverityLevel: 3 });
    answers.set(zooCase, await outputsOf(session, await feedsFor(zooCase, peer.Tensor)));
  }
  return answers.get(zooCase);
}

const assertAtMost = (error, limit, what) => assert.ok(error <= limit, `${what} is off by ${error}, over ${limit}`);

async function check(zooCase, outputs) {
  const expected = await peerOutputs(zooCase);
  const [[ours], [theirs]] = [outputs, expected];
  // The phases of its samples differ even between onnxruntime's own builds, and so may their number.
  if (zooCase.model === "kokoro") {
    return assertAtMost(relativeError(loudness(ours.data, FRAME), loudness(theirs.data, FRAME)), 0.05, "the loudness");
  }
  const describe = ({ name, type, dims }) => ({ name, type, dims });
  assert.deepEqual(outputs.map(describe), expected.map(describe));
  // It rounds its activations, and has no float32 source.
  if (zooCase.model === "smol-fused") return assertAtMost(relativeError(ours.data, theirs.data), 0.1, ours.name);
  const exact = zooCase.reference ? await peerOutputs(zooCase.reference) : expected;
  for (const [index, { name, data }] of outputs.entries()) {
    const limit = 1.25 * relativeError(expected[index].data, exact[index].data) + 1e-3;
    assertAtMost(relativeError(data, exact[index].data), limit, name);
  }
}

for (const zooCase of CASES) {
  test(zooCase.name, async () => {
    const { tensors, bytes } = memory();
    const session = await InferenceSession.create(join(zoo, zooCase.file));
    await check(zooCase, await outputsOf(session, await feedsFor(zooCase, Tensor)));
    assert.deepEqual([memory().tensors, memory().bytes], [tensors, bytes]);
  });
}

test("in Chromium, on two threads", async (t) => {
  const server = await serve({ "/": root, "/zoo/": zoo }, { isolated: true });
  const browser = await launchChromium();
  t.after(() => Promise.all([browser.close(), server.close()]));
  const page = await openPage(browser, `${server.url}/blank.html`);
  for (const zooCase of CASES.filter(({ name }) => IN_CHROMIUM.test(name))) {
    await t.test(zooCase.name, async () => {
      const outputs = await page.evaluate(async ({ file, feeds }) => {
        const ort = await import("/pkg/onnx/index.js");
        const { feedsOf, outputsOf } = await import("/tests/models/zoo/feeds.mjs");
        ort.env.wasm.numThreads = 2;
        return outputsOf(await ort.InferenceSession.create(`/zoo/${file}`), feedsOf(feeds, ort.Tensor));
      }, zooCase);
      await check(zooCase, outputs);
    });
  }
  assert.equal(await page.evaluate(async () => (await (await import("/pkg/index.js")).init()).threads), 2);
});
