// Reads a pasted table. Whatever could be read in two ways becomes a question, and its answer one of the `choices`:
// { separator, mark, empty, rows: { [index]: isUsed }, columns: { [index]: isUsed } }.
import { CsvError, parse } from "./node_modules/csv-parse/dist/esm/sync.js";
import { COMMENT, plainText, quoted, readNumber } from "./numbers.js";

export const SEPARATORS = { "\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces" };
const MARKS = { ".": "decimal point", ",": "decimal comma" };
const MAX_CELLS = 1e6;
const DATE_OR_TIME = /^\d+([-/:]\d+|\.\d\d?\.(\d\d){0,2}(\s|$))/;

const isEmpty = (cell) => /^\p{Sc}?\s*[-—]?$/u.test(cell);
const isNumber = (cell) => Object.keys(MARKS).some((mark) => readNumber(cell, mark) !== undefined);
/** A name or a date. A cell that is neither that nor a number is a mistake, such as “1,2;3”. */
const isLabel = (cell) => !isEmpty(cell) && (/\p{L}|^\D*$/u.test(cell) || DATE_OR_TIME.test(cell)) && !isNumber(cell);
const isYear = (value) => Number.isInteger(value) && value >= 1900 && value <= 2100;
const countsUp = (values, least) => values.length >= least && values.every((value, i) => value === values[0] + i);
const indicesOf = (flags) => [...flags.keys()].filter((index) => flags[index]);

/** Gives undefined if the quotation marks do not fit this separator. */
function split(text, delimiter) {
  if (delimiter === " ") text = text.replace(/ +/g, " ").replace(/^ | $/gm, "");
  const lenient = { trim: true, relax_quotes: true, relax_column_count: true, record_delimiter: ["\r\n", "\n", "\r"] };
  try {
    // Empty lines go, and so do the rules of Markdown tables.
    return parse(text, { delimiter, ...lenient }).filter(
      (row) => !row.every((cell) => /^(:?[-=+]{2,}:?)?$/.test(cell)),
    );
  } catch (error) {
    if (!(error instanceof CsvError)) throw error;
    return undefined;
  }
}

/** One way to read the cells: which rows and columns hold the numbers, and which cells among them are none. */
function readingOf(cells, separator, mark, choices) {
  const hasData = cells.map((row) => !COMMENT.test(row[0]) && row.some((cell) => !isEmpty(cell) && !isLabel(cell)));
  const [first, last] = [hasData.indexOf(true), hasData.lastIndexOf(true)];
  const rows = indicesOf(
    cells.map((row, r) => choices.rows?.[r] ?? (r >= first && r <= last && !COMMENT.test(row[0]))),
  );
  const heading = cells[rows[0] - 1];
  const width = cells.reduce((most, row) => Math.max(most, row.length), 0);
  if (width * cells.length > MAX_CELLS)
    throw new Error("This page reads up to a million cells, the empty ones included.");
  const isData = (c) => {
    const filled = rows.map((r) => cells[r][c] ?? "").filter((cell) => !isEmpty(cell));
    // pandas writes its index under an empty heading.
    const isIndex = c === 0 && /^(Unnamed: 0)?$/.test(heading?.[0]) && filled.every((cell) => /^\d+$/.test(cell));
    return !isIndex && filled.length > 0 && 2 * filled.filter(isLabel).length <= filled.length;
  };
  const columns = indicesOf(Array.from({ length: width }, (_, c) => choices.columns?.[c] ?? isData(c)));
  const values = rows.map((r) => columns.map((c) => readNumber(cells[r][c] ?? "", mark)));
  const unread = rows.flatMap((r, i) => columns.filter((_, j) => values[i][j] === undefined).map((c) => [r, c]));
  const skippedDigits = cells.filter((row, r) => (r < first || r > last) && /\d/.test(row.join())).length;
  const misfits =
    unread.length + skippedDigits + Number(heading !== undefined && heading.length !== cells[rows[0]].length);
  const hasNumbers = unread.length < rows.length * columns.length;
  return { separator, mark, cells, width, rows, columns, heading, values, unread, misfits, hasNumbers };
}

/** The readings that fit the text best, and give different numbers. */
function bestReadings(text, choices) {
  const separators = Object.keys(SEPARATORS).filter((each) => each === "\t" || text.includes(each));
  const all = (choices.separator ? [choices.separator] : separators).flatMap((separator) => {
    const cells = split(text, separator);
    if (!cells) return [];
    const marks = choices.mark ?? (separator === "," && !text.includes('"') ? "." : ".,");
    return [...marks].map((mark) => readingOf(cells, separator, mark, choices));
  });
  if (all.length === 0) throw new Error("A quotation mark is not closed, or is not at the end of its cell.");
  // Commas and spaces occur inside numbers and names, so they separate only where nothing else does.
  const isClear = ({ separator, cells, rows }) => !", ".includes(separator) && cells[rows[0]].length > 1;
  const useful = all.filter(({ hasNumbers }) => hasNumbers);
  const candidates = [useful.filter(isClear), useful, all.slice(0, 1)].find(({ length }) => length > 0);
  const fewest = Math.min(...candidates.map(({ misfits }) => misfits));
  const best = candidates.filter(({ misfits }) => misfits === fewest);
  const keys = best.map(({ values }) => values.join(";"));
  return best.filter((_, i) => keys.indexOf(keys[i]) === i);
}

