// The first card of the tensors page: pasted numbers, or a tensor from a file.
import { loadWeights, tensor } from "../pkg/index.js";
import { shortest } from "./draw.js";
import { plainText, readList } from "./numbers.js";
import { $, element, errorBox, formatBytes, list, remember } from "./page.js";
import { drawPreview, drawQuestion } from "./preview.js";
import { questionOf } from "./questions.js";
import { readTable } from "./table.js";

const MAX_TEXT = 1e6;
const TOO_LONG = `This page reads up to ${formatBytes(MAX_TEXT)} of text. Open a .npy or safetensors file instead.`;

const { numbers, dtype, tensorName } = $("#x").elements;
/** How the visitor wants the pasted table read. */
let choices = remember("choices", () => choices) ?? {};
let weights;
/** The dtype that was chosen for the pasted numbers, to bring back when an open file is closed. */
let pastedDtype;
let onChange;

function choose(changed) {
  const focused = document.activeElement.name;
  const { scrollLeft, scrollTop } = $("#preview .grid");
  choices = { ...choices, ...changed };
  onChange();
  // The preview was drawn anew, so its scroll position and the focus are put back.
  $("#preview .grid").scrollTo(scrollLeft, scrollTop);
  ($("#x").elements[focused] ?? $("#x .question button"))?.focus({ preventScroll: true });
}

/** Gives the pasted numbers as nested arrays, or undefined while the preview has a question. */
function readPasted() {
  $("#preview").replaceChildren();
  if (numbers.value.length > MAX_TEXT) throw new Error(TOO_LONG);
  const text = plainText(numbers.value);
  const arrays = readList(text);
  if (arrays) return arrays;
  const readings = readTable(text, choices);
  const [table] = readings;
  const question = questionOf(readings, choices);
  if (question) $("#preview").append(drawQuestion(question, choose));
  if (table.cells.length > 0) $("#preview").append(...drawPreview(table, choices, choose, question?.at));
  if (question) return undefined;
  const rows = table.values.map((row) => row.map((value) => value ?? Number(choices.empty)));
  return rows.length > 1 ? rows : rows[0];
}

function pastedStep() {
  const arrays = readPasted();
  if (!arrays) return { awaited: "the numbers" };
  const values = arrays.flat(Infinity);
  // Values are read as float64 and then converted, except integers past 2^53, which that would round.
  const isWide = dtype.value.endsWith("int64") && values.some((value) => typeof value === "bigint");
  const first = isWide ? dtype.value : "float64";
  return {
    code: `tensor(values, { dtype: "${first}" })${first === dtype.value ? "" : `.to("${dtype.value}")`}`,
    call: () => tensor(arrays, { dtype: first }).to(dtype.value),
    details(x) {
      const isKept = (value, i) => [value, shortest(value, x.dtype)].some((held) => `${held}` === `${values[i]}`);
      const changed = x.data().filter((value, i) => !isKept(value, i)).length;
      const note = `${dtype.value} cannot hold ${changed} of the values, so the cast changed them.`;
      return changed > 0 ? [element("p", { className: "warning" }, note)] : [];
    },
  };
}

function fileStep() {
  const [name, stored] = [...weights.tensors][tensorName.selectedIndex];
  return {
    code: `weights.tensors.get(${JSON.stringify(name)}).to("${dtype.value}")`,
    call: () => stored.to(dtype.value),
  };
}

export const inputStep = () => (weights ? fileStep() : pastedStep());

function pickTensor() {
  const stored = [...weights.tensors.values()][tensorName.selectedIndex].dtype;
  dtype.value = [...dtype.options].some((option) => option.value === stored) ? stored : "float32";
}

/** Shows a file's tensors, or without one the pasted numbers again. */
function useWeights(loaded) {
  if (!weights) pastedDtype = dtype.value;
  weights?.dispose();
  weights = loaded;
  $("#pasted").hidden = Boolean(weights);
  $("#opened").hidden = !weights;
  dtype.value = pastedDtype;
  if (weights) {
    tensorName.replaceChildren(
      ...[...weights.tensors].map(([name, { shape }]) => new Option(`${name}  ${list(shape)}`)),
    );
    pickTensor();
  }
  onChange();
  (weights ? tensorName : numbers).focus();
}

/** Unlike `file.text()`, this follows the byte order mark of Excel's UTF-16. */
function readText(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    Object.assign(reader, { onload: () => resolve(reader.result), onerror: () => reject(reader.error) });
    reader.readAsText(file);
  });
}

async function openText(file, signal) {
  if (file.size > MAX_TEXT) throw new Error(TOO_LONG);
  const text = await readText(file);
  signal.throwIfAborted();
  numbers.value = text;
  choices = {};
  useWeights(undefined);
}

async function openWeights(files, signal) {
  const bar = element("progress", { ariaLabel: "Reading the file" });
  $("#file-status").replaceChildren(bar);
  const onProgress = ({ loaded, total }) => Object.assign(bar, { max: total || 1, value: loaded });
  const loaded = await loadWeights(files, { signal, onProgress });
  const names = files.map((file) => file.name).join(", ");
  if (loaded.tensors.size === 0) throw new Error(`${names} holds no tensors.`);
  $("#file-name").textContent = names;
  useWeights(loaded);
}

let opening;
async function openFiles(files) {
  opening?.abort();
  opening = new AbortController();
  const { signal } = opening;
  try {
    if (/\.(xlsx?|ods|numbers)$/i.test(files[0].name))
      throw new Error("Copy the cells here, or save the sheet as CSV.");
    const isText = files.length === 1 && /\.(csv|tsv|txt|json|md)$/i.test(files[0].name);
    await (isText ? openText(files[0], signal) : openWeights(files, signal));
    $("#file-status").replaceChildren();
  } catch (error) {
    if (!signal.aborted) $("#file-status").replaceChildren(errorBox(error));
  }
}

/** Calls `listener` whenever the input has changed. */
export function watchInput(listener) {
  onChange = listener;
  dtype.value = remember("dtype", () => (weights ? pastedDtype : dtype.value)) ?? dtype.value;
  dtype.addEventListener("input", onChange);
  numbers.addEventListener("input", () => {
    choices = {};
    onChange();
  });
  tensorName.addEventListener("input", () => {
    pickTensor();
    onChange();
  });
  $("#open").addEventListener("click", () => $("#file").click());
  $("#file").addEventListener("change", ({ target }) => {
    if (target.files.length > 0) openFiles([...target.files]);
    target.value = "";
  });
  $("#close").addEventListener("click", () => useWeights(undefined));
}
