"""Reductions, scans and sorting."""

import math

import torch

from cases import BAD_DIM, BAD_SIZE, Near, accumulated, rounded
from dtypes import (
    BF16,
    BOOL,
    DTYPES,
    F16,
    F32,
    F64,
    FLOATS,
    I8,
    I32,
    I64,
    INF,
    NAN,
    U8,
    U64,
    Refused,
    cast,
    floating,
    from_keys,
    on_order,
    to_keys,
)
from inputs import draw, of, pick, shuffled, wide


def dims_of(x, dim):
    dims = [dim] if isinstance(dim, int) else dim
    return list(dims or range(x.ndim))


def target(default, dtype, out):
    if out is not None and dtype not in (None, out.dtype):
        raise Refused("dtype")
    return dtype or (default if out is None else out.dtype)


def widened(dtype):
    return dtype if dtype in FLOATS or dtype == U64 else I64


def product_over(x, dims, keepdim):
    shape = x.sum(dims, keepdim).shape
    for dim in dims:
        x = x.prod(dim, True)
    return x.reshape(shape)


def fold(function, x, dtype, terms=None):
    """A sum, or with `terms` a product of that many, of elements that are cast first."""
    x = cast(x, dtype)
    if dtype not in FLOATS:
        return function(x.to(I64)).to(dtype)
    exact = function(x.to(F64))
    if terms is not None:
        return rounded(exact, dtype, max(terms, 1))
    return accumulated(exact, dtype, function(x.to(F64).abs()))


def total(x, dim=None, keepdim=False, dtype=None, out=None):
    return fold(lambda t: t.sum(dims_of(x, dim), keepdim), x, target(widened(x.dtype), dtype, out))


def prod(x, dim=None, keepdim=False, dtype=None, out=None):
    dims = dims_of(x, dim)
    terms = x.numel() // max(x.to(F64).sum(dims).numel(), 1)
    return fold(lambda t: product_over(t, dims, keepdim), x, target(widened(x.dtype), dtype, out), terms)


def mean(x, dim=None, keepdim=False, dtype=None, out=None):
    return fold(lambda t: t.mean(dims_of(x, dim), keepdim), x, target(floating(x.dtype), dtype, out))


def extreme(function):
    return lambda x, dim=None, keepdim=False, out=None: on_order(lambda t: function(t, dims_of(x, dim), keepdim), x)


def truth(function):
    def reference(x, dim=None, keepdim=False, out=None):
        return function(x if x.dtype == U8 else x.to(BOOL), dims_of(x, dim), keepdim)

    return reference


def position(function):
    return lambda x, dim=None, keepdim=False, out=None: function(to_keys(x), dim, keepdim)


def logsumexp(x, dim=None, keepdim=False, out=None):
    exact = x.to(F64).logsumexp(dims_of(x, dim) or [0], keepdim)
    return accumulated(exact, floating(x.dtype), exact.abs() + 1)


def spread(function):
    def reference(x, dim=None, keepdim=False, correction=1, out=None):
        exact = function(x.to(F64), dims_of(x, dim), correction=correction, keepdim=keepdim)
        return accumulated(exact, floating(x.dtype), exact, 16)

    return reference


def norm(x, dim=None, p=2, keepdim=False, out=None):
    exact = torch.linalg.vector_norm(x.to(F64), p, dims_of(x, dim) or None, keepdim)
    return accumulated(exact, floating(x.dtype), exact, 16)


def cumsum(x, dim, dtype=None):
    return fold(lambda t: t.cumsum(dim), x, dtype or widened(x.dtype))


def cumprod(x, dim, dtype=None):
    return fold(lambda t: t.cumprod(dim), x, dtype or widened(x.dtype), x.size(dim) if x.ndim else 1)


def running(function):
    return lambda x, dim: on_order(lambda t: function(t, dim).values, x)


def sort(x, dim=None, descending=False):
    values, indices = to_keys(x).sort(dim=-1 if dim is None else dim, descending=descending, stable=True)
    return {"values": from_keys(values, x.dtype), "indices": indices}


