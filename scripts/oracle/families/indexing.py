"""Masks and indexing."""

import torch

from cases import BAD_DIM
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
    INTEGERS,
    NAN,
    U8,
    U64,
    Big,
    Refused,
    limits,
    on_bits,
    on_order,
    operand,
    result_type,
)
from families import basic_indexing
from inputs import draw, mask, of, positions, shuffled, special, whole, wide


def as_index(index):
    if not torch.is_tensor(index):
        return torch.tensor(index, dtype=I64)
    if index.dtype == BOOL:
        raise Refused("dtype")
    if index.dtype in FLOATS and not index.equal(index.to(I64).to(index.dtype)):
        raise Refused("value")
    return index.to(I64)


def as_key(indices):
    return tuple(
        slice(None) if i is None else i if torch.is_tensor(i) and i.dtype == BOOL else as_index(i) for i in indices
    )


def masked_fill(x, where, value, out=None):
    return on_bits(lambda t, fill: t.masked_fill(where, fill), x, operand(value, x.dtype))


def choose(condition, a, b):
    if condition.dtype != BOOL:
        raise Refused("dtype")
    dtype = result_type(a, b)
    return on_bits(lambda x, y: torch.where(condition, x, y), operand(a, dtype), operand(b, dtype))


def scatter(x, dim, index, source, reduce=None):
    index, source = as_index(index), operand(source, x.dtype)
    source = source.expand(index.shape) if source.ndim == 0 else source
    if reduce is None:
        return on_bits(lambda t, s: t.scatter(dim, index, s), x, source)

    def function(t, s):
        return t.scatter_reduce(dim, index, s, {"min": "amin", "max": "amax"}.get(reduce, reduce))

    return on_order(function, x, source) if reduce in ("min", "max") else combined(function, x, source)


def combined(function, x, source):
    """The cases hold small whole numbers where floats are combined, so the order does not matter."""
    work = F64 if x.dtype in FLOATS else I64
    return function(x.to(work), source.to(work)).to(x.dtype)


def index_put(x, indices, values, accumulate=False):
    def function(t, v):
        t = t.clone()
        if accumulate:
            places = torch.arange(t.numel()).reshape(t.shape)[as_key(indices)]
            return t.put(places, v.expand(places.shape), accumulate=True)
        t[as_key(indices)] = v
        return t

    return (combined if accumulate else on_bits)(function, x, operand(values, x.dtype))


def one_hot(x, classes=-1, dtype=I64):
    return torch.nn.functional.one_hot(as_index(x.to(U8) if x.dtype == BOOL else x), classes).to(dtype)


REFERENCES = {
    "maskedFill": masked_fill,
    "maskedSelect": lambda x, where: on_bits(lambda t: t.masked_select(where), x),
    "maskedScatter": lambda x, where, source: on_bits(lambda t, s: t.masked_scatter(where, s), x, source),
    "nonzero": lambda x: x.to(BOOL).nonzero(),
    "where": choose,
    "indexSelect": lambda x, dim, index: on_bits(lambda t: t.index_select(dim, as_index(index)), x),
    "gather": lambda x, dim, index: on_bits(lambda t: t.gather(dim, as_index(index)), x),
    "scatter": scatter,
    "index": lambda x, indices: on_bits(lambda t: t[as_key(indices)], x),
    "indexPut": index_put,
    "embedding": lambda x, ids: on_bits(lambda t: torch.nn.functional.embedding(as_index(ids), t), x),
    "assign": basic_indexing.assign,
    "oneHot": one_hot,
}


def record_masks(fill, select, masked_scatter, nonzero, where):
    for dtype in DTYPES:
        x = wide(dtype, [3, 23])
        for shape in ([3, 23], [23], [3, 1], []):
            fill(x, mask(shape), 1)
            select(x, mask(shape))
            masked_scatter(x, mask(shape), wide(dtype, [7, 10], 1))
        where(mask([3, 23]), x, special(dtype, [3, 23]))
        where(mask([3, 1]), wide(dtype, [5]), wide(dtype, [2, 1, 1], 1))
        nonzero(special(dtype, [3, 7]))
        for shape in ([], [0], [2, 0, 3]):
            fill(draw(dtype, shape), mask(shape, 1), True)
            select(draw(dtype, shape), mask(shape, 1))
            masked_scatter(draw(dtype, shape), mask(shape, 1), draw(dtype, [1], 1))
            where(mask(shape), draw(dtype, shape), draw(dtype, shape, 1))
            nonzero(draw(dtype, shape))
        small, some = whole(dtype, [5]), of(BOOL, [1, 0, 0, 1, 0])
        extremes = [NAN, -INF, -0.0, 0.1, 1e-3] if dtype in FLOATS else [Big(v) for v in limits(dtype)]
        if dtype in INTEGERS:
            extremes += [Big(limits(dtype)[0] - 1), Big(limits(dtype)[1] + 1), 300, -1, 0.5, NAN, INF]
        for value in extremes:
            fill(small, some, value)
        fill(small, some, 0, out=draw(dtype, [2, 2]))
        for other in DTYPES:
            where(some, small, whole(other, [5], 1))
        for scalar in (2, 0.5, True, -1):
            where(some, small, scalar)
            where(some, scalar, small)
    x = draw(F32, [2, 3])
    fill(draw(F32, [3]), mask([2, 3]), 7)
    fill(x, mask([3]), of(F32, 7))
    fill(x, mask([3]), 7, out=draw(F32, [2, 3], 1))
    select(draw(F32, [3]), mask([2, 3]))
    select(draw(U8, [1031]), mask([1031]))
    nonzero(mask([2, 3, 2, 3]))
    nonzero(of(F32, 0))
    for call, rest in ((fill, [1]), (select, []), (masked_scatter, [x])):
        call.fails("shape", x, mask([2]), *rest)
        call.fails("dtype", x, draw(F32, [2, 3]), *rest)
        call.fails("dtype", x, draw(U8, [2, 3]), *rest)
    masked_scatter.fails("shape", x, of(BOOL, [1, 1, 1]), draw(F32, [5]))
    for dtype, value in ((F16, -1e9), (BF16, 3.4e38), (F32, 1e39)):
        fill.fails("value", draw(dtype, [3]), mask([3]), value)
    where.fails("value", mask([3]), x, 1e39)
    where.fails("dtype", x, x, x)
    where.fails("shape", mask([2]), x, x)


