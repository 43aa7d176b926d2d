import assert from "node:assert/strict";
import { test } from "node:test";
import { loadEmbedder, loadLanguageModel } from "../pkg/models/index.js";
import { convertToGguf } from "./support/convert-to-gguf.mjs";
import { memory } from "./support/library.mjs";
import { assertClose, changedModel, failure, floats, readJson, take, textOf, tinyModel } from "./support/models.mjs";

const { texts, chat, decoders } = readJson(tinyModel("expected.json"));

async function load(t, model, options) {
  const lm = await loadLanguageModel(model, options);
  t.after(() => lm.dispose());
  return lm;
}

/** One token, a few, one more, and then several chunks, with the cache growing. */
function checkLogits(lm, { ids, logits }, tolerance) {
  let done = 0;
  for (const [length, expected] of Object.entries(logits)) {
    assertClose(take(lm.forward(ids.slice(done, Number(length)))), floats(expected), tolerance);
    done = Number(length);
  }
}

for (const [name, expected] of Object.entries(decoders)) {
  const asGguf = (dtype, changes) => convertToGguf(tinyModel(name), expected.family, { dtype, changes });
  for (const [form, source] of Object.entries({ folder: () => tinyModel(name), GGUF: () => asGguf("float32") })) {
    test(`${name} from a ${form}: tokens, logits and greedy text are those of transformers`, async (t) => {
      let lm = await load(t, await source());
      assert.deepEqual(
        texts.map((text) => lm.encode(text)),
        expected.tokens,
      );
      if (form === "GGUF" && expected.family === "llama-bpe") {
        // llama.cpp starts a chat with the token that this template leaves out, unless the file says no.
        assert.deepEqual(lm.encode(chat), [expected.tokens[0][0], ...expected.chat]);
        lm = await load(t, await asGguf("float32", { "tokenizer.ggml.add_bos_token": false }));
      }
      assert.deepEqual(lm.encode(chat), expected.chat);
      for (const text of texts) assert.equal(lm.decode(lm.encode(text)).replace("<|endoftext|>", ""), text);
      checkLogits(lm, expected, 1e-4);
      for (const [reply, options] of [[expected.greedy], [expected.penalized, { repetitionPenalty: 1.5 }]]) {
        // A character that the limit cuts short is left out.
        const whole = reply.text.replace(/\ufffd$/, "");
        assert.equal(await textOf(lm.generate(chat, { maxTokens: 24, ...options })), whole);
      }
    });
  }

  test(`${name}: quantizing while loading gives what a packed GGUF file does, near the float logits`, async (t) => {
    const models = [await load(t, tinyModel(name), { quantize: "q8_0" }), await load(t, await asGguf("q8_0"))];
    models.push(await load(t, await asGguf("float32"), { quantize: "q8_0" }));
    const [folder, packed, converted] = models.map((lm) => take(lm.forward(expected.ids.slice(0, 7))));
    assert.deepEqual(converted, packed);
    assertClose(folder, packed, 0.02);
    assertClose(folder, floats(expected.logits[7]), 0.1);
  });
}

test("every writable dtype loads, in less memory than floats", async (t) => {
  const bytesOf = async (quantize) => {
    const before = memory().bytes;
    const lm = await load(t, tinyModel("llama3"), { quantize });
    const bytes = memory().bytes - before;
    assert.ok(take(lm.forward([1, 2, 3])).every(Number.isFinite));
    return bytes;
  };
  const unquantized = await bytesOf();
  for (const dtype of "q8f q8s q4f q4s e4m3 e5m2 e2m1 nf4 iq4_nl q8_0 q4_0 q4_1 q5_0 q5_1".split(" ")) {
    assert.ok((await bytesOf(dtype)) < 0.7 * unquantized, dtype);
  }
});

test("quantizing to 2 bits is refused, for embedders too", async () => {
  for (const quantize of ["q2f", "q2s"]) {
    await assert.rejects(loadLanguageModel(tinyModel("llama"), { quantize }), failure("value", /2 bits/));
    await assert.rejects(loadEmbedder(tinyModel("bert"), { quantize }), failure("value", /2 bits/));
  }
});

test("the settings of transformers 4 mean the same", async (t) => {
  const { rope_theta, ...rope_scaling } = readJson(tinyModel("llama3/config.json")).rope_parameters;
  const changes = {
    "config.json": { rope_parameters: null, rope_theta, rope_scaling, head_dim: null },
    "chat_template.jinja": null,
    "generation_config.json": null,
    "tokenizer_config.json": {
      eos_token: { content: "<|im_end|>" },
      chat_template: [{ name: "default", template: "{{ messages[1].content }}{{ eos_token }}" }],
    },
  };
  const lm = await load(t, changedModel(t, "llama3", changes));
  checkLogits(lm, decoders.llama3, 1e-4);
  assert.equal(lm.decode(lm.encode(chat)), "The river?<|im_end|>");
});

