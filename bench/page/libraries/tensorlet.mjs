import { OPERATORS } from "../../operators/index.mjs";
import { count } from "../../operators/operands.mjs";
import { hostInputs, isNarrowFloat, seeded, sliceOf } from "../values.mjs";
import { disposeAll, eagerCall } from "./eager.mjs";

const NOT_OPERATORS =
  "init initSync scope keep dispose constructor Tensor TensorError loadWeights saveNpy saveSafetensors".split(" ");

let tl;
let settings;

export async function load(given) {
  settings = given;
  const { entry, threads, relaxedSimd, wasm } = settings;
  tl = await import(entry);
  const started = await tl.init({ threads, ...(wasm ? { wasm } : relaxedSimd !== undefined && { relaxedSimd }) });
  if (started.threads !== threads)
    throw new Error(`asked for ${threads} threads, got ${started.threads}: ${started.note}`);
  if (relaxedSimd !== undefined && started.relaxedSimd !== relaxedSimd)
    throw new Error("the build asked for is not available");
  const fetched = performance.getEntriesByType("resource").find(({ name }) => name.endsWith(".wasm"));
  const names = [...Object.keys(tl), ...Object.getOwnPropertyNames(tl.Tensor.prototype)];
  const operators = names.filter((name) => !NOT_OPERATORS.includes(name));
  return { ...started, operators, wasm: fetched && new URL(fetched.name).pathname };
}

// Bytes in a block of 256 values, for the formats that are read but not written.
const K_BLOCK_BYTES = { iq4_xs: 136, q2_k: 84, q3_k: 110, q4_k: 144, q5_k: 176, q6_k: 210 };

function madeUpBlocks(dtype, shape) {
  const random = seeded(1);
  // Any two such bytes are a small, normal float16, wherever a format keeps its scales.
  const bytes = new Uint8Array((count(shape) / 256) * K_BLOCK_BYTES[dtype]).map(() => 0x20 + random() * 16);
  return tl.fromPacked({ dtype, shape, bytes });
}

function stored({ data, stored: shape, dtype, quantize }) {
  if (!quantize) return tl.tensor(data, { shape, dtype });
  const { dtype: format, ...scheme } = quantize;
  return format in K_BLOCK_BYTES
    ? madeUpBlocks(format, shape)
    : tl.tensor(data, { shape, dtype }).quantize(format, scheme);
}

function viewed(tensor, input) {
  if (input.layout === "transposed") return tensor.transpose(-2, -1);
  if (input.layout === "expanded") return tensor.expand(input.shape);
  return input.layout ? tensor.slice(-1, ...sliceOf(input)) : tensor;
}

const bytesOf = (values) => values.reduce((total, value) => total + (value?.nbytes ?? value?.byteLength ?? 0), 0);

/** With `widened`, quantized and half inputs become float32 first: the answer that they must come close to. */
export function prepare({ operator, inputs, params, widened }) {
  const resident = (input) =>
    tl.scope(() => {
      const tensor = stored(input);
      return viewed(widened && isNarrowFloat(input) ? tensor.to("float32") : tensor, input);
    });
  const operands = Object.fromEntries(
    hostInputs(inputs, "int64").map((input) => [input.name, input.host ? input.data : resident(input)]),
  );
  // With a number, a narrow integer tensor would give float32, and the peers' results would be of another dtype.
  if (params?.y !== undefined && inputs.x.dtype.includes("int")) operands.y = BigInt(params.y);
  const tensors = Object.values(operands).filter((operand) => operand.dispose);
  const sizes = { read: bytesOf(Object.values(operands)), written: 0 };
  const noteWritten = (parts) => {
    sizes.written = bytesOf(parts);
  };
  const calls = eagerCall(
    OPERATORS[operator].tensorlet,
    { tl, ...params, ...operands },
    (result) => result.data(),
    noteWritten,
  );
  return { ...calls, sizes, release: () => disposeAll(tensors) };
}

export async function heapFor(work) {
  const worker = new Worker(new URL("./heap.mjs", import.meta.url), { type: "module" });
  worker.postMessage({ settings, work });
  const { data } = await new Promise((resolve) => worker.addEventListener("message", resolve));
  worker.terminate();
  if (data.error) throw new Error(data.error);
  return { heap: data.bytes };
}
