import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { installTarball } from "../support/tarball.mjs";

/** The library from the packed tarball, started with `options`. Each call gives a new instance with its own memory. */
export async function installedLibrary(options) {
  const { folder } = await installTarball();
  const library = await import(pathToFileURL(join(folder, "node_modules/tensorlet/index.js")));
  await library.init(options);
  return library;
}