def topk(x, k, dim=None, largest=True):
    """PyTorch's own topk is not stable, so it only checks the arguments."""
    dim = -1 if dim is None else dim
    to_keys(x).topk(k, dim)
    return {key: t.narrow(dim, 0, k) if x.ndim else t for key, t in sort(x, dim, largest).items()}


def sample(op, dtype, shape):
    """Values on which a wrong element shows in this operator's result."""
    if op in ("any", "all"):
        rare = op == "any"
        return pick(of(dtype, [2 * rare] + [3 * (not rare)] * min(max(shape, default=1), 60)), shape, 0)
    if op in ("prod", "cumprod"):
        return draw(dtype, shape, 0, 0.9, 1.1) if dtype in FLOATS else pick(of(dtype, [1, 3, 5, 127]), shape, 0)
    return draw(dtype, shape, 0, -9, 9) if op in ("logsumexp", "var", "std", "norm", "cumsum") else wide(dtype, shape)


def non_finite(dtype):
    """Rows that are longer than a vector, each with its odd values in a different place."""
    rows = [[float(1 + i % 2) for i in range(19)] for _ in range(7)]
    for row, changes in zip(
        rows, ({1: NAN, 9: NAN}, {18: NAN}, {5: INF}, {17: -INF}, {2: INF, 11: -INF}, {0: NAN, 3: INF})
    ):
        for column, value in changes.items():
            row[column] = value
    return of(dtype, rows + [[-INF] * 19])


def record_reduction(call, op):
    single = op in ("argmax", "argmin")
    needs_elements = single or op in ("max", "min")
    for dtype in DTYPES:
        x = sample(op, dtype, [2, 3, 5])
        call(x)
        for dim in [0, 1, -1] + ([] if single else [[0, 2], [-1, 1], []]):
            call(x, dim)
        call(x, 1, keepdim=True)
        call(x, None, keepdim=True)
        call(sample(op, dtype, [3, 131]), 1)
        call(sample(op, dtype, [67, 19]), 0)
        if "prod" not in op:
            call(sample(op, dtype, [4099]))
        call(sample(op, dtype, []))
        call(sample(op, dtype, [0, 3]), 1)
        for args in ([], [0]):
            empty = sample(op, dtype, [0, 3])
            call.fails(f"{BAD_DIM}|value", empty, *args) if needs_elements else call(empty, *args)
    for dtype in FLOATS:
        call(non_finite(dtype), 1)
        call(non_finite(dtype).T, 0)
        call(non_finite(dtype))
    x = sample(op, F32, [2, 3, 5])
    for dim in (0, -1):
        call(sample(op, F32, []), dim)
    call(sample(op, F32, [3, 1, 2]), 1)
    call(sample(op, F32, [2, 3, 2, 3, 2]), 2 if single else [3, 1], keepdim=True)
    result = call.reference(x, 1)
    result_dtype = (result.value if isinstance(result, Near) else result).dtype
    for shape in ([2, 5], [0], [7, 3]):
        call(x, 1, out=draw(result_dtype, shape))
    call.fails(BAD_DIM, x, 3)
    call.fails(BAD_DIM, x, -4)
    call.fails(BAD_DIM, sample(op, F32, []), 1)
    if not single:
        call.fails(f"{BAD_DIM}|value", x, [1, -2])


def record_dtype_option(calls):
    for source in DTYPES:
        for dtype in DTYPES:
            calls["sum"](draw(source, [2, 37], 0, -90, 90), 1, dtype=dtype)
            calls["prod"](draw(source, [2, 3], 0, -3, 3), 1, dtype=dtype)
            calls["cumsum"](draw(source, [5], 0, -90, 90), 0, dtype=dtype)
            calls["cumprod"](draw(source, [3], 0, -3, 3), 0, dtype=dtype)
        for dtype in FLOATS:
            calls["mean"](draw(source, [2, 37]), 1, dtype=dtype)
        calls["sum"](draw(F32, [2, 37], 0, -90, 90), 1, out=draw(source, [1]))
    calls["sum"](of(I8, [1, -1]), None, dtype=BOOL)
    for op in ("sum", "prod", "mean"):
        calls[op](draw(I32, [2, 3]), 0, dtype=F64, out=draw(F64, [3]))
        calls[op](draw(F32, [2, 3]), 0, dtype=F64, out=draw(F32, [3]))
    for dtype in (F16, BF16):
        calls["cumsum"](pick(of(dtype, [1]), [2100], 0), 0)
        calls["mean"](pick(of(dtype, [60000]), [300, 2], 0), 0)


