import { existsSync } from "node:fs";
import { join } from "node:path";
import { cache, which } from "./run.mjs";
import { conda } from "./toolchain.mjs";

const currentMajor = Number.parseInt(process.versions.node, 10);

/** The path of a Node of this major version: NODE_20, NODE_24, the running one, or conda-forge's. Else undefined. */
export async function nodeVersion(major) {
  if (process.env[`NODE_${major}`]) return process.env[`NODE_${major}`];
  if (currentMajor === major) return process.execPath;
  const folder = `node-${major}`;
  if (existsSync(join(cache, folder)) || which("micromamba")) return conda(folder, [`nodejs=${major}`], "node");
  return undefined;
}

/** The path of a Node that has relaxed SIMD, or undefined. */
export const nodeWithRelaxedSimd = async () => (currentMajor >= 22 ? process.execPath : nodeVersion(24));
