"""Makes tiny random models with transformers, and records what it and sentence-transformers answer.

python scripts/oracle/tiny_models.py      (from the root of the checkout; then run llama_cpp_answers.py)
"""

import base64
import json
import shutil
from pathlib import Path

import torch
import transformers as hf
from sentence_transformers import SentenceTransformer
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

FOLDER = Path("tests/fixtures/tiny")
CORPUS = [
    "The river runs past the old mill, and the miller's cat sleeps in the sun.",
    "It's 1234 steps to the top; we'll count them in 2025, then rest.",
    "Un café près de la rivière. 川のそばの猫 🐈",
] * 4
TEXTS = ["The cat's mill", "", "  WE'LL count 12345 steps ²½\n\n then\trest ", "café 川の猫 🐈!", "the river " * 40]
CHAT = [{"role": "system", "content": "Count."}, {"role": "user", "content": "The river?"}]
TEMPLATE = (
    "{% for m in messages %}{% if m.role == 'narrator' %}{{ raise_exception('no narrators') }}{% endif %}"
    "<|im_start|>{{ m.role }}\n{{ m.content }}{{ eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
SIZES = dict(vocab_size=320, hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=4)
LLAMA3_ROPE = dict(
    rope_type="llama3",
    rope_theta=5000.0,
    factor=8.0,
    low_freq_factor=1.0,
    high_freq_factor=4.0,
    original_max_position_embeddings=96,
)
# Name: class of the settings, pre-tokenizer, stored dtype, settings.
DECODERS = {
    "llama": (hf.LlamaConfig, "smollm", torch.bfloat16, dict(tie_word_embeddings=True)),
    "llama3": (hf.LlamaConfig, "llama-bpe", torch.bfloat16, dict(rope_parameters=LLAMA3_ROPE)),
    "qwen2": (hf.Qwen2Config, "qwen2", torch.float16, dict(num_key_value_heads=1)),
    "qwen3": (hf.Qwen3Config, "qwen2", torch.bfloat16, dict(head_dim=16, tie_word_embeddings=True)),
}
ENCODERS = {
    "bert": hf.BertConfig(**SIZES, max_position_embeddings=200),
    "roberta": hf.RobertaConfig(**SIZES, max_position_embeddings=66, pad_token_id=1, hidden_act="gelu_new"),
    "distilbert": hf.DistilBertConfig(
        vocab_size=320, dim=32, hidden_dim=64, n_layers=1, n_heads=2, max_position_embeddings=40, activation="relu"
    ),
}
POOLINGS = ["cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken"]


def floats(values):
    return base64.b64encode(torch.as_tensor(values).float().numpy().tobytes()).decode()


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n")


def save(model, dtype, folder):
    """Fresh models have zero biases and flat attention, which would hide mistakes. Gives the model as it is stored."""
    for name, weight in model.named_parameters():
        weight.normal_(1 if "norm.weight" in name.lower() else 0, 0.25)
        weight.copy_(weight.to(dtype))
    model.to(dtype).save_pretrained(folder)
    return type(model).from_pretrained(folder, dtype=torch.float32).eval()


def byte_tokenizer(family):
    tokenizer = Tokenizer(models.BPE(ignore_merges=family == "llama-bpe"))
    digits = {"llama-bpe": r"\p{N}{1,3}", "qwen2": r"\p{N}"}.get(family)
    first = pre_tokenizers.Split(Regex(WORDS % digits), "isolated") if digits else pre_tokenizers.Digits(True)
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not digits)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([first, to_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(vocab_size=316, special_tokens=SPECIAL, initial_alphabet=to_bytes.alphabet())
    tokenizer.train_from_iterator(CORPUS, trainer)
    if family == "llama-bpe":
        tokenizer.post_processor = processors.TemplateProcessing(f"{SPECIAL[0]} $A", special_tokens=[(SPECIAL[0], 0)])
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token=SPECIAL[0], eos_token=SPECIAL[2], chat_template=TEMPLATE
    )


def decoder(name, config, family, dtype, settings):
    settings = dict(num_key_value_heads=2, max_position_embeddings=512, bos_token_id=0, eos_token_id=2) | settings
    model = save(hf.AutoModelForCausalLM.from_config(config(**SIZES, **settings)), dtype, FOLDER / name)
    tokenizer = byte_tokenizer(family)
    tokenizer.save_pretrained(FOLDER / name)
    ids = torch.randint(320, (1, 300))
    logits = model(ids).logits[0]
    chat = tokenizer.apply_chat_template(CHAT, add_generation_prompt=True)["input_ids"]

    def reply(**options):
        new = model.generate(torch.tensor([chat]), max_new_tokens=24, **options)[0, len(chat) :].tolist()
        return {"ids": new, "text": tokenizer.decode(new, skip_special_tokens=True)}

    return {
        "family": family,
        "ids": ids[0].tolist(),
        "logits": {length: floats(logits[length - 1]) for length in [1, 7, 8, 300]},
        "tokens": [tokenizer.encode(text) for text in TEXTS],
        "chat": chat,
        "greedy": reply(),
        "penalized": reply(repetition_penalty=1.5),
    }


def word_tokenizer():
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    special = ["[UNK]", "[PAD]", "[CLS]", "[SEP]"]
    tokenizer.train_from_iterator(CORPUS, trainers.WordPieceTrainer(vocab_size=120, special_tokens=special))
    tokenizer.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]", special_tokens=[("[CLS]", 2), ("[SEP]", 3)]
    )
    return hf.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="[PAD]", unk_token="[UNK]")


def encoder(name, config):
    folder = FOLDER / name
    model = save(hf.AutoModel.from_config(config), torch.float32 if name == "bert" else torch.float16, folder)
    word_tokenizer().save_pretrained(folder)
    write(folder / "sentence_bert_config.json", {"max_seq_length": 36, "do_lower_case": False})

    def embed(poolings, kinds):
        paths = ["", "1_Pooling", "2_Normalize"]
        modules = [
            {"idx": index, "name": str(index), "path": paths[index], "type": f"sentence_transformers.models.{kind}"}
            for index, kind in enumerate(kinds)
        ]
        write(folder / "modules.json", modules)
        flags = {f"pooling_mode_{mode}": mode in poolings for mode in POOLINGS}
        write(folder / "1_Pooling/config.json", {"word_embedding_dimension": 32} | flags)
        return floats(SentenceTransformer(str(folder), model_kwargs={"dtype": torch.float32}).encode(TEXTS))

    # Token 1 is RoBERTa's padding, which has a position of its own.
    ids = torch.randint(320, (1, config.max_position_embeddings - 2)).index_fill(1, torch.tensor([5]), 1)
    return {
        "ids": ids[0].tolist(),
        "everyNinthState": floats(model(ids).last_hidden_state[0, ::9]),
        "everyPooling": embed(POOLINGS, ["Transformer", "Pooling"]),
        "embeddings": embed(["mean_tokens"], ["Transformer", "Pooling", "Normalize"]),
    }


torch.manual_seed(1)
torch.set_grad_enabled(False)
shutil.rmtree(FOLDER, ignore_errors=True)
expected = {
    "texts": TEXTS,
    "chat": CHAT,
    "decoders": {name: decoder(name, *recipe) for name, recipe in DECODERS.items()},
    "encoders": {name: encoder(name, config) for name, config in ENCODERS.items()},
}
write(FOLDER / "expected.json", expected)
for path in FOLDER.glob("*/tokenizer.json"):
    write(path, json.loads(path.read_text()))