def record_along_dim(call, op, *leading):
    for dtype in DTYPES:
        for shape, dim in (([2, 3, 4], 1), ([2, 19], -1), ([3, 17], 0), ([2, 0], 0)):
            call(sample(op, dtype, shape), *leading, dim)
    for dtype in FLOATS:
        call(non_finite(dtype), *leading, 1)
    call(sample(op, F32, [3, 2]), *leading, -2)
    call.fails(BAD_DIM, sample(op, F32, [2, 3]), *leading, 2)
    if not leading:
        call(sample(op, F32, []), 0)
        call(sample(op, F32, [2, 0]), 1)
        call(sample(op, F32, [131]), 0)


def record_order(calls):
    for dtype in DTYPES:
        for op in ("sort", "argsort"):
            calls[op](draw(dtype, [2, 19]), None, descending=True)
        calls["argsort"](wide(dtype, [300]))
        for k in (1, 7, 40):
            calls["topk"](wide(dtype, [1031]), k)
            calls["topk"](wide(dtype, [1031]), k, 0, largest=False)
        for op in ("argmax", "argmin", "max", "min"):
            calls[op](of(I32, [v // 3 for v in shuffled(301)]).to(dtype))
    for dtype in FLOATS:
        x = of(dtype, [0.0, NAN, -0.0, 1, 0.0, -INF, NAN, -0.0, INF])
        for flag in (False, True):
            calls["sort"](x, 0, descending=flag)
            calls["topk"](x, 6, 0, largest=flag)
        for op in ("argmax", "argmin"):
            calls[op](of(dtype, [-0.0, 0.0] * 9))
            calls[op](of(dtype, [0.0, -0.0] * 9))
    for k in (0, 5):
        calls["topk"](draw(F32, [2, 5]), k)
    calls["topk"](draw(F32, []), 1)
    calls["topk"].fails(f"{BAD_SIZE}|index", draw(F32, [2, 5]), 6)
    calls["topk"].fails(f"{BAD_SIZE}|index", draw(F32, [2, 5]), -1)


def record(fixture):
    reductions = {
        "sum": total,
        "prod": prod,
        "mean": mean,
        "max": extreme(torch.amax),
        "min": extreme(torch.amin),
        "any": truth(torch.any),
        "all": truth(torch.all),
        "logsumexp": logsumexp,
        "argmax": position(torch.argmax),
        "argmin": position(torch.argmin),
        "var": spread(torch.var),
        "std": spread(torch.std),
        "norm": norm,
    }
    along_dim = {
        "cumsum": cumsum,
        "cumprod": cumprod,
        "cummax": running(torch.cummax),
        "cummin": running(torch.cummin),
        "sort": sort,
        "argsort": lambda *args, **options: sort(*args, **options)["indices"],
        "topk": topk,
    }
    calls = {op: fixture.operator(op, reference) for op, reference in (reductions | along_dim).items()}
    for op in reductions:
        record_reduction(calls[op], op)
    for op in along_dim:
        record_along_dim(calls[op], op, *[2] * (op == "topk"))
    record_dtype_option(calls)
    record_order(calls)
    for dtype in (F16, F32, F64, I32):
        for op in ("var", "std"):
            for correction in (0, 2, 0.5, 5):
                calls[op](draw(dtype, [3, 5]), 1, correction=correction)
            # A mean far above the spread defeats the sum of squares.
            calls[op](draw(dtype, [2, 256], 0, 96, 104), 1)
        for p in (0, 1, 3, 0.5, -1, math.inf, -math.inf):
            calls["norm"](draw(dtype, [3, 19]), 1, p=p)
        calls["logsumexp"](draw(dtype, [3, 19], 0, 900, 1000), 1)
        calls["logsumexp"](draw(dtype, [3, 19], 0, -1000, -900), 0)
    calls["norm"](draw(F16, [300], 0, 200, 300))
