// Finds the files that hold a model's weights.
import { beside, locate, nameOf } from "../files/source.js";
import type { Transfer } from "../files/transfer.js";
import { builtin } from "../platform.js";
import type { LoadSettings } from "./options.js";

const normalized = (path: string) => path.replace(/(^|\/)(\.\/)+/g, "$1");

/**
 * Refuses a symbolic link that leads out of the model's folder. The Hugging Face cache links each of a model's files
 * into another folder, so the folder of the file that the model itself links to counts too.
 */
async function checkLinks(model: URL, file: URL, transfer: Transfer): Promise<void> {
  const [fs, path] = [builtin("node:fs/promises"), builtin("node:path")];
  if (model.protocol !== "file:" || !fs || !path) return;
  const resolve = (url: URL) => fs.realpath(url).catch(() => undefined);
  const [target, folder, modelTarget] = await Promise.all([file, new URL(".", model), model].map(resolve));
  const holdsTarget = (parent?: string) => parent !== undefined && target?.startsWith(path.join(parent, path.sep));
  // Opening a file that is not there will say so.
  if (target === undefined || holdsTarget(folder) || holdsTarget(modelTarget && path.dirname(modelTarget))) return;
  throw transfer.error("format", `${nameOf(file)} is a link that leads out of the model's folder`);
}

/** Gives a function from a path in the model to the source of that file. @internal */
export function externalSources({ model, externalData }: LoadSettings, transfer: Transfer) {
  const given = new Map(externalData.map(([path, source]) => [normalized(path), source]));
  return async (location: string): Promise<unknown> => {
    const path = normalized(location);
    if (given.has(path)) return given.get(path);
    const url = locate(model, transfer);
    if (!url || !/^(https?|file):$/.test(url.protocol)) {
      const shown = JSON.stringify(path.slice(0, 200));
      const advice = `pass externalData: [{ path: ${shown}, data }], or create the session from a URL or a path`;
      throw transfer.error("load", `the model keeps weights in ${shown}; ${advice}`);
    }
    const file = beside(url, path, transfer);
    await checkLinks(url, file, transfer);
    return file;
  };
}
