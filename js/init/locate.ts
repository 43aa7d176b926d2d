// Finds the URL of one of the package's own files, with or without a bundler.

import { builtin } from "../platform.js";

/** Vite before 8 moves a package's scripts to this folder in development, and leaves its other files behind. */
const VITE_CACHE = /\/node_modules\/\.vite\/(?=[^/]+$)/;

/**
 * Where the package's file `path` is now. `bundled` gives its URL relative to a script, as the bundler rewrote it; a
 * bundle for a server (Next.js, esbuild) may give one that only a browser could use, or none, and the installed
 * package then has the file.
 */
export function locate(path: string, bundled: () => URL): URL | string {
  const fs = builtin("node:fs");
  if (!fs) return bundled().href.replace(VITE_CACHE, "/node_modules/tensorlet/");
  try {
    const url = bundled();
    if (/^(https?|data):/.test(url.href) || fs.existsSync(url)) return url;
  } catch {
    // CommonJS has no import.meta.url.
  }
  const finder = builtin("node:module")?.createRequire(`${process.cwd()}/`);
  // The entry lies beside package.json in the published package, and in pkg/ after an install from git.
  return finder?.resolve("tensorlet").replace(/index\.js$/, path) ?? path;
}
