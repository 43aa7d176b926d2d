// A model's own settings for generating, from generation_config.json or from a GGUF file's metadata.
import { host } from "../host.js";
import type { Config } from "./config.js";

/** @internal */
export type NumericOption = "maxTokens" | "temperature" | "topK" | "topP" | "minP" | "repetitionPenalty";

/** A setting that cannot be applied. It fails only the calls that do not give the `option` that takes its place. */
interface Obstacle {
  problem: string;
  option: NumericOption | "stop" | "logitBias";
}

/** @internal */
export interface Defaults extends Record<NumericOption, number> {
  samples: boolean;
  /** How many of the last tokens `repetitionPenalty` applies to. */
  penaltyWindow: number;
  stop: string[];
  /** Tokens that are never chosen. */
  suppressed: number[];
  obstacles: Obstacle[];
}

type Rule = [expected: string, fits: (value: number) => boolean];
const SHARE: Rule = ["a number from 0 to 1", (value) => value >= 0 && value <= 1];
const COUNT: Rule = ["a whole number from 0", (value) => value >= 0 && Math.floor(value) === value];
/** More than any vocabulary or context, and still a 32-bit integer. @internal */
export const ALL = 2 ** 30;

/** Each option's rule, its key in generation_config.json and in GGUF, and transformers' default. @internal */
export const NUMBERS: Record<NumericOption, [rule: Rule, key: string, ggufKey: string, fallback: number]> = {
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
/** @internal */
export const NUMERIC = Object.keys(NUMBERS) as NumericOption[];

/**
 * The settings that would change the text and are not implemented, with the values at which they change nothing. They
 * are listed under the option that takes their place.
 */
const LACKING = {
  temperature: {
    num_beams: 1,
    penalty_alpha: 0,
    dola_layers: null,
    guidance_scale: 1,
    token_healing: false,
    watermarking_config: null,
  },
  repetitionPenalty: { no_repeat_ngram_size: 0, encoder_no_repeat_ngram_size: 0, encoder_repetition_penalty: 1 },
  logitBias: {
    min_length: 0,
    min_new_tokens: 0,
    bad_words_ids: null,
    begin_suppress_tokens: null,
    sequence_bias: null,
    force_words_ids: null,
    forced_bos_token_id: null,
    forced_eos_token_id: null,
    exponential_decay_length_penalty: null,
  },
  maxTokens: { max_time: null },
};

/** Those that count only while sampling. */
const LACKING_SAMPLERS = {
  typical_p: 1,
  top_h: null,
  epsilon_cutoff: 0,
  eta_cutoff: 0,
  "general.sampling.mirostat": 0,
  "general.sampling.xtc_probability": 0,
};

/** Never fails: what is wrong with the settings is left to the calls that rely on them. @internal */
export function readDefaults(config: Config, isGguf: boolean): Defaults {
  const obstacles: Obstacle[] = [];
  const shown = (value: unknown) => (typeof value === "object" ? "" : ` to ${host.describe(value)}`);
  function refuse(neutral: Record<string, unknown>, option: Obstacle["option"]): void {
    for (const key in neutral) {
      const value = config.get(key) ?? neutral[key];
      if (value === neutral[key] || (Array.isArray(value) && value.length === 0)) continue;
      obstacles.push({ option, problem: `${key}${shown(value)}, which is not implemented` });
    }
  }
  function read<T>(
    key: string,
    option: Obstacle["option"],
    expected: string,
    fits: (value: T) => boolean,
    fallback: T,
  ) {
    const value = (config.get(key) ?? fallback) as T;
    if (fits(value)) return value;
    obstacles.push({ option, problem: `${key}${shown(value)}, which is not ${expected}` });
    return fallback;
  }

  const isFlag = (value: unknown) => typeof value === "boolean";
  const samples = isGguf
    ? config.has("general.sampling.temp")
    : read("do_sample", "temperature", "true or false", isFlag, false);
  for (const [option, neutral] of Object.entries(LACKING)) refuse(neutral, option as Obstacle["option"]);
  // llama.cpp samples whether or not the file gives a temperature.
  if (samples || isGguf) refuse(LACKING_SAMPLERS, "temperature");
  const numbers = NUMERIC.map((name) => {
    const [[expected, fits], key, ggufKey, fallback] = NUMBERS[name];
    // To llama.cpp, any top_k below 1 keeps all tokens.
    if (name === "topK" && Number(config.get("general.sampling.top_k")) < 0) return [name, 0];
    const fitting = (value: unknown) => typeof value === "number" && fits(value);
    return [name, read(isGguf ? `general.sampling.${ggufKey}` : key, name, expected, fitting, fallback)];
  });
  const areTexts = (value: unknown) => [value].flat().every((each) => typeof each === "string" && each !== "");
  const areIds = (value: unknown) => Array.isArray(value) && value.every((id) => Number.isInteger(id) && id >= 0);
  const window = read("general.sampling.penalty_last_n", "repetitionPenalty", "a whole number", Number.isInteger, -1);
  return {
    ...(Object.fromEntries(numbers) as Record<NumericOption, number>),
    samples,
    penaltyWindow: window < 0 ? ALL : Math.min(window, ALL),
    stop: [read<string[]>("stop_strings", "stop", "a list of strings", areTexts, [])].flat(),
    suppressed: read<number[]>("suppress_tokens", "logitBias", "a list of token ids", areIds, []),
    obstacles,
  };
}
