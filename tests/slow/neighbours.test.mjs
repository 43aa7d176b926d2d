// Tensors to and from the real libraries, in Chromium.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { checkedProgram, examplesIn } from "../../scripts/lib/examples.mjs";
import { launchChromium, openPage } from "../support/browser.mjs";
import { root, serve } from "../support/server.mjs";
import { installTarball } from "../support/tarball.mjs";

const project = await installTarball([
  "onnxruntime-web@1.31.1",
  "@huggingface/transformers@4.3.2",
  "@tensorflow/tfjs-core@4.22.0",
  "@tensorflow/tfjs-backend-cpu@4.22.0",
  "esbuild@0.28.2",
]);

// TensorFlow.js has CommonJS dependencies, so a page cannot import it as it is.
project.write({ "tfjs.js": 'import "@tensorflow/tfjs-backend-cpu"; export * from "@tensorflow/tfjs-core";' });
await project.run("npx", ["--no", "esbuild", "tfjs.js", "--bundle", "--format=esm", "--outfile=tfjs.bundle.js"]);

const imports = {
  tensorlet: "/project/node_modules/tensorlet/index.js",
  "onnxruntime-web": "/project/node_modules/onnxruntime-web/dist/ort.wasm.min.mjs",
  "@huggingface/transformers": "/project/node_modules/@huggingface/transformers/dist/transformers.min.js",
  "@tensorflow/tfjs-core": "/project/tfjs.bundle.js",
  "@tensorflow/tfjs-backend-cpu": "/project/tfjs.bundle.js",
  "node:assert/strict": "/claims.js",
  "node:util": "/claims.js",
};
const routes = {
  "/page.html": `<!doctype html><script type="importmap">${JSON.stringify({ imports })}</script>`,
  // A recipe's claims are collected in the page and judged here.
  "/claims.js": `export const claims = [], inspect = String; export default { deepEqual: (...pair) => claims.push(pair) };`,
};
const headers = { "content-security-policy": "connect-src 'self'" };
const server = await serve({ "/project/": project.folder, "/": `${root}/tests/fixtures` }, { routes, headers });
const browser = await launchChromium();
after(() => Promise.all([browser.close(), server.close()]));

async function inPage(action, argument) {
  const page = await openPage(browser, `${server.url}/page.html`);
  const result = await page.evaluate(action, argument);
  assert.deepEqual(page.errors, []);
  await page.close();
  return result;
}

for (const { line, code } of examplesIn("docs/interop.md", "js no-run")) {
  test(`the recipe at line ${line} of docs/interop.md gives what it says`, async () => {
    routes[`/recipe-${line}.js`] = checkedProgram(code);
    const claims = await inPage(async (path) => {
      await import(path);
      return (await import("/claims.js")).claims;
    }, `/recipe-${line}.js`);
    assert.equal(claims.length, code.match(/\/\/ =>/g).length);
    for (const [actual, claimed] of claims) assert.deepEqual(actual, claimed);
  });
}

const SHARED_DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64".split(" ");

for (const peer of ["onnxruntime-web", "@huggingface/transformers"]) {
  test(`every dtype that ${peer} has goes there and back`, async () => {
    const trips = await inPage(
      async ([name, dtypes]) => {
        const [{ Tensor }, { init, tensor }] = await Promise.all([import(name), import("tensorlet")]);
        await init();
        return dtypes.map((dtype) => {
          const t = tensor([0, 1, 100, 1, 0, 7], { shape: [3, 2] })
            .to(dtype)
            .transpose(0, 1);
          const data = dtype === "float16" ? new Uint16Array(t.bytes().buffer) : t.data();
          const back = tensor(new Tensor(t.dtype, data, t.shape));
          return [back.dtype, back.shape, Array.from(back.data(), Number)];
        });
      },
      [peer, SHARED_DTYPES],
    );
    const values = (dtype) => (dtype === "bool" ? [0, 1, 0, 1, 1, 1] : [0, 100, 0, 1, 1, 7]);
    const expected = SHARED_DTYPES.map((dtype) => [dtype, [2, 3], values(dtype)]);
    assert.deepEqual(trips, expected);
  });
}