function askReading(readings) {
  const differs = (_, i) => readings.some(({ values }) => `${values[i]}` !== `${readings[0].values[i]}`);
  const row = Math.max(readings[0].values.findIndex(differs), 0);
  const answers = readings.map(({ separator, mark, width, values }) => {
    const how = `${width > 1 ? SEPARATORS[separator] : "one column"}, ${MARKS[mark]}`;
    return { label: `${(values[row] ?? []).slice(0, 6).join(" | ")} (${how})`, choices: { separator, mark } };
  });
  return { text: "These numbers can be read in more than one way. Which is right?", answers };
}

/** Asks about a row or a column that looks like numbers, but may be a heading, a total or an index. */
function askUse({ cells, rows, columns, heading, values }, choices) {
  if (rows.length < 2) return undefined;
  const top = values[0].filter((value) => value !== undefined);
  const left = values.map(([value]) => value);
  const corner = cells[rows[0]][0];
  const hasHeading = heading?.length === cells[rows[0]].length && heading.filter(Boolean).length > 1;
  const isNumbered = isNumber(corner) ? cells[rows[0]].length < cells[rows[1]].length : top.length > 2 || top[0] === 0;
  const isHeading = !hasHeading && top.length > 0 && (top.every(isYear) || (isNumbered && countsUp(top, 2)));
  const isTotal = cells[rows.at(-1)].some((cell) => /^(grand )?(totale?s?|sum|summe|gesamt|all)\b/i.test(cell));
  const lacksName = heading?.length === cells[rows[0]].length - 1 && left.every(Number.isInteger);
  const isNamed = /^(id|index|#|no\.?|nr\.?|date)$/i.test(heading?.[0]);
  const isIndex = lacksName || isNamed || left.every(isYear) || (countsUp(left, 3) && (heading || left[0] === 0));
  const doubts = [
    [isHeading, "rows", rows[0], `Is row ${rows[0] + 1} a heading?`],
    [isIndex && columns[0] === 0 && columns.length > 1, "columns", 0, "Does column 1 only name the rows?"],
    [isTotal, "rows", rows.at(-1), `Is row ${rows.at(-1) + 1} a total of the others?`],
  ];
  const [, kind, index, text] = doubts.find(([is, kind, index]) => is && choices[kind]?.[index] === undefined) ?? [];
  const answer = (label, isUsed) => ({ label, choices: { [kind]: { ...choices[kind], [index]: isUsed } } });
  return text && { text, answers: [answer("Yes, leave it out", false), answer("No, it is data", true)] };
}

function describeUnread({ cells }, [r, c]) {
  const where = `Row ${r + 1}, column ${c + 1}`;
  if (cells[r][c] === undefined) return `${where} is missing: the row is shorter than another.`;
  return isEmpty(cells[r][c]) ? `${where} is empty.` : `${where}: ${quoted(cells[r][c])} is not a number.`;
}

/**
 * Gives the `table` to preview, and one of: `values` with their `shape`, a `question` with `answers`, or a `problem`.
 * `at` is the row and column of the cell that the last two are about.
 */
export function readTable(pasted, choices = {}) {
  const readings = bestReadings(plainText(pasted), choices);
  const [table] = readings;
  const { cells, rows, columns, unread } = table;
  if (cells.length === 0) return { table, problem: "Type or paste some numbers." };
  if (!table.hasNumbers) return { table, problem: "No row and column that is ticked holds a number." };
  const question = readings.length > 1 ? askReading(readings) : askUse(table, choices);
  if (question) return { table, question };
  const bad = unread.find(([r, c]) => cells[r][c] === undefined || !isEmpty(cells[r][c]));
  if (bad) return { table, at: bad, problem: `${describeUnread(table, bad)} Correct it, or untick its row or column.` };
  if (unread.length > 0 && choices.empty === undefined) {
    const answers = ["0", "NaN"].map((empty) => ({ label: empty, choices: { empty } }));
    const text = `${describeUnread(table, unread[0])} What do empty cells count as?`;
    return { table, at: unread[0], question: { text, answers } };
  }
  const values = table.values.flat().map((value) => value ?? Number(choices.empty));
  return { table, values, shape: rows.length > 1 ? [rows.length, columns.length] : [columns.length] };
}
