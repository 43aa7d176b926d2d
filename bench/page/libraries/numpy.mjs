import * as np from "../../node_modules/numpy-ts/dist/numpy-ts.browser.js";
import { OPERATORS } from "../../operators/index.mjs";
import { hostInputs, sliceOf } from "../values.mjs";
import { disposeAll, eagerCall } from "./eager.mjs";

export function load() {
  // Arrays that overflow its fixed heap would fall back to slower JS memory.
  np.configureWasm({ maxMemory: 2 ** 30 });
}

function viewed(array, input) {
  if (input.layout === "transposed") return array.swapaxes(-2, -1);
  if (input.layout === "expanded") return np.broadcast_to(array, input.shape);
  return input.layout ? array.slice(...input.shape.slice(1).map(() => ":"), sliceOf(input).join(":")) : array;
}

function read(array) {
  const copy = array.copy();
  const values = copy.data.slice(0, copy.size);
  copy.dispose();
  return values;
}

/** The operator, on copies of the operands that are views. */
function onCopies(operator, inputs) {
  const names = Object.keys(inputs).filter((name) => inputs[name].layout);
  return (context) => {
    const copies = names.map((name) => [name, context.temp(context[name].copy())]);
    return operator({ ...context, ...Object.fromEntries(copies) });
  };
}

export function prepare({ operator, inputs, params, copyViews }) {
  const call = copyViews ? onCopies(OPERATORS[operator].numpy, inputs) : OPERATORS[operator].numpy;
  const arrays = new Set();
  const operands = hostInputs(inputs, "int32").map((input) => {
    const array = np.zeros(input.stored, input.dtype);
    array.data.set(input.data);
    const view = viewed(array, input);
    arrays.add(array).add(view);
    return [input.name, view];
  });
  return {
    ...eagerCall(call, { np, ...params, ...Object.fromEntries(operands) }, read),
    release: () => disposeAll(arrays),
  };
}
