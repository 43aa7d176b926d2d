"""Writes NumPy's answers for masking, quantizing, reshaping and summing the embedding table of all-MiniLM-L6-v2.

usage: python scripts/oracle/minilm_table.py MODEL.safetensors     (needs numpy and safetensors)
"""
import hashlib
import json
import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

table = load_file(sys.argv[1])["embeddings.word_embeddings.weight"]


def quantize(values):
    """q4s in blocks of 32: the packed bytes, and the values that they stand for."""
    blocks = values.reshape(-1, 32)
    scales = np.float32(2) * np.abs(blocks).max(axis=1, keepdims=True) / np.float32(14)
    scales = np.where(scales == 0, np.float32(2.0**-126), scales)
    codes = np.rint(np.clip(blocks / scales, -7, 7)).astype(np.int8)
    nibbles = codes.view(np.uint8).reshape(-1, 2) & 15
    packed = (nibbles[:, 0] | nibbles[:, 1] << 4).tobytes() + scales.tobytes()
    return packed, (codes * scales).reshape(values.shape)


mask = table > np.float32(0.1)
masked = np.where(mask, np.float32(0), table)
packed, restored = quantize(masked)
reshaped = restored.reshape(-1, 96).astype(np.float64)
answers = {
    "shape": table.shape,
    "sum": table.sum(dtype=np.float64),
    "maskedCount": int(mask.sum()),
    "maskedSum": masked.sum(dtype=np.float64),
    "defaultError": np.linalg.norm((quantize(table)[1] - table).astype(np.float64)) / np.linalg.norm(table.astype(np.float64)),
    "packedBytes": len(packed),
    "packedSha256": hashlib.sha256(packed).hexdigest(),
    "packedSum": reshaped.sum(),
    "columnSums": reshaped.sum(axis=0).tolist(),
    "everyThousandthRowSum": reshaped.sum(axis=1)[::1000].tolist(),
}
(Path(__file__).parents[2] / "tests/fixtures/models/minilm-table.json").write_text(json.dumps(answers) + "\n")
