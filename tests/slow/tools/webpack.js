import { resolve } from "node:path";
import { promisify } from "node:util";
import webpack from "webpack";
import { alias } from "./drop-in/alias.js";

const [entry, folder] = process.argv.slice(2);

// `performance` only silences the advice that any file above 244 KiB gets.
const stats = await promisify(webpack)({
  mode: "production",
  entry,
  output: { path: resolve(folder) },
  resolve: { alias },
  performance: false,
});
if (stats.hasErrors() || stats.hasWarnings()) throw new Error(stats.toString("errors-warnings"));
