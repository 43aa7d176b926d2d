"""Records the logits that transformers 5 and llama.cpp give for tiny decoders with all sorts of settings.

python scripts/oracle/tiny_decoders.py LLAMA_CPP_BIN      (after a build, from the root of the checkout)

Most cases are a model of tiny_models.py with a changed config.json, or with changed GGUF metadata.
"""

import base64
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

TINY = Path("tests/fixtures/tiny")
FOLDER = Path("tests/fixtures/tiny-decoders")
PROGRAMS = Path(sys.argv[1])
TEXT = "The river runs past 12 old mills, and the miller's cat sleeps; we'll count 345 steps to the top, then rest."
FULL, SLIDING = "full_attention", "sliding_attention"
YARN = dict(rope_type="yarn", factor=4.0, original_max_position_embeddings=128)
OLD_GEMMA = dict(rope_parameters=None, layer_types=None)

# Name: model, changes to its config.json.
FOLDER_CASES = {
    "gemma3": ("gemma3", {}),
    "gemma3 as transformers 4 wrote it": (
        "gemma3",
        OLD_GEMMA
        | dict(rope_theta=3e3, rope_local_base_freq=70, sliding_window_pattern=2)
        | dict(rope_scaling=dict(rope_type="linear", factor=3.0)),
    ),
    "gemma3 with the default rotations and layers": ("gemma3", OLD_GEMMA),
    "gemma3 with capped logits and its own scale": ("gemma3", dict(final_logit_softcapping=2.5, query_pre_attn_scalar=7)),
    "gemma3 with YaRN in its full layers": (
        "gemma3",
        dict(rope_parameters={FULL: YARN | dict(rope_theta=500.0), SLIDING: dict(rope_type="default")}),
    ),
    "mistral with a window": ("llama", dict(model_type="mistral", sliding_window=9)),
    "mistral with a window of several blocks": ("llama", dict(model_type="mistral", sliding_window=150)),
    "mistral without a window": ("llama", dict(model_type="mistral", sliding_window=None)),
    "mistral with layer_types": ("llama", dict(model_type="mistral", sliding_window=9, layer_types=[SLIDING, FULL])),
    "qwen2 with a window from layer 1": (
        "qwen2",
        dict(use_sliding_window=True, sliding_window=9, max_window_layers=1, layer_types=None),
    ),
    "qwen2 with a window that is off": ("qwen2", dict(sliding_window=9, max_window_layers=0, layer_types=None)),
    "qwen3 with layer_types": ("qwen3", dict(use_sliding_window=True, sliding_window=33, layer_types=[SLIDING, FULL])),
    "YaRN in rope_parameters": ("qwen3", dict(rope_parameters=YARN | dict(rope_theta=800.0))),
    "YaRN in rope_scaling, which comes first": (
        "llama3",
        dict(rope_scaling=dict(type="yarn", factor=2.0), rope_theta=300.0),
    ),
    "YaRN with its ramp set": (
        "qwen3",
        dict(rope_parameters=YARN | dict(beta_fast=8, beta_slow=2, truncate=False, attention_factor=1.5)),
    ),
    "YaRN with mscale": ("qwen3", dict(rope_parameters=YARN | dict(mscale=3.0, mscale_all_dim=0.5))),
    "trained positions outside rope_parameters": ("llama3", dict(original_max_position_embeddings=200)),
    "dynamic scaling": ("llama", dict(rope_parameters=dict(rope_type="dynamic", factor=2.0))),
    "another activation": ("llama", dict(hidden_act="gelu")),
    "a tied config with a head of its own": ("llama3", dict(tie_word_embeddings=True)),
}
# Name: model, changes to its GGUF metadata.
GGUF_CASES = {
    "gemma3": ("gemma3", {}),
    "gemma3 with every setting": (
        "gemma3",
        {
            "gemma3.attention.sliding_window_pattern": 2,
            "gemma3.rope.freq_base_swa": dict(float=70),
            "gemma3.rope.scaling.type": "linear",
            "gemma3.rope.scaling.factor": dict(float=8),
            "gemma3.final_logit_softcapping": dict(float=2.5),
        },
    ),
    "gemma3 without a window": ("gemma3", {"gemma3.attention.sliding_window": 0}),
    "YaRN": (
        "qwen3",
        {
            "qwen3.rope.scaling.type": "yarn",
            "qwen3.rope.scaling.factor": dict(float=4),
            "qwen3.rope.scaling.original_context_length": 128,
        },
    ),
    "a gain, and a factor of 0": ("llama", {"llama.rope.scaling.attn_factor": dict(float=1.3), "llama.rope.scaling.factor": dict(float=0)}),
}


def floats(values):
    return base64.b64encode(np.asarray(values, np.float32).tobytes()).decode()


