"""Einstein summation and outer products. As in NumPy, integers keep their dtype and bools are taken."""

import numpy as np
import torch

from cases import OrRefused
from dtypes import BOOL, DTYPES, F16, F32, F64, I32, U8
from families.products import factor, sum_of_products
from inputs import draw

SIZES = dict(zip("bhijklmAZ", (2, 3, 4, 5, 6, 3, 2, 2, 3)))

EQUATIONS = """
    ij,jk->ik  ij,kj->ki  ij,jk  i,i  i,j  i,j->ji  ij,j->i  ij,ij->ij  ij,ij->i  ij,ij->  ij->ji  ji  ij->  ij->j  ii  ii->i
    iij->ji  bij,bjk->bik  bhij,bhkj->bhik  bij,jk,bk->bi  ij,jk,kl,lm->im  i,j,k->ijk  ij,kl->jk  jb,ik,kj->ib  iZ,Aj  ,i->i  ->
""".split()


def einsum(equation, tensors):
    if all(t.dtype == BOOL for t in tensors) and tensors:
        return torch.as_tensor(np.einsum(equation, *(t.numpy() for t in tensors)))
    if not tensors:
        return torch.einsum(equation, tensors)
    return sum_of_products(lambda *operands: torch.einsum(equation, operands), *tensors, roundings=4 * len(tensors))


def outer(x, other):
    result = sum_of_products(torch.outer, x, other)
    return result.result if isinstance(result, OrRefused) else result


def operands(equation, dtype):
    terms = equation.split("->")[0].split(",")
    return [factor(dtype, [SIZES[letter] for letter in term], seed) for seed, term in enumerate(terms)]


def record(fixture):
    summed, product = (fixture.operator(f.__name__, f) for f in (einsum, outer))
    for dtype in DTYPES:
        for equation in ("bij,bjk->bik", "ij,jk,k->i", "ii->", "i,j"):
            summed(equation, operands(equation, dtype))
        for length in (3, 32, 45):
            product(factor(dtype, [5], 0), factor(dtype, [length], 1))
    for equation in EQUATIONS:
        summed(equation, operands(equation, F32))
    for equation, shapes in (
        ("...ij,...jk->...ik", ([2, 1, 3, 4], [5, 4, 2])),
        ("...i,...i", ([2, 3, 4], [3, 4])),
        ("i...->...", ([3, 2, 4],)),
        ("i...j->ij", ([3, 2, 4],)),
        (" i j , j k -> i k ", ([2, 3], [3, 2])),
        ("ij,jk->ik", ([2, 1], [3, 4])),
        ("ij,jk->ik", ([2, 0], [0, 4])),
        ("ij,jk->ik", ([0, 3], [3, 4])),
    ):
        summed(equation, [draw(F32, shape, seed) for seed, shape in enumerate(shapes)])
    for dtype, other in ((F32, F64), (U8, I32), (F16, F32), (I32, F32)):
        summed("ij,j", [draw(dtype, [3, 4]), draw(other, [4])])
        product(draw(dtype, [3]), draw(other, [40]))
    matrix = draw(F32, [2, 3])
    for equation in ("ij->k", "ij->ii", "i1", "ij->i->j", "i..j", "......ij", "ij,jk"):
        summed.fails("value", equation, [matrix])
    summed.fails("value", "", [])
    for equation in ("i", "ijk", "ii"):
        summed.fails("shape", equation, [matrix])
    summed.fails("shape", "ij,jk", [matrix, matrix])
    product(draw(F32, [0]), draw(F32, [30]))
    product(draw(F32, [3]), draw(F32, [0]))
    product.fails("shape", matrix, draw(F32, [3]))
    product.fails("shape", draw(F32, [3]), draw(F32, []))
