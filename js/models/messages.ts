// Chats and tools in OpenAI's shapes, and checked copies of them.
import { TensorError } from "../errors.js";
import { host } from "../host.js";
import { listOf } from "./arguments.js";

/** A [JSON Schema](https://json-schema.org). */
export type JsonSchema = object | boolean;

/** One turn of a chat. Other fields are passed on to the model's template. */
export interface Message {
  /** Usually "system", "user", "assistant" or "tool". */
  role: string;
  /** Parts are joined. Only an assistant's message may have no content. */
  content?: string | readonly { type: "text"; text: string }[] | null | undefined;
  /** An assistant's calls. The arguments are an object, or its JSON. */
  tool_calls?:
    | readonly { id?: string; type?: "function"; function: { name: string; arguments?: string | object } }[]
    | null
    | undefined;
  /** In a tool's message, the call that it answers. */
  tool_call_id?: string | undefined;
  name?: string | undefined;
  /** An assistant's thoughts, for the templates that show them. */
  reasoning_content?: string | undefined;
}

/** A function that the model may call. */
export interface Tool {
  type: "function";
  function: {
    name: string;
    description?: string | undefined;
    /** The JSON Schema of the arguments, which are an object. Default: none. */
    parameters?: object | undefined;
    /** Has no effect, as arguments are always valid. */
    strict?: boolean | null | undefined;
  };
}

/** Whether the model may call tools, may not, must call some, or must call this one. */
export type ToolChoice = "auto" | "none" | "required" | { type: "function"; function: { name: string } };

/** A call that the model made. */
export interface ToolCall {
  /** The `tool_call_id` for the message with the result. */
  id: string;
  name: string;
  /** Valid against the tool's `parameters`. */
  arguments: Record<string, unknown>;
}

/** A message whose parts are joined, whose calls' arguments are objects, and which has no `null` field. @internal */
export interface PlainMessage {
  role: string;
  content?: string;
  tool_calls?: { id?: string; type: "function"; function: { name: string; arguments: object } }[];
}

/** @internal */
export const isRecord = (value: unknown): value is Record<string, unknown> =>
  typeof value === "object" && value !== null && !Array.isArray(value);

/** Rust reads only valid Unicode. */
const wellFormed = (text: string) => text.replace(/\p{Surrogate}/gu, "\ufffd");

/** The JSON of a value, with `change` applied to every string and key. @internal */
export function toJson(value: unknown, change = (text: string) => text): string {
  const convert = (text: string) => change(wellFormed(text));
  return JSON.stringify(value, (_, each) => {
    if (typeof each === "string") return convert(each);
    return isRecord(each) ? Object.fromEntries(Object.entries(each).map(([key, item]) => [convert(key), item])) : each;
  });
}

/** A deep copy of what JSON can hold of a value. @internal */
export function copyJson(op: string, name: string, value: unknown): unknown {
  try {
    return JSON.parse(JSON.stringify(value));
  } catch (cause) {
    throw new TensorError("value", op, `${name} cannot be written as JSON: ${host.describe(cause)}`, { cause });
  }
}

function joinParts(op: string, parts: unknown[]): string {
  const textOf = (part: unknown) => {
    if (!isRecord(part)) return undefined;
    if (part.type === "text") return typeof part.text === "string" ? part.text : undefined;
    throw new TensorError("value", op, `a message has a part of type ${host.describe(part.type)}; only text is read`);
  };
  return listOf(op, parts, 'parts like { type: "text", text }', textOf).join("");
}

function readCall(op: string, call: unknown): object | undefined {
  if (!isRecord(call) || !isRecord(call.function) || typeof call.function.name !== "string") return undefined;
  let given = call.function.arguments || {};
  try {
    if (typeof given === "string") given = JSON.parse(given);
  } catch {
    // It is still a string, and is refused below.
  }
  if (!isRecord(given)) {
    throw new TensorError(
      "value",
      op,
      `the arguments of a call of ${call.function.name} must be an object or its JSON`,
    );
  }
  return { ...call, type: "function", function: { ...call.function, arguments: given } };
}

