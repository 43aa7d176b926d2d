import { TensorError } from "../errors.js";
import { host } from "../host.js";
import { readOptions } from "../options.js";
import { listOf } from "./arguments.js";
import type { Config } from "./config.js";

/** What is not given comes from the model's generation config. */
export interface GenerateOptions {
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
  /** The same seed gives the same text. Default: a random one. */
  seed?: number | undefined;
  /** The reply ends before the first of these. */
  stop?: string | readonly string[] | undefined;
  /** Ends the generation, which then rejects with the signal's reason. */
  signal?: AbortSignal | undefined;
}

type Numeric = "maxTokens" | "temperature" | "topK" | "topP" | "minP" | "repetitionPenalty";

/** @internal */
export type Defaults = Record<Numeric, number> & { samples: boolean; stop: string[] };

type Rule = [expected: string, fits: (value: number) => boolean];
const SHARE: Rule = ["a number from 0 to 1", (value) => value >= 0 && value <= 1];
const COUNT: Rule = ["a whole number from 0", (value) => value >= 0 && Math.floor(value) === value];

/** Each option's rule, its key in generation_config.json and in GGUF, and transformers' default. */
const NUMBERS: Record<Numeric, [rule: Rule, key: string, ggufKey: string, fallback: number]> = {
  maxTokens: [COUNT, "max_new_tokens", "", Number.POSITIVE_INFINITY],
  temperature: [["a number from 0", (value) => value >= 0 && value < 1e30], "temperature", "temp", 1],
  topK: [COUNT, "top_k", "top_k", 50],
  topP: [SHARE, "top_p", "top_p", 1],
  minP: [SHARE, "min_p", "min_p", 0],
  repetitionPenalty: [
    ["a number above 0", (value) => value > 1e-30 && value < 1e30],
    "repetition_penalty",
    "penalty_repeat",
    1,
  ],
};
const NUMERIC = Object.keys(NUMBERS) as Numeric[];

/** The settings of transformers that would change the text, with the values at which they do not. */
const NEUTRAL = {
  num_beams: 1,
  typical_p: 1,
  epsilon_cutoff: 0,
  eta_cutoff: 0,
  penalty_alpha: 0,
  no_repeat_ngram_size: 0,
  min_length: 0,
  min_new_tokens: 0,
  guidance_scale: 1,
  bad_words_ids: null,
  suppress_tokens: null,
  begin_suppress_tokens: null,
  sequence_bias: null,
  forced_bos_token_id: null,
  forced_eos_token_id: null,
  exponential_decay_length_penalty: null,
};

/** From generation_config.json, or from a GGUF file's metadata. @internal */
export function readDefaults(config: Config, isGguf: boolean): Defaults {
  config.allowOnly(isGguf ? { "general.sampling.mirostat": 0, "general.sampling.xtc_probability": 0 } : NEUTRAL);
  const numbers = NUMERIC.map((name) => {
    const [[expected, fits], key, ggufKey, fallback] = NUMBERS[name];
    const fitting = (value: unknown) => typeof value === "number" && fits(value);
    return [name, config.checked(isGguf ? `general.sampling.${ggufKey}` : key, expected, fitting, fallback)];
  });
  const stop = config.get("stop_strings");
  return {
    ...(Object.fromEntries(numbers) as Record<Numeric, number>),
    samples: isGguf ? config.has("general.sampling.temp") : config.flag("do_sample"),
    stop: typeof stop === "string" ? [stop] : config.strings("stop_strings", []),
  };
}

function refuse(name: string, expected: string, value: unknown): never {
  throw new TensorError("value", "generate", `${name} must be ${expected}, not ${host.describe(value)}`);
}

/** The checked options of one call, with none missing but the signal. @internal */
export function resolveOptions(options: GenerateOptions | undefined, defaults: Defaults) {
  const given = readOptions("generate", options, [...NUMERIC, "seed", "stop", "signal"]);
  const numbers: Record<Numeric, number> = { ...defaults };
  // Asking a greedy model for a way of sampling turns sampling on.
  if (!defaults.samples && (given.topK ?? given.topP ?? given.minP) === undefined) numbers.temperature = 0;
  for (const name of NUMERIC) {
    const [value, [[expected, fits]]] = [given[name] ?? numbers[name], NUMBERS[name]];
    if (typeof value !== "number" || !fits(value)) refuse(name, expected, value);
    numbers[name] = value;
  }
  const { seed = Math.floor(Math.random() * 2 ** 53), stop = defaults.stop, signal } = given;
  if (!Number.isSafeInteger(seed)) refuse("seed", "a whole number", seed);
  const stops = listOf("generate", stop, "stop to hold strings that are not empty", (each) =>
    typeof each === "string" && each ? each : undefined,
  );
  return { ...numbers, topK: Math.min(numbers.topK, 2 ** 30), seed, stop: stops, signal };
}
