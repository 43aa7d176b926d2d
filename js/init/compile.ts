// Compiles a wasm file from a URL, a path, a response or bytes.

import { TensorError } from "../errors.js";
import { builtin } from "../platform.js";

/** One of the package's wasm files: its URL (outside browsers also its path), a response, its bytes, or the module. */
export type WasmSource = URL | string | Response | BufferSource | WebAssembly.Module;

const MAGIC = "\0asm";
const SERVE = "Serve the package's .wasm files beside its scripts";

/** The function that errors name if a file does not load, and the advice that they give. */
interface Caller {
  op: string;
  alternatives: string;
}

const INIT: Caller = { op: "init", alternatives: 'pass init({ wasm }), or import from "tensorlet/inline"' };

export function loadError(op: string, what: string, cause: unknown): TensorError {
  if (cause instanceof TensorError) return cause;
  return new TensorError("load", op, `${what}: ${cause instanceof Error ? cause.message : "unknown error"}`, { cause });
}

/** Checks the `toStringTag` and not the class, so that a buffer from another realm counts too. */
function asBytes(source: unknown): Uint8Array<ArrayBuffer> | undefined {
  if (ArrayBuffer.isView(source))
    return new Uint8Array(source.buffer as ArrayBuffer, source.byteOffset, source.byteLength);
  return Object.prototype.toString.call(source) === "[object ArrayBuffer]"
    ? new Uint8Array(source as ArrayBuffer)
    : undefined;
}

function checkIsWasm({ op, alternatives }: Caller, bytes: Uint8Array, origin: string): void {
  const start = new TextDecoder().decode(bytes.slice(0, 64));
  if (start.startsWith(MAGIC)) return;
  const found = start.trimStart().startsWith("<") ? "is an HTML page, not WebAssembly" : "is not WebAssembly";
  throw new TensorError("load", op, `${origin} ${found}. ${SERVE}, ${alternatives}`);
}

function bytesOf(caller: Caller, source: unknown, expected: string): Uint8Array<ArrayBuffer> {
  const bytes = asBytes(source);
  if (!bytes) throw new TensorError("value", caller.op, `wasm must be ${expected}`);
  checkIsWasm(caller, bytes, "the given data");
  return bytes;
}

function compileBytes(caller: Caller, data: ArrayBuffer | Uint8Array, origin: string): Promise<WebAssembly.Module> {
  const bytes = new Uint8Array(data);
  checkIsWasm(caller, bytes, origin);
  return WebAssembly.compile(bytes);
}

async function compileResponse(caller: Caller, response: Response): Promise<WebAssembly.Module> {
  const origin = response.url || "the response";
  if (!response.ok)
    throw new TensorError("load", caller.op, `${origin} answered ${response.status}. ${SERVE}, ${caller.alternatives}`);
  // Streaming compiles during the download and lets browsers cache the code, but only takes this exact type.
  if (response.headers.get("content-type") !== "application/wasm")
    return compileBytes(caller, await response.arrayBuffer(), origin);
  const copy = response.clone();
  try {
    return await WebAssembly.compileStreaming(response);
  } catch {
    // The engine's error would speak of a magic number; the bytes tell what arrived.
    return compileBytes(caller, await copy.arrayBuffer(), origin);
  }
}

async function compileLocation(caller: Caller, location: URL | string): Promise<WebAssembly.Module> {
  const fs = builtin("node:fs");
  const text = String(location);
  if (!fs || /^(https?|data|blob):/i.test(text)) return compileResponse(caller, await fetch(text));
  return compileBytes(caller, fs.readFileSync(text.startsWith("file:") ? new URL(text) : text), text);
}

/** A function, because the type of a module is so bare that `instanceof` would narrow every other source away. */
const isModule = (source: unknown): boolean => source instanceof WebAssembly.Module;

export async function compile(source: WasmSource, caller = INIT): Promise<WebAssembly.Module> {
  if (isModule(source)) return source;
  if (typeof source === "string" || source instanceof URL) {
    return compileLocation(caller, source).catch((cause) => {
      throw loadError(caller.op, `could not load ${String(source).slice(0, 200)}`, cause);
    });
  }
  // Node loads its whole HTTP client at the first mention of Response, so bytes are ruled out first.
  if (!asBytes(source) && source instanceof Response) return compileResponse(caller, source);
  return WebAssembly.compile(bytesOf(caller, source, "a URL, a path, a Response, bytes or a WebAssembly.Module"));
}

export function compileSync(source: BufferSource | WebAssembly.Module): WebAssembly.Module {
  if (isModule(source)) return source;
  return new WebAssembly.Module(
    bytesOf({ ...INIT, op: "initSync" }, source, "bytes or a WebAssembly.Module; init() takes a URL"),
  );
}

/** The bytes of a wasm file that is inside a script. */
export function fromBase64(base64: string): Uint8Array<ArrayBuffer> {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return bytes;
}
