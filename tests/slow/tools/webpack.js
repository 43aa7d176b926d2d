import { resolve } from "node:path";
import { promisify } from "node:util";
import webpack from "webpack";

// `performance` only silences the advice that any file above 244 KiB gets.
const stats = await promisify(webpack)({
  mode: "production",
  entry: "./main.js",
  output: { path: resolve("out/webpack") },
  performance: false,
});
if (stats.hasErrors() || stats.hasWarnings()) throw new Error(stats.toString("errors-warnings"));
