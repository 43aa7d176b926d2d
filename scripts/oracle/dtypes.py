"""The library's rules for dtypes and scalars: PyTorch's, with the departures that the API states."""

import math

import numpy as np
import torch

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
SIGNED = [torch.int8, torch.int16, torch.int32, torch.int64]
UNSIGNED = [torch.uint8, torch.uint16, torch.uint32, torch.uint64]
INTEGERS = SIGNED + UNSIGNED
DTYPES = [torch.bool] + INTEGERS + FLOATS
F16, BF16, F32, F64 = FLOATS
I8, I16, I32, I64 = SIGNED
U8, U16, U32, U64 = UNSIGNED
BOOL = torch.bool
NAN, INF = float("nan"), float("inf")

# PyTorch stores these three but has few kernels for them.
SIGNED_TWIN = {U16: I16, U32: I32, U64: I64}


class Big(int):
    """An integer that reaches the library as a bigint."""


class Refused(Exception):
    """The API's own rules refuse this call with the given error code."""


def name(dtype):
    return str(dtype).removeprefix("torch.")


def limits(dtype):
    return (0, 1) if dtype == BOOL else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)


def floating(dtype):
    """The result dtype of an operator that only makes sense in floats."""
    return dtype if dtype.is_floating_point else F32


def promote(a, b):
    try:
        return torch.promote_types(a, b)
    except RuntimeError:
        return getattr(torch, np.promote_types(name(a), name(b)).name)


def weak(scalar):
    """JS has one number type, so a whole number counts as an integer."""
    return int(scalar) if isinstance(scalar, float) and scalar.is_integer() else scalar


def result_type(a, b):
    if not torch.is_tensor(a) and torch.is_tensor(b):
        return result_type(b, a)
    if not torch.is_tensor(b):
        # Only a scalar's kind counts, and PyTorch refuses integers past int64.
        return torch.result_type(a, 0 if type(weak(b)) in (int, Big) else b)
    try:
        return torch.result_type(a, b)
    except RuntimeError:
        return promote(a.dtype, b.dtype)


def cast(x, dtype):
    """`to`: float to integer saturates and NaN gives 0, where PyTorch leaves both undefined."""
    if x.dtype.is_floating_point and dtype in INTEGERS:
        low, high = limits(dtype)
        values = [0 if math.isnan(v) else int(min(max(v, low), high)) for v in x.flatten().tolist()]
        return torch.tensor(values, dtype=dtype).reshape(x.shape)
    return x.to(dtype)


def operand(value, dtype):
    """A tensor or scalar as a tensor of the result's dtype."""
    if torch.is_tensor(value):
        return cast(value, dtype)
    if dtype.is_floating_point:
        # Filling, unlike casting, refuses a scalar that overflows.
        return torch.full([2], float(value), dtype=dtype)[0]
    low, high = limits(dtype)
    if isinstance(weak(value), float) or not low <= value <= high:
        raise Refused("value")
    return torch.tensor(int(value), dtype=dtype)


def each_tensor(change, value):
    if isinstance(value, (list, tuple)):
        return [each_tensor(change, item) for item in value]
    return change(value) if torch.is_tensor(value) else value


def on_bits(function, x, *others):
    """Runs a function that moves elements, or wraps, on the signed twin of a wide unsigned dtype."""
    twin = SIGNED_TWIN.get(x.dtype)
    if twin is None:
        return function(x, *others)
    result = function(*(t.view(twin) for t in (x, *others)))
    return each_tensor(lambda t: t.view(x.dtype), result)


def to_keys(x):
    """Values in a dtype that PyTorch can order, and that sorts as `x` does."""
    if x.dtype.is_floating_point:
        return x.to(F64)
    return x.view(I64) ^ limits(I64)[0] if x.dtype == U64 else x.to(I64)


def from_keys(keys, dtype):
    return (keys ^ limits(I64)[0]).view(U64) if dtype == U64 else keys.to(dtype)


def on_order(function, x, *others):
    """Runs a function that picks elements by their order."""
    return from_keys(function(*map(to_keys, (x, *others))), x.dtype)
