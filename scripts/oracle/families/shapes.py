"""Views, and the operators that only move elements."""

import functools

import torch

from cases import BAD_DIM, BAD_SIZE
from dtypes import DTYPES, F16, F32, I32, I64, INF, U8, U64, Big, Refused, cast, on_bits, operand, promote
from inputs import draw, of, whole, wide

BAD_DIMS = f"{BAD_DIM}|value"


def sliced(x, dim, start=None, end=None, step=None):
    return torch.ops.aten.slice(x, dim, start, end, 1 if step is None else step)


def pad(x, widths, mode="constant", value=0):
    if mode == "constant":
        fill = operand(value, x.dtype)
        inside = torch.nn.functional.pad(torch.ones(x.shape, dtype=torch.bool), widths)
        return on_bits(lambda t, f: torch.where(inside, torch.nn.functional.pad(t, widths), f), x, fill)
    # PyTorch has these modes for a few ranks only, so it pads the positions along one dim at a time.
    for i in range(len(widths) // 2):
        dim = x.ndim - 1 - i
        line = torch.arange(x.size(dim), dtype=F32)[None, None]
        index = torch.nn.functional.pad(line, widths[2 * i : 2 * i + 2], mode).flatten().to(I64)
        x = on_bits(lambda t: t.index_select(dim, index), x)
    return x


def joined(function):
    def reference(tensors, dim=0):
        if not tensors:
            raise Refused(BAD_SIZE)
        dtype = functools.reduce(promote, (t.dtype for t in tensors))
        return on_bits(lambda *parts: function(parts, dim), *(cast(t, dtype) for t in tensors))

    return reference


def repeat_interleave(x, repeats, dim=None):
    return x.repeat_interleave(torch.as_tensor(repeats).to(I64), dim)


def method(name):
    return lambda x, *args, **options: getattr(x, name)(*args, **options)


# name: (reference, shape, calls on every dtype, further calls on float32, failures). A dict is the options.
OPERATORS = {
    "reshape": (
        method("reshape"),
        [2, 3, 4],
        [[[4, -1]]],
        [[[24]], [[2, 3, 4]], [[1, 6, 1, 4]], [[-1]], [[3, 2, 2, 2]]],
        [("shape", [5, 5]), ("shape", [-1, 5]), (BAD_SIZE, [-1, -1]), (BAD_SIZE, [-2, -12]), ("shape", [])],
    ),
    "view": (
        method("view"),
        [2, 3, 4],
        [[[6, -1]]],
        [[[24]], [[2, 3, 2, 2]]],
        [("shape", [5, 5]), (BAD_SIZE, [-1, -1])],
    ),
    "flatten": (method("flatten"), [2, 3, 4], [[]], [[1], [0, 1], [-2, -1], [1, 1]], [(BAD_DIM, 3), (BAD_DIMS, 2, 1)]),
    "squeeze": (method("squeeze"), [1, 3, 1, 2], [[]], [[0], [1], [-2]], [(BAD_DIM, 4)]),
    "unsqueeze": (method("unsqueeze"), [2, 3], [[1]], [[0], [2], [-1], [-3]], [(BAD_DIM, 3), (BAD_DIM, -4)]),
    "transpose": (method("transpose"), [2, 3, 4], [[0, 2]], [[1, 1], [-1, -2]], [(BAD_DIM, 0, 3)]),
    "permute": (
        method("permute"),
        [2, 3, 4],
        [[[2, 0, 1]]],
        [[[0, 1, 2]], [[-1, -2, 0]]],
        [(BAD_DIMS, [0, 1]), (BAD_DIMS, [0, 1, 1]), (BAD_DIM, [0, 1, 3])],
    ),
    "expand": (
        method("expand"),
        [3, 1],
        [[[2, 3, 4]]],
        [[[-1, 2]], [[3, 0]], [[3, 1]]],
        [("shape", [4, 1]), ("shape", [3]), (BAD_SIZE, [-1, 3, 1]), (BAD_SIZE, [3, -2])],
    ),
    "slice": (
        sliced,
        [4, 7],
        [[1, 1, 6, 2]],
        [
            [0],
            [0, 1],
            [1, -3],
            [1, None, -2],
            [1, 2, 99],
            [1, -99, 3],
            [1, 5, 2],
            [0, 4],
            [-1, None, None, 3],
            [1, 0, 7, 99],
        ],
        [(BAD_DIM, 2), ("value", 0, 0, 2, 0)],
    ),
    "select": (
        method("select"),
        [2, 3, 4],
        [[1, 2]],
        [[0, 0], [-1, -4]],
        [("index", 1, 3), ("index", 1, -4), (BAD_DIM, 3, 0)],
    ),
    "flip": (method("flip"), [2, 3, 19], [[[0, 2]]], [[[1]], [[-1]], [[]]], [(BAD_DIM, [3]), (BAD_DIMS, [0, 0])]),
    "unfold": (
        method("unfold"),
        [2, 7],
        [[1, 3, 2]],
        [[0, 2, 1], [-1, 7, 1], [1, 1, 9], [1, 0, 3]],
        [(BAD_SIZE, 1, 8, 1), (BAD_SIZE, 1, 2, 0), (BAD_DIM, 2, 1, 1)],
    ),
    "diagonal": (
        method("diagonal"),
        [3, 4, 2],
        [[]],
        [
            [{"offset": 1}],
            [{"offset": -2}],
            [{"offset": 9}],
            [{"dim1": 2, "dim2": 0, "offset": 1}],
            [{"dim1": -2, "dim2": -1}],
        ],
        [(BAD_DIMS, {"dim1": 1, "dim2": 1}), (BAD_DIM, {"dim2": 3})],
    ),
    "split": (
        method("split"),
        [5, 4],
        [[2]],
        [[[1, 0, 3], 1], [9], [4, -1], [[5]]],
        [("shape", [2, 2]), (BAD_SIZE, 0), (BAD_SIZE, [6, -1]), (BAD_DIM, 1, 2)],
    ),
    "chunk": (method("chunk"), [5, 6], [[2]], [[4, 1], [9], [1], [3, -1]], [(BAD_SIZE, 0), (BAD_DIM, 1, 2)]),
    "unbind": (method("unbind"), [2, 3], [[]], [[1], [-2]], [(BAD_DIM, 2)]),
    "contiguous": (method("contiguous"), [17, 19], [[]], [], []),
    "clone": (method("clone"), [2, 3, 5], [[]], [], []),
    "roll": (
        method("roll"),
        [3, 7],
        [[2, 1]],
        [[4], [-9, -1], [[1, 2], [0, 1]], [[1, 1], [1, 1]], [0, 0], [[3]]],
        [(BAD_SIZE, [1, 2], [0]), (BAD_DIM, 1, 2)],
    ),
    "repeat": (
        method("repeat"),
        [2, 3],
        [[[2, 3]]],
        [[[2, 1, 2]], [[1, 1]], [[0, 2]]],
        [(BAD_SIZE, [2]), (BAD_SIZE, [1, -1])],
    ),
    "repeatInterleave": (
        repeat_interleave,
        [2, 3],
        [[2, 1]],
        [[2], [3, 0], [0, 0], [[1, 0, 3], -1], [of(I32, [2, 1]), 0], [of(I64, [2]), 1]],
        [(BAD_SIZE, -1), ("shape", [1, 2], 1), (f"{BAD_SIZE}|index", [1, -1], 0), (BAD_DIM, 2, 2)],
    ),
    "tril": (method("tril"), [2, 3, 5], [[]], [[1], [-1], [9], [-9]], []),
    "triu": (method("triu"), [2, 5, 3], [[]], [[1], [-1], [9], [-9]], []),
    "pixelShuffle": (torch.pixel_shuffle, [1, 8, 2, 3], [[2]], [[1]], [("shape", 3), (BAD_SIZE, 0)]),
    "pixelUnshuffle": (torch.pixel_unshuffle, [2, 4, 6], [[2]], [[1]], [("shape", 3), (BAD_SIZE, 0)]),
}

# Calls on 0-d and empty tensors: (name, shape, arguments...).
DEGENERATE = [
    ("reshape", [], [1, 1]),
    ("reshape", [1], []),
    ("reshape", [], [-1]),
    ("reshape", [0, 3], [3, 0, 2]),
    ("reshape", [0, 3], [-1, 3]),
    ("view", [], [1]),
    ("view", [0, 3], [0]),
    ("flatten", []),
    ("flatten", [2, 0, 3], 1),
    ("squeeze", []),
    ("squeeze", [], 0),
    ("squeeze", [1, 0]),
    ("unsqueeze", [], 0),
    ("unsqueeze", [0], -1),
    ("transpose", [], 0, -1),
    ("transpose", [0, 2], 0, 1),
    ("permute", [], []),
    ("expand", [], [2, 2]),
    ("expand", [0], [2, 0]),
    ("slice", [0, 2], 0, 0, 1),
    ("select", [3], 0, 1),
    ("select", [2, 0], 0, 1),
    ("flip", [0, 2], [0, 1]),
    ("flip", [], [0]),
    ("unfold", [0, 3], 1, 2, 1),
    ("diagonal", [0, 3]),
    ("split", [0, 2], 1),
    ("chunk", [0, 2], 3),
    ("unbind", [0, 2]),
    ("unbind", [2]),
    ("contiguous", []),
    ("contiguous", [0, 2]),
    ("clone", []),
    ("clone", [2, 0]),
    ("roll", [0, 2], 1, 0),
    ("roll", [], 1),
    ("repeat", [], [3]),
    ("repeat", [0, 2], [2, 2]),
    ("repeatInterleave", [], 3),
    ("repeatInterleave", [0, 2], 2, 1),
    ("tril", [0, 3]),
    ("triu", [3, 0]),
]

WRONG_RANK = [
    ("slice", [], 0),
    ("select", [], 0, 0),
    ("diagonal", [3]),
    ("tril", [3]),
    ("triu", []),
    ("unbind", []),
    ("split", [], 1),
    ("pixelShuffle", [4, 4], 2),
    ("pixelUnshuffle", [4, 4], 2),
]


def with_options(args):
    return (args[:-1], args[-1]) if args and isinstance(args[-1], dict) else (args, {})


def moving(function):
    return lambda x, *args, **options: on_bits(lambda t: function(t, *args, **options), x)


def record_pad(call):
    for dtype in DTYPES:
        call(wide(dtype, [2, 3]), [1, 2, 0, 1], value=1)
        for mode in ("constant", "reflect", "replicate", "circular"):
            call(wide(dtype, [3, 4]), [2, 1, 1, 2], mode=mode)
    x = draw(F32, [2, 3, 4])
    for mode in ("constant", "reflect", "replicate", "circular"):
        call(draw(F32, [19]), [3, 5], mode=mode)
        call(x, [1, 0, 0, 1, 1, 1], mode=mode)
        call(x, [-1, 2], mode=mode)
        call(draw(F32, [2, 1, 2, 1, 2, 3]), [1, 1], mode=mode)
    call(x, [])
    call(x, [1, -2, -1, 0], value=-INF)
    call(draw(F32, [0, 2]), [1, 1, 1, 0], value=2.5)
    call(draw(F32, [2]), [5, 4], mode="replicate")
    call(draw(U64, [2]), [1, 0], value=Big(2**64 - 1))
    call(draw(U8, [2]), [1, 0], value=300)
    call.fails("value", draw(F16, [2]), [1, 0], value=1e9)
    call.fails(BAD_SIZE, x, [1])
    call.fails(BAD_SIZE, x, [1] * 8)
    call.fails(BAD_SIZE, x, [-3, -2])
    call.fails(BAD_SIZE, x, [4, 0], mode="reflect")
    call.fails(BAD_SIZE, x, [5, 0], mode="circular")
    call.fails("value", x, [1, 1], mode="mirror")


def record_joins(cat, stack):
    for dtype in DTYPES:
        for dim in (0, 1, -1):
            cat([wide(dtype, [2, 2, 3]), wide(dtype, [2, 2, 3], 1)], dim)
            stack([wide(dtype, [2, 3], seed) for seed in range(3)], dim)
        cat([wide(dtype, [2, width], width) for width in (17, 0, 1, 5)], 1)
        for other in DTYPES:
            cat([whole(dtype, [2]), whole(other, [1], 1)])
    x = draw(F32, [2, 3])
    cat([x])
    cat([draw(F32, [0, 3]), draw(F32, [0, 3])])
    cat([draw(F32, [0]), x])
    stack([draw(F32, []), draw(F32, [], 1)])
    stack([draw(F32, [0]), draw(F32, [0])], 1)
    stack([x, draw(I32, [2, 3])])
    cat.fails(BAD_DIM, [draw(F32, []), draw(F32, [])])
    for call in (cat, stack):
        call([])
        call.fails("shape", [x, draw(F32, [2, 4])])
        call.fails("shape", [x, draw(F32, [3])])
        call.fails(BAD_DIM, [x, x], 3)


def record(fixture):
    calls = {op: fixture.operator(op, moving(entry[0])) for op, entry in OPERATORS.items()}
    for op, (_, shape, everywhere, further, failures) in OPERATORS.items():
        for dtype in DTYPES:
            for args, options in map(with_options, everywhere + further * (dtype == F32)):
                calls[op](wide(dtype, shape), *args, **options)
        for code, *call in failures:
            args, options = with_options(call)
            calls[op].fails(code, draw(F32, shape), *args, **options)
    for op, shape, *args in DEGENERATE:
        calls[op](draw(F32, shape), *args)
    for op, shape, *args in WRONG_RANK:
        calls[op].fails(BAD_DIM, draw(F32, shape), *args)
    calls["reshape"].fails(BAD_SIZE, draw(F32, [0, 3]), [-1, 0])
    record_pad(fixture.operator("pad", pad))
    record_joins(fixture.operator("cat", joined(torch.cat)), fixture.operator("stack", joined(torch.stack)))
