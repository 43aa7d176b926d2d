// The tensor playground. Each card is a step: it reads its form, makes one call and shows the result.
import { init, loadWeights, scope, tensor } from "../pkg/index.js";
import { drawBits, drawTensor } from "./draw.js";
import { parseNumbers } from "./numbers.js";
import { $, element, errorBox, formatBytes, formatTime } from "./page.js";

const list = (values) => `[${values.join(", ")}]`;
const isFloat = (t) => t.dtype.includes("float");

/** Each step's latest result, by the name that later steps know it by. */
const results = new Map();
let weights;

function numbersIn(field) {
  if (field.value.trim() === "") throw new Error(`Fill in “${field.labels[0].firstChild.textContent.trim()}”.`);
  return parseNumbers(field.value.replace(/^\s*\(|,?\)\s*$/g, "").replace(/(?<=\d)\s*[x×*]\s*/g, " "), ".").values;
}

function numberIn(field) {
  const values = numbersIn(field);
  if (values.length > 1) throw new Error(`“${field.value}” is not one number; write decimals with a point.`);
  return values[0];
}

function pastedInput({ numbers, mark, dtype }) {
  const { values, shape, notes } = parseNumbers(numbers.value, mark.value || undefined);
  // Only these integers cannot pass through float64.
  const wide = dtype.value.endsWith("int64") && values.some((value) => typeof value === "bigint");
  const data = wide ? values : Float64Array.from(values, Number);
  return {
    code: `tensor(values, { shape: ${list(shape)}${wide ? `, dtype: "${dtype.value}" })` : ` }).to("${dtype.value}")`}`,
    call: () => (wide ? tensor(data, { shape, dtype: dtype.value }) : tensor(data, { shape }).to(dtype.value)),
    details(x) {
      const changed = isFloat(x) ? 0 : x.data().filter((value, i) => Number(value) !== Number(values[i])).length;
      if (changed > 0) notes.push(`${dtype.value} cannot hold ${changed} of the values, so the cast changed them.`);
      return notes.map((note) => element("p", { className: "note" }, note));
    },
  };
}

function fileInput({ tensorName, dtype }) {
  const [name, stored] = [...weights.tensors][tensorName.selectedIndex];
  return {
    code: `weights.tensors.get(${JSON.stringify(name)}).to("${dtype.value}")`,
    call: () => stored.to(dtype.value),
  };
}

/** Each takes its form's fields, its operand and the operand's name. */
const STEPS = {
  x: (fields) => (weights ? fileInput(fields) : pastedInput(fields)),

  masked({ test, threshold, fill }, x, name) {
    const [limit, value] = [numberIn(threshold), numberIn(fill)];
    return {
      code: `${name}.maskedFill(${name}.${test.value}(${limit}), ${value})`,
      call: () => x.maskedFill(x[test.value](limit), value),
    };
  },

  q({ format, block }, x, name) {
    const options = { block: Number(block.value) };
    return {
      code: `${name}${isFloat(x) ? "" : '.to("float32")'}.quantize("${format.value}", { block: ${options.block} })`,
      call: () => (isFloat(x) ? x : x.to("float32")).quantize(format.value, options),
      details(q) {
        const error = scope(() => q.sub(x).norm().item() / (x.to("float32").norm().item() || 1));
        const note = `${(100 * error).toFixed(1)}% relative error, ${((8 * q.nbytes) / (q.numel || 1)).toFixed(1)} bits a value with the scales.`;
        return [element("p", { className: "note" }, note), drawBits(q, Number(format.selectedOptions[0].dataset.bits))];
      },
    };
  },

  reshaped({ shape, method }, x, name) {
    const sizes = numbersIn(shape);
    return { code: `${name}.${method.value}(${list(sizes)})`, call: () => x[method.value](sizes) };
  },

  total({ dims }, x, name) {
    const chosen = dims.value.trim() ? numbersIn(dims) : undefined;
    return { code: `${name}.sum(${chosen?.length > 1 ? list(chosen) : (chosen ?? "")})`, call: () => x.sum(chosen) };
  },
};

/** The mean time of as many calls as fit in two milliseconds, as a browser's clock is coarse. */
function timeBatch(call) {
  const start = performance.now();
  let runs = 0;
  for (; runs === 0 || performance.now() - start < 2; runs++) scope(() => void call());
  return (performance.now() - start) / runs;
}

/** Repeats a call unless it is slow, as the first one also compiles the wasm. */
function timed(call) {
  const start = performance.now();
  const result = scope(call);
  const first = performance.now() - start;
  return { result, milliseconds: first > 50 ? first : Math.min(timeBatch(call), timeBatch(call), timeBatch(call)) };
}

