import { TensorError } from "../errors.js";
import { host } from "../host.js";

/** Calls into wasm. @internal */
export function guarded<T>(op: string, action: () => T): T {
  try {
    return action();
  } catch (cause) {
    if (cause instanceof TensorError) throw cause;
    throw new TensorError("internal", op, `${host.describe(cause)}; this is a bug in tensorlet`, { cause });
  }
}

/** @internal */
export const cleanUp = (action: () => void): void => guarded("dispose", action);
