"""Positions and slices, as NumPy reads them: PyTorch has no negative steps."""

import torch

from dtypes import BOOL, DTYPES, F32, I64, INF, NAN, U8, Big, on_bits, operand
from inputs import draw, of, wide

# Into [3, 4, 5].
KEYS = [
    [],
    [1],
    [-1, 2],
    [2, -4, 4],
    [None, 1],
    [[1], None, [None, -1]],
    [[0, 3, 2], 0, [1, 99, 3]],
    [[-99, 2], [3, 1], []],
    [[None, None, -1]],
    [None, [2, None, -1], [-1, 0, -2]],
    [[99, -99, -2], [-99, None, -1], [1, 3, -1]],
    [[None, None, 2**40], [None, None, -(2**40)]],
    ["..."],
    ["...", 0],
    [1, "...", [1, 3]],
    [0, 1, "...", 2],
    [Big(1), of(I64, -2), of(F32, 3)],
]


def places(x, indices):
    """The row-major position of each element that the indices pick."""

    def key(index):
        if index is None or isinstance(index, list):
            return slice(*[*(index or []), None, None, None][:3])
        return ... if isinstance(index, str) else int(index)

    return torch.as_tensor(torch.arange(x.numel()).reshape(x.shape).numpy()[tuple(map(key, indices))].copy())


def at(x, *indices):
    return on_bits(lambda t: t.flatten()[places(x, indices)], x)


def assign(x, indices, values):
    def function(t, v):
        flat = t.flatten().clone()
        flat[places(x, indices)] = v
        return flat.reshape(t.shape)

    return on_bits(function, x, operand(values, x.dtype))


def record_writes(write):
    for seed, key in enumerate(KEYS):
        cube = wide(DTYPES[seed % len(DTYPES)], [3, 4, 5])
        write(cube, key, wide(cube.dtype, list(places(cube, key).shape), 1))
        write(draw(F32, [3, 4, 5]), key, 7)
    write(wide(U8, [40, 70]), [[None, None, -1], [None, None, -1]], wide(F32, [70]).abs().round())
    write.fails("index", draw(F32, [3]), [3], 1)


def record(fixture):
    read = fixture.operator("at", at)
    reverse = fixture.operator("T", lambda x: x.permute(list(reversed(range(x.ndim)))))
    transpose = fixture.operator("mT", lambda x: x.mT)
    for dtype in DTYPES:
        x = wide(dtype, [3, 4, 5])
        read(x, 1, [None, None, -1], [0, 5, 2])
        reverse(x)
        transpose(x)
    cube = draw(F32, [3, 4, 5])
    for key in KEYS:
        read(cube, *key)
    read(draw(F32, []))
    read(draw(F32, [0, 2]), [None, None, -1], 1)
    for key in ([3], [-4], [None, 4], ["...", 2**40]):
        read.fails("index", cube, *key)
    read.fails("shape", cube, 0, 0, 0, 0)
    read.fails("value", cube, "...", "...")
    read.fails("value", cube, [0, 2, 0])
    for index in (0.5, NAN, True, [0, 1, 1, 1], [0.5], "1:", of(I64, [1]), of(F32, 0.5), of(F32, INF), of(BOOL, 1)):
        read.refuses("value", cube, index)
    for shape in ([], [3], [2, 3], [0, 2]):
        reverse(draw(F32, shape))
    transpose(draw(F32, [2, 3]))
    transpose.fails("shape", draw(F32, [3]))
    transpose.refuses("shape", draw(F32, []))
