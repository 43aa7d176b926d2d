// The rows that have a target of their own.
import { convolutionOperands, linearOperands, matmulOperands } from "../operators/layers.mjs";
import { count } from "../operators/operands.mjs";
import { grouped, work } from "./row.mjs";

const shape = [1024, 1024];
const values = count(shape);
const square = (operator, choice, first) => work(operator, { shape, ...choice }, first);
const read = (width) => ({ loop: "read", bytes: values * width });
const copy = { loop: "copy", bytes: values * 4 };

const matmul = (left, right) => ({
  operator: "matmul",
  ...matmulOperands(left, right),
  limit: { loop: "multiplyAdd", operations: 2 * count(left) * right.at(-1) },
});
const conv2d = (channels, size, options) => ({
  operator: "conv2d",
  ...convolutionOperands(2, channels, size, "float32", options),
});
const rowCount = (rows) => (rows === 1 ? "1 row" : `${rows} rows`);

function packedLinear(rows, quantize) {
  const operations = 2 * rows * 2048 * 2048;
  const isFourBitRow = rows === 1 && /^q4[sf_]/.test(quantize.dtype);
  // One row of 8-bit weights is bound by reading them.
  const isByteRow = rows === 1 && quantize.dtype.startsWith("q8");
  return {
    operator: "linear",
    ...linearOperands(rows, 2048, 2048, { quantize }),
    peers: [],
    limit: isByteRow
      ? { loop: "read", bytes: 2048 * 2048 }
      : { loop: isFourBitRow ? "packedRow" : "integerDot", operations },
  };
}

const againstOrt = { peers: ["ort"], needsInt8Dot: true, plainTarget: 1 };
const fourBit = (rows) => ({
  ...packedLinear(rows, { dtype: "q4s" }),
  ...againstOrt,
  variants: { ort: [{ accuracyLevel: 0 }, { accuracyLevel: 4 }] },
});
const eightBit = (rows) => ({ ...packedLinear(rows, { dtype: "q8s", block: 2048 }), ...againstOrt });
const sum = { ...square("sum"), limit: read(4) };
const largeMatmul = matmul(shape, shape);
const smallAdd = { ...work("add", { shape: [16] }), effort: 8 };

const headline = [
  { name: "sum float32", ...sum, target: 2.5 },
  { name: "sum over dim 0", ...square("sum", { dim: 0 }), target: 2, limit: read(4) },
  { name: "sum over dim 1", ...square("sum", { dim: 1 }), target: 1.8, limit: read(4) },
  { name: "sum int32", ...square("sum", { dtype: "int32" }), target: 1.5, limit: read(4) },
  { name: "sum uint8", ...square("sum", { dtype: "uint8" }), target: 8, limit: read(1) },
  { name: "sum bool", ...square("sum", { dtype: "bool" }), target: 8, limit: read(1) },
  { name: "sum float16", ...square("sum", { dtype: "float16" }), target: 30, limit: read(2) },
  { name: "maskedFill float32", ...square("maskedFill"), target: 1.6, limit: { loop: "maskedFill", values } },
  { name: "transpose, made contiguous", ...square("contiguous"), target: 5, limit: copy },
  { name: "add, 16 values", ...smallAdd, target: 2.5 },
  { name: "add float32", ...square("add"), target: 0.95, limit: { loop: "add", values } },
  { name: "exp", ...square("exp"), target: 2 },
  { name: "argmax over dim 1", ...square("argmax", { dim: 1 }), target: 3, limit: read(4) },
  { name: "softmax", ...square("softmax", { dim: 1 }), target: 1.5, plainTarget: 1 },
  { name: "gelu", ...square("gelu"), target: 5, plainTarget: 1 },
  { name: "layerNorm", ...square("layerNorm"), target: 5, plainTarget: 1, limit: copy },
  { name: "matmul float32", ...largeMatmul, target: 1.35, plainTarget: 1 },
  { name: "conv2d 3 x 3, 64 to 64, 56 x 56", ...conv2d(64, 56), target: 2, plainTarget: 1 },
  { name: "linear 4-bit, 1 row", ...fourBit(1), target: 40 },
  { name: "linear 4-bit, 128 rows", ...fourBit(128), target: 4 },
  { name: "linear 8-bit, 1 row", ...eightBit(1), target: 5 },
  { name: "linear 8-bit, 128 rows", ...eightBit(128), target: 2 },
];

const plainCopy = { label: "TypedArray copy", library: "limits", loop: "typedArrayCopy", bytes: values * 4 };
const transposedSum = (name, dim) => ({
  name,
  ...square("sum", { dim }, { layout: "transposed" }),
  target: 0.9,
  against: { label: "contiguous", ...square("sum", { dim }) },
});

const overheads = [
  {
    name: "sum 4-bit",
    ...square("sum", {}, { quantize: { dtype: "q4s" } }),
    target: 1,
    against: { label: "float32", ...square("sum") },
  },
  transposedSum("sum transposed"),
  transposedSum("sum transposed, over dim 0", 0),
  transposedSum("sum transposed, over dim 1", 1),
  { name: "sum int32, 37 x 37", ...work("sum", { shape: [37, 37], dtype: "int32" }), target: 0.95, effort: 4 },
  {
    name: "scatter, summing rows",
    ...square("scatter, summing rows"),
    target: 0.9,
    against: { label: "indexPut", ...square("indexPut, summing rows") },
  },
  { name: "tensor()", ...square("tensor"), target: 1 / 1.2, against: plainCopy },
  { name: "data()", ...square("data"), target: 1 / 1.2, against: plainCopy },
  { name: "add, 16 values, with disposal", ...smallAdd, peers: [], within: 0.4 },
];

