// The options of text generation, with their checks and defaults.

import { TensorError } from "../errors.js";
import { host } from "../host.js";
import { readOptions } from "../options.js";
import { idsIn, listOf } from "./arguments.js";
import { ALL, type Defaults, NUMBERS, NUMERIC, type NumericOption } from "./generation-config.js";
import { CHAT_OPTIONS, type ChatOptions, readInput } from "./prompts.js";

/** What is not given comes from the model's generation config. */
export interface GenerateOptions extends ChatOptions {
  /** The most tokens to generate. */
  maxTokens?: number | undefined;
  /** 0 always takes the likeliest token. */
  temperature?: number | undefined;
  /** Samples from this many of the likeliest tokens; 0 means all. */
  topK?: number | undefined;
  /** Samples from the fewest tokens whose probabilities add up to this. */
  topP?: number | undefined;
  /** Leaves out the tokens that are less likely than this share of the likeliest. */
  minP?: number | undefined;
  /** Above 1, makes the tokens of the prompt and the reply less likely to come again. */
  repetitionPenalty?: number | undefined;
  /** Amounts to add to the scores (logits) of some tokens, by id. `-Infinity` bans a token. */
  logitBias?: Record<number, number> | undefined;
  /** Fills the reply's `logprobs`. A number, up to 100, asks for that many of the likeliest tokens at each step too. */
  logprobs?: boolean | number | undefined;
  /** The same seed gives the same text. Default: a random one. */
  seed?: number | undefined;
  /** The reply ends before the first of these. */
  stop?: string | readonly string[] | undefined;
  /** Ends the generation, which then rejects with the signal's reason. */
  signal?: AbortSignal | undefined;
}

/** @internal */
export const GENERATE_OPTIONS = [
  ...NUMERIC,
  "logitBias",
  "logprobs",
  "seed",
  "stop",
  "signal",
  ...CHAT_OPTIONS,
] as const;
const MOST_ALTERNATIVES = 100;

function refuse(name: string, expected: string, value: unknown): never {
  throw new TensorError("value", "generate", `${name} must be ${expected}, not ${host.describe(value)}`);
}

function readNumbers(given: GenerateOptions, defaults: Defaults): Record<NumericOption, number> {
  // Asking a greedy model for a way of sampling turns sampling on.
  const samples = defaults.samples || (given.topK ?? given.topP ?? given.minP) !== undefined;
  const fallbacks = samples ? defaults : { ...defaults, temperature: 0 };
  const entries = NUMERIC.map((name) => {
    const [value, [[expected, fits]]] = [given[name] ?? fallbacks[name], NUMBERS[name]];
    if (typeof value !== "number" || !fits(value)) refuse(name, expected, value);
    return [name, name === "topK" ? Math.min(value, ALL) : value];
  });
  return Object.fromEntries(entries);
}

function refuseObstacles(given: GenerateOptions, { obstacles }: Defaults, temperature: number): void {
  for (const { option, problem } of obstacles) {
    const isMoot = temperature === 0 && ["topK", "topP", "minP"].includes(option);
    if (isMoot || given[option] !== undefined) continue;
    const message = `the model's generation config sets ${problem}; pass ${option} to take its place`;
    throw new TensorError("format", "generate", message);
  }
}

function readBias(logitBias: unknown, suppressed: readonly number[], vocabulary: number) {
  const [entries] = listOf(
    "generate",
    [logitBias],
    "logitBias to be a plain object from token ids to numbers",
    (each) => (Object.prototype.toString.call(each) === "[object Object]" ? Object.entries(each as object) : undefined),
  );
  const bias = new Map(suppressed.filter((id) => id < vocabulary).map((id) => [id, Number.NEGATIVE_INFINITY]));
  for (const [key, amount] of entries) {
    if (!/^-?\d+$/.test(key)) refuse("each key of logitBias", "a token id", key);
    if (typeof amount !== "number" || !(amount < 1e30)) refuse(`logitBias[${key}]`, "a number or -Infinity", amount);
    bias.set(idsIn("generate", Number(key), vocabulary)[0], amount);
  }
  return { biasedIds: Uint32Array.from(bias.keys()), biases: Float32Array.from(bias.values()) };
}

/** How many of the likeliest tokens to report, or `undefined` for no log-probabilities at all. */
function readAlternatives(logprobs: boolean | number): number | undefined {
  if (typeof logprobs === "boolean") return logprobs ? 0 : undefined;
  if (Number.isInteger(logprobs) && logprobs >= 0 && logprobs <= MOST_ALTERNATIVES) return logprobs;
  refuse("logprobs", `true, false or a whole number from 0 to ${MOST_ALTERNATIVES}`, logprobs);
}

/** A checked copy of one call's arguments, with the defaults filled in. @internal */
export function readRequest(
  prompt: unknown,
  options: GenerateOptions | undefined,
  defaults: Defaults,
  vocabulary: number,
) {
  const given = readOptions("generate", options, GENERATE_OPTIONS);
  const { maxTokens, ...numbers } = readNumbers(given, defaults);
  refuseObstacles(given, defaults, numbers.temperature);
  const input = readInput("generate", prompt, given, vocabulary);
  const { seed = Math.floor(Math.random() * 2 ** 53), logitBias = {}, logprobs = false, signal } = given;
  if (!Number.isSafeInteger(seed)) refuse("seed", "a whole number", seed);
  const stop = given.stop ?? (input.schema === undefined ? defaults.stop : []);
  const stops = listOf("generate", stop, "stop to hold strings that are not empty", (each) =>
    typeof each === "string" && each ? each : undefined,
  );
  if (input.schema !== undefined && stops.length > 0) {
    throw new TensorError("value", "generate", "stop cannot go with schema, as it would cut the JSON short");
  }
  const sampling = {
    ...numbers,
    ...readBias(logitBias, defaults.suppressed, vocabulary),
    penaltyWindow: defaults.penaltyWindow,
    alternatives: readAlternatives(logprobs),
    seed,
  };
  return { input, sampling, maxTokens, stops, signal };
}

/** @internal */
export type GenerateRequest = ReturnType<typeof readRequest>;
