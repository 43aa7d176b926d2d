// Writes a Llama-like Hugging Face folder as a GGUF file, by llama.cpp's conventions.
// scripts/oracle/llama_cpp_answers.py checks that llama.cpp reads these files as PyTorch reads the folders.
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { loadWeights, scope, tensor } from "../../pkg/index.js";
import { gguf, typed } from "./weight-files.mjs";

const NAMES = {
  embed_tokens: "token_embd",
  norm: "output_norm",
  lm_head: "output",
  input_layernorm: "attn_norm",
  q_proj: "attn_q",
  k_proj: "attn_k",
  v_proj: "attn_v",
  o_proj: "attn_output",
  q_norm: "attn_q_norm",
  k_norm: "attn_k_norm",
  post_attention_layernorm: "ffn_norm",
  pre_feedforward_layernorm: "ffn_norm",
  post_feedforward_layernorm: "post_ffw_norm",
  gate_proj: "ffn_gate",
  up_proj: "ffn_up",
  down_proj: "ffn_down",
};
const GEMMA_NAMES = { ...NAMES, post_attention_layernorm: "post_attention_norm" };
const TENSOR_TYPES = { float32: 0, float16: 1, q4_0: 2, q8_0: 8 };

function vocabulary({ model, added_tokens: added }, size) {
  const tokens = Array.from({ length: size }, (_, id) => `[PAD${id}]`);
  const [NORMAL, CONTROL, UNUSED] = [1, 3, 5];
  const types = tokens.map(() => UNUSED);
  for (const [token, id] of Object.entries(model.vocab)) [tokens[id], types[id]] = [token, NORMAL];
  for (const { content, id } of added) [tokens[id], types[id]] = [content, CONTROL];
  return { tokens, token_type: types, merges: model.merges.map((merge) => [merge].flat().join(" ")) };
}

/** What Llama 3 divides each pair's frequency by. */
function ropeDivisors(rope, headSize) {
  return Array.from({ length: headSize / 2 }, (_, pair) => {
    const wavelength = 2 * Math.PI * rope.rope_theta ** ((2 * pair) / headSize);
    const turns = rope.original_max_position_embeddings / wavelength;
    if (turns > rope.high_freq_factor) return 1;
    if (turns < rope.low_freq_factor) return rope.factor;
    const smooth = (turns - rope.low_freq_factor) / (rope.high_freq_factor - rope.low_freq_factor);
    return 1 / ((1 - smooth) / rope.factor + smooth);
  });
}

/**
 * `family` names the pre-tokenizer, `dtype` is that of the matrices, and `changes` adds or replaces metadata, with a
 * float as `{ float }`.
 */
export async function convertToGguf(folder, family, { dtype = "float16", changes = {} } = {}) {
  const text = (name) => readFileSync(join(folder, name), "utf8");
  const [config, tokenizer] = ["config.json", "tokenizer.json"].map((name) => JSON.parse(text(name)));
  const isGemma = config.model_type === "gemma3_text";
  const [kind, heads] = [isGemma ? "gemma3" : config.model_type, config.num_attention_heads];
  const headSize = config.head_dim ?? config.hidden_size / heads;
  const rope = config.rope_parameters?.full_attention ?? config.rope_parameters ?? config;
  const under = (prefix, values) => Object.entries(values).map(([key, value]) => [`${prefix}.${key}`, value]);
  const metadata = new Map([
    ["general.architecture", kind],
    ...under(kind, {
      context_length: config.max_position_embeddings,
      embedding_length: config.hidden_size,
      block_count: config.num_hidden_layers,
      feed_forward_length: config.intermediate_size,
      "attention.head_count": heads,
      "attention.head_count_kv": config.num_key_value_heads,
      "attention.key_length": headSize,
      "attention.value_length": headSize,
      "attention.layer_norm_rms_epsilon": Float32Array.of(config.rms_norm_eps),
      "rope.freq_base": Float32Array.of(rope.rope_theta),
      ...(isGemma && { "attention.sliding_window": config.sliding_window }),
    }),
    ...under("tokenizer.ggml", {
      model: "gpt2",
      pre: family,
      ...vocabulary(tokenizer, config.vocab_size),
      bos_token_id: config.bos_token_id,
      eos_token_id: config.eos_token_id,
    }),
    [
      "tokenizer.chat_template",
      existsSync(join(folder, "chat_template.jinja"))
        ? text("chat_template.jinja")
        : JSON.parse(text("tokenizer_config.json")).chat_template,
    ],
    ...Object.entries(changes).map(([key, value]) => [
      key,
      value.float === undefined ? value : Float32Array.of(value.float),
    ]),
  ]);

  const [tensors, parts] = [[], []];
  let offset = 0;
  function add(name, values) {
    const stored = values.ndim === 2 ? dtype : "float32";
    const bytes = stored.startsWith("q") ? values.quantize(stored).toPacked().bytes : values.to(stored).bytes();
    tensors.push([name, values.shape.toReversed(), TENSOR_TYPES[stored], offset]);
    parts.push(bytes, Buffer.alloc(-bytes.length & 31));
    offset += bytes.length + (-bytes.length & 31);
  }
  const weights = await loadWeights(join(folder, "model.safetensors"));
  for (const [name, weight] of weights.tensors) {
    const [, layer, role, part] = name.match(/^(?:model\.layers\.(\d+)\.)?.*?(\w+)\.(weight|bias)$/);
    // GGUF's Llama rotates neighbouring values, where transformers pairs the two halves of a head.
    const isPaired = kind === "llama" && /^[qk]_proj/.test(role);
    const paired = () => weight.reshape([-1, 2, headSize / 2, weight.shape[1] ?? 1]).transpose(1, 2);
    // GGUF's Gemma has the weights of its norms as they are applied.
    const whole = () => (isGemma && role.endsWith("norm") ? weight.to("float32").add(1) : weight);
    const renamed = `${layer ? `blk.${layer}.` : ""}${(isGemma ? GEMMA_NAMES : NAMES)[role]}.${part}`;
    scope(() => add(renamed, isPaired ? paired().reshape(weight.shape) : whole()));
  }
  weights.dispose();
  if (rope.rope_type === "llama3") scope(() => add("rope_freqs.weight", tensor(ropeDivisors(rope, headSize))));
  return gguf({
    keys: [...metadata].map(([key, value]) => [key, ...typed(value)]),
    tensors,
    data: Buffer.concat(parts),
  });
}
