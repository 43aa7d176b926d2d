import { run, which } from "./run.mjs";

/** Keeps Chromium off the network. It will not start as root with its sandbox on. */
export const CHROMIUM_FLAGS = [
  "--disable-gpu",
  "--disable-quic",
  "--no-first-run",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
  "--disable-dev-shm-usage",
  ...(process.getuid?.() === 0 ? ["--no-sandbox"] : []),
];

export const findChromium = () =>
  process.env.CHROMIUM ?? which("chromium", "chromium-browser", "google-chrome", "google-chrome-stable");

export const findChromedriver = () => process.env.CHROMEDRIVER ?? which("chromedriver");

/** Installs Chromium and its driver where that needs no password (CI, containers); elsewhere says what to install. */
export async function setUpChromium() {
  if (findChromium() && findChromedriver()) return;
  if (process.getuid?.() !== 0 || !which("apt-get")) {
    throw new Error(
      "This needs Chromium and ChromeDriver (on Debian: sudo apt-get install chromium chromium-driver). " +
        "If they are not on PATH, set CHROMIUM and CHROMEDRIVER to their paths.",
    );
  }
  const env = { DEBIAN_FRONTEND: "noninteractive" };
  await run("apt-get", ["update", "-qq"], { env });
  await run("apt-get", ["install", "-qq", "--no-install-recommends", "chromium", "chromium-driver"], { env });
}

/** A headless Playwright browser. `jsFlags` go to V8, as in `["--no-enable-avx-vnni"]`. */
export async function launchChromium({ jsFlags = [], args = [] } = {}) {
  await setUpChromium();
  const { chromium } = await import("playwright-core");
  const v8 = jsFlags.length > 0 ? [`--js-flags=${jsFlags.join(" ")}`] : [];
  return chromium.launch({ executablePath: findChromium(), args: [...CHROMIUM_FLAGS, ...v8, ...args] });
}
