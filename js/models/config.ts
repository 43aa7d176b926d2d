// Reads a model's settings with their types checked, so that a bad value is reported by its name.

import { host } from "../host.js";
import type { ModelFiles } from "./files.js";

/** Above any model's vocabulary or context, and far from overflowing. */
const MOST = 2 ** 24;

/** Checked access to one of a model's JSON files, or to GGUF metadata. `null` counts as absent. @internal */
export class Config {
  readonly values: Record<string, unknown>;
  readonly files: ModelFiles;
  readonly #name: string;

  constructor(files: ModelFiles, name: string, values: unknown = {}) {
    this.files = files;
    this.#name = name;
    if (typeof values !== "object" || values === null || Array.isArray(values)) this.fail("is not a JSON object");
    this.values = values as Record<string, unknown>;
  }

  static async read(files: ModelFiles, path: string, { optional = false } = {}): Promise<Config> {
    return new Config(files, path, await (optional ? files.optionalJson(path) : files.json(path)));
  }

  fail(problem: string): never {
    throw this.files.error("format", `${this.#name} ${problem}`);
  }

  get(key: string): unknown {
    return Object.hasOwn(this.values, key) ? (this.values[key] ?? undefined) : undefined;
  }

  has(key: string): boolean {
    return this.get(key) !== undefined;
  }

  section(key: string): Config {
    return new Config(this.files, `${key} in ${this.#name}`, this.get(key));
  }

  checked<T>(key: string, expected: string, fits: (value: unknown) => boolean, fallback?: T): T {
    const value = this.get(key) ?? fallback;
    if (value === undefined) this.fail(`lacks ${key}`);
    if (!fits(value)) this.fail(`gives ${key} as ${host.describe(value)}, which is not ${expected}`);
    return value as T;
  }

  integer(key: string, fallback?: number, least = 1): number {
    const fits = (value: unknown) => Number.isInteger(value) && (value as number) >= least && (value as number) <= MOST;
    return this.checked(key, `a whole number from ${least} to ${MOST}`, fits, fallback);
  }

  positive(key: string, fallback?: number): number {
    return this.checked(key, "a number above 0", (value) => Number.isFinite(value) && (value as number) > 0, fallback);
  }

  flag(key: string, fallback = false): boolean {
    return this.checked(key, "true or false", (value) => typeof value === "boolean", fallback);
  }

  strings(key: string, fallback?: string[]): string[] {
    const fits = (value: unknown) => Array.isArray(value) && value.every((item) => typeof item === "string");
    return this.checked(key, "a list of strings", fits, fallback);
  }

  /** One token id or a list of them, perhaps empty. */
  ids(key: string): number[] {
    return [this.checked<number[]>(key, "token ids", (value) => [value].flat().every(Number.isInteger), [])].flat();
  }

  unsupported(key: string, remedy = ""): never {
    const value = this.get(key);
    const shown = typeof value === "object" ? "" : ` to ${host.describe(value)}`;
    this.fail(`sets ${key}${shown}, which is not implemented${remedy && `; ${remedy}`}`);
  }

  /** The entry of `table` that the setting names. */
  choice<T>(key: string, table: Record<string, T>, fallback?: string): T {
    const name = this.checked<string>(key, "a name", (value) => typeof value === "string", fallback);
    if (!Object.hasOwn(table, name)) this.unsupported(key, `these are: ${Object.keys(table).join(", ")}`);
    return table[name];
  }

  /** Refuses each setting that is present and has another value than the one given. */
  allowOnly(neutral: Record<string, unknown>): void {
    for (const [key, value] of Object.entries(neutral)) {
      const found = this.get(key);
      const isEmpty = Array.isArray(found) && found.length === 0;
      if (found !== undefined && found !== value && !isEmpty) this.unsupported(key);
    }
  }
}
