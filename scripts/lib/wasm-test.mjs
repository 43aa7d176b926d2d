import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { CHROMIUM_FLAGS, findChromedriver, findChromium, setUpChromium } from "./chromium.mjs";
import { root, run } from "./run.mjs";
import { TARGET } from "./toolchain.mjs";

/** Runs tests/web.rs in headless Chromium. */
export async function testInBrowser() {
  await setUpChromium();
  const capabilities = join(root, "target/webdriver.json");
  mkdirSync(join(root, "target"), { recursive: true });
  writeFileSync(
    capabilities,
    JSON.stringify({ "goog:chromeOptions": { binary: findChromium(), args: CHROMIUM_FLAGS } }),
  );
  // Unoptimized, the unrolled kernels take many minutes and gigabytes to compile.
  await run("cargo", ["test", "--locked", "--profile", "checked", "--target", TARGET, "--test", "web"], {
    env: {
      CARGO_TARGET_WASM32_UNKNOWN_UNKNOWN_RUNNER: "wasm-bindgen-test-runner",
      CHROMEDRIVER: findChromedriver(),
      WASM_BINDGEN_TEST_WEBDRIVER_JSON: capabilities,
      WASM_BINDGEN_TEST_TIMEOUT: "120",
      RUSTFLAGS: undefined,
    },
  });
}
