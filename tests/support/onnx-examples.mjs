// A sound use of each ONNX operator that takes more than float matrices: `[inputs, attributes, opset]`.
import { elementCode, float, graph, node } from "./onnx.mjs";

/** An operand, whose `values` repeat to fill it. */
export const operand = (type, dims, values = [1, 2, 0, 3]) => ({ type, dims, values });

const f = (...dims) => operand("float32", dims);
const bytes = (...dims) => operand("uint8", dims);
const list = (...values) => operand("int64", [values.length], values);
const int = (value) => operand("int64", [], [value]);
const real = (value) => operand("float32", [], [value]);
const indices = (...dims) => operand("int64", dims, [0, 1]);
const ids = (...dims) => operand("int32", dims, [0, 1]);
const bools = (...dims) => operand("bool", dims, [1, 0]);
const scaling = [real(0.5), bytes()];
const coded = (...dims) => [bytes(...dims), ...scaling];
const image = f(1, 2, 4, 4);
const pool = [[image], { kernel_shape: [2, 2] }];
const tables = (make) => [make(2, 4), make(3, 4), make(2, 4), make(4), make(4)];
const tokens = f(1, 2, 4);
const heads = f(1, 2, 2, 4);
const lengths = operand("int32", [1], [2]);
/** The input, weights, bias, lengths and first state of a recurrent layer of two units. */
const recurrent = (gates) => [f(2, 1, 3), f(1, 2 * gates, 3), f(1, 2 * gates, 2), f(1, 4 * gates), lengths, f(1, 1, 2)];
const negation = graph({ inputs: ["item"], outputs: ["negated"], nodes: [node("Neg", ["item"], ["negated"])] });

/** Their first input is a sequence, which the sweep makes of the first operand. */
export const ON_SEQUENCES =
  "ConcatFromSequence SequenceAt SequenceErase SequenceInsert SequenceLength SequenceMap".split(" ");

export const MATRIX = f(2, 2);

