// The packed tarball under bundlers, frameworks and type checkers, none of them configured for it but for the alias
// that puts it in the place of onnxruntime.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { stripVTControlCharacters } from "node:util";
import { launchChromium, openPage } from "../support/browser.mjs";
import { tinyModel } from "../support/models.mjs";
import { root, serve } from "../support/server.mjs";
import { installTarball, userEnv } from "../support/tarball.mjs";

const project = await installTarball([], join(root, "tests/slow/tools"));
project.write({
  "node_modules/a-library/package.json": JSON.stringify({ name: "a-library", type: "module", main: "index.js" }),
  "node_modules/a-library/index.js": readFileSync(join(project.folder, "drop-in/library/index.js")),
});
const browser = await launchChromium();
const modelHost = await serve(tinyModel("bert"), { headers: { "access-control-allow-origin": "*" } });
after(() => Promise.all([browser.close(), modelHost.close()]));

const env = { ...userEnv, NEXT_TELEMETRY_DISABLED: "1", TINY_MODEL: tinyModel("bert") };
// Both versions of Vite call their command "vite".
const bin = (name) =>
  join(project.folder, "node_modules", name.startsWith("vite") ? `${name}/bin/vite.js` : `.bin/${name}`);
const tool = (name, ...args) => project.run(bin(name), args, { env });

/** Starts a tool's own server for the length of the test, and gives its URL. */
function startServer(t, name, ...args) {
  const child = spawn(bin(name), args, {
    cwd: project.folder,
    env,
    detached: true,
    stdio: ["pipe", "pipe", "inherit"],
  });
  t.after(() => child.exitCode === null && process.kill(-child.pid));
  return new Promise((resolve, reject) => {
    child.on("exit", (code) => reject(new Error(`${name} ended with ${code}`)));
    child.stdout.on("data", (data) => {
      const url = stripVTControlCharacters(String(data)).match(/http:\/\/(localhost|127\.0\.0\.1):\d+/)?.[0];
      if (url) resolve(url);
    });
  });
}

async function serveFolder(t, folder) {
  const server = await serve(join(project.folder, folder), { isolated: true });
  t.after(server.close);
  return server.url;
}

/** What tools/report.js wrote on the page. */
async function reportAt(url) {
  const page = await openPage(browser, url);
  try {
    const thrown = page.errors[0] ?? new Promise((resolve) => page.on("pageerror", resolve));
    const outcome = await Promise.race([thrown, page.textContent("#report:not(:empty)", { timeout: 90_000 })]);
    if (outcome instanceof Error) throw outcome;
    return JSON.parse(outcome);
  } finally {
    await page.close();
  }
}

const RESULT = { sums: [107, 6], product: 300, models: "TensorError" };
const ONE_THREAD = { ...RESULT, relaxedSimd: true, threads: 1 };
const TWO_THREADS = { ...ONE_THREAD, threads: 2 };
const INLINED = { ...ONE_THREAD, relaxedSimd: false };

const ON_SERVER = "107,6 on 2 threads, same vector on 2";

/** The page gives `expected`, and also runs a model in a worker with as many threads. */
async function assertRunsWithWorker(url, expected) {
  const { threads } = expected;
  const report = await reportAt(`${url}?threads=${threads}&worker=${modelHost.url}/`);
  assert.deepEqual(report, { ...expected, worker: `same vector on ${threads}` });
}

async function assertRunsWithThreads(url) {
  await assertRunsWithWorker(url, ONE_THREAD);
  await assertRunsWithWorker(url, TWO_THREADS);
}

async function assertReplacesOnnxruntime(url) {
  const model = readFileSync(join(root, "tests/fixtures/double.onnx")).join();
  for (const query of [`?model=${model}`, `?model=${model}&proxy`]) {
    assert.deepEqual(await reportAt(url + query), { doubled: [2, 4, 6], isTensor: true, warnings: [] });
  }
}

const pageFor = (script) =>
  `<!doctype html><output id="report"></output><script type="module" src="${script}"></script>`;

test("a plain module script", async (t) => {
  await assertRunsWithThreads(`${await serveFolder(t, ".")}/script.html`);
});

test("Vite's dev server", async (t) => {
  await assertRunsWithThreads(await startServer(t, "vite", "--port", "0"));
});

test("Vite 7's dev server, which loses the URLs of a package's files", async (t) => {
  await assertRunsWithWorker(await startServer(t, "vite-7", "--port", "0"), ONE_THREAD);
});

test("Vite 7's dev server with threads, which need the package left out of pre-bundling", async (t) => {
  await assertRunsWithThreads(await startServer(t, "vite-7", "--port", "0", "--config", "vite-7.config.js"));
});

test("a Vite build", async (t) => {
  await tool("vite", "build", "--outDir", "out/vite");
  await assertRunsWithThreads(await serveFolder(t, "out/vite"));
});

