// The wasm files of text/, each fetched when it is first needed. Every user of one gets an instance of its own, so that
// a failure ends only that instance, and disposing gives all its memory back.
import { type ErrorCode, TensorError } from "../errors.js";
import grammarGlue from "../generated/grammar-glue.js";
import templateGlue from "../generated/template-glue.js";
import tokenizerGlue from "../generated/tokenizer-glue.js";
import { host } from "../host.js";
import { compile, loadError, type WasmSource } from "../init/compile.js";
import { locate } from "../init/locate.js";
import { readOptions } from "../options.js";

/** Each URL is spelled out, because that is the form that bundlers follow. */
const FILES = {
  tokenizer: { glue: tokenizerGlue, url: () => new URL("../tensorlet-tokenizer.wasm", import.meta.url) },
  template: { glue: templateGlue, url: () => new URL("../tensorlet-template.wasm", import.meta.url) },
  grammar: { glue: grammarGlue, url: () => new URL("../tensorlet-grammar.wasm", import.meta.url) },
};

/** The file is `tensorlet/tensorlet-NAME.wasm`. */
export type TextWasmName = "tokenizer" | "template" | "grammar";
/** A function is called only once its file is needed. */
export type TextWasmSources = { [Name in TextWasmName]?: WasmSource | (() => WasmSource | Promise<WasmSource>) };
type Exports<Name extends TextWasmName> = ReturnType<(typeof FILES)[Name]["glue"]>;

/** @internal */
export const TEXT_WASM_NAMES = Object.keys(FILES) as TextWasmName[];

const ALTERNATIVES = 'pass them to setTextWasm, or import from "tensorlet/models/inline"';
/** What text/heap throws. */
const OUT_OF_MEMORY = "out of memory";

const sources: TextWasmSources = {};
const modules = new Map<TextWasmName, Promise<WebAssembly.Module>>();

/**
 * Says where the wasm files for text are, if not beside the package's scripts. Each is given as `init` takes its
 * `wasm`. It applies to the models that are loaded afterwards.
 */
export function setTextWasm(files: TextWasmSources): void {
  const given = readOptions("setTextWasm", files, TEXT_WASM_NAMES);
  Object.assign(sources, given);
  for (const name of Object.keys(given)) modules.delete(name as TextWasmName);
}

async function compileFile(op: string, name: TextWasmName): Promise<WebAssembly.Module> {
  const source = sources[name] ?? locate(`tensorlet-${name}.wasm`, FILES[name].url);
  return compile(typeof source === "function" ? await source() : source, { op, alternatives: ALTERNATIVES });
}

/** Compiles a file once. After a failure, the next call tries again. @internal */
export async function compileTextWasm(op: string, name: TextWasmName): Promise<WebAssembly.Module> {
  const module = modules.get(name) ?? compileFile(op, name);
  modules.set(name, module);
  try {
    return await module;
  } catch (cause) {
    if (modules.get(name) === module) modules.delete(name);
    throw loadError(op, `could not load tensorlet-${name}.wasm (${ALTERNATIVES})`, cause);
  }
}

/** One instance of a text wasm file. @internal */
export class TextWasm<Name extends TextWasmName> {
  readonly #name: Name;
  readonly #module: WebAssembly.Module;
  #exports: Exports<Name> | undefined;
  #broken = false;

  private constructor(op: string, name: Name, module: WebAssembly.Module) {
    this.#name = name;
    this.#module = module;
    this.restart(op);
  }

  static async start<Name extends TextWasmName>(op: string, name: Name): Promise<TextWasm<Name>> {
    return new TextWasm(op, name, await compileTextWasm(op, name));
  }

  /** Whether a call was cut short in the middle of Rust's work. Nothing that the instance made may be used again. */
  get broken(): boolean {
    return this.#broken;
  }

  /** Replaces the instance by a new one. */
  restart(op: string): void {
    const file = `tensorlet-${this.#name}.wasm`;
    const exports = FILES[this.#name].glue() as Exports<Name>;
    try {
      exports.initSync({ module: this.#module });
    } catch (cause) {
      if (cause instanceof RangeError) throw new TensorError("memory", op, `there is no memory for ${file}`, { cause });
      throw loadError(op, `what was given as ${file} is another file, or of another version`, cause);
    }
    [this.#exports, this.#broken] = [exports, false];
  }

  /** Runs `action`, which uses the instance. An error that Rust returns gets `code`. */
  call<T>(op: string, code: ErrorCode, action: (exports: Exports<Name>) => T): T {
    if (this.#broken) throw new TensorError("internal", op, `the ${this.#name} was used after it had failed`);
    if (!this.#exports) throw new TensorError("disposed", op, "the model was disposed; load it again");
    try {
      return action(this.#exports);
    } catch (cause) {
      if (cause instanceof TensorError) throw cause;
      const { message } = cause as Error;
      // Traps and stack overflows are of other classes.
      if ((cause as Error).name === "Error" && message !== OUT_OF_MEMORY) throw new TensorError(code, op, message);
      [this.#exports, this.#broken] = [undefined, true];
      if (message === OUT_OF_MEMORY) throw new TensorError("memory", op, `the ${this.#name} ran out of memory`);
      throw new TensorError(code, op, `the ${this.#name} failed on this input (${host.describe(cause)})`, { cause });
    }
  }

  /** The memory is freed once no object that the instance made is held. */
  dispose(): void {
    [this.#exports, this.#broken] = [undefined, false];
  }
}