def record_lookups(index_select, gather, embedding, index):
    for dtype in DTYPES:
        x = wide(dtype, [3, 4, 5])
        for dim in (0, 1, -1):
            index_select(x, dim, [2, 0, 2])
            gather(x, dim, positions(3, [2, 3, 4]))
        index_select(wide(dtype, [5, 37]), 0, positions(5, [2]))
        embedding(wide(dtype, [5, 19]), positions(5, [2, 2]))
        index(x, [positions(3, [2]), None, positions(5, [2], 1)])
        index(x, [None, mask([4])])
    x, table = draw(F32, [3, 4, 5]), draw(F32, [4, 3])
    for dtype in INTEGERS + FLOATS:
        index_select(table, 0, whole(dtype, [5], 0, 0, 3))
        gather(table, 1, whole(dtype, [4, 2], 0, 0, 2))
        embedding(table, whole(dtype, [3], 0, 0, 3))
        index(table, [whole(dtype, [4], 0, 0, 3)])
    for bad in (of(I64, [0, 4]), of(I64, [2**32]), of(U64, [2**63 + 1]), of(I8, [-5]), of(F32, [4]), [4]):
        index_select.fails("index", table, 0, bad)
        gather.fails("index", draw(F32, [4]), 0, bad)
        embedding.fails("index", table, bad)
        index.fails("index", table, [bad])
    index_select.fails("index", table, 0, [-1])
    gather.fails("index", draw(F32, [4]), 0, [-1])
    embedding.fails("index", table, [-1])
    index_select(table, 1, [])
    index_select(table, 0, of(I64, 2))
    index_select(draw(F32, [3, 0]), 0, [1, 1])
    index_select(draw(F32, []), 0, of(I64, 0))
    index_select.fails("shape", table, 0, positions(4, [2, 2]))
    index_select.fails("dtype", table, 0, of(BOOL, [1]))
    for value in (0.5, NAN, INF, 1e30):
        index_select.fails("value", table, 0, of(F32, [1, value]))
    index_select.fails(BAD_DIM, table, 2, [0])
    gather(table, 0, positions(4, [9, 3]))
    gather(table, 0, positions(4, [0, 3]))
    gather(draw(F32, []), 0, of(I64, 0))
    gather.fails("shape", table, 0, positions(4, [2]))
    gather.fails("shape", table, 0, positions(4, [2, 4]))
    gather.fails("value", table, 0, of(F32, [[0.5]]))
    gather.fails(BAD_DIM, table, 2, positions(3, [1, 1]))
    for ids in ([3, 0], [], of(I64, 1)):
        embedding(table, ids)
    embedding.fails("shape", x, [0])
    embedding.fails("value", table, of(F32, [1.5]))
    for key in KEYS:
        index(x, key)
    index.fails("shape|index", x, [mask([4])])
    index.fails("shape|index", x, [[0, 1], [0, 1, 2]])
    index.fails("shape|index", table, [[0], [0], [0]])
    index.fails("value", x, [of(F32, [1.5])])


# Indices into [3, 4, 5] that name no element twice.
KEYS = [
    [[2, 0]],
    [[-1, -3]],
    [None, None, [4, 1]],
    [None, [1, 3], [0, 2]],
    [[1, 2], None, [0, 2]],
    [of(I64, 1)],
    [[]],
    [of(I64, [[0], [2]]), of(I32, [3, 1, 0])],
    [of(I64, [[0], [2]]), None, of(I64, [3, 1, 0])],
    [mask([3, 4])],
    [mask([3, 4, 5])],
    [None, mask([4, 5])],
    [of(BOOL, [1, 0, 1]), None, [0, 4]],
    [of(BOOL, [0, 0, 0])],
    [None, None],
    [[0], [1], [2]],
]


