"""Writes tests/fixtures/operators from PyTorch: python scripts/oracle/generate.py [FAMILY...]

Needs torch, torchvision and numpy. Each family lists calls beside a reference made of PyTorch's operators, with PyTorch's own
defaults. Wherever a reference departs from a plain call, docs/pytorch.md must list the difference.
"""

import importlib
import json
import sys
import warnings
from pathlib import Path

import torch

from cases import Fixture

HERE = Path(__file__).resolve().parent
FIXTURES = HERE.parents[1] / "tests/fixtures/operators"
FAMILIES = sorted(path.stem for path in (HERE / "families").glob("*.py"))

torch.set_num_threads(1)
warnings.simplefilter("ignore")
for family in sys.argv[1:] or FAMILIES:
    fixture, path = Fixture(), FIXTURES / f"{family}.json.gz"
    importlib.import_module(f"families.{family}").record(fixture)
    fixture.write(path)
    count = sum(map(len, fixture.cases.values()))
    print(f"{family}: {len(fixture.cases)} operators, {count} cases, {path.stat().st_size // 1024} KB")
(FIXTURES / "families.json").write_text(json.dumps(FAMILIES, indent=2) + "\n")
