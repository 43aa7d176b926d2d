/**
 * What went wrong: `format` is a bad file, `load` a failure to get the wasm or a download, `context` a model's full
 * context, and `internal` a bug in tensorlet.
 */
export type ErrorCode =
  | "dtype"
  | "shape"
  | "index"
  | "value"
  | "packing"
  | "memory"
  | "disposed"
  | "format"
  | "load"
  | "context"
  | "internal";

/** Every failure of the library, which stays usable afterwards. */
export class TensorError extends Error {
  override readonly name = "TensorError";
  readonly code: ErrorCode;
  /** The function or method that failed. */
  readonly op: string;

  constructor(code: ErrorCode, op: string, message: string, options?: { cause?: unknown }) {
    super(`${op}: ${message}`, options);
    this.code = code;
    this.op = op;
  }
}
