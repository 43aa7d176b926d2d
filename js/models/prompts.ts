import { Template } from "@huggingface/jinja";
import { TensorError } from "../errors.js";
import { host } from "../host.js";
import { listOf } from "./arguments.js";
import type { Tokenizer } from "./tokenizer.js";

/** One turn of a chat. The role is usually "system", "user" or "assistant". */
export interface Message {
  role: string;
  content: string;
}

/** Other fields are kept, for templates that read them. */
function copyMessage(item: unknown): Message | undefined {
  const { role, content } = (item ?? {}) as Partial<Message>;
  return typeof role === "string" && typeof content === "string" ? { ...(item as object), role, content } : undefined;
}

/** Turns a text or a chat into token ids. @internal */
export class Prompts {
  readonly tokenizer: Tokenizer;
  readonly #source: string | undefined;
  readonly #variables: Record<string, unknown>;
  #template: Template | undefined;

  /** `variables` are the special tokens that a template may name, such as `bos_token`. */
  constructor(tokenizer: Tokenizer, template: string | undefined, variables: Record<string, unknown>) {
    this.tokenizer = tokenizer;
    this.#source = template;
    this.#variables = variables;
  }

  encode(op: string, prompt: string | readonly Message[]): number[] {
    if (typeof prompt === "string") return this.tokenizer.frame(this.tokenizer.encode(op, prompt)).ids;
    const messages = listOf(op, prompt, "a string, or a list of { role, content } with strings in both", copyMessage);
    if (messages.length === 0) throw new TensorError("value", op, "the chat is empty; pass at least one message");
    // The template writes the special tokens itself.
    return this.tokenizer.frameChat(this.tokenizer.encode(op, this.#render(op, messages)));
  }

  #render(op: string, messages: readonly Message[]): string {
    if (this.#source === undefined) {
      throw new TensorError("value", op, "this model has no chat template; pass the prompt as a string");
    }
    try {
      this.#template ??= new Template(this.#source);
      return this.#template.render({ ...this.#variables, messages, add_generation_prompt: true });
    } catch (cause) {
      const [code, what] = this.#template
        ? (["value", "refused these messages"] as const)
        : (["format", "cannot be parsed"] as const);
      throw new TensorError(code, op, `the model's chat template ${what}: ${host.describe(cause)}`, { cause });
    }
  }
}