const firstCall = (name, { operator, inputs, params }) => ({
  name: `first call: ${name}`,
  operator,
  inputs,
  params,
  cold: true,
  against: { label: "later calls" },
});

const cold = [
  { name: "init() to first result", cold: true, peers: [], within: 30_000 },
  firstCall("sum", sum),
  firstCall("exp", square("exp")),
  firstCall("matmul", largeMatmul),
  firstCall("conv2d", conv2d(64, 56)),
  firstCall("linear 4-bit, 1 row", fourBit(1)),
];

const awkwardMatmul = (left, right) => ({
  name: `matmul ${left.join("x")} by ${right.join("x")}`,
  ...matmul(left, right),
});

const shapes = [
  ...[1, 2, 3, 4, 7, 16].map((rows) => awkwardMatmul([rows, 1024], shape)),
  awkwardMatmul(shape, [1024, 1]),
  awkwardMatmul([4, 4], [4, 4]),
  awkwardMatmul([127, 131], [131, 137]),
  awkwardMatmul([509, 251], [251, 521]),
  awkwardMatmul([4096, 4, 4], [4096, 4, 4]),
  awkwardMatmul([256, 17, 19], [256, 19, 13]),
  awkwardMatmul([12, 128, 32], [12, 32, 128]),
  ...[1, 16, 128].map((rows) => ({
    name: `linear float32 1536x384, ${rowCount(rows)}`,
    operator: "linear",
    ...linearOperands(rows, 384, 1536),
    limit: { loop: "multiplyAdd", operations: 2 * rows * 384 * 1536 },
  })),
  ...[2, 5, 16].map((rows) => ({ name: `linear 4-bit, ${rowCount(rows)}`, ...fourBit(rows), needsInt8Dot: false })),
  { name: "conv2d 3 x 3, 256 to 256, 14 x 14", ...conv2d(256, 14) },
  { name: "conv2d 3 x 3, depthwise 96, 56 x 56", ...conv2d(96, 56, { groups: 96 }) },
  // Layers of ResNet-18 and MobileNetV2.
  { name: "conv2d 3 x 3, 512 to 512, 7 x 7", ...conv2d(512, 7) },
  { name: "conv2d 7 x 7, 3 to 64, 224 x 224, stride 2", ...conv2d(3, 224, { outputs: 64, kernel: 7, stride: 2 }) },
  { name: "conv2d 3 x 3, 256 to 512, 14 x 14, stride 2", ...conv2d(256, 14, { outputs: 512, stride: 2 }) },
  { name: "conv2d 1 x 1, 16 to 96, 112 x 112", ...conv2d(16, 112, { outputs: 96, kernel: 1 }) },
  { name: "conv2d 1 x 1, 960 to 160, 7 x 7", ...conv2d(960, 7, { outputs: 160, kernel: 1 }) },
  { name: "conv2d 3 x 3, depthwise 96, 112 x 112, stride 2", ...conv2d(96, 112, { groups: 96, stride: 2 }) },
  { name: "conv2d 3 x 3, depthwise 960, 7 x 7", ...conv2d(960, 7, { groups: 960 }) },
].map((row) => ({ ...row, target: 1 }));

export const PACKED_FORMATS = ["q8s", "q8f", "q4s", "q4f", "q2s", "q2f", "e4m3", "e5m2", "e2m1", "nf4"];
export const GGUF_FORMATS = [
  "q8_0",
  "q4_0",
  "q4_1",
  "q5_0",
  "q5_1",
  "iq4_nl",
  "iq4_xs",
  "q2_k",
  "q3_k",
  "q4_k",
  "q5_k",
  "q6_k",
];

const formats = [1, 32].flatMap((rows) => [
  ...["float32", "float16", "bfloat16"].map((dtype) => ({
    name: `linear ${dtype}, ${rowCount(rows)}`,
    operator: "linear",
    ...linearOperands(rows, 2048, 2048, { dtype }),
    peers: [],
    limit:
      rows === 1
        ? { loop: "read", bytes: 2048 * 2048 * (dtype === "float32" ? 4 : 2) }
        : { loop: "multiplyAdd", operations: 2 * rows * 2048 * 2048 },
  })),
  ...[...PACKED_FORMATS, ...GGUF_FORMATS].map((dtype) => ({
    name: `linear ${dtype}, ${rowCount(rows)}`,
    ...packedLinear(rows, { dtype }),
  })),
]);

const oneThread = { label: "one thread", threads: 1 };
const threads = [
  { name: "matmul, two threads against one", ...largeMatmul, against: oneThread, target: 1.7 },
  { name: "matmul, two threads", ...largeMatmul, target: 1 },
  { name: "conv2d, two threads", ...conv2d(64, 56), target: 1 },
  { name: "linear 4-bit, 1 row, two threads against one", ...fourBit(1), against: oneThread },
  { name: "linear 4-bit, 128 rows, two threads against one", ...fourBit(128), against: oneThread },
  { name: "attention, two threads against one", ...square("attention"), against: oneThread },
  { name: "sum, two threads against one", ...sum, against: oneThread },
  { name: "exp, two threads against one", ...square("exp"), against: oneThread },
  { name: "add, 16 values, two threads against one", ...smallAdd, against: oneThread, target: 0.9 },
].map((row) => ({ ...row, threads: 2 }));

export const targetRows = Object.entries({ headline, overheads, cold, shapes, formats, threads }).flatMap(
  ([group, rows]) =>
    grouped(
      group,
      rows.map((row) => ({ effort: group === "headline" ? 2 : 1, ...row })),
    ),
);
