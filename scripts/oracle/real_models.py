"""Records what PyTorch answers for the real language model of tests/models. From the root of the checkout:

python scripts/oracle/real_models.py > tests/fixtures/models/pytorch.json
"""

import base64
import json

import torch
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS = [
    "",
    "a",
    "query: How do I keep basil alive on a windowsill?",
    "Un café près de la rivière, naïve façade. 川のそばの猫 🐈",
    "for (let i = 0; i < 1024; i++) total += x[i] ** 2; // ²½ ٣٤",
    " ".join(f"On day {day} the ferry left the harbour late." for day in range(70)),
]
PROMPTS = [
    [{"role": "user", "content": "Why is the sky blue?"}],
    [{"role": "user", "content": "Write “good morning” in Japanese and Russian, with an emoji."}],
    "The three longest rivers in Europe are",
]


def floats(values):
    return base64.b64encode(torch.as_tensor(values).numpy().tobytes()).decode()


def reply(prompt):
    is_text = isinstance(prompt, str)
    ids = tokenizer.encode(prompt if is_text else template(prompt, add_generation_prompt=True, tokenize=False)).ids
    new = model.generate(torch.tensor([ids]), max_new_tokens=32, do_sample=False)[0, len(ids) :].tolist()
    logits = model(torch.tensor([ids])).logits[0, -1]
    return {"prompt": prompt, "ids": ids, "text": tokenizer.decode(new), "everyHundredthLogit": floats(logits[::100])}


torch.set_grad_enabled(False)
tokenizer = Tokenizer.from_pretrained(CHAT_MODEL)
template = AutoTokenizer.from_pretrained(CHAT_MODEL).apply_chat_template
model = AutoModelForCausalLM.from_pretrained(CHAT_MODEL, dtype=torch.float32)
expected = {
    "texts": TEXTS,
    "tokens": [tokenizer.encode(text).ids for text in TEXTS[:-1]],
    "replies": [reply(prompt) for prompt in PROMPTS],
}
print(json.dumps(expected, ensure_ascii=False))
