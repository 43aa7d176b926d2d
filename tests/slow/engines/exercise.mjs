// What each engine runs. It is copied into a project that has the tarball installed, with the suite beside it.
import * as library from "../../../node_modules/tensorlet/index.js";
import { loadCases } from "../../oracle/fixture.mjs";
import { runSuite } from "../../oracle/run.mjs";
import { atStackLimit, differentAtStackLimit } from "../../support/overflows.mjs";
import { fingerprints } from "../../support/workloads.mjs";

const fs = globalThis.process?.getBuiltinModule("node:fs");

/**
 * Starts the library, runs the large workloads and, with `suite`, the operator suite. With `fullStack`, the workloads
 * and a case of each operator run at the limit of the stack. The result survives JSON.
 */
export async function exercise({ suite, fullStack, ...options }) {
  try {
    const build = await library.init(options);
    const hashes = fingerprints(library, undefined, fullStack ? atStackLimit : undefined);
    return {
      build,
      hashes,
      ...(fullStack && { different: differentAtStackLimit(library, await loadCases(fs?.readFileSync)) }),
      ...(suite && (await runSuite(library, fs?.readFileSync))),
    };
  } catch (error) {
    return { error: `${error}\n${error.stack}` };
  }
}
