// What the page asks before it uses a table. An answer is a label and the choices that it stands for.
import { quoted } from "./numbers.js";

const NO_NUMBERS = "Paste or tick some numbers. Text and dates do not count, and quotation marks must be closed.";

const isYear = (value) => Number.isInteger(value) && value >= 1900 && value <= 2100;
const countsUp = (values) => values.length > 1 && values.every((value, i) => value === values[0] + i);
const areLabels = (values, isNamed) => values.every(isYear) || (countsUp(values) && (isNamed || values[0] === 0));

function askReading(readings) {
  const at = readings[0].values.findIndex((row, i) => readings.some(({ values }) => `${values[i]}` !== `${row}`));
  const example = (row = []) => Array.from(row.slice(0, 6), (value) => value ?? "?").join(" | ");
  const answers = readings.map(({ separator, mark, values }) => [example(values.at(at)), { separator, mark }]);
  return { text: "These numbers can be read in more than one way. Which is right?", answers };
}

function askUse(table, choices) {
  const { separator, cells, rows, columns, values } = table;
  const [heading = [], first, last] = [cells[rows[0] - 1], cells[rows[0]], rows.at(-1)];
  if (separator === "," && !choices.separator && heading.length > 1 && first.length > heading.length) {
    const text = `Row ${rows[0] + 1} is longer than its heading. A number with a comma needs quotation marks.`;
    return { text, answers: [["The cells are right", { separator }]] };
  }
  const [top, left] = [values[0].filter((value) => value !== undefined), values.map(([value]) => value)];
  const isHeading = top.length > 0 && areLabels(top, columns[0] > 0 && !heading[1]);
  // pandas gives its index no name.
  const isIndex = heading[0] === "" || heading.length === first.length - 1 || areLabels(left, rows[0] > 0);
  const isLabels = (c) => (c === 0 && isIndex) || /^(id|index|date|year|Unnamed: 0)$/i.test(heading[c]);
  for (const [isDoubtful, kind, index, text] of [
    [isHeading, "rows", rows[0], `Is row ${rows[0] + 1} a heading?`],
    ...columns.filter(isLabels).map((c) => [true, "columns", c, `Does column ${c + 1} only name the rows?`]),
    [/\b(totals?|sum|summe|gesamt)\b/i.test(cells[last].join()), "rows", last, `Is row ${last + 1} a total?`],
  ]) {
    if (!isDoubtful || table[kind].length < 2 || choices[kind]?.[index] !== undefined) continue;
    const tick = (isUsed) => ({ [kind]: { ...choices[kind], [index]: isUsed } });
    return { text, answers: Object.entries({ "Yes, leave it out": tick(false), "No, it is data": tick(true) }) };
  }
}

function askCell({ cells, rows, columns, values }, choices) {
  const unread = rows.flatMap((r, i) => columns.filter((_, j) => values[i][j] === undefined).map((c) => [r, c]));
  const faulty = unread.find(([r, c]) => !["", "-", "—"].includes(cells[r][c]));
  if (!faulty && (unread.length === 0 || choices.empty)) return undefined;
  const [r, c] = faulty ?? unread[0];
  const about = (fault, answers) => ({ text: `Row ${r + 1}, column ${c + 1}${fault}`, at: [r, c], answers });
  const fillings = ["0", "NaN"].map((empty) => [empty, { empty }]);
  if (!faulty) return about(" is empty. What do empty cells count as?", fillings);
  const fault = cells[r][c] === undefined ? " is missing" : `: ${quoted(cells[r][c])} is not a number`;
  return about(`${fault}. Correct it, or untick its row or column.`);
}

/** Gives `{ text, answers, at }`, or undefined once the table can be used. A fault has no answers; `at` is its cell. */
export function questionOf(readings, choices) {
  const [table] = readings;
  if (!table.values[0]?.length) return { text: NO_NUMBERS };
  return readings.length > 1 ? askReading(readings) : (askUse(table, choices) ?? askCell(table, choices));
}
