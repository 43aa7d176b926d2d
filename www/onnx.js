// Opens an ONNX file, runs it on made-up inputs and charts where the time goes.
import { init } from "../pkg/index.js";
import { env, InferenceSession } from "../pkg/onnx/index.js";
import { dimsOf, guessFill, guessSize, makeFeed, takesFill } from "./feeds.js";
import { onSubmit, runJob, setStatus, showDownload, VisitorError } from "./model-page.js";
import { $, element, formatTime, list, rememberFields } from "./page.js";

const [SHOWN_VALUES, SHOWN_BARS] = [4, 10];
const [MAX_RUNS, TIMING_MILLISECONDS] = [10, 2000];

env.wasm.proxy = true;

let session;
/** The fields for the size of each free dim, and for the values of each input, by name. */
let sizeFields;
let fillFields;

const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const typeOf = (value) => (value.isTensor ? `${value.type} ${list(dimsOf(value))}` : "a sequence or an optional");

function row(name, type, ...more) {
  return element("li", {}, element("div", {}, element("b", {}, name), element("span", {}, type)), ...more);
}

function showSession(title) {
  const tensors = session.inputMetadata.filter(({ isTensor }) => isTensor);
  [sizeFields, fillFields] = [new Map(), new Map()];
  for (const input of tensors) {
    for (const [place, dim] of dimsOf(input).entries()) {
      if (typeof dim !== "string" || sizeFields.has(dim)) continue;
      const value = guessSize(dim, place, input);
      sizeFields.set(dim, element("input", { type: "number", min: 0, required: true, value }));
    }
    const fill = takesFill(input.type) ? { value: guessFill(input) } : { value: "0", disabled: true };
    fillFields.set(input.name, element("input", { ariaLabel: `Values of ${input.name}`, ...fill }));
  }
  $("#title").textContent = title;
  $("#sizes").replaceChildren(...[...sizeFields].map(([dim, field]) => element("label", {}, dim, field)));
  $("#inputs").replaceChildren(
    ...session.inputMetadata.map((input) => row(input.name, typeOf(input), fillFields.get(input.name) ?? "")),
  );
  showOutputs();
  $("#session").hidden = $("[name=go]").hidden = false;
}

function describe(output) {
  if (!output) return "nothing";
  if (Array.isArray(output)) return `a sequence of ${counted(output.length, "tensor")}`;
  const { type, dims, data } = output;
  // The `data` of bfloat16, of the smaller types and, in some engines, of float16 is raw bits and not values.
  const isReadable = takesFill(type) && !(type.includes("float") && data instanceof Uint16Array);
  const text = (value) =>
    typeof value === "bigint" || Number.isInteger(value) ? `${value}` : `≈${value.toPrecision(4)}`;
  const values = isReadable ? Array.from(data.subarray(0, SHOWN_VALUES), text) : [];
  return `${type} ${list(dims)}${values.length > 0 ? `: ${values.join(", ")}${data.length > SHOWN_VALUES ? ", …" : ""}` : ""}`;
}

function showOutputs(outputs) {
  const rows = session.outputMetadata.map((each) =>
    row(each.name, outputs ? describe(outputs[each.name]) : typeOf(each)),
  );
  $("#outputs").replaceChildren(...rows);
}

/** Bars for the longest of `parts`, and one for all the rest. */
function chart(parts, noun) {
  const sum = (some) => some.reduce((total, { milliseconds }) => total + milliseconds, 0);
  const sorted = parts.toSorted((a, b) => b.milliseconds - a.milliseconds);
  const rest = sorted.splice(SHOWN_BARS);
  if (rest.length > 0) sorted.push({ label: counted(rest.length, `other ${noun}`), milliseconds: sum(rest) });
  return sorted.map(({ label, node, milliseconds }) => {
    const percent = (100 * milliseconds) / (sum(parts) || 1);
    const bar = element(
      "li",
      {},
      element("span", {}, label.replaceAll("+", " + ")),
      element("small", {}, `${formatTime(milliseconds)}, ${percent.toFixed(0)}%`),
    );
    if (node) bar.append(element("span", { className: "node" }, node));
    bar.style.setProperty("--score", `${percent}%`);
    return bar;
  });
}

