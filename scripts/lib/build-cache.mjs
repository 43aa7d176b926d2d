// Compiled wasm, kept under a hash of all its inputs, so that other clones and git installs reuse it.
import { existsSync, mkdirSync, mkdtempSync, readdirSync, renameSync, rmSync, statSync, utimesSync } from "node:fs";
import { join } from "node:path";
import { cache, output } from "./run.mjs";

const BUILDS = join(cache, "builds");
const BUILDS_KEPT = 48;

function forgetOldBuilds() {
  const folders = readdirSync(BUILDS).map((name) => join(BUILDS, name));
  folders.sort((a, b) => statSync(b).mtimeMs - statSync(a).mtimeMs);
  for (const folder of folders.slice(BUILDS_KEPT)) rmSync(folder, { recursive: true, force: true });
}

function folderOf(name, inputsDigest) {
  return join(BUILDS, `${name}-${output("rustc", ["--version"]).split(" ")[1]}-${inputsDigest}`);
}

export const isCached = (name, inputsDigest) => existsSync(folderOf(name, inputsDigest));

/** The folder of the build `name` with these inputs. `compileInto(folder)` makes it if the cache lacks it. */
export async function cachedBuild(name, inputsDigest, compileInto) {
  const folder = folderOf(name, inputsDigest);
  if (existsSync(folder)) {
    utimesSync(folder, new Date(), new Date());
    return folder;
  }
  console.log(`Compiling the ${name} build`);
  mkdirSync(BUILDS, { recursive: true });
  const partial = mkdtempSync(join(BUILDS, "partial-"));
  try {
    await compileInto(partial);
    if (!existsSync(folder)) renameSync(partial, folder);
  } finally {
    rmSync(partial, { recursive: true, force: true });
  }
  forgetOldBuilds();
  return folder;
}
