/**
 * The models entry with all its wasm files inside the script, for tools that cannot follow a wasm URL. It includes
 * `tensorlet/inline`.
 * @module
 */
import "../inline.js";
import grammar from "../generated/grammar-base64.js";
import template from "../generated/template-base64.js";
import tokenizer from "../generated/tokenizer-base64.js";
import { fromBase64 } from "../init/compile.js";
import { setTextWasm, type TextWasmSources } from "./text-wasm.js";

const inlined: Required<TextWasmSources> = {
  tokenizer: () => fromBase64(tokenizer),
  template: () => fromBase64(template),
  grammar: () => fromBase64(grammar),
};
setTextWasm(inlined);

export * from "./index.js";
