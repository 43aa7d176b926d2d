"""Makes tiny random embedders, rerankers and classifiers, and records what transformers 5 and sentence-transformers 6 answer.

python scripts/oracle/tiny_encoders.py      (from the root of the checkout)

A case is a model and changes to its files, which tests/support/models.mjs applies in the same way.
"""

import base64
import json
import shutil
import tempfile
from pathlib import Path

import tokenizers
import torch
import transformers as hf
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules

FOLDER = Path("tests/fixtures/tiny-encoders")
STORY = "The river runs past the old mill, and the miller's cat sleeps in the sun."
TEXTS = ["The cat sleeps.", "", "  THE Old Mill\n", "café 川 🐈!", STORY + " " + STORY.upper()]
QUERY = "the old cat"
PARAGRAPHS = ["The river runs past the old mill, and the cat sleeps in the sun.", "The old miller sleeps past the river."]
SIZES = dict(vocab_size=300, hidden_size=32, intermediate_size=32, num_hidden_layers=2, num_attention_heads=4)
SMALL = SIZES | dict(hidden_size=16, max_position_embeddings=130)
SENTENCE, PROMPTS, POOLING = "sentence_bert_config.json", "config_sentence_transformers.json", "1_Pooling/config.json"
POOLINGS = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]


def floats(values):
    return base64.b64encode(torch.as_tensor(values).float().numpy().tobytes()).decode()


