// The zoo's cases: `{ name, model, file, feeds, reference? }`. `file` is a path in the zoo, `reference` is the float32
// case that a quantized or half one was made from, and feeds.mjs reads the feeds.

const noise = (...dims) => ["float32", dims, "noise"];
const ids = (values) => ["int64", [1, values.length], values];

function text(length, { types = true } = {}) {
  const filled = (fill) => ["int64", [1, length], fill];
  return { input_ids: filled("ids"), attention_mask: filled(1), ...(types && { token_type_ids: filled(0) }) };
}

/** Noise for each layer's keys and values. `sides` maps what follows the layer's number to a shape. */
function caches(layers, sides) {
  const entries = Array.from({ length: layers }, (_, layer) =>
    Object.entries(sides).flatMap(([side, dims]) =>
      ["key", "value"].map((part) => [`past_key_values.${layer}${side}.${part}`, noise(...dims)]),
    ),
  );
  return Object.fromEntries(entries.flat());
}

function smol(count, past, { positions = true } = {}) {
  return {
    input_ids: ["int64", [1, count], "ids"],
    attention_mask: ["int64", [1, past + count], 1],
    ...(positions && { position_ids: ids(Array.from({ length: count }, (_, i) => past + i)) }),
    ...caches(30, { "": [1, 3, past, 64] }),
  };
}

const WHISPER_STEP = {
  input_ids: ["int64", [1, 1], "ids"],
  use_cache_branch: ["bool", [1], 1],
  encoder_hidden_states: noise(1, 1500, 384),
  ...caches(4, { ".decoder": [1, 6, 20, 64], ".encoder": [1, 6, 1500, 64] }),
};
const PHONEMES = [1, ...Array.from({ length: 24 }, (_, i) => [14 + ((i * 7) % 24), 0]).flat(), 2];
const PIPER = {
  input: ids(PHONEMES),
  input_lengths: ["int64", [1], PHONEMES.length],
  // Without noise, so that it repeats.
  scales: ["float32", [3], [0, 1, 0]],
};
const KOKORO = {
  input_ids: ids([0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 4, 0]),
  style: ["float32", [1, 256], 0.02],
  speed: ["float32", [1], 1],
};
const SILERO = { input: noise(1, 576), state: ["float32", [2, 1, 128], 0], sr: ["int64", [], 16000] };
const IMAGE = noise(1, 3, 224, 224);

/** A case for a file, and one for each of its variants. */
function forms(model, label, stem, feeds, ...variants) {
  const source = { name: `${model} ${label}`, model, file: `${model}/${stem}.onnx`, feeds };
  const formOf = (variant) => ({
    ...source,
    name: `${source.name} ${variant}`,
    file: `${model}/${stem}_${variant}.onnx`,
    reference: source,
  });
  return [source, ...variants.map(formOf)];
}

/** Its outputs are a real cache for SmolLM2's steps. One of noise serves for timing, but makes their logits chaotic. */
export const [SMOL_PROMPT] = forms("smol", "200 tokens", "onnx/model", smol(200, 0));

export const CASES = [
  forms("minilm", "16 tokens", "onnx/model", text(16), "quantized"),
  forms("minilm", "128 tokens", "onnx/model", text(128), "quantized"),
  forms("sst2", "32 tokens", "onnx/model", text(32, { types: false }), "quantized", "q4", "fp16", "q4f16"),
  forms("whisper", "encoder", "onnx/encoder_model", { input_features: noise(1, 80, 3000) }, "quantized"),
  forms("whisper", "step", "onnx/decoder_model_merged", WHISPER_STEP, "quantized"),
  forms("smol", "step", "onnx/model", smol(1, 200), "quantized", "q4"),
  forms("smol", "16 tokens", "onnx/model", smol(16, 0), "quantized", "q4"),
  forms("smol-fused", "step", "onnx/model", smol(1, 200, { positions: false })),
  forms("smol-fused", "64 tokens", "onnx/model", smol(64, 0, { positions: false })),
  forms("vit", "224", "onnx/model", { pixel_values: IMAGE }, "quantized"),
  forms("resnet50", "224", "onnx/model", { pixel_values: IMAGE }, "quantized"),
  forms("mobilenet", "224", "model", { image: IMAGE }, "qdq"),
  forms("ocr", "detect", "PP-OCRv6_det_small", { x: noise(1, 3, 480, 640) }),
  forms("ocr", "read", "PP-OCRv6_rec_small", { x: noise(1, 3, 48, 320) }),
  forms("silero", "frame", "silero_vad", SILERO),
  forms("piper", "sentence", "en/en_US/ljspeech/medium/en_US-ljspeech-medium", PIPER),
  forms("kokoro", "phrase", "onnx/model", KOKORO, "quantized"),
].flat();