test("a full context is an error that changes nothing", async (t) => {
  const { ids, logits } = decoders.llama;
  const lm = await load(t, tinyModel("llama"), { context: 8 });
  assert.equal(lm.context, 8);
  take(lm.forward(ids.slice(0, 7)));
  assert.throws(() => lm.forward([1, 2]), failure("context", /9 tokens.*of 8/));
  assert.throws(() => lm.forward([320]), failure("index"));
  assertClose(take(lm.forward([ids[7]])), floats(logits[8]));
  await assert.rejects(textOf(lm.generate(chat)), failure("context"));
  const reply = lm.generate("a");
  await assert.rejects(textOf(reply), { ...failure("context"), op: "generate" });
  assert.deepEqual([reply.tokens, reply.finishReason], [8, undefined]);
  lm.reset();
  assertClose(take(lm.forward([ids[0]])), floats(logits[1]));
  assert.equal((await load(t, tinyModel("llama"))).context, 512);
  await assert.rejects(loadLanguageModel(tinyModel("llama"), { context: 513 }), failure("value", /at most 512/));
});

test("what is not implemented is an error that names it, and frees everything", async (t) => {
  const before = memory().bytes;
  for (const [changes, message] of [
    [{ model_type: "gemma2" }, /model_type to "gemma2"/],
    [{ hidden_act: "mish" }, /hidden_act to "mish"/],
    [{ rope_scaling: { type: "longrope", factor: 4 } }, /rope_scaling in config\.json sets type to "longrope"/],
    [{ partial_rotary_factor: 0.5 }, /partial_rotary_factor/],
    [{ layer_types: ["full_attention", "chunked_attention"] }, /layer_types/],
    [{ layer_types: ["full_attention", "sliding_attention"] }, /layer_types/],
    [{ layer_types: ["full_attention"] }, /layer_types/],
    [{ rope_parameters: { full_attention: { rope_theta: 5 } } }, /sets full_attention/],
    [{ is_causal: false }, /is_causal to false/],
    [{ per_layer_config: { 1: { head_dim: 8 } } }, /per_layer_config/],
    [{ attn_logit_softcapping: 50.5 }, /attn_logit_softcapping to 50\.5/],
    [{ attention_bias: true }, /lack model\.layers\.0\.self_attn\.q_proj\.bias/],
    [{ deep: JSON.parse("[".repeat(99) + "]".repeat(99)) }, /nested too deeply/],
    [{ quantization_config: { quant_method: "gptq" } }, /quantization_config/],
    [{ num_key_value_heads: 3 }, /3 key\/value heads/],
    [{ hidden_size: "32" }, /hidden_size as "32"/],
    [{ num_hidden_layers: 2 ** 24, layer_types: null }, /lack model\.layers\.2\./],
    [{ head_dim: 2 ** 24, num_attention_heads: 2 ** 24 }, /q_proj/],
    [{ tie_word_embeddings: false }, /lack lm_head\.weight/],
    [{ model_type: "llama" }, /hold model\.layers\.0\.self_attn\.[qk]_norm/],
  ]) {
    const folder = changedModel(t, "qwen3", { "config.json": changes });
    await assert.rejects(loadLanguageModel(folder), failure("format", message));
  }
  for (const [key, value] of Object.entries({
    "general.architecture": "mamba",
    "tokenizer.ggml.model": "rwkv",
    "tokenizer.ggml.pre": "chameleon",
    "llama.rope.scaling.type": "longrope",
    "llama.rope.dimension_count": 4,
    "llama.expert_count": 8,
  })) {
    const file = await convertToGguf(tinyModel("llama"), "smollm", { changes: { [key]: value } });
    await assert.rejects(loadLanguageModel(file), failure("format", new RegExp(`${key} to "?${value}`)));
  }
  assert.equal(memory().bytes, before);
});

test("models that are loaded, used and disposed 20 times leave the heap as it was", async () => {
  const file = await convertToGguf(tinyModel("qwen2"), "qwen2", { dtype: "q4_0" });
  async function cycle() {
    const [lm, embedder] = [
      await loadLanguageModel(file),
      await loadEmbedder(tinyModel("bert"), { quantize: "q8s", long: "truncate" }),
    ];
    await textOf(lm.generate(chat, { maxTokens: 4 }));
    take(await embedder.embed(texts));
    for (const model of [lm, embedder, lm]) model.dispose();
    assert.throws(() => lm.forward([1]), failure("disposed"));
    return memory();
  }
  const first = await cycle();
  for (let round = 0; round < 20; round++) assert.deepEqual(await cycle(), first);
});