/** Gives `undefined` for what is no message at all. @internal */
export function readMessage(op: string, item: unknown): PlainMessage | undefined {
  if (!isRecord(item) || typeof item.role !== "string") return undefined;
  // A class may keep these two in getters.
  const copy = copyJson(op, "a message", { ...item, role: item.role, content: item.content }) as object;
  // Templates know what to do without a field, but not with a null or with no calls in a list.
  const message = Object.fromEntries(Object.entries(copy).filter(([, value]) => value !== null));
  if (message.tool_calls?.length === 0) delete message.tool_calls;
  if (message.tool_calls !== undefined) {
    const expected = "tool_calls like { id, function: { name, arguments } }";
    message.tool_calls = listOf(op, message.tool_calls, expected, (call) => readCall(op, call));
  }
  if (Array.isArray(message.content)) message.content = joinParts(op, message.content);
  if (typeof message.content !== "string" && (message.content !== undefined || message.role !== "assistant")) {
    const problem = `must be a string or a list of text parts, not ${isRecord(item.content) ? "an object" : host.describe(item.content)}`;
    throw new TensorError("value", op, `the content of a message with the role ${host.describe(item.role)} ${problem}`);
  }
  return message as PlainMessage;
}

function readTool(op: string, tool: unknown): Tool | undefined {
  if (!isRecord(tool) || tool.type !== "function" || !isRecord(tool.function)) return undefined;
  const { name, parameters = {} } = tool.function;
  if (typeof name !== "string" || !/^[\w.:/-]+$/.test(name)) {
    throw new TensorError("value", op, `a tool's name must be letters, digits or _-.:/, not ${host.describe(name)}`);
  }
  if (!isRecord(parameters) || (parameters.type ?? "object") !== "object") {
    throw new TensorError("value", op, `the parameters of ${name} must be the JSON Schema of an object`);
  }
  return tool as unknown as Tool;
}

/** The tools that the prompt shows, and the calls that the reply may make. @internal */
export interface Toolbox {
  shown: Tool[];
  callable: Tool[];
  required: boolean;
  single: boolean;
}

/** Gives `undefined` if no tool may be called. @internal */
export function readTools(op: string, tools: unknown = [], toolChoice: unknown = "auto"): Toolbox | undefined {
  const expected = 'tools like { type: "function", function: { name, description, parameters } }';
  const shown = listOf(op, copyJson(op, "tools", tools), expected, (tool) => readTool(op, tool));
  const names = shown.map((tool) => tool.function.name);
  if (new Set(names).size < names.length) throw new TensorError("value", op, "two tools have the same name");
  const choice = copyJson(op, "toolChoice", toolChoice);
  if (choice === "none" || (choice === "auto" && shown.length === 0)) return undefined;
  if (choice === "auto" || choice === "required") {
    if (shown.length === 0) throw new TensorError("value", op, 'toolChoice is "required", but there are no tools');
    return { shown, callable: shown, required: choice === "required", single: false };
  }
  if (!isRecord(choice) || !isRecord(choice.function)) {
    const choices = '"auto", "none", "required" or { type: "function", function: { name } }';
    throw new TensorError("value", op, `toolChoice must be ${choices}`);
  }
  const { name } = choice.function;
  const callable = shown.filter((tool) => tool.function.name === name);
  if (callable.length === 0)
    throw new TensorError("value", op, `toolChoice names ${host.describe(name)}, which is no tool`);
  return { shown, callable, required: true, single: true };
}

/** Ids that no call in the chat has. Mistral's templates insist on nine letters or digits. @internal */
export function* unusedCallIds(messages: readonly PlainMessage[]): Generator<string, never> {
  const used = new Set(messages.flatMap((message) => message.tool_calls?.map((call) => call.id) ?? []));
  for (let number = used.size + 1; ; number++) {
    const id = `call${String(number).padStart(5, "0")}`;
    if (!used.has(id)) yield id;
  }
}
