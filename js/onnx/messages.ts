// What js/onnx/proxy.ts and js/onnx/worker.ts send each other.
import { type ErrorCode, TensorError } from "../errors.js";
import type { Progress } from "../files/transfer.js";
import type { LoadSettings } from "./options.js";
import type { Copied, Request, Runner, Value } from "./runner.js";

/** A session goes by the id of the call that created it. @internal */
export type Command =
  | { kind: "create"; settings: LoadSettings }
  | { kind: "run"; session: number; request: Request }
  | { kind: "release"; session: number }
  | { kind: "abort" };

/** @internal */
export type Created = Pick<Runner, "inputs" | "outputs"> & { warning: string | undefined };

/** A cloned error would lose its class and fields. @internal */
export type Failure = [code: ErrorCode, op: string, message: string];

/** @internal */
export type Reply = { id: number } & ({ progress: Progress } | { result: unknown } | { failure: Failure });

/** @internal */
export function failureOf(op: string, error: unknown): Failure {
  if (error instanceof TensorError) return [error.code, error.op, error.message.slice(error.op.length + 2)];
  return ["internal", op, String(error)];
}

/** The buffers of tensors that were copied for a message, which can be moved with it. @internal */
export function buffersOf(values: Value<Copied>[]): ArrayBuffer[] {
  const tensors = values.flatMap((value) => (value === null ? [] : value.length === 1 ? value[0] : [value]));
  return tensors.map(([, , bytes]) => bytes.buffer as ArrayBuffer);
}
