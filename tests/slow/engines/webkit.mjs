// WebKitGTK on a virtual display, through as much of WebDriver as the tests need.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { request } from "node:http";
import { json } from "node:stream/consumers";
import { setTimeout } from "node:timers/promises";
import { aptInstall } from "../../../scripts/lib/apt.mjs";
import { which } from "../../../scripts/lib/run.mjs";
import { serve } from "../../support/server.mjs";
import { createProject } from "../../support/tarball.mjs";

const START_SECONDS = 60;

export async function setUpWebKit() {
  if (which("WebKitWebDriver") && which("xvfb-run")) return;
  await aptInstall("WebKitGTK and Xvfb", ["webkit2gtk-driver", "xvfb", "xauth"]);
}

async function freePort() {
  const server = await serve({});
  await server.close();
  return new URL(server.url).port;
}

async function post(url, body) {
  const [response] = await once(request(url, { method: "POST" }).end(JSON.stringify(body)), "response");
  const { value } = await json(response);
  if (response.statusCode !== 200) throw new Error(`WebKit: ${value.error}: ${value.message}`);
  return value;
}

async function newSession(driver) {
  const capabilities = { alwaysMatch: { timeouts: { script: 120_000 } } };
  for (let waited = 0; ; waited += 0.1) {
    try {
      return await post(`${driver}/session`, { capabilities });
    } catch (error) {
      if (error.code !== "ECONNREFUSED" || waited > START_SECONDS) throw error;
      await setTimeout(100);
    }
  }
}

/** Opens a URL in a new WebKit. Gives its `version`, `evaluate(fn, argument)` as in Playwright, and `close()`. */
export async function openInWebKit(url) {
  await setUpWebKit();
  const port = await freePort();
  const child = spawn("xvfb-run", ["--auto-servernum", "WebKitWebDriver", "--host=127.0.0.1", `--port=${port}`], {
    stdio: "ignore",
    detached: true,
    // Safari shares memory on an isolated page. WebKitGTK has to be told to.
    env: { ...process.env, HOME: createProject().folder, JSC_useSharedArrayBuffer: "1" },
  });
  const ended = once(child, "exit");
  async function close() {
    if (child.exitCode === null) process.kill(-child.pid, "SIGTERM");
    await ended;
  }
  try {
    const { sessionId, capabilities } = await newSession(`http://127.0.0.1:${port}`);
    const session = `http://127.0.0.1:${port}/session/${sessionId}`;
    await post(`${session}/url`, { url });
    async function evaluate(action, argument) {
      // WebDriver's own conversions would turn undefined into null.
      const script = `return (async () => JSON.stringify({ result: await (${action})(${JSON.stringify(argument)}) }))()`;
      return JSON.parse(await post(`${session}/execute/sync`, { script, args: [] })).result;
    }
    return { version: capabilities.browserVersion, evaluate, close };
  } catch (error) {
    await close();
    throw error;
  }
}
