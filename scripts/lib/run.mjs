import { spawn, spawnSync } from "node:child_process";
import { accessSync, constants } from "node:fs";
import { availableParallelism, homedir } from "node:os";
import { delimiter, join } from "node:path";
import { fileURLToPath } from "node:url";

/** The checkout. */
export const root = fileURLToPath(new URL("../..", import.meta.url));

/** Where tools that are slow to install are kept, so that other clones and git installs reuse them. */
export const cache =
  process.env.TENSORLET_CACHE ?? join(process.env.XDG_CACHE_HOME ?? join(homedir(), ".cache"), "tensorlet");

/** Runs a command in the checkout with its output shown, and rejects if it fails. */
export function run(command, args, { env, ...options } = {}) {
  return new Promise((resolve, reject) => {
    spawn(command, args, { cwd: root, stdio: "inherit", env: { ...process.env, ...env }, ...options })
      .on("error", reject)
      .on("close", (code, signal) =>
        code === 0 ? resolve() : reject(new Error(`${[command, ...args].join(" ")} failed (${signal ?? code})`)),
      );
  });
}

/** What a command prints, or undefined if it is missing or fails. */
export function output(command, args) {
  const result = spawnSync(command, args, { cwd: root, encoding: "utf8", maxBuffer: Infinity });
  return result.status === 0 ? result.stdout.trim() : undefined;
}

/** The path of the first of these programs that is on PATH. */
export function which(...names) {
  const folders = process.env.PATH.split(delimiter);
  return names.flatMap((name) => folders.map((folder) => join(folder, name))).find(isExecutable);
}

function isExecutable(path) {
  try {
    accessSync(path, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}

export function prependPath(folder) {
  process.env.PATH = folder + delimiter + process.env.PATH;
}

/** Like `Promise.all(items.map(action))`, with one action running for each core. */
export async function mapOnCores(items, action) {
  const results = [];
  const queue = items.entries();
  const drain = async () => {
    for (const [index, item] of queue) results[index] = await action(item);
  };
  await Promise.all(Array.from({ length: availableParallelism() }, drain));
  return results;
}

/** Runs a script's body, ending with the message alone if it fails: the tool that failed has said the rest. */
export async function main(body) {
  try {
    await body();
  } catch (error) {
    console.error(`\n${error.message}`);
    process.exit(1);
  }
}