function showProfile(steps) {
  const operators = new Map();
  for (const { operator, milliseconds } of steps) {
    const known = operators.get(operator) ?? { count: 0, milliseconds: 0 };
    operators.set(operator, { count: known.count + 1, milliseconds: known.milliseconds + milliseconds });
  }
  const byOperator = [...operators].map(([name, { count, milliseconds }]) => ({
    label: `${name} × ${count}`,
    milliseconds,
  }));
  const byStep = steps.map(({ name, operator, milliseconds }) => ({ label: operator, node: name, milliseconds }));
  $("#operators").replaceChildren(...chart(byOperator, "operator"));
  $("#steps").replaceChildren(...chart(byStep, "step"));
  $("#profile").hidden = false;
}

async function open(source, title, options) {
  $("#session").hidden = $("[name=go]").hidden = $("#profile").hidden = true;
  await session?.release();
  session = undefined;
  setStatus("Loading the model…");
  session = await InferenceSession.create(source, { onProgress: showDownload, ...options }).catch((cause) => {
    if (cause.name !== "TensorError") throw cause;
    const [, missing] = /keeps weights in "(.+?)"; pass externalData/.exec(cause.message) ?? [];
    if (missing) throw new VisitorError(`This model keeps its weights in “${missing}”. Pick both files at once.`);
    // A visitor here is a developer, and the reason is what they came to learn.
    throw new VisitorError(cause.message.replace(/^create: /, "This model cannot be opened: "));
  });
  showSession(title);
  setStatus(
    `It has ${counted(session.inputNames.length, "input")} and ${counted(session.outputNames.length, "output")}.`,
  );
}

function openFiles(files, signal) {
  const models = files.length === 1 ? files : files.filter(({ name }) => /\.onnx$/i.test(name));
  if (models.length !== 1) throw new VisitorError("Pick one .onnx file, with the files of its weights if it has any.");
  const externalData = files.filter((file) => file !== models[0]).map((data) => ({ path: data.name, data }));
  return open(models[0], models[0].name, { externalData, signal });
}

function feedOf(input) {
  const dims = dimsOf(input).map((dim) => (typeof dim === "string" ? sizeFields.get(dim).valueAsNumber : dim));
  return makeFeed(input, dims, fillFields.get(input.name).value.trim().toLowerCase());
}

/** Each step's best time in a few runs: the first ones also compile the wasm, and any one can be interrupted. */
async function timeSteps(feeds, signal) {
  const deadline = performance.now() + TIMING_MILLISECONDS;
  const best = await session.profile(feeds, { signal });
  for (let runs = 1; runs < MAX_RUNS && performance.now() < deadline; runs++) {
    for (const [place, { name, milliseconds }] of (await session.profile(feeds, { signal })).entries()) {
      if (best[place]?.name === name) best[place].milliseconds = Math.min(best[place].milliseconds, milliseconds);
    }
  }
  return best;
}

onSubmit($("#session"), async (signal) => {
  $("#profile").hidden = true;
  showOutputs();
  setStatus("Running…");
  await init();
  const feeds = new Map();
  try {
    for (const input of session.inputMetadata) feeds.set(input.name, input.isTensor ? feedOf(input) : null);
    showOutputs(await session.run(Object.fromEntries(feeds), { signal }));
    const steps = await timeSteps(Object.fromEntries(feeds), signal);
    showProfile(steps);
    const total = steps.reduce((sum, { milliseconds }) => sum + milliseconds, 0);
    setStatus(`A run takes ${formatTime(total)} at best, in ${counted(steps.length, "step")}.`);
  } catch (cause) {
    if (cause.name !== "TensorError" || cause.code === "memory") throw cause;
    throw new VisitorError(`The model does not take these inputs. Try other sizes or values. (${cause.message})`);
  } finally {
    for (const feed of feeds.values()) feed?.dispose();
  }
});

onSubmit($("#ask"), (signal) => {
  const url = $("[name=url]").value.trim();
  // Hugging Face shows a page at /blob/, and has the file at /resolve/.
  const file = url.replace(/^(https:\/\/huggingface\.co\/[^/]+\/[^/]+)\/blob\//, "$1/resolve/");
  return open(file, url.split(/[?#]/)[0].split("/").at(-1), { signal });
});

$("#open").addEventListener("click", () => $("#file").click());
$("#file").addEventListener("change", ({ target }) => {
  const files = [...target.files];
  target.value = "";
  if (files.length > 0) runJob((signal) => openFiles(files, signal));
});

rememberFields("[name=url]");
