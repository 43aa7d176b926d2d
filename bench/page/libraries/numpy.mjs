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

export function prepare({ operator, inputs, params }) {
  const arrays = new Set();
  const operands = hostInputs(inputs, "int32").map((input) => {
    const array = np.zeros(input.stored, input.dtype);
    array.data.set(input.data);
    const view = viewed(array, input);
    arrays.add(array).add(view);
    return [input.name, view];
  });
  return {
    ...eagerCall(OPERATORS[operator].numpy, { np, ...params, ...Object.fromEntries(operands) }, read),
    release: () => disposeAll(arrays),
  };
}
