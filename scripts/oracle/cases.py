"""Records calls with what they must give, and writes them out for tests/oracle/run.mjs."""

import base64
import gzip
import json
import math
import re
from dataclasses import dataclass

import torch

from dtypes import F32, F64, Big, Refused, name

# Where the API leaves the code open, any of these will do.
BAD_DIM = "shape|index"
BAD_SIZE = "shape|value"


@dataclass
class Near:
    """A result that may be off by `ulps` steps of its dtype plus `atol`. With an `atol`, both zeros agree."""

    value: torch.Tensor
    ulps: int = 0
    atol: float | None = None
    quantized_atol: float | None = None


@dataclass
class OrRefused:
    """PyTorch refuses this dtype and its meaning is debatable: a `dtype` error will do, a wrong value will not."""

    result: object


def epsilon(dtype):
    """Of the type that results in `dtype` are computed in."""
    return torch.finfo(F64 if dtype == F64 else F32).eps


def rounded(exact, dtype, ulps=4, atol=None):
    """A function of one or two elements. Halves are computed in float32, so only their last rounding shows."""
    return Near(exact.to(dtype), ulps if dtype in (F32, F64) else 1, atol)


def accumulated(exact, dtype, magnitude, roundings=4):
    """A sum whose terms' absolute values add up to `magnitude`: it loses a few roundings of that, in any order."""
    finite = torch.as_tensor(magnitude, dtype=F64).abs().nan_to_num(0, 0, 0)
    largest = finite.max().item() if finite.numel() else 0
    return Near(exact.to(dtype), 1, roundings * epsilon(dtype) * largest)


def camel(snake):
    return re.sub(r"_(.)", lambda match: match[1].upper(), snake)


def raw(x):
    flat = torch.empty(x.numel(), dtype=x.dtype).copy_(x.reshape(-1))
    if x.dtype.is_floating_point:
        flat[flat.isnan()] = math.nan  # A NaN's sign and payload depend on the machine.
    return base64.b64encode(flat.view(torch.uint8).numpy().tobytes() if x.numel() else b"").decode()


class Table(dict):
    """Gives each distinct entry one index."""

    def index(self, entry):
        return self.setdefault(json.dumps(entry), len(self))

    def entries(self):
        return [json.loads(key) for key in self]


class Fixture:
    def __init__(self):
        self.palettes, self.inputs, self.cases = Table(), Table(), {}

    def operator(self, op, reference):
        return Operator(self, op, reference)

    def argument(self, value):
        if torch.is_tensor(value):
            entry = {"dtype": name(value.dtype), "shape": list(value.shape)}
            if hasattr(value, "recipe"):
                entry |= {"palette": self.palettes.index(raw(value.recipe[0])), "seed": value.recipe[1]}
            else:
                entry["data"] = raw(value)
            return f"@{self.inputs.index(entry)}"
        if isinstance(value, (list, tuple)):
            return [self.argument(item) for item in value]
        if isinstance(value, dict):
            return {camel(key): self.argument(item) for key, item in value.items()}
        if isinstance(value, torch.dtype):
            return name(value)
        if isinstance(value, Big):
            return f"{int(value)}n"
        if isinstance(value, float) and not math.isfinite(value):
            return f"#{json.dumps(value)}"
        return value

    def add(self, op, args, options, outcome):
        call = self.argument([*args, options] if options else args)
        self.cases.setdefault(op, []).append({"args": call, **outcome})

    def write(self, path):
        content = {"palettes": self.palettes.entries(), "inputs": self.inputs.entries(), "cases": self.cases}
        text = json.dumps(content, separators=(",", ":"), allow_nan=False)
        path.write_bytes(gzip.compress(text.encode(), mtime=0))


def expectation(result):
    if isinstance(result, (list, tuple)):
        return [expectation(item) for item in result]
    if isinstance(result, dict):
        return {key: expectation(item) for key, item in result.items()}
    near = result if isinstance(result, Near) else Near(result)
    entry = {"dtype": name(near.value.dtype), "shape": list(near.value.shape), "data": raw(near.value)}
    if near.ulps:
        entry["ulps"] = near.ulps
    for key, bound in (("atol", near.atol), ("quantizedAtol", near.quantized_atol)):
        if bound is not None:
            entry[key] = float(f"{bound:.1e}")
    return entry


@dataclass
class Operator:
    """`reference` has the library's signature, with a method's tensor first and the options as keywords."""

    fixture: Fixture
    op: str
    reference: object

    def __call__(self, *args, **options):
        try:
            result = self.reference(*args, **options)
            if isinstance(result, OrRefused):
                outcome = {"want": expectation(result.result), "error": "dtype"}
            else:
                outcome = {"want": expectation(result)}
        except Refused as refusal:
            outcome = {"error": str(refusal)}
        self.fixture.add(self.op, args, options, outcome)

    def fails(self, code, *args, **options):
        """A call that PyTorch refuses too."""
        try:
            self.reference(*args, **options)
        except (RuntimeError, IndexError, ValueError, AssertionError, ZeroDivisionError, Refused):
            return self.refuses(code, *args, **options)
        raise AssertionError(f"PyTorch accepts {self.op}{args} {options}")

    def refuses(self, code, *args, **options):
        """A call that the API refuses, whatever PyTorch does."""
        self.fixture.add(self.op, args, options, {"error": code})
