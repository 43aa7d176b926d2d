// What each engine runs. It is copied into a project that has the tarball installed, with the suite beside it.
import * as library from "../../../node_modules/tensorlet/index.js";
import * as models from "../../../node_modules/tensorlet/models/index.js";
import { loadCases } from "../../oracle/fixture.mjs";
import { runSuite } from "../../oracle/run.mjs";
import { atStackLimit, differentAtStackLimit } from "../../support/overflows.mjs";
import { useTextModels } from "../../support/text-models.mjs";
import { fingerprints } from "../../support/workloads.mjs";

const fs = globalThis.process?.getBuiltinModule("node:fs");

/**
 * Starts the library, runs the large workloads and, with `suite`, the operator suite and the text models. With `fullStack`, the workloads
 * and a case of each operator run at the limit of the stack. The result survives JSON.
 */
export async function exercise({ suite, fullStack, textWasm, ...options }) {
  try {
    const build = await library.init(options);
    models.setTextWasm(textWasm);
    const hashes = fingerprints(library, undefined, fullStack ? atStackLimit : undefined);
    return {
      build,
      hashes,
      ...(fullStack && { different: differentAtStackLimit(library, await loadCases(fs?.readFileSync)) }),
      ...(suite && (await runSuite(library, fs?.readFileSync))),
      ...(suite && { textModels: await useTextModels(models, new URL("../../fixtures/tiny/", import.meta.url)) }),
    };
  } catch (error) {
    return { error: `${error}\n${error.stack}` };
  }
}
