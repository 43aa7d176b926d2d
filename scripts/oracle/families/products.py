"""Products and transforms."""

import math

import torch

from cases import BAD_DIM, BAD_SIZE, OrRefused, accumulated
from dtypes import BF16, BOOL, DTYPES, F16, F32, F64, FLOATS, I8, I32, I64, INF, NAN, U8, cast, floating, promote
from inputs import draw, of, whole, wide


def sum_of_products(function, *operands, roundings=4):
    """Operands are promoted; integers wrap; floats err by a few roundings of the terms' absolute sum."""
    dtype = operands[0].dtype
    for t in operands:
        dtype = promote(dtype, t.dtype)
    operands = [cast(t, dtype) for t in operands]
    if dtype not in FLOATS:
        result = function(*(t.to(I64) for t in operands)).to(dtype)
        return OrRefused(result) if dtype == BOOL else result
    operands = [t.to(F64) for t in operands]
    return accumulated(function(*operands), dtype, function(*(t.abs() for t in operands)), roundings)


def matrix_product(function):
    def reference(a, b, *bias):
        result = sum_of_products(function, a, b, *bias)
        if F32 in (a.dtype, b.dtype):
            # Rounding `a` to 8 bits errs by at most max|a| / 254 a term, and errors add up as a random walk.
            largest = [t.to(F64).abs().nan_to_num(0, 0, 0).max().item() if t.numel() else 0 for t in (a, b)]
            result.quantized_atol = result.atol + math.sqrt(a.size(-1)) * math.prod(largest) / 100
        return result

    return reference


