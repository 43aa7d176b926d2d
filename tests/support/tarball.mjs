// Projects outside the checkout that have the package installed as a user would.
import { execFile } from "node:child_process";
import { cpSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { root } from "../../scripts/lib/run.mjs";

/** The environment of a user's shell: without what `npm run` and the test runner add. */
export const userEnv = Object.fromEntries(
  Object.entries(process.env).filter(
    ([name]) => !/^(npm_(package|lifecycle|config_local)_|NODE_TEST_|INIT_CWD)/.test(name),
  ),
);

/** An empty ESM project in a temporary folder, which is removed when the process ends. */
export function createProject() {
  const folder = mkdtempSync(join(tmpdir(), "tensorlet-"));
  process.once("exit", () => rmSync(folder, { recursive: true, force: true }));
  const project = {
    folder,
    /** Writes `{ path: contents }`. */
    write(files) {
      for (const [path, contents] of Object.entries(files)) {
        mkdirSync(dirname(join(folder, path)), { recursive: true });
        writeFileSync(join(folder, path), contents);
      }
    },
    /** Runs a command in the project and gives what it printed. */
    async run(command, args, options) {
      try {
        const settings = { cwd: folder, env: userEnv, maxBuffer: 2 ** 26, ...options };
        return (await promisify(execFile)(command, args, settings)).stdout;
      } catch (error) {
        error.message += error.stdout ?? "";
        throw error;
      }
    },
  };
  project.write({ "package.json": JSON.stringify({ name: "consumer", private: true, type: "module" }) });
  return project;
}

/**
 * Packs pkg/ and installs the tarball, with any other `packages`, in a new project, which starts as a copy of the folder
 * `template` if there is one. `tarball` is its path.
 */
export async function installTarball(packages = [], template = undefined) {
  const project = createProject();
  if (template) cpSync(template, project.folder, { recursive: true });
  const name = (await project.run("npm", ["pack", "--silent", join(root, "pkg")])).trim();
  const tarball = join(project.folder, name);
  await project.run("npm", [
    "install",
    "--ignore-scripts",
    "--no-audit",
    "--no-fund",
    "--prefer-offline",
    tarball,
    ...packages,
  ]);
  return { ...project, tarball };
}
