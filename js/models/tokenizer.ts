// The JavaScript side of the tokenizer in text/tokenizer, which is a wasm module of its own.

import { TensorError } from "../errors.js";
import type { Tokenizer as Native } from "../generated/tokenizer-exports.js";
import type { Config } from "./config.js";
import { TextWasm } from "./text-wasm.js";
import { type Definition, type NamedFrame, packTokens, TEXT } from "./tokenizer-definition.js";
import { ANY_CUT, SPACE_CUT, slices } from "./tokenizer-slices.js";

/** In UTF-16 units. The tokens of a longer text might not fit in an array. */
const MAX_TEXT = 2 ** 25;
/** A few milliseconds' work. */
const SLICE = 2 ** 15;
/** A slice past this, which only a text without spaces gives, leaves more memory behind than is worth keeping. */
const HUGE_SLICE = 2 ** 22;

/** The marks of text/tokenizer/src/pipeline.rs. */
const [MARK, LITERAL] = ["\ufdd0", "\ufdd1"];

/** Each part's id and type id. The ids -1 and -2 stand for the first and the second text. */
type Frame = [id: number, typeId: number][];

/** @internal */
export interface EncodeOptions {
  /** The text holds strings that went through `escape`. */
  escaped?: boolean | undefined;
  /** Encoding may stop once there are more tokens than this. */
  limit?: number | undefined;
}

/** What a `format` error says of the tokenizer's files. Any other error is thrown again. */
function faultOf(error: unknown): string {
  if (!(error instanceof TensorError) || error.code !== "format") throw error;
  return error.message.slice(error.op.length + 2, 300);
}

/** An array that is made at its full length fills several times faster than one that grows. */
function joined(runs: Uint32Array[]): number[] {
  const ids = new Array<number>(runs.reduce((count, run) => count + run.length, 0));
  let end = 0;
  for (const run of runs) for (let index = 0; index < run.length; index++) ids[end++] = run[index];
  return ids;
}

/** Text to token ids and back, in a wasm instance of its own. @internal */
export class Tokenizer {
  readonly config: Config;
  /** The special tokens by their roles, such as `bos_token`. */
  readonly named: Record<string, string>;
  /** The added tokens that are not special. */
  readonly added: string[] = [];
  /** The highest id, plus one. */
  readonly size: number;
  readonly truncationSide: "left" | "right";
  readonly maxLength: number | undefined;
  /** If not, transformers gives the model no type ids. */
  readonly usesTypeIds: boolean;
  readonly cleansUpSpaces: boolean;
  readonly #wasm: TextWasm<"tokenizer">;
  /** Kept to build the tokenizer again, after its instance has run out of memory or grown large. */
  #arguments: ConstructorParameters<typeof Native> | undefined;
  #native: Native | undefined;
  readonly #special = new Map<number, string>();
  readonly #addedIds = new Map<string, number>();
  readonly #frames: [single: Frame, pair: Frame];
  readonly #chatStart: number | undefined;
  readonly #slicing: { cuts: RegExp; context: number };
  #escaping: { also: string; starts: RegExp } | undefined;

  static async build(op: string, definition: Definition): Promise<Tokenizer> {
    const wasm = await definition.source.files.wait(TextWasm.start(op, "tokenizer"));
    try {
      return new Tokenizer(op, wasm, definition);
    } catch (error) {
      definition.source.fail(`holds a tokenizer that cannot be used: ${faultOf(error)}`);
    }
  }

