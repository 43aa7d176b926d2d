// The pasted table as it was read, with a tick for each row and column that is used.
import { element, errorBox } from "./page.js";

const SEPARATORS = { "\t": "tabs, or nothing", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces" };
const SHOWN = { rows: 100, columns: 50 };

/** Which of `count` rows or columns to draw: the first `most`, the last three, and `needed`, which a message names. */
function shownOf(count, most, needed) {
  const isShown = (index) => index < most || index >= count - 3 || index === needed;
  return [...Array(count).keys()].filter(isShown);
}

function menu(label, name, options, value, choose) {
  const entries = Object.entries(options).map(([key, text]) => new Option(text, key, false, key === value));
  return element(
    "label",
    {},
    label,
    element("select", { name, onchange: (event) => choose(event.target.value) }, ...entries),
  );
}

function summary({ cells, width, rows, columns }) {
  const part = (used, count, noun) => `${used.length} of ${count} ${noun}${count === 1 ? "" : "s"}`;
  const isCut = cells.length > SHOWN.rows + 3 || width > SHOWN.columns + 3;
  const cut = isCut ? " The preview leaves out the middle." : "";
  return `Using ${part(rows, cells.length, "row")} and ${part(columns, width, "column")}.${cut}`;
}

/** `choose` is called with the changed choices. `at` is the row and column of a cell to point out. */
export function drawPreview(table, choices, choose, at = []) {
  const { cells, width, separator, mark } = table;
  const used = { rows: new Set(table.rows), columns: new Set(table.columns) };
  const tick = (kind, noun, index) => {
    // A tick also fixes the separator. Otherwise another might now fit better, and the table would change shape.
    const onchange = ({ target }) => choose({ separator, [kind]: { ...choices[kind], [index]: target.checked } });
    const box = { type: "checkbox", name: `${noun}-${index + 1}`, ariaLabel: `Use ${noun} ${index + 1}`, onchange };
    return element(
      "th",
      {},
      element(
        "label",
        { className: kind === "columns" ? "upright" : "" },
        element("input", { ...box, checked: used[kind].has(index) }),
        index + 1,
      ),
    );
  };
  const columns = shownOf(width, SHOWN.columns, at[1]);
  const lines = shownOf(cells.length, SHOWN.rows, at[0]).map((r) => {
    const drawn = columns.map((c) => {
      const state = used.rows.has(r) && used.columns.has(c) ? "" : "unused";
      return element(
        "td",
        { className: r === at[0] && c === at[1] ? "faulty" : state },
        cells[r][c]?.slice(0, 40) ?? "",
      );
    });
    return element("tr", {}, tick("rows", "row", r), ...drawn);
  });
  const top = element("tr", {}, element("th"), ...columns.map((c) => tick("columns", "column", c)));
  return [
    element("div", { className: "grid" }, element("table", {}, top, ...lines)),
    element("p", { className: "note" }, summary(table)),
    element(
      "div",
      { className: "fields" },
      menu("Columns end at", "separator", SEPARATORS, separator, (chosen) =>
        choose({ separator: chosen, rows: {}, columns: {} }),
      ),
      menu("Decimal mark", "mark", { ".": "1.5", ",": "1,5" }, mark, (chosen) => choose({ mark: chosen })),
    ),
  ];
}

export function drawQuestion({ text, answers }, choose) {
  if (!answers) return errorBox({ message: text });
  const buttons = answers.map(([label, choices]) =>
    element("button", { type: "button", onclick: () => choose(choices) }, label),
  );
  return element("div", { className: "question", role: "alert" }, element("p", {}, text), ...buttons);
}
