// Whole models. Such a row names its `contenders` in place of an operator.
//
// Each URL is a page module, as page/main.mjs describes; it gets a page of its own, and `prepare` gets the row.
// `setUp` runs in Node, only if the row is chosen, and gives folders to serve. A rival that runs outside the browser is
// a function in place of a URL: `async (row) => microseconds`. With `perSecond: n`, times are shown as n a second.
import { dirname } from "node:path";
import { download } from "../../tests/models/download.mjs";
import { chatGguf, embedderFolder } from "../../tests/models/real-models.mjs";
import { timeNative } from "../runner/native-llama.mjs";
import { grouped } from "./row.mjs";

const page = (name) => `/bench/page/models/${name}.mjs`;
const onThreads = (rows) => [
  ...rows.map((row) => ({ ...row, threads: 1 })),
  ...rows.map((row) => ({ ...row, threads: 2, name: `${row.name}, two threads` })),
];

const embedderRow = (tokens, quantize) => ({
  name: `MiniLM-L6, ${tokens} tokens, ${quantize ? "8-bit" : "float32"}`,
  params: { tokens, quantize },
  target: quantize ? 2 : 1.6,
  needsInt8Dot: Boolean(quantize),
  // The two libraries round the weights differently.
  tolerance: quantize ? 0.3 : 1e-3,
  effort: 8,
  contenders: { tensorlet: page("embedder"), ort: page("embedder-ort") },
  setUp: async () => ({
    "/minilm/": await embedderFolder("sentence-transformers/all-MiniLM-L6-v2"),
    "/minilm-onnx/": await download("Xenova/all-MiniLM-L6-v2", ["onnx/model.onnx", "onnx/model_quantized.onnx"]),
  }),
});

const RIVALS = {
  wllama: {
    source: page("chat-wllama"),
    note: "wllama's npm build lacks ggml's own wasm dot kernels, which flatters tensorlet: native llama.cpp is the real rival.",
  },
  "llama.cpp": {
    source: timeNative,
    note: "llama.cpp is built natively for this CPU, and timed without sampling. tensorlet's decode is `generate` with sampling.",
  },
};

/** `task` is "decode" after a prompt of `tokens`, "prefill" of them, or "start": from the file's bytes to a first token. */
function chatRow(type, task, tokens, rival, target) {
  const { source, ...details } = RIVALS[rival];
  const what = { decode: `decode after ${tokens} tokens`, prefill: `prefill of ${tokens}`, start: "first token" };
  return {
    name: `SmolLM2 ${type} ${what[task]}, against ${rival}`,
    params: { type, task, tokens },
    target,
    needsInt8Dot: task !== "start",
    perSecond: { decode: 1, prefill: tokens }[task],
    cold: task === "start",
    patience: 120,
    // One prefill takes wllama several seconds.
    rounds: task === "prefill" && rival === "wllama" ? 2 : 5,
    contenders: { tensorlet: page("chat"), [rival]: source },
    setUp: async () => ({ "/smollm/": dirname(await chatGguf(type)) }),
    ...details,
  };
}

const schemaRow = {
  ...chatRow("Q4_0", "decode", 16, "llama.cpp", 0.9),
  name: "SmolLM2 Q4_0 decode with a schema, against none",
  params: { type: "Q4_0", task: "decode", tokens: 16, constrained: true },
  needsInt8Dot: false,
  contenders: { tensorlet: page("chat"), unconstrained: page("chat-unconstrained") },
  note: undefined,
};

export const modelRows = grouped("models", [
  ...onThreads([128, 16].flatMap((tokens) => [embedderRow(tokens), embedderRow(tokens, "q8s")])),
  ...onThreads([
    chatRow("Q4_0", "decode", 16, "llama.cpp", 1),
    chatRow("Q4_0", "decode", 1000, "llama.cpp", 1),
    schemaRow,
    chatRow("Q4_K_M", "decode", 16, "llama.cpp"),
    chatRow("Q8_0", "decode", 16, "llama.cpp"),
    chatRow("Q4_0", "prefill", 122, "llama.cpp"),
    chatRow("Q8_0", "prefill", 122, "llama.cpp"),
    chatRow("Q4_0", "decode", 16, "wllama", 12),
    chatRow("Q8_0", "decode", 16, "wllama", 6),
    chatRow("Q4_0", "prefill", 122, "wllama", 20),
    chatRow("Q8_0", "prefill", 122, "wllama", 10),
  ]),
  { ...chatRow("Q4_0", "start", 4, "wllama", 2), threads: 1 },
]);
