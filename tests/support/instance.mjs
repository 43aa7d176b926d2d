import * as glue from "../../pkg/generated/glue.js";
import * as sharedGlue from "../../pkg/generated/glue-shared.js";

/** The raw exports of the instance that `init` has started. Without a module, the other glue throws. */
export function runningInstance() {
  try {
    return sharedGlue.initSync();
  } catch {
    return glue.initSync();
  }
}
