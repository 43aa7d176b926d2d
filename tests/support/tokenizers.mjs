import { createHash } from "node:crypto";
import { withModelFiles } from "../../pkg/models/files.js";
import { readTokenizer } from "../../pkg/models/tokenizer-files.js";

/** A folder's tokenizer as the models hold it, with the methods that users do not see. */
export const innerTokenizer = (folder) => withModelFiles("test", folder, {}, (files) => readTokenizer("test", files));

/** A folder in memory, from each file's text or JSON. */
export function pickedFolder(files) {
  const blobOf = (contents) => new Blob([typeof contents === "string" ? contents : JSON.stringify(contents)]);
  return new Map(Object.entries(files).map(([name, contents]) => [name, blobOf(contents)]));
}

/** As scripts/oracle/tokenizer_answers.py takes them. */
export const digest = (value) => createHash("sha256").update(JSON.stringify(value)).digest("hex").slice(0, 8);

export function digests(values, group) {
  const starts = Array.from({ length: Math.ceil(values.length / group) }, (_, index) => index * group);
  return starts.map((start) => digest(values.slice(start, start + group))).join(" ");
}
