"""Order statistics, counts and covariances. NumPy answers where docs/pytorch.md says that it is followed."""

import random

import numpy as np
import torch

from cases import BAD_DIM, BAD_SIZE, Near, accumulated
from dtypes import (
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
    Big,
    floating,
    from_keys,
    on_bits,
    on_order,
    to_keys,
)
from inputs import draw, of, pick, special, whole, wide

INTERPOLATIONS = ("linear", "lower", "higher", "nearest", "midpoint")


def over(function, x, dim, keepdim):
    """Runs a function of the last dim over a list of dims. It may put dims of its own first."""
    dims = [dim] if isinstance(dim, int) else dim or list(range(x.ndim))
    shape = x.to(F64).sum(dims, keepdim).shape
    rows = x.movedim(dims, list(range(-len(dims), 0))).flatten(-len(dims)) if x.ndim else x.reshape(1)
    result = function(rows)
    return result.reshape(result.shape[: result.ndim - rows.ndim + 1] + shape)


def median(x, dim=None, keepdim=False):
    return Near(over(lambda rows: on_order(lambda t: t.median(-1).values, rows), x, dim, keepdim), atol=0)


def quantile(x, q, dim=None, keepdim=False, interpolation="linear"):
    q = torch.as_tensor(q, dtype=F64)
    result = over(lambda rows: rows.to(F64).quantile(q, -1, interpolation=interpolation), x, dim, keepdim)
    is_wide = x.dtype not in FLOATS and x.element_size() >= 4
    return accumulated(result, F64 if is_wide else floating(x.dtype), x.to(F64))


def diff(x, dim=-1, n=1):
    return on_bits(lambda t: t.diff(n, dim), x)


def cov(x, correction=1):
    exact = torch.cov(x.to(F64), correction=correction)
    return accumulated(exact, floating(x.dtype), exact, 8)


def unique(x, dim=None):
    values, inverse, counts = np.unique(to_keys(x).numpy(), return_inverse=True, return_counts=True, axis=dim)
    values = Near(from_keys(torch.from_numpy(values), x.dtype), atol=0)
    return {"values": values, "inverse": torch.as_tensor(inverse), "counts": torch.from_numpy(counts)}


def bincount(x, weights=None, minlength=0):
    if weights is None:
        return torch.bincount(x.to(I64), minlength=minlength)
    sums = torch.bincount(x.to(I64), weights.to(F64), minlength).to(F64)
    return accumulated(sums, F32 if weights.dtype == F32 else F64, sums, 1)


def histogram(x, bins, range=None):
    values = x.to(F32 if x.dtype in FLOATS and x.dtype != F64 else F64).numpy()
    is_count = isinstance(bins, (int, float))
    counts, edges = np.histogram(values, bins if is_count else np.asarray(bins, np.float64), range)
    edges = torch.from_numpy(edges)
    dtype = bins.dtype if torch.is_tensor(bins) else edges.dtype
    return {"counts": torch.from_numpy(counts), "edges": accumulated(edges, dtype, edges, 2)}


def searchsorted(x, values, right=False):
    if not torch.is_tensor(values):
        values = torch.tensor(values, dtype=x.dtype if x.dtype in FLOATS else F64)
    x, values = (to_keys(t) if x.dtype == values.dtype else t.to(F64) for t in (x, values))
    if x.ndim == 1:
        return torch.as_tensor(np.searchsorted(x.numpy(), values.numpy(), "right" if right else "left"))
    return torch.searchsorted(x, values, right=right)


def varied(dtype, shape, seed=0, center=0):
    """Mostly different values, so that a selection has to narrow them down."""
    generator = random.Random(3)
    return pick(of(dtype, [center + generator.gauss(0, 1) for _ in range(997)]), shape, seed)


def in_order(x):
    return on_order(lambda t: t.sort(-1).values, x)


