import * as jax from "../../node_modules/@jax-js/jax/dist/index.js";
import { OPERATORS } from "../../operators/index.mjs";
import { hostInputs, inverse, lastTwoSwapped, sliceOf } from "../values.mjs";

const { numpy: np, nn, lax } = jax;

export async function load({ threads }) {
  // On an isolated page it starts a worker for each core, and has no setting for that.
  Object.defineProperty(navigator, "hardwareConcurrency", { value: threads });
  await jax.init("wasm");
  jax.defaultDevice("wasm");
}

function viewed(array, input) {
  if (input.layout === "transposed") return array.transpose(lastTwoSwapped(input));
  if (input.layout === "expanded") return np.broadcastTo(array, input.shape);
  const front = input.shape.slice(1).map(() => []);
  if (input.layout === "strided") return array.reshape([...input.shape, 2]).slice(...front, [], 0);
  return input.layout ? array.slice(...front, sliceOf(input).slice(0, 2)) : array;
}

function resident(input) {
  const { data, stored: shape, dtype, jaxOrder } = input;
  const values = dtype === "bool" ? Int32Array.from(data) : dtype === "float16" ? Float16Array.from(data) : data;
  const array = np.array(values, { shape, dtype });
  if (!jaxOrder) return array;
  const ordered = viewed(array, input).transpose(jaxOrder);
  return np.array(ordered.dataSync(), { shape: jaxOrder.map((dim) => input.shape[dim]), dtype });
}

export function prepare({ operator, inputs, params }) {
  const hosts = hostInputs(inputs, "int32");
  const arrays = hosts.map(resident);
  // jit fuses views and composite operators into as few kernels as it can, and its results are real arrays.
  // Its triangular solver does not run under jit.
  const jit = OPERATORS[operator].jaxIsEager ? (call) => call : jax.jit;
  const compiled = jit((...traced) => {
    const operands = hosts.map((input, i) => [input.name, input.jaxOrder ? traced[i] : viewed(traced[i], input)]);
    return [OPERATORS[operator].jax({ np, nn, lax, ...params, ...Object.fromEntries(operands) })].flat();
  });
  const run = () => compiled(...arrays.map((array) => array.ref));
  return {
    isAsync: true,
    async call() {
      for (const result of run()) (await result.blockUntilReady()).dispose();
    },
    answer() {
      const [first, ...rest] = run();
      for (const result of rest) result.dispose();
      return (hosts[0].jaxOrder ? first.transpose(inverse(hosts[0].jaxOrder)) : first).data();
    },
    release() {
      for (const array of arrays) array.dispose();
      compiled.dispose?.();
    },
  };
}
