// The ONNX models of tests/models/zoo, through `InferenceSession` on both sides.
import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { npmPackages } from "../../scripts/lib/toolchain.mjs";
import { chatGguf } from "../../tests/models/real-models.mjs";
import { CASES } from "../../tests/models/zoo/cases.mjs";
import { zooWith } from "../../tests/models/zoo/files.mjs";
import { count } from "../operators/operands.mjs";
import { ROOT } from "../runner/set-up.mjs";
import { grouped } from "./row.mjs";

const TRANSFORMERS = /^(minilm|sst2|whisper|smol|vit)/;
const CONTENDERS = { tensorlet: "/bench/page/models/onnx.mjs", ort: "/bench/page/models/onnx-ort.mjs" };
/** Too quick for a second thread to pay. */
const BRIEF = /^(minilm 16|mobilenet|silero)| step/;

const bitsOf = ({ name }) => (/q4|fused/.test(name) ? 4 : /quantized|qdq/.test(name) ? 8 : 32);

/** How many weights one step multiplies by. */
const STEP_WEIGHTS = { whisper: 28_173_312, smol: 134_479_872, "smol-fused": 134_479_872 };

/** Reading each weight and each cached key and value once. These models' float32 weights are exact in 16 bits. */
function stepLimit({ model, feeds }, bits) {
  const caches = Object.entries(feeds).filter(([name]) => name.startsWith("past_key_values"));
  const cached = caches.reduce((sum, [, [, dims]]) => sum + count(dims), 0);
  return { loop: "read", bytes: (STEP_WEIGHTS[model] * Math.min(bits, 16)) / 8 + 4 * cached };
}

function targetOf(zooCase) {
  const bits = bitsOf(zooCase);
  if (zooCase.name.includes(" step"))
    return { target: { 32: 2.5, 8: 4, 4: 30 }[bits], limit: stepLimit(zooCase, bits) };
  if (bits === 8) return { target: 2, needsInt8Dot: true };
  return { target: bits === 4 ? 4 : TRANSFORMERS.test(zooCase.name) ? 1.7 : 2 };
}

function row(zooCase, task, details) {
  const { name, model, file, feeds } = zooCase;
  // The others are chaotic or round differently; `npm run test:models` holds them to their float32 sources.
  const compares = task === "run" && !zooCase.reference && !/fused|kokoro/.test(model);
  const params = { task, file, feeds, compares };
  return {
    name,
    params,
    threads: 1,
    effort: 8,
    rounds: 4,
    patience: 120,
    contenders: CONTENDERS,
    setUp: async () => {
      const zoo = await zooWith([model]);
      params.hasData = existsSync(join(zoo, `${file}.data`));
      return { "/zoo/": zoo, "/tests/": join(ROOT, "tests") };
    },
    ...details,
  };
}

const SCALING = {
  threads: 2,
  target: 1.6,
  contenders: { tensorlet: CONTENDERS.tensorlet },
  against: { label: "one thread", library: "../models/onnx", threads: 1 },
};

const FOUR_BIT_DECODERS = {
  smol: { dtype: "q4" },
  "smol-fused": {
    dtype: "fp32",
    session_options: { externalData: [{ path: "model.onnx.data", data: "onnx/model.onnx.data" }] },
  },
};

function decodeRow(model, tokens) {
  const libraries = join(ROOT, "tests/models/libraries");
  return {
    name: `${model} in 4 bits through transformers.js, after ${tokens} tokens`,
    params: { model, options: FOUR_BIT_DECODERS[model], tokens },
    threads: 1,
    target: 0.8,
    perSecond: 1,
    rounds: 2,
    patience: 120,
    contenders: { tensorlet: "/bench/page/models/chat-transformers.mjs" },
    against: { label: "generate", library: "../models/chat", params: { type: "Q4_0", task: "decode", tokens } },
    setUp: async () => {
      await npmPackages(libraries);
      return {
        "/transformers/": join(libraries, "node_modules/transformers-4/dist"),
        "/zoo/": await zooWith([model]),
        "/smollm/": dirname(await chatGguf("Q4_0")),
      };
    },
  };
}

const onePerFile = CASES.filter(({ file }, index) => CASES.findIndex((other) => other.file === file) === index);

export const onnxRows = [
  ...grouped(
    "onnx",
    CASES.map((each) => row(each, "run", targetOf(each))),
  ),
  ...grouped(
    "onnx on two threads",
    CASES.map((each) => row(each, "run", { threads: 2, target: 1 })),
  ),
  ...grouped(
    "onnx scaling",
    CASES.filter(({ name }) => !BRIEF.test(name)).map((each) => row(each, "run", SCALING)),
  ),
  ...grouped(
    "onnx decode",
    Object.keys(FOUR_BIT_DECODERS).flatMap((model) => [16, 1000].map((tokens) => decodeRow(model, tokens))),
  ),
  ...grouped(
    "onnx create",
    onePerFile.map((each) => row(each, "create", { target: 3, rounds: 2 })),
  ),
];
