// Finds or installs the build's tools and puts them on this process's PATH. What is already there and fits is used.
import { existsSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { cache, output, prependPath, root, run, which } from "./run.mjs";

const RUST = "1.96.0";
export const TARGET = "wasm32-unknown-unknown";

const manifest = readFileSync(join(root, "Cargo.toml"), "utf8");
const oldestRust = manifest.match(/^rust-version = "(.+)"/m)[1];
const bindgenVersion = manifest.match(/^wasm-bindgen = "=(.+)"/m)[1];

/** Installs conda-forge packages in a folder of the cache, unless `program` is already there; gives its path. */
export async function conda(folder, packages, program) {
  const path = join(cache, folder, "bin", program);
  if (!existsSync(path)) {
    await run("micromamba", ["create", "-q", "-y", "-p", join(cache, folder), "-c", "conda-forge", ...packages]);
  }
  return path;
}

function rustIsRecent() {
  const version = output("rustc", ["--version"])?.split(" ")[1];
  return version !== undefined && version.localeCompare(oldestRust, "en", { numeric: true }) >= 0;
}

/** The builds recompile the standard library, so they need its source. */
function rustFits() {
  const sysroot = rustIsRecent() && output("rustc", ["--print", "sysroot"]);
  return sysroot && [TARGET, "src"].every((part) => existsSync(join(sysroot, "lib/rustlib", part)));
}

async function rust() {
  if (rustFits()) return;
  const folder = `rust-${RUST}`;
  if (existsSync(join(cache, folder, "bin/rustc")) || which("micromamba")) {
    await conda(folder, [`rust=${RUST}`, `rust-std-${TARGET}=${RUST}`, `rust-src=${RUST}`, "wasm-pack"], "rustc");
    prependPath(join(cache, folder, "bin"));
  } else if (!which("rustup")) {
    throw new Error("Building needs Rust: install rustup (https://rustup.rs) or micromamba, then try again.");
  } else if (rustIsRecent()) {
    await run("rustup", ["target", "add", TARGET]);
    await run("rustup", ["component", "add", "rust-src"]);
  } else {
    const parts = ["--profile", "minimal", "--target", TARGET, "--component", "rust-src,clippy,rustfmt"];
    await run("rustup", ["toolchain", "install", RUST, "--no-self-update", ...parts]);
    process.env.RUSTUP_TOOLCHAIN = RUST;
  }
}

/** Installs a crate's program in a folder of the cache, unless it is there, and puts it on PATH. */
export async function cargoInstall(folder, program, args) {
  const home = join(cache, folder);
  if (!existsSync(join(home, "bin", program))) {
    // These tools run for a second or two in a build, so optimizing them fully is not worth the wait.
    await run("cargo", ["install", "--locked", "--root", home, ...args], {
      env: { CARGO_PROFILE_RELEASE_OPT_LEVEL: "1" },
    });
  }
  prependPath(join(home, "bin"));
}

async function bindgen() {
  if (output("wasm-bindgen", ["--version"])?.split(" ")[1] === bindgenVersion) return;
  await cargoInstall(`wasm-bindgen-${bindgenVersion}`, "wasm-bindgen", [
    "wasm-bindgen-cli",
    "--version",
    bindgenVersion,
  ]);
}

async function wasmPack() {
  if (!which("wasm-pack")) await cargoInstall("wasm-pack", "wasm-pack", ["wasm-pack"]);
}

/** Runs `npm ci` in a folder whose lock file is newer than what is installed. */
export async function npmPackages(folder = root) {
  const installed = statSync(join(folder, "node_modules/.package-lock.json"), { throwIfNoEntry: false });
  if (installed && installed.mtimeMs >= statSync(join(folder, "package-lock.json")).mtimeMs) return;
  await run("npm", ["ci", "--ignore-scripts", "--include=dev", "--no-audit", "--no-fund"], { cwd: folder });
}

/** Rust and the npm packages, which are all that `npm start` needs. */
export async function setUpCompilers() {
  await Promise.all([npmPackages(), rust()]);
  process.env.PATH += `:${join(root, "node_modules/.bin")}`;
}

export async function setUp() {
  await setUpCompilers();
  await bindgen();
  await wasmPack();
}
