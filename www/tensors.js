// The tensor playground. Each card is a step: it reads its form, makes one call and shows the result.
import { init, scope, tensor } from "../pkg/index.js";
import { drawBits, drawTensor } from "./draw.js";
import { inputStep, watchInput } from "./input.js";
import { plainText, quoted, readNumber } from "./numbers.js";
import { $, element, errorBox, formatBytes, formatTime, list, rememberFields } from "./page.js";

const isFloat = (t) => t.dtype.includes("float");

/** Each step's latest result, by the name that later steps know it by. */
const results = new Map();

/** A field's numbers, as in “2, 3”, “(2, 3)” or “2 x 3”. */
function numbersIn(field) {
  const words = plainText(field.value).match(/[^\s,x×*()[\]]+/g);
  if (!words) throw new Error(`Fill in “${field.labels[0].firstChild.textContent.trim()}”.`);
  return words.map((word) => {
    const value = readNumber(word, ".");
    if (value === undefined) throw new Error(`${quoted(word)} is not a number.`);
    return value;
  });
}

function numberIn(field) {
  const values = numbersIn(field);
  if (values.length > 1) throw new Error(`${quoted(field.value)} is not one number; write decimals with a point.`);
  return values[0];
}

/** The step of each card. It takes the card's fields, the tensor to work on and that tensor's name. */
const STEPS = {
  x: inputStep,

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
        const [bits, codeBits] = [(8 * q.nbytes) / (q.numel || 1), Number(format.selectedOptions[0].dataset.bits)];
        const note = `${(100 * error).toFixed(1)}% relative error, ${bits.toFixed(1)} bits a value with the scales.`;
        const hint = bits > 2 * codeBits ? " Longer rows and blocks save more." : "";
        return [element("p", { className: "note" }, note + hint), drawBits(q, codeBits)];
      },
    };
  },

  reshaped({ shape, method }, x, name) {
    // Until the visitor types a shape, suggest one that fits the input.
    const columns = x.shape.at(-1) || 1;
    const suggested = columns % 2 === 0 ? [(2 * x.numel) / columns, columns / 2] : [columns, x.numel / columns];
    shape.placeholder = suggested.join(", ");
    const sizes = shape.value.trim() ? numbersIn(shape) : suggested;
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

/** The best of a few batches, as the first call also compiles the wasm. A slow call is not repeated. */
function timed(call) {
  const start = performance.now();
  const result = scope(call);
  const times = [performance.now() - start];
  while (times.length < 4 && performance.now() - start < 250) times.push(timeBatch(call));
  return { result, milliseconds: times.length > 1 ? Math.min(...times.slice(1)) : times[0] };
}

/** Runs a step, and adds its elements to `shown` one by one, so that those before an error are still shown. */
function showStep(name, fields, shown) {
  const operand = fields.operand?.value;
  const isReady = !operand || results.has(operand);
  const step = isReady ? STEPS[name](fields, results.get(operand), operand) : { awaited: operand };
  const { code, call, details, awaited } = step;
  if (awaited) return shown.push(element("p", { className: "note" }, `Waiting for ${awaited}.`));
  shown.push(element("code", { className: "call" }, element("i", {}, `const ${name} = `), code));
  const { result, milliseconds } = timed(call);
  results.set(name, result);
  const facts = [result.dtype, list(result.shape), formatBytes(result.nbytes)].map((fact) => element("span", {}, fact));
  const time = element("span", { className: "time" }, formatTime(milliseconds));
  shown.push(element("p", { className: "facts" }, ...facts, time), ...drawTensor(result), ...(details?.(result) ?? []));
}

function runStep(name) {
  const form = $(`#${name}`);
  results.get(name)?.dispose();
  results.delete(name);
  const shown = [];
  try {
    showStep(name, form.elements, shown);
  } catch (error) {
    shown.push(errorBox(error));
  }
  $(".result", form).replaceChildren(...shown);
}

/** Runs a step, then every step that depends on it. */
function update(name) {
  runStep(name);
  for (const later of Object.keys(STEPS)) if ($(`#${later}`).elements.operand?.value === name) update(later);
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
  rememberFields("[name=numbers], .card:not(#x) [name]");
  watchInput(() => update("x"));
  for (const name of Object.keys(STEPS)) {
    $(`#${name}`).addEventListener("submit", (event) => event.preventDefault());
    if (name !== "x") $(`#${name} .fields`).addEventListener("input", () => update(name));
  }
  for (const [code, mistake] of Object.entries(MISTAKES))
    $(`#${code}-error`).addEventListener("click", () => showMistake(mistake));
  update("x");
  $("#engine").textContent = `Running in this tab on WebAssembly ${relaxedSimd ? "relaxed SIMD" : "SIMD128"}.`;
}

start().catch((error) => $("#engine").replaceChildren(errorBox(error)));
