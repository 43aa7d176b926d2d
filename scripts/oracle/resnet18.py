"""Writes the logits of timm's ResNet-18 for the picture that tests/models/resnet18.test.mjs draws.

usage: python scripts/oracle/resnet18.py MODEL.safetensors     (needs torch, timm and safetensors)
"""
import json
import sys
from pathlib import Path

import timm
import torch
from safetensors.torch import load_file

model = timm.create_model("resnet18.a1_in1k").eval()
model.load_state_dict(load_file(sys.argv[1]))
config = model.pretrained_cfg

y, x = torch.meshgrid(torch.arange(300), torch.arange(400), indexing="ij")
picture = torch.stack([((x - 200) ** 2 + (y - 150) ** 2) // 16, x ^ y, x * y // 64]) % 256

resized = torch.nn.functional.interpolate(picture[None] / 255, (235, 313), mode="bicubic", antialias=True).clamp(0, 1)
mean, std = (torch.tensor(config[key]).view(3, 1, 1) for key in ("mean", "std"))
logits = model((resized[..., 5:229, 44:268] - mean) / std)[0]
path = Path(__file__).parents[2] / "tests/fixtures/models/resnet18.json"
path.write_text(json.dumps([round(value, 5) for value in logits.tolist()]) + "\n")
