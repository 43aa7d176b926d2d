import { aptInstall } from "./apt.mjs";
import { which } from "./run.mjs";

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

export async function setUpChromium() {
  if (findChromium() && findChromedriver()) return;
  const otherwise = "If they are not on PATH, set CHROMIUM and CHROMEDRIVER to their paths.";
  await aptInstall("Chromium and ChromeDriver", ["chromium", "chromium-driver"], otherwise);
}

/** A headless Playwright browser. `jsFlags` go to V8, as in `["--no-enable-avx-vnni"]`. */
export async function launchChromium({ jsFlags = [], args = [] } = {}) {
  await setUpChromium();
  const { chromium } = await import("playwright-core");
  const v8 = jsFlags.length > 0 ? [`--js-flags=${jsFlags.join(" ")}`] : [];
  return chromium.launch({ executablePath: findChromium(), args: [...CHROMIUM_FLAGS, ...v8, ...args] });
}
