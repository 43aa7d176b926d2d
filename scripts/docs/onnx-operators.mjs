// docs/onnx-operators.md, from the tables in src/onnx/operators.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { root } from "../lib/run.mjs";

const CONTRIB = "com.microsoft.";

/** Every operator that has a lowering, named with its domain unless that is the default one. */
export function operatorNames() {
  const folder = join(root, "src/onnx/operators");
  const tableOf = (file) =>
    readFileSync(join(folder, file), "utf8").match(/const OPERATORS: OperatorTable =.*?\];\n/s)?.[0] ?? "";
  const tables = readdirSync(folder).map(tableOf).join("");
  // The attributes in a table are in lower case.
  return Array.from(tables.matchAll(/\(\s*"((?:[a-z]+\.)*[A-Z]\w*)",/g), ([, name]) => name).sort();
}

function byLetter(names) {
  const letters = [...new Set(names.map((name) => name[0]))];
  const row = (letter) => `| ${letter} | ${names.filter((name) => name[0] === letter).join(", ")} |`;
  return ["| | Operators |", "|---|---|", ...letters.map(row)].join("\n");
}

export function onnxOperatorsPage() {
  const names = operatorNames();
  const standard = names.filter((name) => !name.includes("."));
  const contrib = names.filter((name) => name.startsWith(CONTRIB)).map((name) => name.slice(CONTRIB.length));
  const others = names.filter((name) => name.includes(".") && !name.startsWith(CONTRIB));
  return `<!-- Made by \`npm run docs\` from scripts/docs/onnx-operators.mjs. -->
# ONNX operators

\`tensorlet/onnx\` runs these ${names.length} operators, in opsets 7 to 29. If a model needs any other operator, attribute
or type, \`InferenceSession.create\` refuses it, with one message that lists all that is missing.

## The default domain

${byLetter(standard)}

\`SimplifiedLayerNormalization\` is onnxruntime's name for \`RMSNormalization\`.

## com.microsoft

onnxruntime's optimizer and quantizer write these.

${byLetter(contrib)}

## Other domains

${others.join(", ")}

## What is missing

- Strings and complex numbers as element types, and the operators on text: RegexFullMatch, StringConcat,
  StringNormalizer, StringSplit and TfIdfVectorizer.
- ImageDecoder. Decode images with the browser, and feed the pixels.
- The domains \`ai.onnx.ml\` and \`ai.onnx.preview.training\`.

## Limits and differences

| Operator | Note |
|---|---|
| Any on float16 or bfloat16 | It computes in float32. Values are rounded only by a Cast and at the model's outputs. |
| Attention of \`com.microsoft\`, MultiHeadAttention | No \`do_rotary\`, shared buffers, \`cache_indirection\` or masks of four dims. |
| AveragePool | As in onnxruntime, \`count_include_pad\` does not count the part of a window that \`ceil_mode\` lets hang over. |
| BatchNormalization | The outputs for training need \`training_mode\`, of opset 14 or later. |
| CausalConvWithState of \`com.microsoft\` | One spatial dim, with the channels first, and no \`state_window\`. |
| DeformConv | Two or three spatial dims. |
| DequantizePacked | Only the GGUF formats in [Quantization](quantization.md). The values stay packed. |
| Einsum | At most 64 operands. |
| GridSample | One to three spatial dims, or for \`cubic\` one or two. |
| GroupQueryAttention | No quantized or \`sliding_window_cache\`, \`query_seqlens\`, or norms of queries and keys. |
| LSTM, GRU, RNN, LinearAttention | No float64. As in onnxruntime, a sequence of length 0 ends in a state of zeros. |
| Random operators, and Dropout when training | A \`seed\` gives the same series in every session, but not the series of onnxruntime or NumPy. |
| Resize | Integers are rounded to the nearest. |
`;
}
