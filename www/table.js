// Reads a pasted table. `choices` holds the visitor's ticks and answers: { rows, columns, separator, mark, empty }.
import { parse } from "./node_modules/csv-parse/dist/esm/sync.js";
import { readNumber } from "./numbers.js";

const NAME_OR_DATE = /\p{L}|^\P{N}*$|^\d+([-/:]\d|\.\d\d?\.)/u;

const isNumber = (cell) => (readNumber(cell, ".") ?? readNumber(cell, ",")) !== undefined;
const isData = (cell = "") => isNumber(cell) || !NAME_OR_DATE.test(cell);

function split(text, delimiter) {
  if (delimiter === " ") text = text.replace(/,? +/g, " ").replace(/^ | $/gm, "");
  try {
    const rows = parse(text, { delimiter, trim: true, relax_quotes: true, relax_column_count: true });
    // Empty lines go, and so do the rules of Markdown tables.
    return rows.filter((row) => /[^-:=+`]/.test(row.join("")));
  } catch {
    return []; // The quotation marks do not fit this separator.
  }
}

/** The table at one separator, once for each decimal mark that all its numbers allow. */
function readingsOf(text, separator, choices) {
  const cells = split(text, separator);
  const width = cells.reduce((most, row) => Math.max(most, row.length), 0);
  if (width * cells.length > 1e6) throw new Error("This page reads up to a million cells, the empty ones included.");
  const first = cells.findIndex((row) => row.some(isData));
  const rows = [...cells.keys()].filter((r) => choices.rows?.[r] ?? r >= first);
  const columns = [...Array(width).keys()].filter((c) => choices.columns?.[c] ?? rows.some((r) => isData(cells[r][c])));
  const used = rows.map((r) => columns.map((c) => cells[r][c] ?? ""));
  const numbers = used.flat().filter(isNumber);
  const marks = [".", ","].filter((mark) => numbers.every((cell) => readNumber(cell, mark) !== undefined));
  return [...((choices.mark ?? marks.join("")) || ".")].map((mark) => {
    const values = used.map((row) => row.map((cell) => readNumber(cell, mark)));
    return { separator, mark, cells, width, rows, columns, values };
  });
}

/** The likely ways to read the table, no two with the same numbers. In `values`, a cell with no number is undefined. */
export function readTable(text, choices) {
  const separators = choices.separator ?? ["\t", ...[";", "|", ",", " "].filter((each) => text.includes(each))];
  const all = [...separators].flatMap((separator) => readingsOf(text, separator, choices));
  const rowCounts = all.map(({ values }) => values.filter((row) => row.some((value) => value !== undefined)).length);
  const likely = all.filter((_, i) => 2 * rowCounts[i] >= Math.max(...rowCounts));
  // Commas and spaces also occur inside numbers and names, so they separate only where nothing else does.
  const clear = likely.filter(({ separator, cells, rows }) => "\t;|".includes(separator) && cells[rows[0]]?.length > 1);
  const readings = clear.length > 0 ? clear : likely;
  return readings.filter(({ values }, i) => readings.findIndex((each) => `${each.values}` === `${values}`) === i);
}
