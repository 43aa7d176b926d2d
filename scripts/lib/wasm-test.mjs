import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { CHROMIUM_FLAGS, findChromedriver, findChromium, setUpChromium } from "./chromium.mjs";
import { root, run } from "./run.mjs";

/** Runs tests/web.rs in headless Chromium. */
export async function testInBrowser() {
  await setUpChromium();
  const capabilities = join(root, "target/webdriver.json");
  mkdirSync(join(root, "target"), { recursive: true });
  writeFileSync(
    capabilities,
    JSON.stringify({ "goog:chromeOptions": { binary: findChromium(), args: CHROMIUM_FLAGS } }),
  );
  const browser = ["--headless", "--chrome", "--chromedriver", findChromedriver()];
  await run("wasm-pack", ["test", "--mode", "no-install", ...browser, ".", "--locked", "--test", "web"], {
    env: { WASM_BINDGEN_TEST_WEBDRIVER_JSON: capabilities, WASM_BINDGEN_TEST_TIMEOUT: "120", RUSTFLAGS: undefined },
  });
}