def record_ranks(middle, share):
    for dtype in DTYPES:
        for shape, dim in (([7], None), ([4, 6], 1), ([9, 5], 0), ([2, 301], -1), ([11, 40], 1), ([1500], 0)):
            middle(wide(dtype, shape), dim)
            share(wide(dtype, shape), 0.3, dim)
        middle(special(dtype, [12, 5]), 1)
        middle(special(dtype, [2, 200]), 1)
        share(draw(dtype, [3, 140]), [0.75, 0, 0.5, 1], 1)
    for dtype in (F32, F64):
        for center in (0, 3, 1e6):
            middle(varied(dtype, [2, 2000], 0, center), 1)
            for q in (0, 0.01, 0.5, 1, [0.49, 0.52]):
                share(varied(dtype, [3000], 1, center), q)
        for interpolation in INTERPOLATIONS:
            share(varied(dtype, [11, 3]), [0, 0.1, 0.25, 0.35, 0.7, 1], 0, interpolation=interpolation)
    # Only the low bits of these differ, next to values far away.
    middle(pick(of(I64, [2**60 + v for v in range(50)] + [-(2**62), 2**62]), [400], 0))
    cube = draw(F32, [3, 4, 5])
    for dim in (None, 0, -2, [0, 2], [2, 1], []):
        for keepdim in (False, True):
            middle(cube, dim, keepdim=keepdim)
            share(cube, [0.2, 0.9], dim, keepdim=keepdim)
    share(cube, of(F32, [0.25, 0.5]), 1)
    share(cube, of(F32, 0.5))
    share(of(F32, [[1, NAN, 3], [4, 5, 6]]), [0, 0.75], 1)
    for call, rest in ((middle, []), (share, [0.5])):
        call(draw(F32, []), *rest)
        call.fails(BAD_DIM, cube, *rest, 3)
        call.fails("value", cube, *rest, [1, 1])
        call.fails("shape", draw(F32, [3, 0]), *rest, 1)
        call.refuses("shape", draw(F32, [0]), *rest)
    middle(draw(F32, [0, 3]), 1)
    for q in (-0.1, 1.5, NAN, [0.5, 2]):
        share.fails("value", cube, q)
    share.fails("shape", cube, [[0.5]])
    share.fails("value", cube, 0.5, None, interpolation="cubic")


def record_differences(difference, covariance):
    for dtype in DTYPES:
        difference(wide(dtype, [3, 23]))
        difference(special(dtype, [9, 4]), 0, n=2)
        covariance(draw(dtype, [5, 37]))
        covariance(draw(dtype, [9]))
    for n in (0, 3, 4, 9):
        difference(draw(F32, [3, 4]), 1, n=n)
    difference(draw(F32, [0, 4]))
    difference.fails(BAD_DIM, draw(F32, []))
    difference.fails(BAD_DIM, draw(F32, [3]), 1)
    difference.fails("value", draw(F32, [3]), 0, n=-1)
    for correction in (0, 2):
        covariance(draw(F32, [3, 8]), correction=correction)
    for shape in ([1, 5], [3, 1], [], [2, 0]):
        covariance(draw(F32, shape))
    covariance(draw(F32, [2, 3]), correction=3)
    covariance(draw(F32, [3, 50], 0, 1e6, 1e6 + 2))
    covariance(draw(I64, [3, 50], 0, 2**40, 2**40 + 9))
    covariance(of(F32, [[1, NAN, 2], [3, 5, 4]]))
    covariance.fails("shape", draw(F32, [2, 2, 2]))


