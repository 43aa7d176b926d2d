// Replies that follow a JSON Schema or call tools. text/grammar says which tokens may come next.
import type { Reply, Vocabulary } from "../generated/grammar-exports.js";
import { type Tool, type ToolCall, toJson, unusedCallIds } from "./messages.js";
import type { PromptInput } from "./prompts.js";
import type { Detokenizer } from "./text-stream.js";
import { TextWasm } from "./text-wasm.js";
import type { Tokenizer } from "./tokenizer.js";

type Wasm = TextWasm<"grammar">;

/** The keywords that may tell which properties an object has, apart from `required`. */
const OF_PROPERTIES =
  /^(properties|(pattern|additional|min|max)Properties|propertyNames|(all|any|one)Of|\$ref|const|enum)$/;

/** A tool that says nothing of its parameters has none. */
function callable({ function: { name, parameters = {} } }: Tool) {
  const isSilent = Object.entries(parameters).every(([keyword, value]) =>
    keyword === "required" ? value?.length === 0 : !OF_PROPERTIES.test(keyword),
  );
  return { name, parameters: { type: "object", ...(isSilent && { additionalProperties: false }), ...parameters } };
}

/** `Rules` of text/grammar. */
function rulesOf({ schema, toolbox }: PromptInput, syntax: object | undefined): string {
  const calls = toolbox && {
    syntax,
    tools: toolbox.callable.map(callable),
    required: toolbox.required,
    single: toolbox.single,
  };
  return toJson({ schema, calls });
}

/** One reply's grammar. The text comes from here too, so it is exactly what was checked. @internal */
export class Constraint implements Detokenizer {
  readonly #wasm: Wasm;
  readonly #reply: Reply;
  readonly #utf8 = new TextDecoder("utf-8", { ignoreBOM: true });
  /** The start of the reply that the prompt holds, and how much of it is known to be text and no call. */
  #start = { text: "", known: 0 };

  constructor(wasm: Wasm, reply: Reply) {
    this.#wasm = wasm;
    this.#reply = reply;
  }

  #call<T>(action: (reply: Reply) => T): T {
    return this.#wasm.call("generate", "value", () => action(this.#reply));
  }

  /** Goes on from the start of a reply. That is not given out again. */
  resume(text: string): void {
    this.#start = { text, known: 0 };
    this.#decode((reply) => reply.resume(text));
  }

  /** What `resume` was given, without any calls. */
  get startText(): string {
    return this.#start.text.slice(0, this.#start.known);
  }

  /** A bit for each token that may come next, or `undefined` if all may. */
  mask(): Uint32Array | undefined {
    return this.#call((reply) => reply.mask());
  }

  get isComplete(): boolean {
    return this.#call((reply) => reply.isComplete());
  }

  push(id: number): string {
    return this.#decode((reply) => reply.push(id));
  }

  finish(): string {
    return this.#decode((reply) => reply.rest());
  }

  #decode(bytesOf: (reply: Reply) => Uint8Array): string {
    const text = this.#utf8.decode(this.#call(bytesOf), { stream: true });
    const old = Math.min(text.length, this.#start.text.length - this.#start.known);
    this.#start.known += old;
    return text.slice(old);
  }

  calls({ messages }: PromptInput): ToolCall[] {
    const [fields, ids] = [this.#call((reply) => reply.calls()), unusedCallIds(messages)];
    return Array.from({ length: fields.length / 2 }, (_, index) => ({
      id: ids.next().value,
      name: fields[2 * index],
      arguments: JSON.parse(fields[2 * index + 1]),
    }));
  }

  /** The garbage collector does this for a reply that is abandoned. */
  free(): void {
    if (!this.#wasm.broken) this.#reply.free();
  }
}

/** A model's grammar wasm, which is fetched when a reply first needs it. @internal */
export class Grammars {
  readonly #tokenizer: Tokenizer;
  readonly #endings: readonly number[];
  readonly #size: number;
  #started: { wasm: Wasm; vocabulary: Vocabulary } | undefined;

  constructor(tokenizer: Tokenizer, endings: readonly number[], size: number) {
    this.#tokenizer = tokenizer;
    this.#endings = endings;
    this.#size = size;
  }

  /** `check` throws if the reply is no longer wanted. */
  async constrain(input: PromptInput, syntax: object | undefined, check: () => void): Promise<Constraint> {
    if (!this.#started || this.#started.wasm.broken) {
      const wasm = await TextWasm.start("generate", "grammar");
      check();
      // Another reply may have got there first.
      if (!this.#started || this.#started.wasm.broken) this.#started = { wasm, vocabulary: this.#index(wasm) };
    }
    const { wasm, vocabulary } = this.#started;
    return new Constraint(
      wasm,
      wasm.call("generate", "value", () => vocabulary.reply(rulesOf(input, syntax))),
    );
  }

  #index(wasm: Wasm): Vocabulary {
    const { bytes, ends, special } = this.#tokenizer.tokenBytes("generate");
    const endings = Uint32Array.from(this.#endings);
    return wasm.call(
      "generate",
      "format",
      ({ Vocabulary }) => new Vocabulary(bytes, ends, special, endings, this.#size),
    );
  }

  dispose(): void {
    this.#started?.wasm.dispose();
    this.#started = undefined;
  }
}
