import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { cache, run } from "./run.mjs";

/** The Python of a virtual environment in the cache folder that has `packages`, which are installed once. */
export async function pythonWith(name, packages) {
  const folder = join(cache, `python-${name}`);
  const [python, stamp] = [join(folder, "bin/python"), join(folder, "packages.txt")];
  if (existsSync(stamp) && readFileSync(stamp, "utf8") === packages.join("\n")) return python;
  await run("python3", ["-m", "venv", folder]);
  await run(python, ["-m", "pip", "install", "--quiet", "--no-compile", "--disable-pip-version-check", ...packages]);
  writeFileSync(stamp, packages.join("\n"));
  return python;
}
