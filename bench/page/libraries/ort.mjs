import * as ort from "../../node_modules/onnxruntime-web/dist/ort.wasm.bundle.min.mjs";
import { OPERATORS } from "../../operators/index.mjs";
import { hostInputs, lastTwoSwapped, sliceOf } from "../values.mjs";
import { graphBuilder } from "./onnx-graph.mjs";

export { ort };

export async function load({ threads }) {
  ort.env.wasm.numThreads = threads;
  ort.env.logLevel = "fatal";
  // The first session compiles the wasm, which must not count against a row's patience.
  const graph = graphBuilder();
  const model = graph.encode(graph.node("Identity", [graph.input("x", "float32", [1])]));
  await (await ort.InferenceSession.create(model)).release();
  if (ort.env.wasm.numThreads !== threads) throw new Error(`it runs ${ort.env.wasm.numThreads} threads`);
}

const native = ({ data, dtype }) => (dtype === "float16" ? Float16Array.from(data) : data);

// It has no views, so taking one is part of the graph.
function viewed({ node, int64 }, value, input) {
  if (input.layout === "transposed") return node("Transpose", [value], { perm: lastTwoSwapped(input) });
  if (input.layout === "expanded") return node("Expand", [value, int64(input.shape)]);
  if (!input.layout) return value;
  const [start, end, step] = sliceOf(input);
  return node("Slice", [value, int64([start]), int64([end]), int64([-1]), int64([step])]);
}

/** Symmetric codes with a scale for each `block` values, as tensorlet rounds them. */
function quantized(data, block, largest) {
  const scales = new Float32Array(data.length / block);
  const codes = new Int8Array(data.length);
  for (let b = 0; b < scales.length; b++) {
    const values = data.subarray(b * block, (b + 1) * block);
    scales[b] = values.reduce((most, value) => Math.max(most, Math.abs(value)), 0) / largest;
    for (let i = 0; i < block; i++) codes[b * block + i] = Math.round(values[i] / scales[b]);
  }
  return { codes, scales };
}

/** A packed weight, as the product that onnxruntime has for it. */
function packedWeight({ node, constant }, { data, shape: [N, K], quantize }, accuracyLevel) {
  const contrib = { domain: "com.microsoft" };
  if (quantize.dtype === "q4s") {
    const { codes, scales } = quantized(data, 32, 7);
    const nibbles = new Uint8Array(codes.length / 2).map((_, i) => (codes[2 * i] + 8) | ((codes[2 * i + 1] + 8) << 4));
    const weight = [constant(nibbles, "uint8", [N, K / 32, 16]), constant(scales, "float32")];
    const attributes = { K, N, bits: 4, block_size: 32, accuracy_level: accuracyLevel };
    return { product: (x) => node("MatMulNBits", [x, ...weight], attributes, contrib) };
  }
  const { codes, scales } = quantized(data, K, 127);
  const transposed = codes.map((_, i) => codes[(i % N) * K + Math.floor(i / N)]);
  const weight = [constant(transposed, "int8", [K, N]), constant(scales, "float32")];
  return { product: (x) => node("DynamicQuantizeMatMul", [x, ...weight], {}, contrib) };
}

export async function prepare({ operator, inputs, params, accuracyLevel = 4 }) {
  const hosts = hostInputs(inputs, "int64");
  const { dtype, data } = hosts[0];
  const graph = graphBuilder((value) => [
    native({ dtype, data: data.constructor.of(typeof data[0] === "bigint" ? BigInt(value) : value) }),
    dtype,
  ]);
  const feeds = {};
  const operands = hosts.map((input) => {
    const { name, stored } = input;
    if (input.quantize) return [name, packedWeight(graph, input, accuracyLevel)];
    // A weight is part of the model, so that the session can pack it once.
    if (input.weight) return [name, viewed(graph, graph.constant(native(input), input.dtype, stored), input)];
    feeds[name] = new ort.Tensor(input.dtype, native(input), stored);
    return [name, viewed(graph, graph.input(name, input.dtype, stored), input)];
  });
  const result = OPERATORS[operator].ort({ ...graph, ...params, ...Object.fromEntries(operands) });
  const session = await ort.InferenceSession.create(graph.encode(result), { logSeverityLevel: 4 });
  return {
    isAsync: true,
    call: async () => (await session.run(feeds))[result].dispose(),
    answer: async () => (await session.run(feeds))[result].data,
    release: () => session.release(),
  };
}
