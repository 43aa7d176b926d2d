// Reads numbers as people paste them: from a spreadsheet, a CSV file, JSON, NumPy, PyTorch or MATLAB.

const CONSTANTS = new Map(
  Object.entries({ nan: NaN, inf: Infinity, infinity: Infinity, "∞": Infinity, true: 1, false: 0 }),
);
const GROUPED = { ".": /^[1-9]\d{0,2}([,'’\s]\d{3})+(\.\d*)?$/, ",": /^[1-9]\d{0,2}([.'’\s]\d{3})+(,\d*)?$/ };
/** Comments, code fences and Excel's separator line, but not a spreadsheet's #N/A or #DIV/0!. */
const NO_DATA = /^[ \t]*(#(?![A-Z/]+[!?0]|N\/A)|\/\/|```|sep=).*/gm;

/** A cell's value with the given decimal mark, or undefined. Whole numbers past 2^53 are bigints. */
function readNumber(cell, mark) {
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

const isNumber = (cell) => readNumber(cell, ".") !== undefined || readNumber(cell, ",") !== undefined;
const isWord = (cell) => /^\p{L}/u.test(cell) && !isNumber(cell);
const quoted = (text) => `“${text.length > 30 ? `${text.slice(0, 30)}…` : text}”`;

function readNested(text) {
  const shape = [];
  const values = [];
  const counts = [0];
  let rank;
  for (const [token] of text.matchAll(/[[\]]|[^\s,[\]]+/g)) {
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
    const value = readNumber(token.replace(/^["']|["']$|(?<=\d)n$/g, ""), ".");
    if (/^(\.\.\.|…)$/.test(token)) throw new Error("This printout leaves values out (…). Paste x.tolist() instead.");
    if (value === undefined) throw new Error(`${quoted(token)} is not a number.`);
    rank ??= depth;
    if (depth !== rank) throw new Error(`${quoted(token)} is not inside as many brackets as the first number.`);
    values.push(value);
  }
  if (counts.length > 1) throw new Error("There is a [ without its ].");
  // Several lists side by side are rows.
  return { values, shape: counts[0] > 1 ? [counts[0], ...shape.slice(1)] : shape.slice(1), notes: [] };
}

/** Splits a line at `separator`, except inside double quotes. */
function split(line, separator) {
  const cells = [""];
  for (const [piece] of line.matchAll(/"[^"]*"|[^"]+|"/g)) {
    const [first, ...rest] = /^".*"$/.test(piece) ? [piece.slice(1, -1)] : piece.split(separator);
    cells[cells.length - 1] += first;
    for (const cell of rest) cells.push(cell);
  }
  return cells.map((cell) => cell.trim());
}

function splitRows(lines, mark) {
  const unquoted = lines.map(({ text }) => text.replace(/"[^"]*"/g, "0").trim()).filter((text) => /\d/.test(text));
  const used = (pattern) => unquoted.filter((text) => pattern.test(text)).length * 2 >= Math.max(unquoted.length, 1);
  // "1,5 2,5" has decimal commas; "1, 5" and "1,5,2" do not.
  const commas = mark !== "," && used(/,/) && !unquoted.every((text) => /^\S*\d,\d+( +[^\s,]+(,\d+)?)+$/.test(text));
  const separator = [/;/, /\|/, /(?<!,)\t/].find(used) ?? (commas ? /,/ : undefined);
  const rows = lines.map(({ text, number }) => {
    const cells = separator ? split(text, separator) : split(text.trim(), /\s+/);
    return { number, text, cells: cells.slice(0, cells.findLastIndex(Boolean) + 1) };
  });
  return rows.filter(({ cells }) => cells.length > 0);
}

function decimalMark(cells) {
  const only = (mark, other) =>
    cells.find((cell) => readNumber(cell, mark) !== undefined && readNumber(cell, other) === undefined);
  if (only(".", ",")) return ".";
  if (only(",", ".")) return ",";
  const unclear = cells.find((cell) => cell.includes(",") && isNumber(cell));
  if (unclear)
    throw new Error(`The comma in ${quoted(unclear)} could mark decimals or thousands. Choose the decimal mark.`);
  return ".";
}

function readTable(text, chosenMark) {
  const lines = text.split(/\r\n|[\n\r]/).map((text, index) => ({ text, number: index + 1 }));
  const rows = splitRows(
    lines.filter(({ text }) => !/^[\s|:+=-]*$/.test(text)),
    chosenMark,
  );
  const counts = rows.map(({ cells }) => cells.filter(isNumber).length);
  const most = counts.reduce((a, b) => Math.max(a, b), 0);
  if (most === 0)
    throw new Error(rows.length ? `${quoted(rows[0].text)} is not a number.` : "Type or paste some numbers.");
  const model = rows[counts.lastIndexOf(most)].cells;
  const isHeading = ({ cells }) => {
    const misplacedWords = cells.filter((cell, i) => isWord(cell) && !isWord(model[i] ?? "")).length;
    if (!cells.some(isNumber)) return true;
    return !isNumber(cells.find(Boolean)) && (cells.length !== model.length || 2 * misplacedWords > cells.length);
  };
  const body = rows.slice(rows.findIndex((row) => !isHeading(row)));
  const isLabels = (column) => body.every(({ cells }) => !cells[column] || (body.length > 1 && isWord(cells[column])));
  const columns = [...model.keys()].filter((column) => !isLabels(column));
  const mark = chosenMark ?? decimalMark(body.flatMap(({ cells }) => columns.map((column) => cells[column] ?? "")));

  const values = body.flatMap(({ cells, number }) => {
    if (cells.length > model.length || cells.length <= columns.at(-1)) {
      const hint = "Rows must be equally long; if commas mark decimals, choose that mark.";
      throw new Error(`Line ${number} has ${cells.length} values where another has ${model.length}. ${hint}`);
    }
    return columns.map((column) => {
      const value = readNumber(cells[column], mark);
      if (value !== undefined) return value;
      throw new Error(
        `Line ${number}, column ${column + 1}: ${cells[column] ? `${quoted(cells[column])} is not a number` : "the cell is empty"}.`,
      );
    });
  });
  const labels = [...model.keys()].filter((column) => model[column] && !columns.includes(column));
  const couldBeDecimals = !chosenMark && body.length > 1 && body.every(({ text }) => /^\s*-?\d+,\d+\s*$/.test(text));
  const notes = [
    body.length < rows.length && `Skipped the heading above line ${body[0].number}.`,
    labels.length > 0 && `Skipped the text in column ${labels.map((column) => column + 1).join(", ")}.`,
    !chosenMark && mark === "," && "Read commas as decimal marks.",
    couldBeDecimals && "Read as two columns. If the commas mark decimals, choose that mark.",
  ];
  return {
    values,
    shape: body.length > 1 ? [body.length, columns.length] : [columns.length],
    notes: notes.filter(Boolean),
  };
}

/**
 * @param {string} pasted
 * @param {"." | ","} [mark] the decimal mark; without it, text that could mean either is refused
 * @returns {{ values: (number | bigint)[], shape: number[], notes: string[] }} notes say what was skipped or assumed
 */
export function parseNumbers(pasted, mark) {
  const text = pasted
    .replace(/\p{Cf}/gu, "")
    .replace(/[−–]/g, "-")
    .replace(/[！-～]/g, (wide) => wide.normalize("NFKC"))
    .replace(NO_DATA, "");
  // Brackets, perhaps as `x = np.array([...], dtype=float32)`.
  if (!/^[\w\s.=]*\(?[\s\d)]*\[\s*[^\p{L}\s]|^[\w\s.=]*\(?\[\s*(nan|inf|true|false)/iu.test(text.slice(0, 200)))
    return readTable(text, mark);
  const end = text.lastIndexOf("]") + 1 || text.length;
  const nested = text.slice(text.indexOf("["), end);
  if (!/^\s*(,[^)]*)?\)?[\s;]*$|^,\s*\w+=/.test(text.slice(end)))
    throw new Error(`${quoted(text.slice(end).trim())} follows the last ].`);
  return readNested(nested.includes(";") ? nested.replace(/;\s*]/, "]").replaceAll(";", "][") : nested);
}
