"""Records Python's tokens for real models, and for every code point. From the root of the checkout:

python scripts/oracle/real_tokenizers.py PATH/TO/llama-tokenize

It needs the GGUF files that `npm run test:models` makes.
"""

import json
import sys
import tempfile
from pathlib import Path

from transformers import AutoTokenizer, PreTrainedTokenizerFast

from tokenizer_answers import GROUP, digest, digests, llama_cpp_tokens, node

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
THOROUGH = ["sentence-transformers/all-MiniLM-L6-v2", SMOLLM, "FacebookAI/xlm-roberta-base"]
# These add SentencePiece's BPE, NFC with Qwen's splits, and NFKC.
SMALL = ["Llama", "Qwen2 from vocab.json", "Unigram as it is"]
# As in tests/models/tokenizers.test.mjs: a digest for each plane of Unicode.
PLANE = 256


def main(llama_tokenize):
    texts, huge, code_points = node(
        "support/awkward-texts.mjs", "[m.awkwardTexts(1000), m.hugeTexts(), m.codePointTexts()]"
    )
    folders = node("models/real-tokenizers.mjs", "await m.tokenizerFolders()")
    answers = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name in SMALL:
            folders[name] = node(
                "support/tokenizer-cases.mjs", f'm.writeFolder("{scratch}/{name}", m.FOLDERS["{name}"])'
            )
        for name, folder in folders.items():
            # AutoTokenizer loses the rule that SmolLM2 splits digits.
            tokenizer = (PreTrainedTokenizerFast if name == SMOLLM else AutoTokenizer).from_pretrained(folder)
            ids = tokenizer(texts)["input_ids"]
            answers[name] = {
                "tokens": digests(ids, 4 * GROUP),
                "decoded": digest([tokenizer.decode(each) for each in ids]),
                "pairs": digest(tokenizer(texts[1:], texts[:-1])["input_ids"]),
            }
            if name in THOROUGH + SMALL:
                answers[name]["huge"] = {kind: digest(tokenizer.encode(text)) for kind, text in huge.items()}
                answers[name]["codePoints"] = digests([tokenizer.encode(text) for text in code_points], PLANE)
    gguf = digest(llama_cpp_tokens(llama_tokenize, f"{folders[SMOLLM]}/Q4_0.gguf", "".join(texts)))
    text = json.dumps({"folders": answers, "gguf": gguf}, indent=1)
    Path("tests/fixtures/models/tokenizers.json").write_text(text + "\n")


main(sys.argv[1])
