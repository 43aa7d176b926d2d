// The operator suite on the packed tarball, in every engine and place that docs/support.md lists.
import assert from "node:assert/strict";
import { cpSync, rmSync } from "node:fs";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { after, describe, test } from "node:test";
import { nodeVersion } from "../../scripts/lib/nodes.mjs";
import { launchChromium, openPage } from "../support/browser.mjs";
import { inFreshProcess } from "../support/fresh.mjs";
import { root, serve } from "../support/server.mjs";
import { installTarball, userEnv } from "../support/tarball.mjs";
import { TEXT_MODELS_RESULT } from "../support/text-models.mjs";
import { findFirefox, openInFirefox } from "./engines/firefox.mjs";
import { bun, bunWithStaleSizes, deno, denoOnArm, versionOf } from "./engines/runtimes.mjs";
import { openInWebKit, setUpWebKit } from "./engines/webkit.mjs";

const project = await installTarball();
const SUPPORT = ["overflows", "text-models", "workloads"].map((name) => `support/${name}.mjs`);
for (const path of ["oracle", "fixtures/operators", "fixtures/tiny", "slow/engines", ...SUPPORT]) {
  cpSync(join(root, "tests", path), join(project.folder, "tests", path), { recursive: true });
}

await setUpWebKit();
const [arm, oldBun] = [await denoOnArm(), await bunWithStaleSizes()];

const chromium = await launchChromium();
after(() => chromium.close());

async function openInChromium(url) {
  const page = await openPage(chromium, url);
  return () => page.close();
}

function inBrowser(open, place = "page", settings = {}) {
  return async (options) => {
    const routes = { ...settings.routes };
    const result = new Promise((resolve) => {
      routes["/result"] = async (request, response) => {
        resolve(await json(request));
        response.end();
      };
    });
    const server = await serve(project.folder, { isolated: options.threads > 1, ...settings, routes });
    const query = new URLSearchParams({ options: JSON.stringify({ place, ...options }) });
    const close = await open(`${server.url}/tests/slow/engines/?${query}`);
    const silence = new Promise((resolve) =>
      setTimeout(resolve, 400_000, { error: "the page never answered" }).unref(),
    );
    return Promise.race([result, silence]).finally(() => close().then(server.close));
  };
}

const ENV = { ...userEnv, DENO_NO_UPDATE_CHECK: "1", DO_NOT_TRACK: "1" };

function inCommand(command, ...args) {
  assert.ok(command, "set NODE_20 and NODE_24 to those versions' paths, or install micromamba");
  const script = "tests/slow/engines/command.mjs";
  return async (options) =>
    JSON.parse(await project.run(command, [...args, script, JSON.stringify(options)], { env: ENV, timeout: 900_000 }));
}

function assertPassed(t, { error, failures, cases, runs, build, textModels }) {
  assert.equal(error, undefined);
  assert.deepEqual(failures.slice(0, 10), []);
  assert.ok(cases > 1000);
  assert.deepEqual(textModels, TEXT_MODELS_RESULT);
  t.diagnostic(`${t.name}: ${cases} cases in ${runs} runs, ${JSON.stringify(build)}`);
}

const [node20, node24] = [await nodeVersion(20), await nodeVersion(24)];
const POLICY = { headers: { "content-security-policy": "script-src 'self' 'wasm-unsafe-eval'" } };

const ENGINES = {
  [`Firefox ${versionOf(await findFirefox())}`]: inBrowser(openInFirefox),
  [`Chromium ${chromium.version()}`]: inBrowser(openInChromium),
  WebKit: inBrowser(async (url) => (await openInWebKit(url)).close),
  "a module worker": inBrowser(openInChromium, "worker"),
  "a strict content security policy": inBrowser(openInChromium, "page", POLICY),
  [`Node ${versionOf(node20)}`]: inCommand(node20),
  [`Node ${versionOf(node24)}`]: inCommand(node24),
  [`Deno ${versionOf(deno)}`]: inCommand(deno, "run", "--allow-read"),
  [`Bun ${versionOf(bun)}`]: inCommand(bun),
};

