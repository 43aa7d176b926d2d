"""Linear systems and decompositions. tests/linalg.test.mjs has the matrices that are hard to get right."""

import torch

from cases import Near
from dtypes import BOOL, DTYPES, F16, F32, F64, I32, INF, NAN, floating, promote
from inputs import draw, of

EPSILON = torch.finfo(F64).eps


def near(exact, dtype):
    """Every dtype is computed in float64 and rounded once. These matrices are far from singular."""
    finite = exact[exact.isfinite()].abs()
    return Near(exact.to(floating(dtype)), 1, 2000 * EPSILON * max(finite.max().item() if finite.numel() else 0, 1))


def plain(function):
    return lambda x: near(function(x.to(F64)), x.dtype)


def solve(a, b):
    return near(torch.linalg.solve(a.to(F64), b.to(F64)), promote(a.dtype, b.dtype))


def cutoff(a, given):
    """PyTorch's default for the dtype that it would compute in."""
    return torch.finfo(F64 if a.dtype == F64 else F32).eps * max(a.shape[-2:], default=0) if given is None else given


def pinv(a, rtol=None):
    return near(torch.linalg.pinv(a.to(F64), rtol=cutoff(a, rtol)), a.dtype)


def lstsq(a, b, rcond=None):
    exact = torch.linalg.lstsq(a.to(F64), b.to(F64), cutoff(a, rcond), driver="gelsd").solution
    return near(exact, promote(a.dtype, b.dtype))


def named(dtype, **parts):
    return {key: near(part, dtype) for key, part in parts.items()}


def slogdet(x):
    sign, logabsdet = torch.linalg.slogdet(x.to(F64))
    return named(x.dtype, sign=sign, logabsdet=logabsdet)


def qr(x):
    q, r = torch.linalg.qr(x.to(F64))
    signs = r.diagonal(0, -2, -1).sign()
    return named(x.dtype, q=q * signs.unsqueeze(-2), r=r * signs.unsqueeze(-1))


def leading_signs(rows):
    """Of the largest entry in each row, or of the first of several."""
    if rows.numel() == 0:
        return rows.new_ones([*rows.shape[:-1], 1])
    is_largest = rows.abs() >= rows.abs().amax(-1, keepdim=True) * (1 - 1e-9)
    return rows.gather(-1, is_largest.byte().argmax(-1, keepdim=True)).sign()


def eigh(x):
    values, vectors = torch.linalg.eigh(x.to(F64))
    return named(x.dtype, values=values, vectors=vectors * leading_signs(vectors.mT).mT)


def svd(x):
    u, s, vh = torch.linalg.svd(x.to(F64), full_matrices=False)
    signs = leading_signs(vh)
    return named(x.dtype, u=u * signs.mT, s=s, vh=vh * signs)


def small(dtype):
    """Its lower triangle is that of a positive definite matrix, and its upper one is another."""
    return of(dtype, [[1, 1, 1], [0, 1, 1], [0, 0, 1]] if dtype == BOOL else [[4, 0, 3], [1, 3, 2], [2, 0, 6]])


def definite(dtype, shape):
    x = draw(F64, shape)
    return (x @ x.mT / shape[-1] + 8 * torch.eye(shape[-1])).to(dtype)


# The sizes lie on both sides of the blocks' edges.
SQUARE = [[1, 1], [2, 2], [8, 8], [9, 9], [27, 27], [5, 4, 4], [2, 3, 3, 3], [2, 10, 10], [0, 0], [3, 0, 0], [0, 3, 3]]
OBLONG = [[7, 3], [3, 7], [1, 5], [5, 1], [2, 19, 4], [2, 4, 19], [0, 3], [3, 0]]