  private constructor(op: string, wasm: TextWasm<"tokenizer">, definition: Definition) {
    const { stages, tables, added, frame, chatStart } = definition;
    this.config = definition.config;
    this.named = definition.named;
    this.truncationSide = definition.truncationSide ?? "right";
    this.maxLength = definition.maxLength;
    this.usesTypeIds = definition.usesTypeIds ?? false;
    this.cleansUpSpaces = definition.cleansUpSpaces ?? false;
    this.#wasm = wasm;
    this.#arguments = [
      JSON.stringify({ ...stages, added_tokens: added, split_special_tokens: definition.splitsSpecialTokens }),
      ...packTokens(tables.tokens),
      new Uint32Array(tables.ids),
      new Float64Array(tables.scores ?? []),
      ...(tables.merges ?? (["", new Uint32Array()] as const)),
    ];
    this.size = this.#call(op, (native) => native.size());
    const addedIds = this.#call(op, (native) => native.addedIds());
    // A token may be listed again, and then its last entry counts.
    for (const [id, { content, special }] of new Map(added.map((token, index) => [addedIds[index], token]))) {
      if (id < 0) continue;
      this.#addedIds.set(content, id);
      if (special) this.#special.set(id, content);
      else this.added.push(content);
    }
    this.#frames = frame ? this.#resolve(op, frame) : [this.#ownFrame(op, false), this.#ownFrame(op, true)];
    this.#chatStart = chatStart === undefined ? undefined : this.idOf(chatStart);
    const longestAdded = added.reduce((longest, { content }) => Math.max(longest, content.length), 0);
    const longestWord = Number(stages.model.max_input_chars_per_word) || 0;
    const context = 256 + Math.max(longestAdded, 2 * longestWord);
    this.#slicing = { cuts: stages.model.type === "Unigram" ? SPACE_CUT : ANY_CUT, context };
    // Some faults show only in use.
    this.#call(op, (native) => native.encode("a", false));
  }

  #call<T>(op: string, action: (native: Native) => T): T {
    const parts = this.#arguments;
    if (!parts) throw new TensorError("disposed", op, "the model was disposed; load it again");
    if (this.#wasm.broken) this.#restart(op);
    return this.#wasm.call(op, "format", (exports) => {
      this.#native ??= new exports.Tokenizer(...parts);
      return action(this.#native);
    });
  }

  #restart(op: string): void {
    this.#wasm.restart(op);
    this.#native = undefined;
  }

  #ownFrame(op: string, pair: boolean): Frame {
    const parts = this.#call(op, (native) => native.frame(pair));
    return Array.from({ length: parts.length / 2 }, (_, index) => [parts[2 * index], parts[2 * index + 1]]);
  }

  #resolve(op: string, { first, second, secondType }: NamedFrame): [Frame, Frame] {
    const resolve = (parts: NamedFrame["first"], text: number, typeId: number): Frame =>
      parts.map((part) => {
        const id = part === TEXT ? text : this.idOf(part);
        if (id === undefined) throw new TensorError("format", op, `it lacks the token ${JSON.stringify(part)}`);
        return [id, typeId];
      });
    const single = resolve(first, -1, 0);
    return [single, [...single, ...resolve(second, -2, secondType)]];
  }

  #encodeSlice(op: string, slice: string, escaped: boolean): Uint32Array {
    try {
      const tokens = this.#call(op, (native) => native.encode(slice, escaped));
      if (slice.length > HUGE_SLICE) this.#restart(op);
      return tokens;
    } catch (error) {
      throw new TensorError("format", op, `the model's tokenizer cannot take this text: ${faultOf(error)}`);
    }
  }

  /** The tokens of each slice in turn. */
  *#runs(op: string, text: string, { escaped = false, limit = Infinity }: EncodeOptions) {
    const checkLength = (length: number) => {
      if (length <= MAX_TEXT) return;
      throw new TensorError("value", op, `a text has ${text.length} characters, and the limit is ${MAX_TEXT}`);
    };
    if (limit === Infinity) checkLength(text.length);
    const encode = (start: number, end: number) => {
      checkLength(end - start);
      return this.#encodeSlice(op, text.slice(start, end), escaped);
    };
    const length = Math.min(SLICE, 8 * Math.max(limit, this.#slicing.context));
    let count = 0;
    for (const run of slices(text, { ...this.#slicing, length, encode })) {
      yield run;
      count += run.length;
      if (count > limit) return;
    }
  }

  /** The tokens of a text, without its frame. A special token that the text spells out is that token. */
  encode(op: string, text: string, options: EncodeOptions = {}): number[] {
    return joined([...this.#runs(op, text, options)]);
  }

  /** The same, with `takeTurn` awaited after each slice. */
  async encodeAsync(op: string, text: string, options: EncodeOptions & { takeTurn(): Promise<void> }) {
    const runs: Uint32Array[] = [];
    for (const run of this.#runs(op, text, options)) {
      runs.push(run);
      await options.takeTurn();
    }
    return joined(runs);
  }

  #parts(first: readonly number[], second?: readonly number[]): (readonly number[])[] {
    return this.#frames[second ? 1 : 0].map(([id]) => (id === -1 ? first : id === -2 ? (second ?? []) : [id]));
  }

  /** Puts the special tokens that the model expects around one text or a pair. */
  frame(first: readonly number[], second?: readonly number[]): number[] {
    return ([] as number[]).concat(...this.#parts(first, second));
  }

  /** The type id of each token that `frame` gives. */
  typeIds(first: readonly number[], second?: readonly number[]): number[] {
    const frame = this.#frames[second ? 1 : 0];
    const types = this.#parts(first, second).map((part, index) => new Array<number>(part.length).fill(frame[index][1]));
    return ([] as number[]).concat(...types);
  }

  /** How many tokens `frame` adds. */
  frameLength(pair: boolean): number {
    return this.#frames[pair ? 1 : 0].filter(([id]) => id >= 0).length;
  }

  /** The tokens of a chat whose template has written the special tokens. */
  frameChat(ids: number[]): number[] {
    return this.#chatStart === undefined || ids[0] === this.#chatStart ? ids : [this.#chatStart].concat(ids);
  }

  /** Cuts a text's tokens to `most`, on the side that the files say. */
  truncate(ids: number[], most: number): number[] {
    return this.truncationSide === "right" ? ids.slice(0, most) : ids.slice(Math.max(0, ids.length - most));
  }

  /** Marks the special tokens that `text` spells, and the added tokens in `also`, so that they stay text. */
  escape(text: string, also: readonly string[] = []): string {
    const key = also.join(MARK);
    if (this.#escaping?.also !== key) {
      const tokens = [...this.#special.values(), ...also].map((token) => token.replace(/[$(-+.?[-^{-}]/g, "\\$&"));
      this.#escaping = { also: key, starts: new RegExp(`(?=${tokens.join("|") || "(?!)"})`, "g") };
    }
    return text.replaceAll(MARK, MARK + LITERAL).replace(this.#escaping.starts, MARK);
  }

  /** Keeps special tokens. A model may have more rows than its tokenizer has tokens, and those give no text. */
  decode(op: string, ids: readonly number[]): string {
    return this.#call(op, (native) => native.decode(new Uint32Array(ids)));
  }

  idOf(token: string): number | undefined {
    return this.#addedIds.get(token) ?? this.#call("encode", (native) => native.idOf(token));
  }

  isSpecial(id: number): boolean {
    return this.#special.has(id);
  }

  /** What each token adds in the middle of a text: the `bytes` from the end of the token before it to its own. */
  tokenBytes(op: string): { bytes: Uint8Array; ends: Uint32Array; special: Uint8Array } {
    const packed = this.#call(op, (native) => native.tokenBytes());
    const lengths = new DataView(packed.buffer);
    const [bytes, ends] = [new Uint8Array(packed.length - 4 * this.size), new Uint32Array(this.size)];
    for (let id = 0, end = 0; id < this.size; id++) {
      const start = end + 4 * (id + 1);
      const length = lengths.getUint32(start - 4, true);
      bytes.set(packed.subarray(start, start + length), end);
      end += length;
      ends[id] = end;
    }
    return { bytes, ends, special: Uint8Array.from(ends, (_, id) => Number(this.isSpecial(id))) };
  }

  dispose(): void {
    this.#wasm.dispose();
    [this.#arguments, this.#native] = [undefined, undefined];
  }
}
