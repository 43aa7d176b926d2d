"""Prints what the gguf package makes of some blocks. From the root of the checkout:

python scripts/oracle/gguf_blocks.py > tests/fixtures/gguf-blocks.json
"""

import base64
import hashlib
import json

import gguf
import numpy as np

WRITABLE = ["q8_0", "q4_0", "q4_1", "q5_0", "q5_1"]
# The package cannot write these.
READ_ONLY = ["q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl", "iq4_xs"]


def text(array):
    return base64.b64encode(array.tobytes()).decode()


def finite_random_blocks(random, kind, count):
    blocks = random.integers(0, 256, (8 * count, gguf.GGML_QUANT_SIZES[kind][1]), dtype=np.uint8)
    with np.errstate(all="ignore"):
        finite = np.isfinite(gguf.dequantize(blocks, kind)).all(axis=1)
    return blocks[finite][:count]


def hard_input(random):
    blocks = random.normal(size=(20, 32)).astype(np.float32)
    blocks[1] = 0
    blocks[2] = 3
    blocks[3] = np.arange(-16, 16) / 2  # ties
    blocks[4] = np.arange(127, -129, -8) / 2
    blocks[4, 0] = 127
    blocks[5, [3, 9]] = [-7, 7]  # the first of two equal magnitudes gives the sign
    blocks[6, [3, 9]] = [7, -7]
    blocks[7] *= 1e-6  # a subnormal float16 scale
    blocks[8] *= 1e4
    blocks[9] = np.abs(blocks[9]) + 1
    return blocks.reshape(4, 160)


def main():
    random = np.random.default_rng(0)
    values = hard_input(random)
    fixture = {"input": text(values), "shape": values.shape, "quantized": {}, "decoded": {}}
    for name in WRITABLE + READ_ONLY:
        kind = gguf.GGMLQuantizationType[name.upper()]
        if name in WRITABLE:
            fixture["quantized"][name] = text(gguf.quantize(values, kind))
        blocks = finite_random_blocks(random, kind, 36 if name in WRITABLE else 6)
        decoded = gguf.dequantize(blocks.reshape(3, -1), kind)
        digest = hashlib.sha256(decoded.tobytes()).hexdigest()
        fixture["decoded"][name] = {"shape": decoded.shape, "bytes": text(blocks), "sha256": digest}
    print(json.dumps(fixture))


main()