def record(fixture):
    references = {"inv": plain(torch.linalg.inv), "det": plain(torch.linalg.det), "slogdet": slogdet}
    references |= {"cholesky": plain(torch.linalg.cholesky), "eigh": eigh, "qr": qr, "svd": svd, "pinv": pinv}
    calls = {op: fixture.operator(op, reference) for op, reference in references.items()}
    for op, call in calls.items():
        takes_any_shape = op in ("qr", "svd", "pinv")
        for dtype in DTYPES:
            call(of(BOOL, [[1, 0, 0], [1, 0, 0], [0, 1, 0]]) if (op, dtype) == ("eigh", BOOL) else small(dtype))
        for number, shape in enumerate(SQUARE + OBLONG * takes_any_shape):
            dtype = F64 if number % 4 == 3 else F32
            call(definite(dtype, shape) if op == "cholesky" and shape[-1] else draw(dtype, shape, number))
        for shape in [[], [3]] + [[2, 3], [2, 3, 2]] * (not takes_any_shape):
            call.fails("shape", draw(F32, shape))
        for value in (NAN, INF):
            call.refuses("value", of(F32, [[[2, 0], [0, 2]], [[2, 0], [value, 2]]]))

    singular = of(F32, [[1, 2], [2, 4]])
    for op in ("det", "slogdet", "pinv"):
        for x in (singular, torch.zeros(3, 3), torch.stack([singular, torch.eye(2)])):
            calls[op](x)
    for op in ("inv", "cholesky"):
        for x in (singular, torch.zeros(3, 3), torch.stack([torch.eye(2), singular])):
            calls[op].fails("value", x)
    calls["cholesky"].fails("value", of(F32, [[1, 2], [2, 1]]))
    calls["slogdet"](torch.eye(5, dtype=F64) * -1e200)
    calls["pinv"](draw(F32, [6, 2]) @ draw(F32, [2, 5], 1))
    calls["pinv"](torch.diag(of(F32, [1, 0.1, 0.001])), rtol=0.01)
    calls["pinv"].refuses("value", singular, rtol=-1)

    systems = fixture.operator("solve", solve), fixture.operator("lstsq", lstsq)
    for call in systems:
        for dtype in DTYPES:
            call(small(dtype), draw(dtype, [3, 2], 1))
        for dtype in (F16, F64, I32):
            call(small(F32), draw(dtype, [3], 1))
        for left, right in (
            ([4, 4], [4]),
            ([9, 9], [9, 1]),
            ([21, 21], [21, 13]),
            ([2, 3, 3], [2, 3]),
            ([3, 3, 3], [3, 3]),
            ([2, 3, 3], [2, 3, 4]),
            ([2, 1, 3, 3], [1, 4, 3, 2]),
            ([0, 3, 3], [0, 3, 2]),
        ):
            call(draw(F32, left), draw(F32, right, 1))
        for left, right in (([3], [3]), ([3, 3], []), ([3, 3], [4]), ([3, 3], [2, 3]), ([2, 3, 3], [4, 3, 1])):
            call.fails("shape", draw(F32, left), draw(F32, right))
        call.refuses("value", of(F32, [[1, 0], [0, NAN]]), draw(F32, [2]))
        call.refuses("value", torch.eye(2), of(F32, [1, INF]))
    for left, right in (([2, 3, 3], [3]), ([3, 3], [4, 3, 2]), ([3, 3], [3, 0]), ([0, 0], [0, 2])):
        systems[0](draw(F32, left), draw(F32, right, 1))
    systems[0].fails("value", singular, draw(F32, [2]))
    systems[0].fails("shape", draw(F32, [3, 2]), draw(F32, [3]))
    for left, right in (([19, 3], [19]), ([3, 7], [3, 2]), ([2, 8, 3], [2, 8, 2]), ([0, 3], [0, 2])):
        systems[1](draw(F32, left), draw(F32, right, 1))
    systems[1](singular, draw(F32, [2]))
    systems[1](torch.diag(of(F32, [1, 0.1, 0.001])), draw(F32, [3]), rcond=0.01)
