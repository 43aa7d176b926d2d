// transformers.js, kokoro-js and vad-web, unchanged, on the packed tarball. Their answers on onnxruntime are the oracle.
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { deserialize, serialize } from "node:v8";
import { build } from "esbuild";
import { npmPackages } from "../../scripts/lib/toolchain.mjs";
import { launchChromium, openPage } from "../support/browser.mjs";
import { root, serve } from "../support/server.mjs";
import { createProject, userEnv } from "../support/tarball.mjs";
import { spoken } from "./speech.mjs";
import { loudness, relativeError } from "./zoo/feeds.mjs";
import { zooWith } from "./zoo/files.mjs";

const SENTENCE = "Hello, my name is John and I live in New York.";

const libraries = join(root, "tests/models/libraries");
const [zoo] = await Promise.all([
  zooWith(["minilm", "sst2", "resnet50", "whisper", "smol", "kokoro"]),
  npmPackages(libraries),
]);
const fileOf = (path) => readFileSync(join(libraries, path));
const inputs = {
  zoo,
  speech: await spoken(SENTENCE),
  vadModel: new Uint8Array(fileOf("node_modules/@ricky0123/vad-web/dist/silero_vad_legacy.onnx")),
};

/** The libraries' own project, with npm's overrides as the docs give them. */
async function installWithOverrides() {
  const project = createProject();
  const pack = async (folder) => (await project.run("npm", ["pack", "--silent", join(root, folder)])).trim();
  const [tensorlet, standIn] = await Promise.all(["pkg", "stand-in"].map(pack));
  const manifest = JSON.parse(fileOf("package.json"));
  delete manifest.dependencies["onnxruntime-web"];
  manifest.dependencies.tensorlet = `file:${tensorlet}`;
  const overrides = ["web", "node", "common"].map((end) => [
    `onnxruntime-${end}`,
    `file:${join(project.folder, standIn)}`,
  ]);
  project.write({
    "package.json": JSON.stringify({ ...manifest, overrides: Object.fromEntries(overrides) }),
    ...Object.fromEntries(["run.js", "tasks.js", "audio-tasks.js"].map((file) => [file, fileOf(file)])),
  });
  await project.run("npm", ["install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline"]);
  return project;
}

const project = await installWithOverrides();

async function answersInNode(folder) {
  const files = ["inputs", "answers"].map((name) => join(project.folder, name));
  writeFileSync(files[0], serialize(inputs));
  const [env, answers] = [{ ...userEnv, ORT_DISABLE_TELEMETRY: "1" }, {}];
  // They need two versions of onnxruntime's native library, which one process cannot load.
  for (const script of ["tasks.js", "audio-tasks.js"]) {
    await project.run(process.execPath, [join(folder, "run.js"), script, ...files], { env });
    Object.assign(answers, deserialize(readFileSync(files[1])));
  }
  return answers;
}

const expected = await answersInNode(libraries);

const assertAtMost = (error, limit) => assert.ok(error <= limit, `it is off by ${error}, over ${limit}`);

function assertSameLabels(actual, wanted, tolerance) {
  assert.deepEqual(
    actual.map(({ label }) => label),
    wanted.map(({ label }) => label),
  );
  assertAtMost(Math.max(...actual.map(({ score }, i) => Math.abs(score - wanted[i].score))), tolerance);
}

/** Quantized models are held to the float32 one's answer, which onnxruntime itself may miss. */
const CHECKS = {
  embedFloat: (actual) => assertAtMost(relativeError(actual, expected.embedFloat), 1e-3),
  embedQuantized(actual) {
    const [ours, theirs] = [actual, expected.embedQuantized].map((each) => relativeError(each, expected.embedFloat));
    assertAtMost(ours, 1.25 * theirs + 1e-3);
  },
  classifyText: (actual) => assertSameLabels(actual, expected.classifyText, 0.01),
  classifyImage: (actual) => assertSameLabels(actual, expected.classifyImage, 1e-3),
  transcribeFloat(actual) {
    assert.equal(actual.text.trim(), SENTENCE);
    assert.deepEqual(actual, expected.transcribeFloat);
  },
  transcribeQuantized(actual) {
    assert.equal(actual.text.trim(), SENTENCE);
    assert.equal(actual.chunks[0].timestamp[0], 0);
  },
  chat8Bits: (actual) => assert.equal(actual, expected.chat8Bits),
  chat4Bits: (actual) => assert.equal(actual, expected.chat4Bits),
  detectSpeech(actual) {
    assert.ok(actual.length >= 2);
    assert.deepEqual(actual, expected.detectSpeech);
  },
  speak(actual) {
    const [ours, theirs] = [actual, expected.speak].map((samples) => loudness(Float32Array.from(samples), 1200));
    assertAtMost(relativeError(ours, theirs), 0.05);
  },
};

