// Checks a prompt and turns it into token ids, through the model's template if it is a chat.

import { TensorError } from "../errors.js";
import { host } from "../host.js";
import { readOptions } from "../options.js";
import { idsIn, listOf } from "./arguments.js";
import {
  copyJson,
  isRecord,
  type JsonSchema,
  type Message,
  type PlainMessage,
  readMessage,
  readTools,
  type Tool,
  type Toolbox,
  type ToolChoice,
  toJson,
} from "./messages.js";
import { takeTurn } from "./network.js";
import { TextWasm } from "./text-wasm.js";
import type { Tokenizer } from "./tokenizer.js";

/** A text to continue, a chat to answer, or token ids to go on from. */
export type Prompt = string | readonly Message[] | readonly number[] | Int32Array | Uint32Array | BigInt64Array;

/** The options that shape a chat's prompt. */
export interface ChatOptions {
  /** Variables for the chat template, such as `{ enable_thinking: false }`. */
  template?: Record<string, unknown> | undefined;
  /** Goes on from the last message, which is the assistant's, and starts no new one. */
  continueLast?: boolean | undefined;
  /** A reply that ends with "stop" is JSON that is valid against this. Describe the task in the prompt too. */
  schema?: JsonSchema | undefined;
  /** The functions that the model may call. */
  tools?: readonly Tool[] | undefined;
  /** Default: "auto". */
  toolChoice?: ToolChoice | undefined;
}

/** @internal */
export const CHAT_OPTIONS = ["template", "continueLast", "schema", "tools", "toolChoice"] as const;

/** A checked copy of a prompt and its options. @internal */
export interface PromptInput {
  /** A text, token ids, or `undefined` for a chat. */
  plain: string | number[] | undefined;
  messages: PlainMessage[];
  variables: Record<string, unknown>;
  continueLast: boolean;
  /** The text that `continueLast` goes on from. */
  start: string;
  schema: unknown;
  toolbox: Toolbox | undefined;
}

/** `syntax` is how the model writes calls, for text/grammar. @internal */
export interface Encoded {
  ids: number[];
  syntax?: object;
}

/** A model may have a second template, for chats with tools. @internal */
export interface Templates {
  default?: string | undefined;
  tool_use?: string | undefined;
}

const isId = (item: unknown) => typeof item === "number" || typeof item === "bigint";

function readItems(op: string, prompt: unknown): unknown[] {
  const expected = "a string, a list of { role, content }, or a list of token ids";
  // A single message counts as a chat, but a single number does not count as a list of ids.
  return listOf(op, prompt, expected, (item) => (item !== prompt && isId(item) ? item : readMessage(op, item)));
}

/** A prompt and its options as plain data, for a worker, which would not see their getters and `toJSON`. @internal */
export function copyChat(op: string, [prompt, options]: unknown[], known: readonly string[]): unknown[] {
  const given = readOptions(op, options as Record<string, unknown>, known);
  const items = typeof prompt === "string" ? prompt : readItems(op, prompt);
  for (const name of ["tools", "toolChoice", "schema", "template"]) {
    if (["object", "function"].includes(typeof given[name])) given[name] = copyJson(op, name, given[name]);
  }
  return [items, given];
}

function readPrompt(op: string, prompt: unknown, vocabulary: number): Pick<PromptInput, "plain" | "messages"> {
  if (typeof prompt === "string") return { plain: prompt, messages: [] };
  const items = readItems(op, prompt);
  if (items.length === 0) throw new TensorError("value", op, "the chat is empty; pass at least one message");
  if (items.some(isId)) return { plain: idsIn(op, items, vocabulary), messages: [] };
  return { plain: undefined, messages: items as PlainMessage[] };
}

/** @internal */
export function readInput(op: string, prompt: unknown, options: ChatOptions, vocabulary: number): PromptInput {
  const refusal = (message: string) => new TensorError("value", op, message);
  const { plain, messages } = readPrompt(op, prompt, vocabulary);
  const { template = {}, continueLast = false } = options;
  const toolbox = readTools(op, options.tools, options.toolChoice);
  const schema = options.schema === undefined ? undefined : copyJson(op, "schema", options.schema);
  const variables = copyJson(op, "template", template);
  if (!isRecord(variables)) throw refusal("template must be an object of variables for the model's chat template");
  if ("messages" in variables || "tools" in variables) throw refusal("template cannot set messages or tools");
  if (typeof continueLast !== "boolean")
    throw refusal(`continueLast must be true or false, not ${host.describe(continueLast)}`);
  if (plain !== undefined && (toolbox || continueLast || Object.keys(variables).length > 0)) {
    throw refusal("tools, template and continueLast apply only to a chat; pass a list of messages");
  }
  const last = messages.at(-1);
  if (continueLast && (last?.role !== "assistant" || last.content === undefined || last.tool_calls)) {
    throw refusal("continueLast needs a last message with the assistant's text, and no tool_calls");
  }
  // Such a reply has no room for thoughts, so the model should not expect to have any.
  if (schema !== undefined || toolbox?.required) variables.enable_thinking ??= false;
  return { plain, messages, variables, continueLast, start: (continueLast && last?.content) || "", schema, toolbox };
}

