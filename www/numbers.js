// Reads one number as people write it, and nested lists as JSON, NumPy, PyTorch and MATLAB print them.

const CONSTANTS = new Map(
  Object.entries({ nan: NaN, inf: Infinity, infinity: Infinity, "∞": Infinity, true: 1, false: 0 }),
);
/** Thousands in groups, by decimal mark. India groups by twos before the last three digits. */
const GROUPED = {
  ".": /^[1-9]\d{0,2}(([,'’\p{Zs}]\d{3})+|(,\d\d)+,\d{3})(\.\d*)?$/u,
  ",": /^[1-9]\d{0,2}([.'’\p{Zs}]\d{3})+(,\d*)?$/u,
};
/** A line that is no data: a comment, a code fence or Excel's hint at the separator. */
export const COMMENT = /^\s*(#(\s|$)|\/\/|```|sep=)/;
/** A list, perhaps as `x = np.array([`. */
const LIST_START = /^([\w.]+\s*=\s*)?([\w.]+\()?\s*\[\s*([-+.\d[\]"']|nan|inf|true|false|null|none)/i;

export const quoted = (text) => `“${text.length > 30 ? `${text.slice(0, 30)}…` : text}”`;

/** Without invisible characters, and with plain digits and minus signs. */
export const plainText = (text) =>
  text
    .replace(/\p{Cf}/gu, "")
    .replace(/[−–]/g, "-")
    .replace(/[！-～]/g, (wide) => wide.normalize("NFKC"));

/** A cell's value with the given decimal mark, or undefined. Whole numbers past 2^53 are bigints. */
export function readNumber(cell, mark) {
  // The usual case, in a fraction of the time.
  if (mark === "." && /^-?\d{1,15}(\.\d+)?$/.test(cell)) return Number(cell);
  const bare = cell.replace(/\s?\p{Sc}\s?/u, "").replace(/^\((.*)\)$/, "-$1");
  const [, sign, digits, percent] = /^([+-]?)(.*?)(\s?%)?$/s.exec(bare);
  const constant = CONSTANTS.get(digits.toLowerCase());
  if (constant !== undefined) return sign === "-" ? -constant : constant;
  const ungrouped = GROUPED[mark].test(digits) ? digits.replace(mark === "." ? /[^\d.]/g : /[^\d,]/g, "") : digits;
  if (mark === "," && ungrouped.includes(".")) return undefined;
  const plain = ungrouped.replace(mark, ".");
  if (!/^(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?$/i.test(plain)) return undefined;
  const value = Number(sign + plain);
  if (percent) return value / 100;
  return /^\d+$/.test(plain) && !Number.isSafeInteger(value) ? BigInt(sign + plain) : value;
}

function readLists(text) {
  const shape = [];
  const values = [];
  const counts = [0];
  let rank;
  for (const [token] of text.matchAll(/[[\]]|"[^"]*"|'[^']*'|[^\s,[\]]+/g)) {
    const depth = counts.length - 1;
    if (token === "]") {
      const count = counts.pop();
      if (depth === 0) throw new Error("There is a ] without its [.");
      shape[depth] ??= count;
      if (count !== shape[depth]) throw new Error(`One list has ${shape[depth]} items and another has ${count}.`);
      continue;
    }
    counts[depth]++;
    if (token === "[") {
      counts.push(0);
      continue;
    }
    if (/^(\.\.\.|…)$/.test(token)) throw new Error("This printout leaves values out (…). Paste x.tolist() instead.");
    const value = token.includes(",") ? undefined : readNumber(token.replace(/^["']|["']$|(?<=\d)n$/g, ""), ".");
    if (value === undefined) throw new Error(`${quoted(token)} is not a plain number.`);
    rank ??= depth;
    if (depth !== rank) throw new Error(`${quoted(token)} is not inside as many brackets as the first number.`);
    values.push(value);
  }
  if (counts.length > 1) throw new Error("There is a [ without its ].");
  // Several lists side by side are rows.
  return { values, shape: counts[0] > 1 ? [counts[0], ...shape.slice(1)] : shape.slice(1) };
}

/** Gives `{ values, shape }`, or undefined if the text is no list. */
export function readNested(pasted) {
  const lines = plainText(pasted).split(/[\r\n]/);
  const text = lines
    .filter((line) => !COMMENT.test(line))
    .join("\n")
    .trim();
  if (!LIST_START.test(text.slice(0, 1000))) return undefined;
  const end = text.lastIndexOf("]") + 1 || text.length;
  const rest = text.slice(end).trim();
  if (!/^(,[^)]*)?\)?;?$|^,\s*\w+=/.test(rest)) throw new Error(`${quoted(rest)} follows the last ].`);
  // MATLAB ends a row with a semicolon.
  return readLists(text.slice(text.indexOf("["), end).replace(/;\s*]/, "]").replaceAll(";", "]["));
}