async function checkAll(t, names, answerOf) {
  for (const name of names) await t.test(name, async () => CHECKS[name](await answerOf(name)));
}

test("the stand-in package gives one Tensor class under every name, to import and require", async () => {
  const program = `
    import { createRequire } from "node:module";
    import { Tensor } from "tensorlet/onnx";
    const require = createRequire(process.cwd() + "/");
    for (const name of ["web", "web/wasm", "web/webgpu", "web/all", "node", "common"].map((end) => "onnxruntime-" + end)) {
      const imported = await import(name);
      console.log([imported, imported.default, require(name)].every((each) => each.Tensor === Tensor));
    }`;
  assert.equal(await project.run(process.execPath, ["--input-type=module", "--eval", program]), "true\n".repeat(6));
});

test("in Node, with npm's overrides", async (t) => {
  const answers = await answersInNode(project.folder);
  await checkAll(t, Object.keys(CHECKS), (name) => answers[name]);
});

const routes = {};
const mounts = { "/": libraries, "/tensorlet/": join(project.folder, "node_modules/tensorlet"), "/zoo/": zoo };
const server = await serve({ ...mounts, "/out/": join(project.folder, "out") }, { routes, isolated: true });
const browser = await launchChromium();
after(() => Promise.all([browser.close(), server.close()]));

/** Runs the named tasks of `script` on a page that can reach only our server. */
async function checkInChromium(t, { html, script, names, device, prepare }) {
  routes["/page.html"] = html;
  const page = await openPage(browser, `${server.url}/page.html`);
  t.after(() => page.close());
  const outside = [];
  await page.route(
    (url) => url.origin !== server.url,
    (route) => {
      outside.push(route.request().url());
      return route.abort();
    },
  );
  if (prepare) await page.evaluate(prepare);
  const run = async ([script, name, inputs]) => (await import(script)).TASKS[name](inputs);
  await checkAll(t, names, (name) => page.evaluate(run, [script, name, { ...inputs, zoo: "/zoo/", device }]));
  assert.deepEqual([outside, page.errors], [[], []]);
  assert.deepEqual(
    server.requests.filter((path) => /ort-wasm/.test(path)),
    [],
  );
}

const importMap = (imports) => `<script type="importmap">${JSON.stringify({ imports })}</script>`;
const TRANSFORMERS = "/node_modules/transformers-4/dist";
const AUDIO_TASKS = ["detectSpeech", "speak"];

test("transformers.js in Chromium, with an import alias", (t) =>
  checkInChromium(t, {
    html: importMap({
      "transformers-4": `${TRANSFORMERS}/transformers.web.js`,
      "onnxruntime-web/webgpu": "/tensorlet/onnx/index.js",
      "onnxruntime-common": "/tensorlet/onnx/index.js",
    }),
    script: "/tasks.js",
    names: Object.keys(CHECKS).filter((name) => !AUDIO_TASKS.includes(name)),
  }));

test("the prebundled transformers.js in Chromium, with the hook", (t) =>
  checkInChromium(t, {
    html: `${importMap({ "transformers-4": `${TRANSFORMERS}/transformers.min.js` })}
      <script type="module" src="/tensorlet/onnx/hook.js"></script>`,
    script: "/tasks.js",
    names: ["embedQuantized", "chat4Bits"],
    device: "auto",
  }));

test("kokoro-js and vad-web in Chromium, with esbuild's alias", async (t) => {
  const contents = `
    import { init } from "tensorlet";
    export * from ${JSON.stringify(join(libraries, "audio-tasks.js"))};
    await init({ wasm: "/tensorlet/tensorlet-relaxed.wasm" });`;
  await build({
    stdin: { contents, resolveDir: project.folder },
    absWorkingDir: project.folder,
    alias: { "onnxruntime-web": "tensorlet/onnx", "onnxruntime-common": "tensorlet/onnx" },
    bundle: true,
    format: "esm",
    outfile: "out/audio-tasks.js",
  });
  // kokoro-js looks in this cache before it asks the hub for a voice.
  const prepare = async () => {
    const key = "https://huggingface.co/onnx-community/Kokoro-82M-v1.0-ONNX/resolve/main/voices/af_heart.bin";
    await (await caches.open("kokoro-voices")).put(key, await fetch("/node_modules/kokoro-js/voices/af_heart.bin"));
  };
  await checkInChromium(t, { html: "", script: "/out/audio-tasks.js", names: AUDIO_TASKS, prepare });
});
