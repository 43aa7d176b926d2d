// The wasm files of tensorlet/models in Chromium: what is downloaded when, and each way to supply them.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { gzipSync } from "node:zlib";
import { build } from "esbuild";
import { launchChromium, openPage } from "../support/browser.mjs";
import { root, serve } from "../support/server.mjs";
import { TEXT_MODELS_RESULT } from "../support/text-models.mjs";

const EMBEDDER_BUDGET = 700_000;
const NAMES = ["tokenizer", "template", "grammar"];

const browser = await launchChromium();
after(() => browser.close());

async function open(t, settings, folders = root) {
  const server = await serve(folders, settings);
  const page = await openPage(browser, `${server.url}/blank.html`);
  t.after(() => page.close().then(server.close));
  return {
    page,
    server,
    wasm: () => server.requests.flatMap((path) => path.match(/tensorlet-(.*)\.wasm$/)?.[1] ?? []),
  };
}

test("each file is fetched once, when it is first needed", async (t) => {
  const { page, wasm } = await open(t);
  await page.evaluate(async () => {
    globalThis.models = await import("/pkg/models/index.js");
  });
  assert.deepEqual(wasm(), []);
  await page.evaluate(() => models.loadEmbedder("/tests/fixtures/tiny/bert/").then((model) => model.embed("a")));
  assert.deepEqual(wasm(), ["relaxed", "tokenizer"]);
  await page.evaluate(async () => {
    const lm = await models.loadLanguageModel("/tests/fixtures/tiny/llama/");
    for await (const _ of lm.generate([{ role: "user", content: "a" }], { maxTokens: 2 }));
  });
  assert.deepEqual(wasm(), ["relaxed", "tokenizer", "template"]);
  await page.evaluate(async () => {
    await (await import("/tests/support/text-models.mjs")).useTextModels(models, "/tests/fixtures/tiny/");
  });
  assert.deepEqual(wasm(), ["relaxed", ...NAMES]);
});

test("an embedder downloads at most 700 KB gzipped beyond the core, even without a bundler", async (t) => {
  const { page, server } = await open(t);
  await page.evaluate(async () => (await import("/pkg/index.js")).init());
  const ofCore = server.requests.length;
  await page.evaluate(async () => {
    const embedder = await (await import("/pkg/models/index.js")).loadEmbedder("/tests/fixtures/tiny/bert/");
    await embedder.embed("a cat");
  });
  const files = server.requests.slice(ofCore).filter((path) => path.startsWith("/pkg/"));
  assert.ok(files.includes("/pkg/tensorlet-tokenizer.wasm"));
  const bytes = files.reduce((sum, path) => sum + gzipSync(readFileSync(join(root, path)), { level: 9 }).length, 0);
  t.diagnostic(`${bytes} bytes in ${files.length} files`);
  assert.ok(bytes <= EMBEDDER_BUDGET, `${bytes} bytes; this needs the release build`);
});

/** A script that makes the library ready as `setUp` says, and then gives what the models do to `report`. */
const program = (setUp) => `
  import { useTextModels } from "./tests/support/text-models.mjs";
  ${setUp}
  useTextModels(models, "/tests/fixtures/tiny/").catch(String).then(globalThis.report);`;

function run(page, script) {
  return page.evaluate(
    (src) =>
      new Promise((resolve) => {
        globalThis.report = resolve;
        addEventListener("error", ({ message }) => resolve(message));
        document.head.append(Object.assign(document.createElement("script"), { type: "module", src }));
      }),
    script,
  );
}

/** Serves a bundle made by esbuild, which follows no wasm URL, and not the package itself. */
async function bundled(t, setUp) {
  const stdin = { contents: program(setUp), resolveDir: root };
  const options = { bundle: true, format: "esm", loader: { ".wasm": "file" }, outdir: "/", write: false };
  const { outputFiles } = await build({ stdin, ...options });
  const send =
    ({ path, contents }) =>
    (_, response) =>
      response
        .writeHead(200, { "content-type": path.endsWith(".js") ? "text/javascript" : "application/wasm" })
        .end(contents);
  const routes = Object.fromEntries(outputFiles.map((file) => [file.path, send(file)]));
  const { page, wasm } = await open(t, { routes }, { "/tests/": join(root, "tests") });
  return { result: await run(page, "/stdin.js"), wasm: wasm() };
}

test("under a strict content security policy", async (t) => {
  const routes = { "/main.js": program('import * as models from "/pkg/models/index.js";') };
  const { page } = await open(t, {
    routes,
    headers: { "content-security-policy": "script-src 'self' 'wasm-unsafe-eval'" },
  });
  assert.deepEqual(await run(page, "/main.js"), TEXT_MODELS_RESULT);
});

test("from a CDN", async (t) => {
  const cdn = await serve(join(root, "pkg"), { headers: { "access-control-allow-origin": "*" } });
  t.after(cdn.close);
  const routes = { "/main.js": program(`import * as models from "${cdn.url}/models/index.js";`) };
  const { page, wasm } = await open(t, { routes });
  assert.deepEqual([await run(page, "/main.js"), wasm()], [TEXT_MODELS_RESULT, []]);
});

test("from precompiled modules, where nothing else may be compiled", async (t) => {
  const setUp = `
    import { init } from "/pkg/index.js";
    import * as models from "/pkg/models/index.js";
    const compiled = (name) => WebAssembly.compileStreaming(fetch("/pkg/tensorlet-" + name + ".wasm"));
    const [wasm, tokenizer, template, grammar] = await Promise.all(${JSON.stringify(["relaxed", ...NAMES])}.map(compiled));
    WebAssembly.compile = WebAssembly.compileStreaming = undefined;
    models.setTextWasm({ tokenizer, template, grammar });
    await init({ wasm });`;
  const { page } = await open(t, { routes: { "/main.js": program(setUp) } });
  assert.deepEqual(await run(page, "/main.js"), TEXT_MODELS_RESULT);
});

test("bundled with the inline entry", async (t) => {
  const outcome = await bundled(t, 'import * as models from "tensorlet/models/inline";');
  assert.deepEqual(outcome, { result: TEXT_MODELS_RESULT, wasm: [] });
});

test("bundled with the files imported by path", async (t) => {
  const setUp = `
    import { init } from "tensorlet";
    import * as models from "tensorlet/models";
    ${["relaxed", ...NAMES].map((name) => `import ${name} from "tensorlet/tensorlet-${name}.wasm";`).join("\n")}
    models.setTextWasm({ tokenizer, template, grammar });
    await init({ wasm: relaxed });`;
  assert.deepEqual((await bundled(t, setUp)).result, TEXT_MODELS_RESULT);
});

test("bundled with only the core inline, the error names the way out", async (t) => {
  const { result } = await bundled(t, 'import "tensorlet/inline"; import * as models from "tensorlet/models";');
  assert.match(result, /^TensorError.*404.*tensorlet\/models\/inline/);
});