function runStep(name) {
  const form = $(`#${name}`);
  results.get(name)?.dispose();
  results.delete(name);
  const shown = [];
  try {
    const operand = form.elements.operand?.value;
    if (operand && !results.has(operand)) {
      shown.push(element("p", { className: "note" }, `Waiting for ${operand}.`));
    } else {
      const { code, call, details } = STEPS[name](form.elements, results.get(operand), operand);
      shown.push(element("code", { className: "call" }, element("i", {}, `const ${name} = `), code));
      const { result, milliseconds } = timed(call);
      results.set(name, result);
      const facts = [result.dtype, list(result.shape), formatBytes(result.nbytes)].map((fact) =>
        element("span", {}, fact),
      );
      shown.push(
        element(
          "p",
          { className: "facts" },
          ...facts,
          element("span", { className: "time" }, formatTime(milliseconds)),
        ),
      );
      shown.push(drawTensor(result), ...(details?.(result) ?? []));
    }
  } catch (error) {
    shown.push(Object.assign(errorBox(error), { role: "alert" }));
  }
  $(".result", form).replaceChildren(...shown);
}

/** Runs a step, then every step that depends on it. */
function update(name) {
  runStep(name);
  for (const later of Object.keys(STEPS)) if ($(`#${later}`).elements.operand?.value === name) update(later);
}

function pickTensor() {
  const { tensorName, dtype } = $("#x").elements;
  const stored = [...weights.tensors.values()][tensorName.selectedIndex].dtype;
  dtype.value = [...dtype.options].some((option) => option.value === stored) ? stored : "float32";
}

function useWeights(loaded) {
  weights?.dispose();
  weights = loaded;
  $("#pasted").hidden = Boolean(weights);
  $("#opened").hidden = !weights;
  if (weights) {
    const options = [...weights.tensors].map(([name, { shape }]) => new Option(`${name}  ${list(shape)}`));
    $("#x").elements.tensorName.replaceChildren(...options);
    pickTensor();
  }
  update("x");
  $("#x").elements[weights ? "tensorName" : "numbers"].focus();
}

let opening;
async function openFiles(files) {
  opening?.abort();
  opening = new AbortController();
  const { signal } = opening;
  const status = $("#file-status");
  const bar = element("progress", { ariaLabel: "Reading the file" });
  status.replaceChildren(bar);
  try {
    const onProgress = ({ loaded, total }) => Object.assign(bar, { max: total || 1, value: loaded });
    const loaded = await loadWeights(files, { signal, onProgress });
    const names = files.map((file) => file.name).join(", ");
    if (loaded.tensors.size === 0) throw new Error(`${names} holds no tensors.`);
    $("#file-name").textContent = names;
    status.replaceChildren();
    useWeights(loaded);
  } catch (error) {
    if (!signal.aborted) status.replaceChildren(errorBox(error));
  }
}

const MISTAKES = {
  dtype: {
    code: "tensor([1, 2, 3]).maskedFill(tensor([0, 1, 0]), 0)",
    call: () => tensor([1, 2, 3]).maskedFill(tensor([0, 1, 0]), 0),
  },
  packing: {
    code: 'tensor([[1, 2, 3], [4, 5, 6]]).quantize("q4s").view([6])',
    call: () =>
      tensor([
        [1, 2, 3],
        [4, 5, 6],
      ])
        .quantize("q4s")
        .view([6]),
  },
};

function showMistake({ code, call }) {
  try {
    scope(call);
  } catch (error) {
    $("#mistakes .result").replaceChildren(element("code", { className: "call" }, code), errorBox(error));
  }
}

async function start() {
  const { relaxedSimd } = await init();
  for (const name of Object.keys(STEPS)) {
    $(`#${name}`).addEventListener("submit", (event) => event.preventDefault());
    $(`#${name}`).addEventListener("input", ({ target }) => {
      if (target.name === "tensorName") pickTensor();
      if (target.type !== "file") update(name);
    });
  }
  $("#open").addEventListener("click", () => $("#file").click());
  $("#file").addEventListener("change", ({ target }) => {
    if (target.files.length > 0) openFiles([...target.files]);
    target.value = "";
  });
  $("#close").addEventListener("click", () => useWeights(undefined));
  for (const [code, mistake] of Object.entries(MISTAKES))
    $(`#${code}-error`).addEventListener("click", () => showMistake(mistake));
  update("x");
  $("#engine").textContent = `Running in this tab on WebAssembly ${relaxedSimd ? "relaxed SIMD" : "SIMD128"}.`;
}

start().catch((error) => $("#engine").replaceChildren(errorBox(error)));