def run(program, *arguments):
    subprocess.run([PROGRAMS / program, *map(str, arguments)], check=True, capture_output=True)


def make(config, folder):
    """Random weights, large enough to show mistakes, with the tokenizer of another tiny model."""
    model = hf.AutoModelForCausalLM.from_config(config)
    for name, weight in model.named_parameters():
        weight.normal_(1 if "norm" in name and config.model_type == "llama" else 0, 0.25)
    model.to(torch.bfloat16).save_pretrained(folder)
    for name in ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja"]:
        shutil.copy(TINY / "qwen3" / name, folder)


def folder_of(model):
    return FOLDER / model if (FOLDER / model).exists() else TINY / model


def transformers_logits(model, changes, rename=lambda name: name):
    """After all the tokens but one, and after all."""
    with tempfile.TemporaryDirectory() as folder:
        config = json.loads((folder_of(model) / "config.json").read_text()) | changes
        Path(folder, "config.json").write_text(json.dumps(config))
        weights = load_file(folder_of(model) / "model.safetensors")
        save_file({rename(name): weight for name, weight in weights.items()}, f"{folder}/model.safetensors")
        logits = hf.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)(IDS[None]).logits[0]
    return {length: floats(logits[length - 1]) for length in [len(IDS) - 1, len(IDS)]}


def write_gguf(folder, changes, path):
    call = f'convertToGguf("{folder}", "qwen2", {json.dumps(dict(dtype="float32", changes=changes))})'
    writer = '(await import("./tests/support/convert-to-gguf.mjs"))'
    program = f'await import("./tests/support/library.mjs"); process.stdout.write(await {writer}.{call})'
    path.write_bytes(subprocess.check_output(["node", "--input-type=module", "--eval", program]))


def llama_cpp_logits(path):
    with tempfile.TemporaryDirectory() as out:
        exact = ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "-t", 1]
        run("llama-debug", "-m", path, "-p", TEXT, "--save-logits", "--logits-output-dir", out, *exact)
        ids = np.fromfile(next(Path(out).glob("*-tokens.bin")), np.int32).tolist()
        logits = np.fromfile(Path(out, f"llamacpp-{path.stem}.bin"), np.float32)
    return {"ids": ids, "logits": {len(ids): floats(logits)}}


def gguf_case(model, changes, scratch):
    write_gguf(folder_of(model), changes, scratch / "model.gguf")
    return {"model": model, "changes": changes} | llama_cpp_logits(scratch / "model.gguf")


def split_case(scratch):
    """Rows of 256 become iq4_xs, and the shorter ones iq4_nl. The first part has only the metadata."""
    make(hf.LlamaConfig(**SIZES, intermediate_size=256, num_hidden_layers=1), scratch / "wide")
    write_gguf(scratch / "wide", {}, scratch / "wide.gguf")
    run("llama-quantize", scratch / "wide.gguf", scratch / "iq4.gguf", "IQ4_XS")
    run("llama-gguf-split", "--split-max-tensors", 6, "--no-tensor-first-split", scratch / "iq4.gguf", FOLDER / "iq4")
    first = next(FOLDER.glob("iq4-00001-*"))
    run("llama-gguf-split", "--merge", first, FOLDER / "iq4-merged.gguf")
    # On the same weights as floats, llama.cpp adds no rounding of its activations to ours.
    run("llama-quantize", "--allow-requantize", first, scratch / "decoded.gguf", "F32")
    return llama_cpp_logits(scratch / "decoded.gguf")


torch.manual_seed(1)
torch.set_grad_enabled(False)
shutil.rmtree(FOLDER, ignore_errors=True)
IDS = torch.randint(320, (300,))
SIZES = dict(vocab_size=320, hidden_size=32, num_attention_heads=2, num_key_value_heads=1, max_position_embeddings=512)
SIZES |= dict(bos_token_id=0, eos_token_id=2)
gemma = dict(intermediate_size=32, num_hidden_layers=7, head_dim=8, query_pre_attn_scalar=8, sliding_window=12)
make(hf.Gemma3TextConfig(**SIZES, **gemma), FOLDER / "gemma3")
with tempfile.TemporaryDirectory() as scratch:
    expected = {
        "ids": IDS.tolist(),
        "folders": {
            name: {"model": model, "changes": changes, "logits": transformers_logits(model, changes)}
            for name, (model, changes) in FOLDER_CASES.items()
        },
        "onlyHead": transformers_logits("llama", {}, lambda name: name.replace("model.embed_tokens", "lm_head")),
        "ggufs": {name: gguf_case(*case, Path(scratch)) for name, case in GGUF_CASES.items()},
        "split": split_case(Path(scratch)),
    }
(FOLDER / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")
