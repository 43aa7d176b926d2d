import { setTimeout } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

setFlagsFromString("--expose-gc");
const gc = runInNewContext("gc");

/** Collects garbage, and lets the finalizers run. */
export async function collectGarbage() {
  for (let turn = 0; turn < 5; turn++) {
    await setTimeout(5);
    gc();
  }
}

/** What the library holds for live tensors. */
export function inUse({ memory }) {
  const { tensors, bytes } = memory();
  return { tensors, bytes };
}
