"""Records what transformers and llama.cpp make of the tests' tokenizers. From the root of the checkout:

python scripts/oracle/tokenizer_answers.py PATH/TO/llama-tokenize

The small vocabularies are trained only if they are missing, as training does not give the same one twice.
"""

import hashlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoTokenizer

FOLDER = Path("tests/fixtures/tokenizers")
# As in tests/tokenizer.test.mjs.
GROUP, MAX_TOKENS, LONG = 50, 21, 80_000


def node(module, expression):
    """The value of a JavaScript expression, in which `m` is a module of the tests."""
    program = f'import * as m from "./tests/{module}"; import fs from "fs"; console.log(JSON.stringify({expression}))'
    return json.loads(subprocess.check_output(["node", "--input-type=module", "--eval", program]))


def digest(value):
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def digests(values, group=GROUP):
    return " ".join(digest(values[start : start + group]) for start in range(0, len(values), group))


def frame(tokenizer, single, pair):
    tokens = [(token.content, id) for id, token in tokenizer.get_added_tokens_decoder().items()]
    used = [(token, id) for token, id in tokens if token in single]
    return processors.TemplateProcessing(single=single, pair=pair, special_tokens=used)


def word_piece(texts):
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    both_cases = texts + [normalizers.BertNormalizer().normalize_str(text) for text in texts]
    tokenizer.train_from_iterator(both_cases, trainers.WordPieceTrainer(vocab_size=700, special_tokens=special))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.decoder = decoders.WordPiece()
    return json.loads(tokenizer.to_str())


def byte_pairs(texts):
    """It is trained on unsplit texts, so that every wrong split shows in the tokens."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=900, special_tokens=special, initial_alphabet=alphabet, max_token_length=5)
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return json.loads(tokenizer.to_str())


def unigram(texts):
    tokenizer = Tokenizer(models.Unigram())
    tokenizer.normalizer = normalizers.NFKC()
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    special = ["<s>", "<pad>", "</s>", "<unk>"]
    trainer = trainers.UnigramTrainer(vocab_size=400, special_tokens=special, unk_token="<unk>")
    tokenizer.train_from_iterator(texts[:60], trainer)
    tokenizer.post_processor = frame(tokenizer, "<s> $A </s>", "<s> $A </s> </s> $B </s>")
    tokenizer.decoder = decoders.Metaspace()
    return json.loads(tokenizer.to_str())


def characters(texts):
    """As Llama 2's file is written."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    special = ["<unk>", "<s>", "</s>"] + [f"<0x{byte:02X}>" for byte in range(256)]
    trainer = trainers.BpeTrainer(vocab_size=800, special_tokens=special, limit_alphabet=120, max_token_length=5)
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.post_processor = frame(tokenizer, "<s> $A", "<s> $A <s>:1 $B:1")
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    file = json.loads(tokenizer.to_str())
    return file | {"added_tokens": file["added_tokens"][:3]}


def folder_answers(path, texts, long_texts):
    tokenizer = AutoTokenizer.from_pretrained(path)
    ids = tokenizer(texts)["input_ids"]
    pairs = tokenizer(texts[1:], texts[:-1], return_token_type_ids=True)
    as_text = tokenizer(texts, add_special_tokens=False, split_special_tokens=True)["input_ids"]
    added = tokenizer.added_tokens_decoder.items()
    special = {id for id, token in added if token.special and token.content.lower() not in ("<unk>", "[unk]")}
    answers = {
        "tokens": digests(ids),
        "decoded": digests([tokenizer.decode(each) for each in ids]),
        "pairs": digest([pairs["input_ids"], pairs["token_type_ids"]]),
        "truncated": digest(tokenizer(texts, truncation=True, max_length=MAX_TOKENS)["input_ids"]),
        # Some models make special tokens of plain text, and then transformers has no answer.
        "asText": None if any(special.intersection(each) for each in as_text) else digest(as_text),
        "named": tokenizer.special_tokens_map,
        "usesTypeIds": "token_type_ids" in tokenizer.model_input_names,
        "maxLength": tokenizer.model_max_length if tokenizer.model_max_length < 1e9 else None,
    }
    if path.name.endswith("as it is"):
        answers["long"] = {name: digest(tokenizer.encode(text)) for name, text in long_texts.items()}
    return answers


def llama_cpp_tokens(program, path, text):
    command = [program, "--model", path, "--stdin", "--ids", "--no-escape", "--log-disable"]
    return json.loads(subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout)


def main(llama_tokenize):
    texts = node("support/awkward-texts.mjs", "m.awkwardTexts()")
    long_texts = node("support/awkward-texts.mjs", f"m.longTexts({LONG})")
    FOLDER.mkdir(exist_ok=True)
    trained = {"word-piece": word_piece, "bytes": byte_pairs, "unigram": unigram, "characters": characters}
    for name, train in trained.items():
        if not (FOLDER / f"{name}.json").exists():
            (FOLDER / f"{name}.json").write_text(json.dumps(train(texts), separators=(",", ":"), ensure_ascii=False))
    with tempfile.TemporaryDirectory() as scratch:
        write = f'([name, files]) => m.writeFolder("{scratch}/" + name, files)'
        folders = map(Path, node("support/tokenizer-cases.mjs", f"Object.entries(m.FOLDERS).map({write})"))
        answers = {"folders": {path.name: folder_answers(path, texts, long_texts) for path in folders}, "gguf": {}}
        write = f"([name, make]) => (fs.writeFileSync(`{scratch}/${{name}}.gguf`, make()), [name, m.ggufTexts(name)])"
        for name, given in node("support/tokenizer-cases.mjs", f"Object.entries(m.GGUF_FILES).map({write})"):
            tokens = [llama_cpp_tokens(llama_tokenize, f"{scratch}/{name}.gguf", text) for text in given]
            answers["gguf"][name] = " ".join(map(digest, tokens))
    (FOLDER / "expected.json").write_text(json.dumps(answers, indent=1, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
