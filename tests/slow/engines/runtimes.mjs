// Deno and Bun, from npm.
import { existsSync } from "node:fs";
import { basename, join } from "node:path";
import { aptInstall } from "../../../scripts/lib/apt.mjs";
import { cache, output, root, run, which } from "../../../scripts/lib/run.mjs";
import { npmPackages } from "../../../scripts/lib/toolchain.mjs";

const runtimes = join(root, "tests/slow/runtimes");
await npmPackages(runtimes);
// Their install scripts put the binary for this platform in place.
await run("npm", ["rebuild", "--silent", "bun", "deno"], { cwd: runtimes });

export const [deno, bun] = ["deno", "bun"].map((name) => join(runtimes, "node_modules/.bin", name));

export const versionOf = (command) => output(command, ["--version"])?.match(/[\d.]+/)[0];

/** The path of `program` in a package that is installed by itself in the cache, even if it is for another processor. */
async function installedAlone(name, version, program) {
  const folder = join(cache, `${basename(name)}-${version}`);
  const path = join(folder, "node_modules", name, program);
  if (!existsSync(path)) {
    await run("npm", ["install", "--silent", "--force", "--no-save", "--prefix", folder, `${name}@${version}`]);
  }
  return path;
}

/** Its JavaScriptCore has WebKit bug 303387, as Safari 26.2's has: a thread does not see another grow the memory. */
export const bunWithStaleSizes = () => installedAlone("bun", "1.3.3", "bin/bun.exe");

const ARM_LIBRARIES = "/usr/aarch64-linux-gnu";

/** The command line that starts Deno on an emulated 64-bit Arm processor, which has the dot product instructions. */
export async function denoOnArm() {
  if (!which("qemu-aarch64") || !existsSync(join(ARM_LIBRARIES, "lib/libstdc++.so.6"))) {
    const libraries = ["libc6", "libstdc++6", "libgcc-s1"].map((name) => `${name}-arm64-cross`);
    await aptInstall("QEMU and Arm's C libraries", ["qemu-user", ...libraries]);
  }
  const program = await installedAlone("@deno/linux-arm64-glibc", versionOf(deno), "deno");
  // Emulating pointer authentication would take most of the time.
  return ["qemu-aarch64", "-cpu", "max,pauth=off", "-L", ARM_LIBRARIES, program];
}