def record_writes(scatter_call, put, assign_call):
    distinct = of(I64, [shuffled(5, seed)[:3] for seed in range(3)])
    for dtype in DTYPES:
        x = wide(dtype, [3, 5])
        scatter_call(x, 1, distinct, wide(dtype, [3, 4], 1))
        scatter_call(wide(dtype, [5, 3]), 0, distinct.T, wide(dtype, [3, 3], 1))
        exact = (lambda *args: whole(*args, 1, 3)) if dtype in FLOATS else wide
        for reduce in ("sum", "prod", "min", "max"):
            scatter_call(exact(dtype, [3, 5], 0), -1, positions(5, [3, 4]), exact(dtype, [3, 4], 1), reduce=reduce)
        put(x, [[2, 0]], wide(dtype, [2, 5], 1))
        put(x, [mask([3, 5])], wide(dtype, [], 1))
        put(exact(dtype, [3, 5], 0), [[1, 1, 0, 1]], exact(dtype, [4, 5], 1), accumulate=True)
        assign_call(x, [[1, 3], [0, 5, 2]], wide(dtype, [2, 3], 1))
        assign_call(wide(dtype, [3, 19]), [[0, 2]], wide(dtype, [19], 1))
        assign_call(x, [None, [1, 2]], 1)
    for reduce in ("min", "max"):
        scatter_call(of(F32, [1, NAN, 3]), 0, [0, 0, 1, 2], of(F32, [NAN, 2, 2, -INF]), reduce=reduce)
    x, cube = draw(F32, [3, 5]), whole(F32, [3, 4, 5])
    for dtype in INTEGERS + FLOATS:
        scatter_call(x, 1, distinct.to(dtype), draw(F32, [3, 3], 1))
        put(x, [of(dtype, [1, 0, 2])], draw(F32, [3, 1], 1))
    scatter_call(x, 1, distinct, 7)
    scatter_call(x, 1, positions(5, [3, 0]), x)
    scatter_call(draw(F32, [3]), 0, [1, 1, 1], draw(F32, [3], 1))
    scatter_call.fails("index", x, 0, of(I64, [[0, 3]]), x)
    scatter_call.fails("index", x, 0, of(I64, [[-1]]), x)
    scatter_call.fails("shape", x, 1, distinct, draw(F32, [3, 2]))
    scatter_call.fails("shape", x, 1, [0], x)
    scatter_call.fails("value", x, 1, distinct, x, reduce="median")
    scatter_call.fails(BAD_DIM, x, 2, distinct, x)
    for key in KEYS:
        shape = list(REFERENCES["index"](cube, key).shape)
        put(cube, key, whole(F32, shape, 1))
        put(cube, key, whole(F32, shape[-1:], 1), accumulate=True)
    put(x, [[0]], 7)
    put.fails("index", x, [[0, 3]], draw(F32, [5]))
    put.fails("shape", x, [[0, 1]], draw(F32, [4]))
    put.fails("value", draw(F16, [3]), [[0]], 1e9)
    scatter_call.fails("value", draw(F16, [3]), 0, [0], 1e9)
    assign_call.fails("value", draw(F16, [3]), [[0, 2]], 1e9)
    put.fails("value", draw(U8, [3]), [[0]], 300)
    for ranges in (
        [],
        [None],
        [[-2, 3]],
        [[1, 1]],
        [None, [1, -1]],
        [[0, 3, 2], None, [1, 5, 3]],
        [None, None, [4, 5]],
    ):
        assign_call(cube, ranges, draw(F32, [], 1))
    assign_call(x, [None, [1, 3]], draw(F32, [3, 1], 1))
    assign_call(draw(F32, []), [], 2)
    assign_call.fails("shape", x, [[0, 2]], draw(F32, [3, 5]))
    assign_call.fails("shape|index", x, [None, None, None], 1)
    assign_call.fails("value", x, [[0, 2, 0]], 1)
    assign_call.fails("value", draw(U8, [3]), [[0, 2]], 300)


def record_one_hot(call):
    for dtype in DTYPES:
        call(whole(dtype, [3, 5]))
        call(positions(4, [9]), 6, dtype=dtype)
    call(of(I64, 2))
    call(of(I64, []), 3)
    call.fails("value", of(I64, []))
    call.fails("index", of(I64, [0, 3]), 3)
    call.fails("index", of(I64, [1, -1]))
    call.fails("index", of(I64, [-1]))
    call.fails("value", of(F32, [0.5]))


def record(fixture):
    def calls(ops):
        return [fixture.operator(op, REFERENCES[op]) for op in ops.split()]

    record_masks(*calls("maskedFill maskedSelect maskedScatter nonzero where"))
    record_lookups(*calls("indexSelect gather embedding index"))
    record_writes(*calls("scatter indexPut assign"))
    basic_indexing.record_writes(*calls("assign"))
    record_one_hot(*calls("oneHot"))
