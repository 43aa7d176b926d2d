// What each engine runs. It is copied into a project that has the tarball installed, with the suite beside it.
import * as library from "../../../node_modules/tensorlet/index.js";
import { runSuite } from "../../oracle/run.mjs";
import { fingerprints } from "../../support/workloads.mjs";

const fs = globalThis.process?.getBuiltinModule("node:fs");

/** Starts the library, runs the large workloads and, with `suite`, the operator suite. The result survives JSON. */
export async function exercise({ suite, ...options }) {
  try {
    const build = await library.init(options);
    const hashes = fingerprints(library);
    return { build, hashes, ...(suite && (await runSuite(library, fs?.readFileSync))) };
  } catch (error) {
    return { error: `${error}\n${error.stack}` };
  }
}