const GROUPED = {
  AffineGrid: [[f(1, 2, 3), list(1, 1, 2, 3)]],
  "And Or Xor": [[bools(2), bools(2)]],
  Attention: [[heads, heads, heads, MATRIX]],
  "AveragePool LpPool MaxPool": pool,
  BatchNormalization: [[image, f(2), f(2), f(2), f(2)]],
  "BitCast Cast": [[MATRIX], { to: elementCode("int32") }],
  BitShift: [[bytes(2), bytes(2)], { direction: "LEFT" }],
  "BitwiseAnd BitwiseOr BitwiseXor MatMulInteger": [[bytes(2, 2), bytes(2, 2)]],
  BitwiseNot: [[bytes(2)]],
  "BlackmanWindow HammingWindow HannWindow": [[int(4)]],
  "CausalConvWithState com.microsoft.CausalConvWithState": [[tokens, f(2, 1, 3), f(2), f(1, 2, 2)]],
  "CenterCropPad Expand Reshape Tile": [[f(1, 2), list(2, 1)]],
  Clip: [[MATRIX, real(0), real(1)]],
  Col2Im: [[f(1, 4, 4), list(3, 3), list(2, 2)]],
  Compress: [[MATRIX, bools(2)], { axis: 1 }],
  Concat: [[MATRIX, MATRIX], { axis: 0 }],
  ConcatFromSequence: [[MATRIX], { axis: 0 }],
  Constant: [[], { value_int: 1 }],
  ConstantOfShape: [[list(2, 3)]],
  "Conv ConvTranspose com.microsoft.FusedConv": [[image, f(2, 2, 2, 2), f(2)]],
  ConvInteger: [[bytes(1, 2, 3, 3), bytes(2, 2, 2, 2), bytes(), bytes()]],
  "CumProd CumSum Gather Trilu": [[MATRIX, int(1)]],
  DFT: [[f(1, 4, 2), int(4), int(1)]],
  DeformConv: [[image, f(2, 2, 2, 2), f(1, 8, 3, 3), f(2), f(1, 4, 3, 3)]],
  "DepthToSpace SpaceToDepth": [[f(1, 4, 2, 2)], { blocksize: 2 }],
  "DequantizeLinear com.microsoft.DequantizeLinear": [coded(2, 2)],
  DequantizePacked: [[bytes(18)], { format: "gguf:q4_0", shape: [32] }],
  Dropout: [[MATRIX, real(0.5), bools()]],
  Einsum: [[f(2, 2, 3), f(3, 2)], { equation: "...j,jk" }],
  GRU: [recurrent(3)],
  "GatherElements GatherND": [[MATRIX, indices(2, 2)]],
  "Gemm com.microsoft.FusedGemm": [[MATRIX, MATRIX, f(2)]],
  "GlobalAveragePool GlobalLpPool GlobalMaxPool MeanVarianceNormalization": [[image]],
  GridSample: [[image, f(1, 2, 2, 2)]],
  GroupNormalization: [[image, f(2), f(2)], { num_groups: 2 }],
  GroupedMatMul: [[MATRIX, f(2, 2, 3), indices(2, 2), f(2, 3)]],
  "InstanceNormalization LayerNormalization": [[f(1, 2, 2), f(2), f(2)]],
  LRN: [[image], { size: 3 }],
  LSTM: [[...recurrent(4), f(1, 1, 2), f(1, 6)]],
  "LinearAttention com.microsoft.LinearAttention": [
    [tokens, tokens, tokens, f(1, 2, 2, 2), tokens, f(1, 2, 2)],
    { q_num_heads: 2, kv_num_heads: 2 },
  ],
  MaxRoiPool: [[image, operand("float32", [1, 5], [0, 0, 0, 2, 3])], { pooled_shape: [2, 2] }],
  MaxUnpool: [[f(1, 1, 2), indices(1, 1, 2), list(1, 1, 4)], { kernel_shape: [2] }],
  MelWeightMatrix: [[int(2), int(16), int(800), real(0), real(400)]],
  "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss": [[MATRIX, indices(2), f(2)], { ignore_index: 0 }],
  NonMaxSuppression: [[f(1, 3, 4), f(1, 2, 3), list(2), real(0.5), real(0)]],
  Not: [[bools(2)]],
  OneHot: [[indices(2), int(3), f(2)]],
  Pack: [[bytes(2, 3)], { bits: 3 }],
  Pad: [[MATRIX, list(1, 0, -1, 3), real(1), list(0, 1)]],
  "QLinearConv com.microsoft.QLinearConv": [[...coded(1, 2, 3, 3), ...coded(2, 2, 2, 2), ...scaling, ids(2)]],
  "QLinearMatMul com.microsoft.QLinearAdd com.microsoft.QLinearMul": [[...coded(2, 2), ...coded(2, 2), ...scaling]],
  "QuantizeLinear com.microsoft.QuantizeLinear": [[MATRIX, ...scaling]],
  RNN: [recurrent(1)],
  "RandomNormal RandomUniform": [[], { shape: [2], seed: float(1) }],
  Range: [[int(0), int(4), int(1)]],
  "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin": [[MATRIX, list(1)]],
  "ReduceProd ReduceSum ReduceSumSquare SplitToSequence": [[f(1, 1), list(1, 0)]],
  Resize: [
    [image, f(8), null, list(1, 2, 3, 9)],
    { mode: "cubic", coordinate_transformation_mode: "tf_crop_and_resize" },
  ],
  ReverseSequence: [[MATRIX, list(2, 1)]],
  RoiAlign: [[image, f(2, 4), list(0, 0)]],
  RotaryEmbedding: [[heads, MATRIX, MATRIX, indices(1, 2)]],
  STFT: [[f(1, 8, 1), int(2), f(4), int(4)]],
  Scan: [[MATRIX], { body: negation, num_scan_inputs: 1 }],
  "Scatter ScatterElements": [[MATRIX, indices(2, 2), MATRIX]],
  ScatterND: [[MATRIX, indices(2, 1), MATRIX], { reduction: "mean" }],
  "SequenceAt SequenceErase": [[MATRIX, int(1)]],
  SequenceEmpty: [[]],
  SequenceInsert: [[MATRIX, MATRIX, int(1)]],
  SequenceMap: [[MATRIX], { body: negation }],
  Slice: [[MATRIX, list(0), list(1), list(1), list(1)]],
  "Squeeze TopK Unsqueeze Split": [[f(1, 1), list(1)]],
  TensorScatter: [[f(1, 4, 2), f(1, 2, 2), list(1)]],
  Unique: [[MATRIX], { axis: 1, sorted: 0 }],
  Unpack: [[bytes(2, 2), int(5)], { bits: 3 }],
  Upsample: [[MATRIX, operand("float32", [2], [1.5])], { mode: "linear" }, 9],
  Where: [[bools(2), MATRIX, MATRIX]],
  If: [[bools()], Object.fromEntries(["then_branch", "else_branch"].map((name) => [name, graph({ outputs: ["x0"] })]))],
  Loop: [
    [int(2), bools(), MATRIX],
    { body: graph({ inputs: ["i", "c", "s"], outputs: ["no", "s"], nodes: [node("Less", ["i", "i"], ["no"])] }) },
  ],
  "ai.onnx.preview.FlexAttention": [[heads, heads, heads]],
  "com.microsoft.Attention": [[tokens, f(4, 12), f(12), lengths], { num_heads: 2 }],
  "com.microsoft.DynamicQuantizeLSTM": [
    [f(2, 1, 3), bytes(1, 3, 8), bytes(1, 2, 8), f(1, 16), null, null, null, null, f(1), bytes(1), f(1), bytes(1)],
  ],
  "com.microsoft.DynamicQuantizeMatMul": [[MATRIX, ...coded(2, 2), f(2)]],
  "com.microsoft.EmbedLayerNormalization": [[ids(1, 3), ids(1, 3), ...tables(f), ids(1, 3), ids(1, 3)]],
  "com.microsoft.GatherBlockQuantized": [[bytes(2, 16), indices(2), f(2, 2)], { block_size: 16 }],
  "com.microsoft.GroupQueryAttention": [
    [f(1, 2, 16), f(1, 2, 8), f(1, 2, 8), null, null, operand("int32", [1], [1]), lengths],
    { num_heads: 2, kv_num_heads: 1 },
  ],
  "com.microsoft.MatMulBnb4": [[f(2, 16), bytes(16), f(2)], { K: 16, N: 2, block_size: 16, quant_type: 1 }],
  "com.microsoft.MatMulIntegerToFloat": [[bytes(2, 2), bytes(2, 2), real(1), f(2), bytes(), bytes(2), f(2)]],
  "com.microsoft.MatMulNBits": [[f(2, 16), bytes(2, 1, 8), f(2), bytes(2)], { K: 16, N: 2, block_size: 16 }],
  "com.microsoft.MultiHeadAttention": [[tokens, tokens, tokens, f(12), ids(1, 2)], { num_heads: 2 }],
  "com.microsoft.QAttention": [[bytes(1, 2, 2), bytes(2, 6), f(6), real(1), real(1)], { num_heads: 1 }],
  "com.microsoft.QEmbedLayerNormalization": [[ids(1, 3), ids(1, 3), ...tables(bytes), null, ...tables(() => real(1))]],
  "com.microsoft.QGemm": [[...coded(2, 2), ...coded(2, 2), ids(2), ...scaling]],
  "com.microsoft.QLinearAveragePool": [[...coded(1, 2, 2, 2), ...scaling], { ...pool[1], channels_last: 1 }],
  "com.microsoft.QLinearConcat": [[...scaling, ...coded(2), ...coded(2)], { axis: 0 }],
  "com.microsoft.QLinearGlobalAveragePool com.microsoft.QLinearLeakyRelu": [[...coded(1, 2, 2), ...scaling]],
  "com.microsoft.QLinearReduceMean com.microsoft.QLinearSigmoid": [[...coded(2), ...scaling]],
  "com.microsoft.QLinearSoftmax": [[...coded(2), ...scaling], { opset: 13 }],
  "com.microsoft.QLinearWhere": [[bools(2), ...coded(2), ...coded(2), ...scaling]],
  "com.microsoft.RotaryEmbedding": [[heads, indices(1, 2), MATRIX, MATRIX]],
  "com.microsoft.SkipLayerNormalization com.microsoft.SkipSimplifiedLayerNormalization": [[MATRIX, MATRIX, f(2), f(2)]],
};

export const EXAMPLES = new Map(
  Object.entries(GROUPED).flatMap(([names, example]) => names.split(" ").map((name) => [name, example])),
);
