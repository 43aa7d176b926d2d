import { Template } from "@huggingface/jinja";
import { TensorError } from "../errors.js";
import { host } from "../host.js";
import type { Tokenizer } from "./tokenizer.js";

/** One turn of a chat. The role is usually "system", "user" or "assistant". */
export interface Message {
  role: string;
  content: string;
}

const isMessage = (message: Partial<Message> | null | undefined) =>
  typeof message?.role === "string" && typeof message.content === "string";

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
    if (typeof prompt === "string") return this.tokenizer.encode(prompt);
    if (!Array.isArray(prompt) || prompt.length === 0 || ![...prompt].every(isMessage)) {
      const expected = "a string, or a list of at least one { role, content }, both strings";
      throw new TensorError("value", op, `the prompt must be ${expected}; this is ${host.describe(prompt)}`);
    }
    // The template writes the special tokens itself.
    return this.tokenizer.encode(this.#render(op, prompt), false);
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