def compact(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n"


def randomized(model):
    """Fresh models have zero biases and flat attention, which would hide mistakes."""
    for name, weight in model.named_parameters():
        weight.normal_(1 if "norm.weight" in name.lower() else 0, 0.25)
    return model


def word_tokenizer(kind, special):
    words = sorted(set(STORY.lower().replace("'", " ").replace(",", "").replace(".", "").split()) - {"s"})
    letters = "abcdefghijklmnopqrstuvwxyz"
    tokens = [*special, *".,'!", *words, *letters, *(f"##{letter}" for letter in letters)]
    return kind(vocab={token: index for index, token in enumerate(tokens)})


def byte_tokenizer():
    """It keeps capitals and the spaces around a text."""
    trained = tokenizers.ByteLevelBPETokenizer()
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    trained.train_from_iterator([STORY] * 4, vocab_size=300, special_tokens=special, show_progress=False)
    model = json.loads(trained.to_str())["model"]
    return hf.RobertaTokenizer(vocab=model["vocab"], merges=[tuple(pair) for pair in model["merges"]])


def save(name, kind, config, tokenizer):
    randomized(kind.from_config(config)).half().save_pretrained(FOLDER / name)
    tokenizer.save_pretrained(FOLDER / name)


def save_modules(name, kind, config, tokenizer, later, **options):
    """A network with `later` modules, laid out by sentence-transformers."""
    save(name, hf.AutoModel, config, tokenizer)
    with tempfile.TemporaryDirectory() as folder:
        kind(modules=[modules.Transformer(str(FOLDER / name)), *later], **options).save(folder, create_model_card=False)
        shutil.copytree(folder, FOLDER / name, dirs_exist_ok=True)


def make_models():
    words = word_tokenizer(hf.BertTokenizer, ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"])
    mpnet_words = word_tokenizer(hf.MPNetTokenizer, ["<s>", "<pad>", "</s>", "[UNK]", "<mask>"])
    with_head = hf.AutoModelForSequenceClassification
    save("bert", with_head, hf.BertConfig(**SIZES, max_position_embeddings=128, num_labels=1), words)
    save("electra", with_head, hf.ElectraConfig(**SMALL, embedding_size=8, num_labels=1), words)
    save("roberta", with_head, hf.RobertaConfig(**SMALL, type_vocab_size=1, num_labels=3), byte_tokenizer())
    save("mpnet", with_head, hf.MPNetConfig(**SMALL), mpnet_words)
    sizes = dict(vocab_size=300, dim=16, hidden_dim=32, n_layers=2, n_heads=2, max_position_embeddings=128)
    save("distilbert", with_head, hf.DistilBertConfig(**sizes, id2label={0: "sad", 1: "glad"}), words)
    # As in the DistilBERT for SST-2, there is only a list of words.
    (FOLDER / "distilbert/tokenizer.json").unlink()
    (FOLDER / "distilbert/tokenizer_config.json").write_text(compact({"do_lower_case": True}))
    (FOLDER / "distilbert/vocab.txt").write_text("\n".join(sorted(words.vocab, key=words.vocab.get)) + "\n")

    def dense(*sizes, **options):
        return randomized(modules.Dense(*sizes, **options))

    relative = hf.MPNetConfig(**SMALL | dict(max_position_embeddings=200))
    save_modules("relative", SentenceTransformer, relative, mpnet_words, [modules.Pooling(16), modules.Normalize()])
    later = [
        modules.Pooling(16),
        dense(16, 24),
        dense(24, 24, bias=False, activation_function=torch.nn.GELU(), use_residual=True),
        modules.Dropout(),
        randomized(modules.LayerNorm(24)),
        dense(24, 12, activation_function=None, use_residual=True),
        modules.Normalize(),
    ]
    prompts = {"query": "the cat: ", "document": ""}
    save_modules("dense", SentenceTransformer, hf.RobertaConfig(**SMALL), byte_tokenizer(), later, prompts=prompts)
    later = [modules.Pooling(16, "cls"), dense(16, 1, activation_function=None, module_output_name="scores")]
    save_modules("pooled-scores", CrossEncoder, hf.BertConfig(**SMALL), words, later)
    for path in FOLDER.glob("*/tokenizer.json"):
        path.write_text(compact(json.loads(path.read_text())))


def case(answer, model, changes={}, **options):
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(FOLDER / model, folder, dirs_exist_ok=True)
        for file, change in changes.items():
            path = Path(folder, file)
            if change is None:
                path.unlink()
            else:
                path.write_text(change if isinstance(change, str) else compact(json.loads(path.read_text()) | change))
        return {"model": model, "changes": changes, "options": options, "expected": answer(folder, **options)}


FLOAT32 = dict(model_kwargs={"dtype": torch.float32})


def embed(folder, texts=TEXTS, prompt=None, promptName=None):
    return floats(SentenceTransformer(folder, **FLOAT32).encode(texts, prompt=prompt, prompt_name=promptName))


def average(folder, prompt=""):
    """Of the two paragraphs, by their tokens."""
    model = SentenceTransformer(folder, **FLOAT32)
    counts = torch.tensor([len(model.tokenizer.tokenize(prompt + text)) for text in PARAGRAPHS]).float()
    return floats(torch.nn.functional.normalize(counts @ torch.tensor(model.encode(PARAGRAPHS, prompt=prompt)), dim=0))


def rank(folder):
    model = CrossEncoder(folder, activation_fn=torch.nn.Identity(), **FLOAT32)
    return [{"index": int(row["corpus_id"]), "score": float(row["score"])} for row in model.rank(QUERY, TEXTS)]


def windows(folder):
    """The score of each window of a long text. A window repeats a quarter of the one before."""
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    model = hf.AutoModelForSequenceClassification.from_pretrained(folder, dtype=torch.float32)
    room = tokenizer.model_max_length - len(tokenizer(QUERY, " ").input_ids)
    options = dict(truncation="only_second", stride=room // 4, return_overflowing_tokens=True, padding=True)
    pairs = tokenizer([QUERY], [TEXTS[-1]], return_tensors="pt", **options)
    del pairs["overflow_to_sample_mapping"]
    return model(**pairs).logits[:, 0].tolist()


def classify(folder):
    return hf.pipeline("text-classification", folder, dtype=torch.float32, top_k=None)(TEXTS, truncation=True)


def embedder_cases():
    def changed(changes={}, **options):
        return case(embed, "dense", changes, **options)

    def processing(**settings):
        return changed({SENTENCE: {"max_seq_length": 20, "processing_kwargs": settings}})

    listed = json.loads((FOLDER / "dense/modules.json").read_text())
    only_pooling = {"modules.json": compact(listed[:2])}
    default_prompt = {PROMPTS: {"default_prompt_name": "query"}}
    without_prompt = {POOLING: {"include_prompt": False, "pooling_mode": POOLINGS}}
    flags = {"word_embedding_dimension": 16, "pooling_mode_cls_token": False}
    return {
        "relative positions": case(embed, "relative", texts=[*TEXTS, " ".join([STORY] * 10)]),
        "Dense, Dropout and LayerNorm modules": changed(),
        "no modules.json": changed({"modules.json": None, SENTENCE: {"max_seq_length": 8}} | default_prompt),
        "no pooling flag is set": changed({POOLING: compact(flags)}),
        "truncate_dim": changed({PROMPTS: {"truncate_dim": 5}}),
        "truncate_dim past the size": changed({PROMPTS: {"truncate_dim": 50}}),
        "do_lower_case": changed({SENTENCE: {"do_lower_case": True}}),
        "max_seq_length": changed({SENTENCE: {"max_seq_length": 9}}),
        "model_max_length": changed({"tokenizer_config.json": {"model_max_length": 11}}),
        "truncation_side": changed({"tokenizer_config.json": {"model_max_length": 11, "truncation_side": "left"}}),
        "a legacy config file": changed({SENTENCE: None, "sentence_roberta_config.json": '{"max_seq_length": 7}'}),
        "tokenizer_args": changed({SENTENCE: {"max_seq_length": 9, "tokenizer_args": {"model_max_length": 13}}}),
        "config_args": changed({SENTENCE: {"config_args": {"hidden_act": "relu"}}}),
        "processing_kwargs: max_length": processing(text={"max_length": 6}, image={"size": 3}),
        "processing_kwargs: common comes last": processing(text={"max_length": 6}, common={"max_length": 30}),
        "processing_kwargs: no truncation": processing(text={"truncation": False}),
        "processing_kwargs: no special tokens": changed(
            {SENTENCE: {"max_seq_length": 9, "processing_kwargs": {"text": {"add_special_tokens": False}}}},
            texts=[text for text in TEXTS if text],
        ),
        "a default prompt": changed(default_prompt),
        "a default prompt that is null": changed({PROMPTS: {"prompts": {"query": None}, "default_prompt_name": "query"}}),
        "a named prompt": changed(promptName="query"),
        "an empty prompt before the default": changed(default_prompt, promptName="document"),
        "a prompt of the caller": changed(default_prompt, prompt="river: "),
        "include_prompt": changed(only_pooling | without_prompt | default_prompt),
        "include_prompt with no prompt": changed(only_pooling | without_prompt),
    }


torch.manual_seed(1)
torch.set_grad_enabled(False)
shutil.rmtree(FOLDER, ignore_errors=True)
make_models()
short = {"tokenizer_config.json": {"model_max_length": 24}}
expected = {
    "texts": TEXTS,
    "query": QUERY,
    "paragraphs": PARAGRAPHS,
    "embedders": embedder_cases(),
    "averages": [case(average, "relative", short), case(average, "relative", short, prompt="cat, ")],
    "rerankers": {
        "BERT": case(rank, "bert"),
        "ELECTRA": case(rank, "electra"),
        "pooling and a Dense module": case(rank, "pooled-scores"),
        "a default prompt": case(rank, "pooled-scores", {PROMPTS: {"prompts": {"a": "sun "}, "default_prompt_name": "a"}}),
    },
    "windows": case(windows, "bert", {"tokenizer_config.json": {"model_max_length": 16}}),
    "classifiers": {
        "DistilBERT with only vocab.txt": case(classify, "distilbert"),
        "RoBERTa": case(classify, "roberta"),
        "XLM-R": case(classify, "roberta", {"config.json": {"model_type": "xlm-roberta"}}),
        "MPNet": case(classify, "mpnet"),
        "one label": case(classify, "bert"),
        "several labels at once": case(classify, "roberta", {"config.json": {"problem_type": "multi_label_classification"}}),
        "regression": case(classify, "bert", {"config.json": {"problem_type": "regression"}}),
        "a text that is cut": case(classify, "distilbert", short),
    },
}
(FOLDER / "expected.json").write_text(compact(expected))
