import { run, which } from "./run.mjs";

/** Installs Debian packages where that needs no password (CI, containers); elsewhere says what to install. */
export async function aptInstall(what, packages, otherwise = "") {
  if (process.getuid?.() !== 0 || !which("apt-get")) {
    throw new Error(`This needs ${what} (on Debian: sudo apt-get install ${packages.join(" ")}). ${otherwise}`.trim());
  }
  const env = { DEBIAN_FRONTEND: "noninteractive" };
  await run("apt-get", ["update", "-qq"], { env });
  await run("apt-get", ["install", "-qq", "--no-install-recommends", ...packages], { env });
}