def record_counts(distinct, by_label, by_interval):
    for dtype in DTYPES:
        for x in (wide(dtype, [5, 31]), special(dtype, [40]), draw(dtype, [0, 2]), draw(dtype, [30], 0, -9, 9)):
            distinct(x)
        distinct(whole(dtype, [9, 2], 0, 0, 1), 0)
        by_label(whole(dtype, [70]))
        by_interval(draw(dtype, [7, 50]), 7)
        by_interval(special(dtype, [60]), 4, range=[-1, 3])
        by_interval(draw(dtype, [90]), [-3, -1, 0, 0, 0.5, 4])
    distinct(draw(F32, []))
    for least in (2**32 - 4, -(2**40), 2**60):
        distinct(draw(I64, [30], 0, least, least + 9))
    distinct(draw(torch.uint32, [30], 0, 2**32 - 9, 2**32))
    distinct(whole(F32, [2, 7, 2], 0, 0, 1), 1)
    distinct(whole(F32, [1, 9]), -1)
    distinct.fails(BAD_DIM, draw(F32, [3]), 1)
    for dtype in DTYPES:
        by_label(whole(I32, [20]), weights=draw(dtype, [20]))
    for minlength in (3, 20):
        by_label(whole(I64, [9]), minlength=minlength)
        by_label(whole(I64, [0]), minlength=minlength)
    by_label(whole(I64, [0]))
    by_label.fails("index", of(I32, [1, -1]))
    by_label.fails("shape", whole(I32, [2, 2]))
    by_label.fails("shape", whole(I32, [3]), weights=draw(F32, [2]))
    by_label.fails("value", whole(I32, [3]), minlength=-1)
    for value in (0.5, NAN, INF):
        by_label.refuses("value", of(F32, [1, value]))
    by_label.refuses("memory", of(U64, [2**63]))
    by_interval(draw(U8, [3000], 0, 0, 255), 256, range=[0, 256])
    by_interval(varied(F32, [2500]), 100)
    by_interval(draw(I64, [50], 0, 2**40, 2**40 + 9), 3)
    by_interval(draw(F32, [30]), of(F32, [-INF, 0, 1, INF]))
    by_interval(of(F32, [2, 2]), 3)
    by_interval(draw(F32, [9]), 2, range=[1, 1])
    by_interval(draw(F32, [0]), 2)
    by_interval(draw(F32, []), 1)
    x = draw(F32, [9])
    for value in (NAN, INF):
        by_interval.fails("value", of(F32, [1, value]), 2)
        by_interval.fails("value", x, 2, range=[0, value])
    for bins in (0, -1, [2, 1], [[0, 1]]):
        by_interval.fails("value", x, bins)
    for bins in (1.5, [1], [0, NAN]):
        by_interval.refuses("value", x, bins)
    by_interval.fails("value", x, 2, range=[1, 0])
    by_interval.fails(BAD_SIZE, x, 2, range=[0, 1, 2])
    by_interval.refuses("value", x, [0, 1], range=[0, 1])


def record_search(search):
    for dtype in DTYPES:
        for right in (False, True):
            search(in_order(wide(dtype, [37])), wide(dtype, [3, 9], 1), right=right)
            search(in_order(special(dtype, [20])), special(dtype, [30], 1), right=right)
            search(in_order(wide(dtype, [2, 3, 8])), wide(dtype, [2, 3, 5], 1), right=right)
        for value in (1, 0.5, -300, 300):
            search(in_order(whole(dtype, [5])), value)
    for dtype, other in ((I8, U8), (U8, F16), (F32, F64), (U64, I64), (BOOL, F32), (F32, I32)):
        search(in_order(draw(dtype, [9])), draw(other, [9], 1))
    search(of(I32, [2**24, 2**24 + 1, 2**24 + 2]), of(F32, [2**24]), right=True)
    search(of(F32, [0, 0.1, 1]), 0.1)
    search(of(I64, [1, 5]), Big(5))
    search(in_order(varied(F32, [100])), varied(F32, [600], 1))
    search(draw(F32, [0]), draw(F32, [3]))
    search(of(F32, [1, 2]), draw(F32, [0]))
    search.fails("shape", draw(F32, []), draw(F32, [3]))
    search.fails("shape", draw(F32, [2, 3]), draw(F32, [3, 3]))
    search.fails("shape", draw(F32, [2, 3]), 1)


def record(fixture):
    def calls(*references):
        return [fixture.operator(reference.__name__, reference) for reference in references]

    record_ranks(*calls(median, quantile))
    record_differences(*calls(diff, cov))
    record_counts(*calls(unique, bincount, histogram))
    record_search(*calls(searchsorted))