/** Turns a text or a chat into token ids. @internal */
export class Prompts {
  readonly tokenizer: Tokenizer;
  readonly #templates: Templates;
  readonly #endings: readonly number[];
  readonly #wasm: TextWasm<"template"> | undefined;
  /** The added tokens that are not marked as special, but that a template uses as such: `<think>`, `<tool_call>`. */
  readonly #tags: string[];

  private constructor(tokenizer: Tokenizer, templates: Templates, endings: number[], wasm?: TextWasm<"template">) {
    this.tokenizer = tokenizer;
    this.#templates = templates;
    this.#endings = endings;
    this.#wasm = wasm;
    const sources = Object.values(templates).join("\n");
    this.#tags = tokenizer.added.filter((token) => token.trim() !== "" && sources.includes(token));
  }

  static async start(op: string, tokenizer: Tokenizer, templates: Templates, endings: number[]): Promise<Prompts> {
    const wasm =
      (templates.default ?? templates.tool_use) === undefined ? undefined : await TextWasm.start(op, "template");
    return new Prompts(tokenizer, templates, endings, wasm);
  }

  encode(op: string, input: PromptInput): number[] {
    if (Array.isArray(input.plain)) return input.plain;
    const { text } = this.#render(op, input);
    return this.#frame(input, this.tokenizer.encode(op, text, { escaped: input.plain === undefined }));
  }

  /** Like `encode`, but `check` is called between its steps, and it may stop once it has over `limit` tokens. */
  async encodeInTurns(op: string, input: PromptInput, limit: number, check: () => void): Promise<Encoded> {
    if (Array.isArray(input.plain)) return { ids: input.plain };
    const { text, ...rest } = this.#render(op, input);
    const options = { escaped: input.plain === undefined, limit, takeTurn: () => takeTurn().then(check) };
    return { ...rest, ids: this.#frame(input, await this.tokenizer.encodeAsync(op, text, options)) };
  }

  /** A chat's template writes most special tokens itself. */
  #frame({ plain }: PromptInput, ids: number[]): number[] {
    return plain === undefined ? this.tokenizer.frameChat(ids) : this.tokenizer.frame(ids);
  }

  #render(op: string, input: PromptInput): { text: string; syntax?: object } {
    if (typeof input.plain === "string") return { text: input.plain };
    const [wasm, source] = [this.#wasm, (input.toolbox && this.#templates.tool_use) ?? this.#templates.default];
    if (!wasm || source === undefined) {
      throw new TensorError("value", op, "this model has no chat template; pass the prompt as a string");
    }
    const chat = this.#chatJson(op, input);
    const call = <T>(code: "format" | "value", what: string, action: Parameters<typeof wasm.call<T>>[2]): T => {
      if (wasm.broken) wasm.restart(op);
      try {
        return wasm.call(op, code, action);
      } catch (cause) {
        if (!(cause instanceof TensorError) || cause.code !== code) throw cause;
        throw new TensorError(code, op, `the model's chat template ${what}: ${cause.message.slice(op.length + 2)}`);
      }
    };
    call("format", "cannot be parsed", (exports) => exports.check(source));
    const { text, syntax } = JSON.parse(
      call("value", "refused these messages", (exports) => exports.render(source, chat)),
    );
    // A model that was never taught calls repeats its first one for ever, so it may make only one.
    return { text, syntax: source.includes("tool_calls") ? syntax : { ...syntax, separator: null } };
  }

  /** `Chat` of text/template. All that the caller wrote is escaped, so that it stays text. */
  #chatJson(op: string, { messages, toolbox, variables, continueLast }: PromptInput): string {
    const escaped = (value: unknown, tags = this.#tags) =>
      JSON.parse(toJson(value, (text) => this.tokenizer.escape(text, tags)));
    const now = new Date();
    return JSON.stringify({
      // `generate` yields the tags as text, and templates look for them in earlier replies.
      messages: messages.map((message) =>
        message.role === "assistant"
          ? { ...escaped({ ...message, content: undefined }), ...escaped({ content: message.content }, []) }
          : escaped(message),
      ),
      tools: escaped(toolbox?.shown ?? null),
      variables: { ...this.tokenizer.named, ...escaped(variables) },
      continueLast,
      endings: this.#endings.map((id) => this.tokenizer.decode(op, [id])),
      now: now.getTime() - 60_000 * now.getTimezoneOffset(),
    });
  }

  dispose(): void {
    this.tokenizer.dispose();
    this.#wasm?.dispose();
  }
}
