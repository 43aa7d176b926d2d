"""Tensors made from a shape, a range or another tensor's shape. The random ones are tested by their statistics, in tests/*.test.mjs."""

import torch

from cases import BAD_SIZE, accumulated
from dtypes import BOOL, DTYPES, F16, F32, F64, FLOATS, I32, I64, INF, INTEGERS, NAN, U8, U64, Big, cast, limits, operand
from inputs import draw, wide


def default_dtype(*values):
    return I64 if any(isinstance(v, Big) for v in values) else BOOL if isinstance(values[0], bool) else F32


def full(shape, value, dtype=None):
    return operand(value, dtype or default_dtype(value)).expand(torch.empty(shape).shape)


def spaced(exact, dtype):
    return accumulated(exact, dtype, exact, 1) if dtype in FLOATS else cast(exact, dtype)


def arange(start, end, step=1, dtype=None):
    dtype = dtype or default_dtype(start, end, step)
    return spaced(torch.arange(start, end, step, dtype=F64 if dtype in FLOATS else I64), dtype)


def linspace(start, end, steps, dtype=F32):
    return spaced(torch.linspace(start, end, steps, dtype=F64), dtype)


def full_like(x, value, dtype=None):
    return full(x.shape, value, dtype or x.dtype)


def record_likes(fixture):
    zeros = fixture.operator("zerosLike", lambda x, **options: full_like(x, 0, **options))
    ones = fixture.operator("onesLike", lambda x, **options: full_like(x, 1, **options))
    filled = fixture.operator("fullLike", full_like)
    for call, rest in ((zeros, []), (ones, []), (filled, [1])):
        for dtype in DTYPES:
            call(draw(dtype, [3, 7]), *rest)
        for shape in ([], [2, 0]):
            call(draw(F32, shape), *rest, dtype=I32)
    filled(draw(F32, [2]), -0.5)
    filled(draw(U8, [2]), 300)
    filled(draw(I32, [2]), 0.5)
    filled.fails("value", draw(F16, [2]), 1e9)


def record_grids(grid):
    for dtype in DTYPES:
        grid([wide(dtype, [3]), wide(dtype, [7], 1)])
    for shapes in ([[4]], [[2], [3]], [[2], [3], [4]], [[], [3]], [[0], [2]]):
        for indexing in ("ij", "xy"):
            grid([draw(F32, shape, seed) for seed, shape in enumerate(shapes)], indexing=indexing)
    grid.fails("value", [])
    grid.fails("shape", [draw(F32, [2, 2])])
    grid.fails("value", [draw(F32, [2])], indexing="yx")


def record(fixture):
    record_likes(fixture)
    record_grids(fixture.operator("meshgrid", torch.meshgrid))
    zeros = fixture.operator("zeros", lambda shape, dtype=F32: full(shape, 0, dtype))
    ones = fixture.operator("ones", lambda shape, dtype=F32: full(shape, 1, dtype))
    eye = fixture.operator("eye", lambda n, dtype=F32: torch.eye(n).to(dtype))
    filled, ranged, line = (fixture.operator(f.__name__, f) for f in (full, arange, linspace))
    for dtype in DTYPES:
        zeros([3, 7], dtype=dtype)
        ones([3, 7], dtype=dtype)
        eye(3, dtype=dtype)
        for value in [0.1, NAN, -INF, -0.0] if dtype in FLOATS else map(Big, limits(dtype)):
            filled([19], value, dtype=dtype)
    for dtype in INTEGERS + FLOATS:
        ranged(2, 40, step=3, dtype=dtype)
        line(0, 100, 5, dtype=dtype)
    for shape in ([], [0], [2, 0, 3], [2, 3]):
        zeros(shape)
        ones(shape)
        filled(shape, 2)
    for call in (zeros, ones):
        call.fails(BAD_SIZE, [2, -1])
    for n in (0, 1):
        eye(n)
    eye.fails(BAD_SIZE, -1)
    filled([2], True)
    filled([2], Big(5))
    for value in (300, -1, 0.5, NAN):
        filled([2], value, dtype=U8)
    filled([2], Big(2**64), dtype=U64)
    filled.fails("value", [2], 1e9, dtype=F16)
    ranged(0, 5)
    ranged(3, 3)
    ranged(0, 1, step=0.1)
    ranged(1, 2.5, step=0.5, dtype=F64)
    ranged(5, -5, step=-3, dtype=I32)
    ranged(Big(2**62), Big(2**62 + 3))
    ranged.fails("value", 0, 5, step=0)
    ranged.fails("value", 5, 0)
    ranged.fails("value", 0, INF)
    ranged.refuses("value", 250, 260, dtype=U8)
    for args in ((0, 1, 11), (3, -3, 4), (2, 5, 1), (2, 5, 0), (1, 1, 3)):
        line(*args)
    line(0, 10, 4, dtype=I32)
    line.fails(BAD_SIZE, 0, 1, -1)