/** Runs in a memory of 512 MiB, so that it is soon full. */
async function growToTheLimit({ full, init, memory, zeros }) {
  WebAssembly.Memory = class extends WebAssembly.Memory {
    constructor(limits) {
      if (limits.maximum > 2 ** 13) throw new RangeError("Out of memory");
      super(limits);
    }
  };
  assert.equal((await init({ threads: 3 })).threads, 3);
  const [row, column] = [full([1, 1024], 2), full([1024, 1], 1)];
  // The table of tensors grows now, so that it does not end up in the middle of the heap.
  for (const view of row.unbind(1)) view.dispose();
  const kept = [];
  assert.throws(
    () => {
      for (;;) {
        kept.push(column.matmul(row));
        kept.push(kept.at(-1).transpose(0, 1));
        kept.push(kept.at(-1).contiguous());
        kept.push(kept.at(-1).sum(0));
        assert.deepEqual(new Set(kept.at(-1).data()), new Set([2048]));
      }
    },
    { code: "memory" },
  );
  assert.ok(memory().bytes > 450 * 2 ** 20);
  for (const tensor of kept) tensor.dispose();
  // The pages that threads added to catch up must not have cut the heap into pieces.
  assert.equal(
    zeros([100, 2 ** 20])
      .max()
      .item(),
    0,
  );
}

describe("engines", { concurrency: 2 }, () => {
  // Emulation is slow, so these start first.
  const onArm = inCommand(...arm, "run", "--allow-read");

  test("Arm", async (t) => {
    const result = await onArm({ suite: true, threads: 2 });
    assertPassed(t, result);
    assert.deepEqual(result.build, { relaxedSimd: true, threads: 2 });
  });

  // Only the optimizing compiler is used, as it has miscompiled what the first one got right.
  test("Arm: packed products, whose 8-bit dot product is signed there", () =>
    project.run(
      arm[0],
      [
        ...arm.slice(1),
        "test",
        "--no-check",
        "--no-config",
        "--v8-flags=--no-liftoff",
        "-A",
        join(root, "tests/packed-matmul.test.mjs"),
      ],
      {
        env: ENV,
      },
    ));

  test("Arm: without relaxed SIMD, the same bits as here", async () => {
    const options = { relaxedSimd: false };
    assert.deepEqual(await onArm(options), await inCommand(process.execPath)(options));
  });

  test("JavaScriptCore with WebKit bug 303387: threads see the memory grow, up to its limit", async () => {
    const exercise = inCommand(oldBun);
    const { build, hashes } = await exercise({});
    assert.deepEqual(await exercise({ threads: 3 }), { build: { ...build, threads: 3 }, hashes });
    await inFreshProcess(growToTheLimit, undefined, { node: oldBun });
  });

  for (const [name, exercise] of Object.entries(ENGINES)) {
    test(name, async (t) => {
      const alone = await exercise({ suite: true });
      assertPassed(t, alone);
      const expected = { build: { ...alone.build, threads: 2 }, hashes: alone.hashes, different: [] };
      assert.deepEqual(await exercise({ threads: 2, fullStack: true }), expected);
    });
  }

  test("a service worker, which cannot start threads", async (t) => {
    const result = await inBrowser(openInChromium, "serviceWorker")({ suite: true, threads: 2 });
    assertPassed(t, result);
    assert.deepEqual(result.build, { relaxedSimd: true, threads: 1, note: "workers cannot be started from here" });
  });

  test("a precompiled WebAssembly.Module", async (t) => {
    const result = await inBrowser(openInChromium, "precompiled")({ suite: true });
    assertPassed(t, result);
    assert.deepEqual(result.build, { relaxedSimd: false, threads: 1 });
  });
});

describe("a worker that fails to start costs speed and nothing else", () => {
  const WORKER = "/node_modules/tensorlet/init/worker.js";
  const FAULTS = {
    "its script is missing": { routes: { [WORKER]: (_, response) => response.writeHead(404).end() } },
    "its script throws": { routes: { [WORKER]: 'throw new Error("broken")' } },
    "its script never arrives": { routes: { [WORKER]: () => {} } },
    "a policy forbids workers": { headers: { "content-security-policy": "worker-src 'none'" } },
  };

  async function assertSurvives(failing, healthy) {
    const { error, build, hashes } = await failing({ threads: 3 });
    assert.equal(error, undefined);
    assert.equal(build.threads, 1);
    assert.match(build.note, /2 of 2 workers failed to start/);
    assert.deepEqual(hashes, (await healthy({})).hashes);
  }

  for (const [name, settings] of Object.entries(FAULTS)) {
    test(name, () => assertSurvives(inBrowser(openInChromium, "page", settings), inBrowser(openInChromium)));
  }

  test("its file is missing in Node", () => {
    rmSync(join(project.folder, WORKER));
    return assertSurvives(inCommand(process.execPath), inCommand(process.execPath));
  });
});
