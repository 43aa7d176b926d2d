"""Writes tests/fixtures/files: small weight files from the reference libraries, and what those read from them.

usage: python scripts/oracle/files.py     (needs torch, numpy, safetensors and gguf)
"""
import hashlib
import json
from pathlib import Path

import gguf
import numpy as np
import torch
from safetensors.torch import save_file

OUT = Path(__file__).parents[2] / "tests/fixtures/files"
OUT.mkdir(parents=True, exist_ok=True)
random = np.random.default_rng(0)
Type = gguf.GGMLQuantizationType


def describe(dtype, values):
    """The digest is of what `data()` gives."""
    return {"dtype": dtype, "shape": list(values.shape), "sha256": hashlib.sha256(values.tobytes()).hexdigest()}


def write_safetensors(name, tensors, metadata):
    save_file(tensors, OUT / name, metadata)
    expected = {}
    for key, tensor in tensors.items():
        dtype = str(tensor.dtype).removeprefix("torch.").removeprefix("float8_").removesuffix("fn")
        narrow_float = tensor.is_floating_point() and tensor.element_size() < 4
        expected[key] = describe(dtype, (tensor.float() if narrow_float else tensor).numpy())
    return expected


def plain_tensors():
    tensors = {"bool": torch.tensor([[True, False, True]])}
    for name in "int8 int16 int32 int64 uint8 uint16 uint32 uint64".split():
        limits = np.iinfo(name)
        tensors[name] = torch.from_numpy(np.array([[limits.min, 1, 2], [3, 100, limits.max]], name))
    for name in "float16 bfloat16 float32 float64".split():
        tensors[name] = torch.tensor([[-0.0, 0.1, float("inf")], [-3.5, 1e-6, 1000]], dtype=getattr(torch, name))
    tensors["scalar"] = torch.tensor(2.5)
    tensors["empty"] = torch.zeros(0, 3)
    tensors['<img src=x onerror="alert(1)"> é\n😀'] = torch.arange(24.0).reshape(2, 3, 4)
    tensors["__proto__"] = torch.ones(1)
    return tensors


def random_blocks(kind, rows, columns):
    """Any bytes are a valid block if its float16 scales are finite, which clearing one exponent bit makes sure of."""
    values, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = random.integers(0, 256, (rows * columns // values, size), np.uint8)
    scales = {"Q4_1": [0, 2], "Q5_1": [0, 2], "Q2_K": [80, 82], "Q3_K": [108], "Q4_K": [0, 2], "Q5_K": [0, 2], "Q6_K": [208]}
    for offset in scales.get(kind.name, [0]):
        blocks[:, offset + 1] &= 0xBF
    return blocks.reshape(rows, -1)


def write_gguf(name):
    writer = gguf.GGUFWriter(OUT / name, "test")
    writer.add_custom_alignment(64)
    scalars = {"uint8": 255, "int8": -128, "uint16": 65535, "int16": -2, "uint32": 2**32 - 1, "int32": -(2**31),
               "uint64": 2**64 - 1, "int64": -5, "float32": 0.5, "float64": 0.1, "bool": True, "string": "\ufeffé😀"}
    for key, value in scalars.items():
        getattr(writer, f"add_{key}")(f"test.{key}", value)
    writer.add_array("test.strings", ["a", "", "😀 b", "\0", "é"])
    writer.add_array("test.floats", [1.5, float("-inf")])
    writer.add_array("test.nested", [[1, 2], ["x"], [[True]]])
    expected = {}
    for kind in "Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q2_K Q3_K Q4_K Q5_K Q6_K".split():
        blocks = random_blocks(Type[kind], 2, 256)
        writer.add_tensor(kind, blocks, raw_dtype=Type[kind])
        expected[kind] = describe(kind.lower(), gguf.quants.dequantize(blocks, Type[kind]))
    for dtype in "float16 float32 float64 int8 int16 int32 int64".split():
        values = (random.normal(size=(2, 3, 5)) * 40).astype(dtype)
        writer.add_tensor(dtype, values)
        expected[dtype] = describe(dtype, values.astype("float32") if dtype == "float16" else values)
    halves = gguf.quants.quantize(random.normal(size=(3, 7)).astype("float32"), Type.BF16)
    writer.add_tensor("bfloat16", halves, raw_dtype=Type.BF16)
    expected["bfloat16"] = describe("bfloat16", gguf.quants.dequantize(halves, Type.BF16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return expected


values = torch.tensor([[0, -0.5, 1.75], [448, 2**-9, -20]])
minifloats = {"e4m3": values.to(torch.float8_e4m3fn), "e5m2": values.to(torch.float8_e5m2)}
expected = {
    "dtypes.safetensors": write_safetensors("dtypes.safetensors", plain_tensors(), {"note": 'a "quoted" é'}),
    "float8.safetensors": write_safetensors("float8.safetensors", minifloats, None),
    "types.gguf": write_gguf("types.gguf"),
}
(OUT / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
