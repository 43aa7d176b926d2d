// Formatting, lints and types, with warnings as errors. The TypeScript needs a build's generated files.
import { main, run } from "./lib/run.mjs";
import { setUp, TARGET } from "./lib/toolchain.mjs";

await main(async () => {
  await setUp();
  const text = ["--manifest-path", "text/Cargo.toml"];
  await run("cargo", ["fmt", "--check"]);
  await run("cargo", ["fmt", "--check", "--all", ...text]);
  const clippy = (...args) => run("cargo", ["clippy", "--locked", "--quiet", ...args, "--", "-D", "warnings"]);
  await Promise.all([clippy("--all-targets"), run("npm", ["run", "--silent", "lint:js"])]);
  await clippy("--target", TARGET, "--lib", "--test", "web");
  await clippy(...text, "--target", TARGET, "--target-dir", "target/text");
});
