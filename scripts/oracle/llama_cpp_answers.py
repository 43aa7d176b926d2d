"""Records llama.cpp's mean log-likelihood of a text for SmolLM2's GGUF files. After a build, from the checkout's root:

python scripts/oracle/llama_cpp_answers.py > tests/fixtures/models/llama-cpp.json

First it checks the tests' GGUF writer: llama.cpp must read the tiny models' files as transformers reads their folders.
"""

import base64
import json
import subprocess
import tempfile
from pathlib import Path

import llama_cpp
import numpy as np

TEXT = """\
The lighthouse stood at the end of a long stone pier, and for ninety years its keepers had written down the weather \
every morning. Their notebooks filled three shelves. Most entries were short: the direction of the wind, the height of \
the waves, and the names of the ships that passed. In 1987 the lamp was automated, and the last keeper moved inland.

Years later, a student of climate science found the notebooks in the town library. She typed all 32,000 entries into a \
computer, which took her most of a winter. When she drew the first chart, she saw that the storms had been arriving a \
little earlier in each decade. "Nobody set out to measure this," she said. "They just did their job every day."

To repeat her work, you need only a few lines of code. Read the file, group the rows by year, and take the mean of \
each group. The hard part is not the arithmetic but the handwriting, because the number 7 often looks like a 1."""


def node(program):
    return subprocess.check_output(["node", "--input-type=module", "--eval", program])


def logits_of(model, ids):
    model.eval(ids)
    return np.array(model.scores[: len(ids)], dtype=np.float64)


def load(path):
    return llama_cpp.Llama(str(path), n_ctx=512, logits_all=True, n_threads=1, n_threads_batch=1, verbose=False)


def check_writer():
    tiny = json.loads(Path("tests/fixtures/tiny/expected.json").read_text())
    for name, expected in tiny["decoders"].items():
        with tempfile.NamedTemporaryFile(suffix=".gguf", buffering=0) as file:
            call = f'convertToGguf("tests/fixtures/tiny/{name}", "{expected["family"]}")'
            writer = '(await import("./tests/support/convert-to-gguf.mjs"))'
            file.write(node(f"process.stdout.write(await {writer}.{call})"))
            model = load(file.name)
            assert [model.tokenize(text.encode()) for text in tiny["texts"]] == expected["tokens"], name
            wanted = np.frombuffer(base64.b64decode(expected["logits"]["300"]), np.float32)
            np.testing.assert_allclose(logits_of(model, expected["ids"])[-1], wanted, atol=0.05, err_msg=name)


def measure(kind):
    path = node(f'console.log(await (await import("./tests/models/real-models.mjs")).chatGguf("{kind}"))')
    model = load(path.decode().splitlines()[-1])
    ids = model.tokenize(TEXT.encode())
    logits = logits_of(model, ids)[:-1]
    return ids, float(np.mean(logits[np.arange(len(logits)), ids[1:]] - np.logaddexp.reduce(logits, axis=1)))


check_writer()
answers = {kind: measure(kind) for kind in ["Q8_0", "Q4_0", "Q4_K_M"]}
expected = {
    "version": f"llama-cpp-python {llama_cpp.__version__}",
    "text": TEXT,
    "ids": answers["Q8_0"][0],
    "meanLogLikelihood": {kind: mean for kind, (_, mean) in answers.items()},
}
print(json.dumps(expected))
