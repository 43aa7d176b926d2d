// The operator suite on the packed tarball, in every engine and place that docs/support.md lists.
import assert from "node:assert/strict";
import { cpSync, rmSync } from "node:fs";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { after, describe, test } from "node:test";
import { nodeVersion } from "../../scripts/lib/nodes.mjs";
import { output, run } from "../../scripts/lib/run.mjs";
import { npmPackages } from "../../scripts/lib/toolchain.mjs";
import { launchChromium, openPage } from "../support/browser.mjs";
import { root, serve } from "../support/server.mjs";
import { installTarball } from "../support/tarball.mjs";
import { findFirefox, openInFirefox } from "./engines/firefox.mjs";

const project = await installTarball();
for (const path of ["oracle", "fixtures/operators", "support/workloads.mjs", "slow/engines"]) {
  cpSync(join(root, "tests", path), join(project.folder, "tests", path), { recursive: true });
}

const runtimes = join(root, "tests/slow/runtimes");
await npmPackages(runtimes);
// Their install scripts put the binary for this platform in place.
await run("npm", ["rebuild", "--silent", "bun", "deno"], { cwd: runtimes });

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

function inCommand(command, ...args) {
  assert.ok(command, "set NODE_20 and NODE_24 to those versions' paths, or install micromamba");
  const script = "tests/slow/engines/command.mjs";
  const env = { ...process.env, DENO_NO_UPDATE_CHECK: "1", DO_NOT_TRACK: "1" };
  return async (options) =>
    JSON.parse(await project.run(command, [...args, script, JSON.stringify(options)], { env, timeout: 400_000 }));
}

function assertPassed(t, { error, failures, cases, runs, build }) {
  assert.equal(error, undefined);
  assert.deepEqual(failures.slice(0, 10), []);
  assert.ok(cases > 1000);
  t.diagnostic(`${t.name}: ${cases} cases in ${runs} runs, ${JSON.stringify(build)}`);
}

const versionOf = (command) => output(command, ["--version"])?.match(/[\d.]+/)[0];
const [node20, node24] = [await nodeVersion(20), await nodeVersion(24)];
const [deno, bun] = ["deno", "bun"].map((name) => join(runtimes, "node_modules/.bin", name));
const POLICY = { headers: { "content-security-policy": "script-src 'self' 'wasm-unsafe-eval'" } };

const ENGINES = {
  [`Firefox ${versionOf(await findFirefox())}`]: inBrowser(openInFirefox),
  [`Chromium ${chromium.version()}`]: inBrowser(openInChromium),
  "a module worker": inBrowser(openInChromium, "worker"),
  "a strict content security policy": inBrowser(openInChromium, "page", POLICY),
  [`Node ${versionOf(node20)}`]: inCommand(node20),
  [`Node ${versionOf(node24)}`]: inCommand(node24),
  [`Deno ${versionOf(deno)}`]: inCommand(deno, "run", "--allow-read"),
  [`Bun ${versionOf(bun)}`]: inCommand(bun),
};

describe("engines", { concurrency: 2 }, () => {
  for (const [name, exercise] of Object.entries(ENGINES)) {
    test(name, async (t) => {
      const alone = await exercise({ suite: true });
      assertPassed(t, alone);
      assert.deepEqual(await exercise({ threads: 2 }), { build: { ...alone.build, threads: 2 }, hashes: alone.hashes });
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
