import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { limitLoops } from "./limit-loops.mjs";

export const BENCH = fileURLToPath(new URL("..", import.meta.url));
export const ROOT = join(BENCH, "..");
const CACHE = join(BENCH, "node_modules/.cache");

// Standard output is kept for the report.
const npm = (cwd, ...args) => execFileSync("npm", args, { cwd, stdio: ["ignore", 2, 2] });

/** Runs `make` unless it already ran for these `sources`. */
async function once(name, sources, make) {
  const stamp = join(BENCH, "node_modules", `.${name}-stamp`);
  const hash = createHash("sha256").update(sources).digest("hex");
  if (existsSync(stamp) && readFileSync(stamp, "utf8") === hash) return;
  await make();
  writeFileSync(stamp, hash);
}

export async function setUpPeers() {
  await once("peers", readFileSync(join(BENCH, "package-lock.json")), async () => {
    npm(BENCH, "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error");
    const { build } = await import("esbuild");
    const outfile = join(CACHE, "onnx-proto.mjs");
    await build({
      absWorkingDir: BENCH,
      entryPoints: ["onnx-proto"],
      bundle: true,
      format: "esm",
      outfile,
      logLevel: "error",
    });
  });
  const texts = { plain: limitLoops(false), relaxed: limitLoops(true) };
  await once("limits", JSON.stringify(texts), async () => {
    const wabt = await (await import("wabt")).default();
    for (const [build, text] of Object.entries(texts)) {
      writeFileSync(
        join(CACHE, `limits-${build}.wasm`),
        wabt.parseWat(build, text, { relaxed_simd: true }).toBinary({}).buffer,
      );
    }
  });
}

export const readJson = (...path) => JSON.parse(readFileSync(join(...path), "utf8"));

/** The URL of the package's main entry. The checkout's own package is built if it is missing. */
export function setUpPackage(folder) {
  if (folder === join(ROOT, "pkg") && !existsSync(join(folder, "package.json"))) npm(ROOT, "run", "build");
  let entry = readJson(folder, "package.json").exports["."];
  while (typeof entry !== "string") entry = entry.browser ?? entry.import ?? entry.default;
  return `/pkg/${entry.replace(/^\.\//, "")}`;
}
