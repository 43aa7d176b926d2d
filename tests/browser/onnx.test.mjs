// `tensorlet/onnx` in Chromium: the classic script, the worker, and images.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { launchChromium, openPage } from "../support/browser.mjs";
import { ARITHMETIC } from "../support/onnx-models.mjs";
import { root, serve } from "../support/server.mjs";

const browser = await launchChromium();
after(() => browser.close());

const LOADERS = {
  "a classic script": '<script src="/pkg/ort.min.js"></script>',
  "a module": '<script type="module">import ort from "/pkg/onnx/index.js"; globalThis.ort = ort;</script>',
};

async function open(t, html) {
  const routes = { "/app/page.html": html, "/app/model.onnx": Buffer.from(ARITHMETIC) };
  const server = await serve(root, { routes, isolated: true });
  const page = await openPage(browser, `${server.url}/app/page.html`);
  t.after(() => page.close().then(server.close));
  return { page, server };
}

for (const [loader, html] of Object.entries(LOADERS)) {
  for (const proxy of [false, true]) {
    test(`${loader}, on two threads${proxy ? ", with proxy" : ""}`, async (t) => {
      const { page, server } = await open(t, html);
      const warnings = [];
      page.on("console", (message) => message.type() === "warning" && warnings.push(message.text()));
      const sum = await page.evaluate(async (proxy) => {
        Object.assign(ort.env.wasm, { proxy, numThreads: 2, wasmPaths: "/onnxruntime/" });
        const session = await ort.InferenceSession.create("model.onnx");
        return [...(await session.run({ x: new ort.Tensor("float32", [1, 2], [1, 2]) })).sum.data];
      }, proxy);
      assert.deepEqual([sum, warnings, page.errors], [[11, 22], [], []]);
      assert.equal(server.requests.includes("/pkg/onnx/worker.js"), proxy);
      const binaries = server.requests.filter((path) => path.endsWith(".wasm"));
      assert.deepEqual(binaries, ["/pkg/tensorlet-relaxed-shared.wasm"]);
    });
  }
}

test("an image becomes a tensor and an image again", async (t) => {
  const { page } = await open(t, LOADERS["a module"]);
  const pixels = [255, 0, 51, 255, 0, 102, 255, 255];
  const result = await page.evaluate(async (pixels) => {
    const image = await ort.Tensor.fromImage(new ImageData(Uint8ClampedArray.from(pixels), 2, 1));
    const back = [...image.toImageData().data];
    return { isTensor: image instanceof ort.Tensor, dims: image.dims, planes: [...image.data], back };
  }, pixels);
  const planes = [1, 0, 0, 0.4, 0.2, 1].map(Math.fround);
  assert.deepEqual(result, { isTensor: true, dims: [1, 3, 1, 2], planes, back: pixels });
});
