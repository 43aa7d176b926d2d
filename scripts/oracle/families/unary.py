"""Element-wise operators of one tensor, and casts."""

import math

import numpy as np
import torch

from cases import OrRefused, camel, epsilon, rounded
from dtypes import BOOL, DTYPES, F32, F64, FLOATS, I64, INTEGERS, SIGNED_TWIN, Refused, cast, floating, on_bits
from inputs import draw, edges, of, wide

# The interval that most of a function's inputs are drawn from.
DOMAINS = {
    **dict.fromkeys(
        ["reciprocal", "exp", "expm1", "sin", "cos", "tan", "atan", "sinh", "cosh", "tanh", "asinh", "erf"], (-5, 5)
    ),
    **dict.fromkeys(["sqrt", "rsqrt", "log", "log2", "log10"], (0, 40)),
    **dict.fromkeys(["asin", "acos", "atanh"], (-1, 1)),
    "log1p": (-1, 3),
    "acosh": (1, 9),
    "logit": (0, 1),
}

# Ties, the ends of exp's range in each float type, and arguments that are hard to reduce.
HARD = [1.5, 2.5, -0.5, -0.25, 0.49999997, 1e-4, -1e-10, 1e-30, 0.999, 1.001, math.pi, math.pi / 2, 11, -17, 88.5]
HARD += [89.2, -87.5, -100, 709.5, 710.2, -730, 12345.678, 8388607.5, 8388609, -3e9, 2.0**52 + 1, 1e22, -1e30, 1e300]


def transcendental(function):
    def reference(x):
        dtype = floating(x.dtype)
        exact = function(x.to(dtype).to(F64))
        if function in (torch.sinh, torch.cosh):
            # A listed difference: PyTorch overflows where exp(x) does, which is before the result would.
            exact = torch.as_tensor(getattr(np, function.__name__)(x.to(dtype).to(F64).numpy()))
        if function is torch.sqrt:
            return exact.to(dtype) if dtype != F64 else rounded(exact, dtype, 1)
        # log(x / (1 - x)) is ill-conditioned where it crosses zero.
        return rounded(exact, dtype, atol=2 * epsilon(dtype) if function is torch.logit else None)

    return reference


def closed(function):
    """A function whose result has its input's dtype."""

    def reference(x):
        if x.dtype == BOOL and function is torch.neg or x.dtype in FLOATS and function is torch.bitwise_not:
            raise Refused("dtype")
        if x.dtype in SIGNED_TWIN and function in (torch.abs, torch.sign):
            return x if function is torch.abs else x.to(BOOL).to(x.dtype)
        try:
            return on_bits(function, x)
        except NotImplementedError:
            return OrRefused(function(x.to(I64)).to(BOOL))

    return reference


def predicate(function):
    return lambda x: function(x.to(F64))


def record(fixture):
    references = {op: transcendental(getattr(torch, op)) for op in DOMAINS}
    references |= {
        op: closed(getattr(torch, op))
        for op in ["abs", "neg", "sign", "square", "floor", "ceil", "round", "trunc", "bitwise_not"]
    }
    references |= {op: predicate(getattr(torch, op)) for op in ["isnan", "isinf", "isfinite", "logical_not"]}
    for op, reference in references.items():
        call = fixture.operator(camel(op), reference)
        for dtype in DTYPES:
            call(edges(dtype))
            if dtype in FLOATS:
                call(of(dtype, HARD))
                call(draw(dtype, [3, 23], 0, *DOMAINS.get(op, (-9, 9))))
            else:
                call(draw(dtype, [2, 9], 0, -9, 9) if op in DOMAINS else wide(dtype, [3, 23]))
        for dtype in (F32, I64):
            for shape in ([], [0], [2, 0, 3], [2, 1, 3]):
                call(draw(dtype, shape))

    to = fixture.operator("to", cast)
    borders = [s * (2.0**bits + d) for bits in (7, 8, 15, 16, 31, 32, 63, 64) for s in (1, -1) for d in (-1, 0)]
    half_ties = [
        1 + 2**-11,
        1 + 3 * 2**-11,
        1 + 2**-8,
        1 + 3 * 2**-8,
        65519,
        65520,
        2**-25,
        3 * 2**-25,
        1e-7,
        0.9,
        -0.9,
    ]
    for source in DTYPES:
        for target in DTYPES:
            to(edges(source), target)
            to(wide(source, [5, 7]), target)
            if source in FLOATS:
                to(of(source, borders if target in INTEGERS else half_ties), target)
        to(draw(source, []), F32)
        to(draw(source, [0, 2]), F32)
    to.refuses("dtype", draw(F32, [2]), "complex64")
