// The ONNX models of tests/models/zoo, through `InferenceSession` on both sides.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { CASES } from "../../tests/models/zoo/cases.mjs";
import { zooWith } from "../../tests/models/zoo/files.mjs";
import { ROOT } from "../runner/set-up.mjs";
import { grouped } from "./row.mjs";

const TRANSFORMERS = /^(minilm|sst2|whisper|smol|vit)/;
const CONTENDERS = { tensorlet: "/bench/page/models/onnx.mjs", ort: "/bench/page/models/onnx-ort.mjs" };
/** Too quick for a second thread to pay. */
const BRIEF = /^(minilm 16|mobilenet|silero)| step/;

const bitsOf = ({ name }) => (/q4|fused/.test(name) ? 4 : /quantized|qdq/.test(name) ? 8 : 32);

function targetOf(zooCase) {
  const bits = bitsOf(zooCase);
  if (zooCase.name.includes(" step")) return { target: { 32: 2.5, 8: 4, 4: 30 }[bits] };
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
    "onnx create",
    onePerFile.map((each) => row(each, "create", { target: 3, rounds: 2 })),
  ),
];