def cross(a, b, dim=None):
    dtype = promote(a.dtype, b.dtype)
    if dtype not in FLOATS:
        return sum_of_products(lambda x, y: torch.cross(x, y, dim), a, b)
    return accumulated(
        torch.cross(a.to(F64), b.to(F64), dim), dtype, a.to(F64).abs().sum() * 4 / max(a.numel() // 6, 1), 4
    )


def cdist(a, b, p=2):
    exact = torch.cdist(a.to(F64), b.to(F64), p, compute_mode="donot_use_mm_for_euclid_dist")
    return accumulated(exact, floating(promote(a.dtype, b.dtype)), exact, 16)


def rfft(x, dim=None, n=None):
    dim = -1 if dim is None else dim
    exact = torch.fft.rfft(x.to(F64), n, dim)
    magnitude = x.to(F64).abs().sum(dim)
    return {part: accumulated(getattr(exact, part), floating(x.dtype), magnitude) for part in ("real", "imag")}


def irfft(spectrum, dim=None, n=None):
    values = torch.complex(spectrum["real"].to(F64), spectrum["imag"].to(F64))
    exact = torch.fft.irfft(values, n, -1 if dim is None else dim)
    return accumulated(exact, floating(spectrum["real"].dtype), values.abs(), 8)


def factor(dtype, shape, seed):
    return (draw if dtype in FLOATS else wide)(dtype, shape, seed)


def record_matmul(matmul, linear):
    for dtype in DTYPES:
        for m, k, n in ((2, 3, 2), (1, 67, 19), (7, 33, 17), (0, 3, 2), (2, 0, 3)):
            matmul(factor(dtype, [m, k], 0), factor(dtype, [k, n], 1))
            linear(factor(dtype, [m, k], 0), factor(dtype, [n, k], 1), factor(dtype, [n], 2))
        matmul(factor(dtype, [37], 0), factor(dtype, [37], 1))
        matmul(factor(dtype, [2, 1, 3, 4], 0), factor(dtype, [3, 4, 2], 1))
        for other in DTYPES:
            matmul(whole(dtype, [1, 2]), whole(other, [2, 2], 1))
    for m, k, n in (
        (1, 1, 1),
        (2, 64, 32),
        (3, 96, 9),
        (4, 4, 4),
        (5, 1031, 3),
        (6, 128, 16),
        (13, 2, 11),
        (19, 160, 1),
        (37, 300, 41),
    ):
        matmul(draw(F32, [m, k]), draw(F32, [k, n], 1))
        linear(draw(F32, [m, k]), draw(F32, [n, k], 1))
    for left, right in (
        ([5], [5, 3]),
        ([3, 5], [5]),
        ([5], [2, 5, 3]),
        ([2, 3, 5], [5]),
        ([2, 3, 5], [5, 4]),
        ([3, 5], [2, 5, 4]),
        ([9, 2, 2], [9, 2, 2]),
        ([0, 2, 3], [3, 2]),
        ([2, 3], [3, 0]),
        ([0], [0]),
    ):
        matmul(draw(F32, left), draw(F32, right, 1))
    for shape in ([40], [1, 40], [2, 3, 40]):
        for dtype in (F32, F16, BF16, F64, I8):
            linear(draw(F32, shape), draw(dtype, [9, 40], 1), draw(dtype, [9], 2))
    linear(draw(F32, [2, 3]), draw(F32, [3], 1))
    for dtype in FLOATS:
        odd = of(dtype, [[1, INF, 1], [0, 0, 0], [NAN, 1, 1], [-INF, 1, INF], [1, 2, 3]])
        matmul(odd, odd.T)
        linear(odd, odd)
    # Halves accumulate in float32: a sum in their own type would stall.
    for dtype in (F16, BF16):
        matmul(whole(dtype, [2, 4100], 0, 1, 1), whole(dtype, [4100, 2], 0, 1, 1))
    for left, right in (([2, 3], [2, 3]), ([], [2]), ([2], []), ([3], [4]), ([2, 2, 3], [3, 3, 2])):
        matmul.fails("shape", draw(F32, left), draw(F32, right))
    linear.fails("shape", draw(F32, [2, 3]), draw(F32, [3, 2]))
    linear.fails("shape", draw(F32, [2, 3]), draw(F32, [4, 3]), draw(F32, [3]))
    linear.fails("shape", draw(F32, [2, 3]), draw(F32, [2, 4, 3]))


def record_geometry(cross_call, cdist_call):
    for dtype in DTYPES:
        cross_call(factor(dtype, [5, 3], 0), factor(dtype, [5, 3], 1))
        cross_call(factor(dtype, [2, 3, 3], 0), factor(dtype, [1, 3, 3], 1), -1)
        cdist_call(draw(dtype, [3, 19]), draw(dtype, [5, 19], 1))
    cross_call(draw(F32, [3, 3]), draw(F32, [3, 3], 1))
    cross_call(draw(F32, [2, 3, 5]), draw(I32, [2, 3, 5], 1), 1)
    cross_call(draw(F32, [0, 3]), draw(F32, [0, 3]), 1)
    cross_call.fails("shape", draw(F32, [2, 4]), draw(F32, [2, 4]))
    cross_call.fails("shape", draw(F32, [2, 3]), draw(F32, [2, 3]), 0)
    cross_call.fails(BAD_DIM, draw(F32, [3]), draw(F32, [3]), 1)
    for dtype in (F32, F64):
        for p in (0, 0.5, 1, 2, 3, INF):
            cdist_call(draw(dtype, [2, 1, 3, 7]), draw(dtype, [2, 2, 7], 1), p=p)
        cdist_call(draw(dtype, [27, 33]), draw(dtype, [27, 33]))
        cdist_call(draw(dtype, [3, 9], 0, 999, 1001), draw(dtype, [3, 9], 1, 999, 1001))
        for p in (1, 2):
            cdist_call(of(dtype, [[NAN, 1], [INF, 1], [0, 1]]), draw(dtype, [2, 2]), p=p)
    cdist_call(draw(U8, [2, 3]), draw(F32, [2, 3], 1))
    cdist_call(draw(F32, [0, 3]), draw(F32, [2, 3]))
    cdist_call(draw(F32, [2, 0]), draw(F32, [3, 0]))
    cdist_call.fails("shape", draw(F32, [2, 3]), draw(F32, [2, 4]))
    cdist_call.fails("shape", draw(F32, [3]), draw(F32, [2, 3]))
    cdist_call.fails("value", draw(F32, [2, 3]), draw(F32, [2, 3]), p=-1)


def record_transforms(forward, inverse):
    def spectrum(dtype, shape):
        return {"real": draw(dtype, shape), "imag": draw(dtype, shape, 1)}

    for dtype in DTYPES:
        forward(draw(dtype, [2, 12]))
        inverse(spectrum(dtype, [2, 7]))
    for dtype in (F32, F64):
        for n in (1, 2, 3, 4, 5, 7, 8, 15, 16, 31, 64, 100, 127, 256, 400):
            forward(draw(dtype, [n]))
            inverse(spectrum(dtype, [n // 2 + 1]), None, n=n)
    for dim, n in ((0, None), (1, None), (1, 4), (-1, 9), (0, 1)):
        options = {} if n is None else {"n": n}
        forward(draw(F32, [5, 6, 3]), dim, **options)
        inverse(spectrum(F32, [5, 6, 3]), dim, **options)
    forward.fails(BAD_SIZE, draw(F32, [4]), 0, n=0)
    forward.fails(BAD_SIZE, draw(F32, [0]))
    forward.fails(BAD_DIM, draw(F32, [4]), 1)
    inverse.fails(BAD_SIZE, spectrum(F32, [1]))
    inverse.fails(BAD_DIM, spectrum(F32, [4]), 1)
    inverse.fails("shape", {"real": draw(F32, [4]), "imag": draw(F32, [5])})


def record(fixture):
    def linear(x, weight, *bias):
        torch.nn.functional.linear(x.to(F64), weight.to(F64))
        return sum(bias, x @ weight.t())

    record_matmul(
        fixture.operator("matmul", matrix_product(torch.matmul)), fixture.operator("linear", matrix_product(linear))
    )
    record_geometry(fixture.operator("cross", cross), fixture.operator("cdist", cdist))
    record_transforms(fixture.operator("rfft", rfft), fixture.operator("irfft", irfft))
