"""Whether values agree, and making them finite."""

import torch

from dtypes import BF16, DTYPES, F16, F32, F64, FLOATS, I32, I64, INF, NAN, U8, U64, result_type
from inputs import draw, edges, of, special, whole, wide


def isclose(x, other, **options):
    """Halves are computed in float32, and integers in float64."""
    dtype = result_type(x, other) if torch.is_tensor(other) or x.dtype in FLOATS else F64
    dtype = dtype if dtype in FLOATS else F64
    x, other = (t.to(dtype) if torch.is_tensor(t) else torch.tensor(t, dtype=dtype) for t in (x, other))
    computed = F64 if dtype == F64 else F32
    return torch.isclose(x.to(computed), other.to(computed), **options)


def equal(x, other):
    return torch.tensor(torch.equal(x, other) if x.dtype == other.dtype else torch.equal(x.to(F64), other.to(F64)))


def record(fixture):
    close = fixture.operator("isclose", isclose)
    all_close = fixture.operator("allclose", lambda *args, **options: isclose(*args, **options).all())
    same = fixture.operator("equal", equal)
    finite = fixture.operator("nanToNum", lambda x, **options: x.nan_to_num(**options) if x.dtype in FLOATS else x)
    for dtype in DTYPES:
        x, values = draw(dtype, [3, 23]), edges(dtype)
        for call in (close, all_close):
            call(x, x)
            call(x, draw(dtype, [23], 1), rtol=0.5, atol=0.25)
            call(x, 1, atol=1.5)
            for equal_nan in (False, True):
                call(values[:, None], values, equal_nan=equal_nan)
                call(values, values, rtol=0, atol=0, equal_nan=equal_nan)
        for a, b in ((x, x), (x, draw(dtype, [3, 23], 1)), (values, values), (x, x.reshape(-1)), (x[:1], x[0])):
            same(a, b)
        same(whole(dtype, [9], 0, 0, 1), whole(F32, [9], 0, 0, 1))
        finite(special(dtype, [3, 23]))
        finite(special(dtype, [19]), nan=0.1, posinf=7, neginf=-INF)
    for call in (close, all_close):
        call(of(F32, [1, 1 + 5e-6, 1 + 2e-5, 1 - 2e-5]), 1)
        call(of(F64, [5e-9, 2e-8]), 0)
        call(of(F32, [100, 110]), of(F32, [110, 100]), rtol=0.095)
        call(of(I32, [2**24 + 1]), of(I32, [2**24]), rtol=0)
        call(draw(F32, [0]), 1)
        for dtype, other in ((F32, F64), (F16, BF16), (U8, F32), (U64, I64)):
            call(draw(dtype, [9]), draw(other, [9]))
        call.fails("shape", draw(F32, [2]), draw(F32, [3]))
        call.fails("value", draw(F32, [2]), 1, rtol=-1)
        call.fails("value", draw(F32, [2]), 1, atol=NAN)
    same(draw(F32, [0]), draw(F32, [0]))
    same(draw(F32, [0]), draw(F32, [0, 2]))
    same(of(F32, [0.0]), of(F32, [-0.0]))
    same(of(I64, [2**60]), of(I64, [2**60 + 1]))
    same(wide(F32, [70]), torch.cat([wide(F32, [69]), of(F32, [5])]))
    finite(of(F32, [NAN, INF]), nan=INF)
    finite.refuses("value", special(F16, [3]), posinf=1e9)
