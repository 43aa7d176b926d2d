import { OPERATORS } from "../../operators/index.mjs";
import { hostInputs, inverse, lastTwoSwapped, sliceOf } from "../values.mjs";

const PACKAGES = "/bench/node_modules/@tensorflow";
let tf;

const script = (src) =>
  new Promise((onload, onerror) => {
    document.head.append(Object.assign(document.createElement("script"), { src, onload, onerror }));
  });

export async function load({ threads }) {
  // It uses at most half the cores it sees, taking the rest for hyperthreads.
  Object.defineProperty(navigator, "hardwareConcurrency", { value: 2 * threads });
  await script(`${PACKAGES}/tfjs-core/dist/tf-core.min.js`);
  await script(`${PACKAGES}/tfjs-backend-wasm/dist/tf-backend-wasm.min.js`);
  tf = globalThis.tf;
  tf.enableProdMode();
  tf.wasm.setWasmPaths(`${location.origin}${PACKAGES}/tfjs-backend-wasm/dist/`);
  tf.wasm.setThreadsCount(threads);
  if (!(await tf.setBackend("wasm"))) throw new Error("the wasm back end did not start");
  if (tf.wasm.getThreadsCount() !== threads) throw new Error(`it runs ${tf.wasm.getThreadsCount()} threads`);
}

// It has no views, so taking one is part of each call.
function viewed(tensor, input) {
  if (input.layout === "transposed") return tf.transpose(tensor, lastTwoSwapped(input));
  if (input.layout === "expanded") return tf.broadcastTo(tensor, input.shape);
  const [start, end, step] = sliceOf(input);
  const front = input.shape.slice(0, -1);
  if (step === 1) return tf.slice(tensor, [...front.map(() => 0), start], input.shape);
  return tf.stridedSlice(tensor, [...front.map(() => 0), start], [...front, end], [...front.map(() => 1), step]);
}

export function prepare({ operator, inputs, params }) {
  const hosts = hostInputs(inputs, "int32");
  const operands = tf.tidy(() =>
    Object.fromEntries(
      hosts.map((input) => {
        const tensor = tf.tensor(input.data, input.stored, input.dtype);
        if (!input.tfjsOrder) return [input.name, tensor];
        return [input.name, tf.transpose(input.layout ? viewed(tensor, input) : tensor, input.tfjsOrder)];
      }),
    ),
  );
  const context = { tf, ...params, ...operands };
  const laidOut = hosts.filter((input) => input.layout && !input.tfjsOrder);
  const run = () => {
    for (const input of laidOut) context[input.name] = viewed(operands[input.name], input);
    return OPERATORS[operator].tfjs(context);
  };
  const order = hosts.find((input) => !input.weight).tfjsOrder;
  return {
    call: () => tf.tidy(() => void run()),
    answer: () =>
      tf.tidy(() => {
        const result = run();
        return (order ? tf.transpose(result, inverse(order)) : (result.values ?? result)).dataSync();
      }),
    release: () => tf.dispose(operands),
  };
}
