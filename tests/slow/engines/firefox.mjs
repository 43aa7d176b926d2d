import { spawn } from "node:child_process";
import { once } from "node:events";
import { which } from "../../../scripts/lib/run.mjs";
import { conda } from "../../../scripts/lib/toolchain.mjs";
import { createProject } from "../../support/tarball.mjs";

/** A new profile would otherwise call its maker's services at every start. */
const OFFLINE = {
  "app.normandy.enabled": false,
  "app.update.disabledForTesting": true,
  "browser.newtabpage.enabled": false,
  "browser.region.network.url": "",
  "browser.safebrowsing.provider.mozilla.updateURL": "",
  "datareporting.policy.dataSubmissionEnabled": false,
  "dom.push.connection.enabled": false,
  "extensions.getAddons.cache.enabled": false,
  "network.captive-portal-service.enabled": false,
  "network.connectivity-service.enabled": false,
  "network.dns.disabled": true,
  "dom.max_script_run_time": 0,
};

export const findFirefox = async () =>
  process.env.FIREFOX ?? which("firefox", "firefox-esr") ?? conda("firefox", ["firefox"], "firefox");

/** Opens a URL in headless Firefox, and gives a function that closes it. */
export async function openInFirefox(url) {
  const profile = createProject();
  const preferences = Object.entries(OFFLINE).map((entry) => `user_pref(${JSON.stringify(entry).slice(1, -1)});`);
  profile.write({ "user.js": preferences.join("\n") });
  const args = ["--headless", "--no-remote", "--profile", profile.folder, url];
  const child = spawn(await findFirefox(), args, {
    stdio: "ignore",
    detached: true,
    env: { ...process.env, HOME: profile.folder },
  });
  const ended = once(child, "exit");
  return async () => {
    if (child.exitCode === null) process.kill(-child.pid, "SIGKILL");
    await ended;
  };
}