test("webpack 5", async (t) => {
  await project.run(process.execPath, ["webpack.js", "./main.js", "out/webpack"]);
  project.write({ "out/webpack/index.html": pageFor("main.js") });
  await assertRunsWithThreads(await serveFolder(t, "out/webpack"));
});

test("Vite's dev server, with the alias for onnxruntime", async (t) => {
  await assertReplacesOnnxruntime(await startServer(t, "vite", "drop-in", "--port", "0"));
});

test("a Vite build, with the alias for onnxruntime", async (t) => {
  await tool("vite", "build", "drop-in");
  await assertReplacesOnnxruntime(await serveFolder(t, "drop-in/dist"));
});

test("webpack 5, with the alias for onnxruntime", async (t) => {
  await project.run(process.execPath, ["webpack.js", "./drop-in/main.js", "out/webpack-alias"]);
  project.write({ "out/webpack-alias/index.html": pageFor("main.js") });
  await assertReplacesOnnxruntime(await serveFolder(t, "out/webpack-alias"));
});

test("esbuild, which follows no wasm URL, with the inline entry", async (t) => {
  for (const format of ["esm", "iife"]) {
    await tool("esbuild", "inline.js", "--bundle", "--minify", `--format=${format}`, "--outfile=out/inline/main.js");
    project.write({ "out/inline/index.html": pageFor("main.js") });
    assert.deepEqual(await reportAt(await serveFolder(t, "out/inline")), INLINED);
  }
});

test("esbuild, which follows no worker, with the worker's script as a second entry", async (t) => {
  const entries = ["main=inline-worker.js", "model-worker=tensorlet/models/worker"];
  await tool("esbuild", ...entries, "--bundle", "--minify", "--format=esm", "--outdir=out/worker");
  project.write({ "out/worker/index.html": pageFor("main.js") });
  await assertRunsWithWorker(await serveFolder(t, "out/worker"), INLINED);
});

test("esbuild with a wasm file imported by path", async (t) => {
  await tool("esbuild", "by-path.js", "--bundle", "--format=esm", "--loader:.wasm=file", "--outfile=out/path/main.js");
  project.write({ "out/path/index.html": pageFor("main.js") });
  assert.deepEqual(await reportAt(await serveFolder(t, "out/path")), ONE_THREAD);
});

test("esbuild with the main entry gives an error that names the way out", async (t) => {
  await tool("esbuild", "main.js", "--bundle", "--format=esm", "--outfile=out/esbuild/main.js");
  project.write({ "out/esbuild/index.html": pageFor("main.js") });
  await assert.rejects(reportAt(await serveFolder(t, "out/esbuild")), /404.*tensorlet\/inline/);
});

test("esbuild for Node, as ESM and as CommonJS", async () => {
  for (const [format, file] of [
    ["esm", "out/node/main.mjs"],
    ["cjs", "out/node/main.cjs"],
  ]) {
    await tool("esbuild", "node.js", "--bundle", "--platform=node", `--format=${format}`, `--outfile=${file}`);
    assert.equal(await project.run(process.execPath, [file], { env }), `${ON_SERVER}\n`);
  }
});

test("Next.js, on the server, in the page, and with the alias for onnxruntime", async (t) => {
  await tool("next", "build");
  const url = await startServer(t, "next", "start", "--port", "0", "--hostname", "127.0.0.1");
  assert.match(await (await fetch(url)).text(), new RegExp(`<output id="server">${ON_SERVER}</output>`));
  await assertRunsWithThreads(url);
  await assertReplacesOnnxruntime(`${url}/drop-in`);
});

for (const [resolution, module] of [
  ["bundler", "esnext"],
  ["nodenext", "nodenext"],
]) {
  test(`strict TypeScript with ${resolution} resolution`, async () => {
    const compilerOptions = {
      ...{ module, moduleResolution: resolution, target: "es2022", types: [], noEmit: true },
      ...{ strict: true, exactOptionalPropertyTypes: true, noUncheckedIndexedAccess: true, skipLibCheck: false },
    };
    project.write({ "types/tsconfig.json": JSON.stringify({ compilerOptions }) });
    for (const tsc of [bin("tsc"), join(root, "node_modules/.bin/tsc")]) {
      assert.equal(await project.run(tsc, ["--project", "types"]), "");
    }
  });
}

test("publint is clean", async () => {
  assert.match(await tool("publint", "run", project.tarball, "--strict"), /All good/);
});

test("@arethetypeswrong/cli is clean for an ESM-only package", async () => {
  // Any problem fails the command.
  assert.match(
    await tool("attw", project.tarball, "--profile", "esm-only", "--no-definitely-typed"),
    /"tensorlet\/models".*🟢/s,
  );
});
