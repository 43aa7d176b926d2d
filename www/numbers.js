// Reads one number as people write it, and nested lists as JSON, NumPy, PyTorch and MATLAB print them.

const CONSTANTS = new Map(Object.entries({ nan: NaN, inf: Infinity, infinity: Infinity, true: 1, false: 0 }));
/** For each decimal mark, a number with thousands separators. India groups by twos before the last three digits. */
const GROUPED = {
  ".": /^[1-9]\d{0,2}(([,'’\p{Zs}]\d{3})+|(,\d\d)+,\d{3})(\.\d*)?$/u,
  ",": /^[1-9]\d{0,2}([.'’\p{Zs}]\d{3})+(,\d*)?$/u,
};

export const quoted = (text) => `“${text.length > 30 ? `${text.slice(0, 30)}…` : text}”`;

/** The text without invisible characters, and with plain minus signs. */
export const plainText = (text) => text.replace(/\p{Cf}/gu, "").replace(/[−–]/g, "-");

/** A cell's value with the given decimal mark, or undefined. Whole numbers past 2^53 are bigints. */
export function readNumber(cell, mark) {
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

/** Gives nested arrays, or undefined if the text is not a list such as `x = np.array([[1, 2]], dtype=int8)`. */
export function readList(pasted) {
  const text = pasted.replace(/^(# |\/\/|```).*/gm, "").trim();
  if (!/^[\w .=]*\(?\[\s*([-+.\d[\]"]|nan|inf|true|false)/i.test(text)) return undefined;
  const inside = text.slice(text.indexOf("[")).replace(/](,\s*\w+=[^[\]]*|[);\s]*)$/, "]");
  const open = [[]];
  // MATLAB ends a row with a semicolon.
  for (const token of inside.replaceAll(";", "][").match(/[[\]]|[^\s,[\]]+/g)) {
    const value = readNumber(token.replace(/^"(.*)"$/, "$1"), ".");
    if (value !== undefined) open.at(-1).push(value);
    else if (token === "[") open.push([]);
    else if (token === "]" && open.length > 1) open.at(-2).push(open.pop());
    else throw new Error(`${quoted(token)} is not a number.`);
  }
  if (open.length > 1) throw new Error("There is a [ without its ].");
  return open[0].length > 1 ? open[0] : open[0][0];
}
