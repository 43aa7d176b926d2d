import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { installTarball } from "../support/tarball.mjs";

/** Both entries of the packed tarball, started with `options`. Each call gives a new instance with its own memory. */
export async function installedLibrary(options) {
  const { folder } = await installTarball();
  const entry = (path) => import(pathToFileURL(join(folder, "node_modules/tensorlet", path)));
  const library = { ...(await entry("index.js")), ...(await entry("models/index.js")) };
  await library.init(options);
  return library;
}
