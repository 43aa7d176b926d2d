// The special and the added tokens of a folder. Up to four files speak of them, and transformers 5 says which counts.
import { host } from "../host.js";
import { Config } from "./config.js";
import type { ModelFiles } from "./files.js";
import type { TokenizerClass } from "./tokenizer-classes.js";
import type { AddedToken } from "./tokenizer-definition.js";

const ROLES = ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];

/** A token is its text, or an object with that and its flags. */
function tokenOf(source: Config, entry: unknown, isSpecial = false): AddedToken {
  const fields = (typeof entry === "string" ? { content: entry } : (entry ?? {})) as Partial<AddedToken>;
  const { content, single_word = false, lstrip = false, rstrip = false } = fields;
  if (typeof content !== "string") source.fail(`gives ${host.describe(entry)} as a token`);
  const special = isSpecial || fields.special === true;
  return { content, special, normalized: fields.normalized ?? !special, single_word, lstrip, rstrip };
}

const listIn = (source: Config, key: string) => source.checked<unknown[]>(key, "a list", Array.isArray, []);

/** The tokens that `source` has for roles. `null` takes a role's token away. */
function rolesIn(source: Config): [string, AddedToken | null][] {
  const extra = source.get("extra_special_tokens");
  const own = Array.isArray(extra) ? {} : source.section("extra_special_tokens").values;
  const isToken = (value: unknown) => typeof value === "string" || Object.hasOwn(value ?? {}, "content");
  return Object.entries({ ...source.values, ...own })
    .filter(
      ([role, value]) =>
        ROLES.includes(role) || Object.hasOwn(own, role) || (role.endsWith("_token") && isToken(value)),
    )
    .map(([role, value]) => [role, value === null ? null : tokenOf(source, value, true)]);
}

/** The special tokens that have no role. */
function extraIn(source: Config): AddedToken[] {
  const extra = source.get("extra_special_tokens");
  const entries = Array.isArray(extra) && extra.length > 0 ? extra : listIn(source, "additional_special_tokens");
  return entries.map((entry) => tokenOf(source, entry, true));
}

/** Older models have these two files where newer ones have `added_tokens_decoder`. */
async function readOlderFiles(files: ModelFiles, config: Config): Promise<Config[]> {
  const read = async (path: string) =>
    new Config(files, path, config.has("added_tokens_decoder") ? {} : await files.recentJson(path));
  return Promise.all([read("special_tokens_map.json"), read("added_tokens.json")]);
}

/**
 * The added tokens, in the order that gives them their ids, and the special tokens by role. `file` is tokenizer.json.
 * @internal
 */
export async function readAddedTokens(files: ModelFiles, config: Config, file: Config, chosen?: TokenizerClass) {
  const [map, older] = await readOlderFiles(files, config);
  const none = Object.fromEntries(ROLES.map((role) => [role, null]));
  const pad_token = file.section("padding").get("pad_token") ?? null;
  const defaults = new Config(files, "tokenizer.json", { ...none, pad_token, ...chosen?.named });
  const roles = new Map([defaults, config, map].flatMap(rolesIn));
  const named = [...roles].flatMap(([role, token]) => (token ? [[role, token] as const] : []));
  const statedExtra = [...extraIn(config), ...extraIn(map)];
  const extra = statedExtra.length > 0 ? statedExtra : (chosen?.extra ?? []).map((text) => tokenOf(file, text, true));
  const special = [...named.map(([, token]) => token), ...extra];
  const [hasRole, isSpecial] = [named.map(([, token]) => token), special].map(
    (tokens) => new Set(tokens.map(({ content }) => content)),
  );

  const fileEntries = listIn(file, "added_tokens");
  const inFile = fileEntries.map((entry) => tokenOf(file, entry));
  const byId = new Map<number, AddedToken>();
  for (const [content, id] of Object.entries(older.values)) {
    byId.set(Number(id), tokenOf(older, content, isSpecial.has(content)));
  }
  if (config.has("added_tokens_decoder")) {
    const entries = Object.entries(config.section("added_tokens_decoder").values);
    for (const [id, entry] of entries) byId.set(Number(id), tokenOf(config, entry));
  } else {
    for (const [index, token] of inFile.entries()) byId.set(Number((fileEntries[index] as { id: number }).id), token);
  }

  // A class starts with no added tokens, and a tokenizer.json that is taken as it is with its own.
  const added = chosen ? [] : inFile;
  const unchanged = new Set(added.map((token) => JSON.stringify(token)));
  for (const [, token] of [...byId].sort(([a], [b]) => a - b)) {
    if (unchanged.has(JSON.stringify(token))) continue;
    added.push({ ...token, special: token.special || hasRole.has(token.content) });
  }
  const known = new Set(added.map(({ content }) => content));
  for (const token of special) {
    if (!known.has(token.content)) added.push(token);
    known.add(token.content);
  }
  if (chosen?.resetsSpecialTokens) for (const content of isSpecial) added.push(tokenOf(config, content, true));
  return { added, named: Object.fromEntries(named.map(([role, { content }]) => [role, content])) };
}
