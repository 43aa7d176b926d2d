"""Input tensors. A drawn one is stored as a palette and a seed, so its size costs the fixture nothing."""

import math
import random

import numpy as np
import torch

from dtypes import BOOL, F64, I64, INF, NAN, limits

PALETTE_SIZE = 61


def pick(palette, shape, seed):
    """Element i is palette[mix(seed, i) % length]; tests/oracle/fixture.mjs repeats this."""
    h = (np.arange(math.prod(shape), dtype=np.uint32) + np.uint32(seed * 7919 + 1)) * np.uint32(0x9E3779B1)
    h = (h ^ (h >> 15)) * np.uint32(0x85EBCA6B)
    h ^= h >> 13
    values = palette.tolist()
    x = torch.tensor([values[i] for i in h % len(values)], dtype=palette.dtype).reshape(shape)
    x.recipe = (palette, seed)
    return x


def of(dtype, values):
    if dtype.is_floating_point:
        return torch.tensor(values, dtype=F64).to(dtype)
    return torch.tensor(values, dtype=dtype)


def draw(dtype, shape, seed=0, low=-4, high=4):
    """Values in [low, high], as far as the dtype has them."""
    if dtype.is_floating_point:
        generator = random.Random(1)
        values = [generator.uniform(low, high) for _ in range(PALETTE_SIZE)]
    else:
        least, most = limits(dtype)
        values = list(range(min(max(math.ceil(low), least), most), min(math.floor(high), most) + 1))
    return pick(of(dtype, values), shape, seed)


def whole(dtype, shape, seed=0, low=0, high=9):
    """Small whole numbers, which every dtype but bool holds exactly."""
    return pick(draw(I64, [PALETTE_SIZE], 0, low, high).unique().to(dtype), shape, seed)


def wide(dtype, shape, seed=0):
    """Integers over their whole range; floats over several orders of magnitude."""
    generator = random.Random(2)
    if dtype.is_floating_point:
        values = [generator.gauss(0, 1) * 4 ** generator.uniform(-2, 2) for _ in range(PALETTE_SIZE)]
    else:
        values = [generator.randint(*limits(dtype)) for _ in range(PALETTE_SIZE - 2)] + list(limits(dtype))
    return pick(of(dtype, values), shape, seed)


def edges(dtype):
    """The values at which arithmetic goes wrong."""
    if dtype.is_floating_point:
        info = torch.finfo(dtype)
        return of(dtype, [NAN, INF, -INF, 0.0, -0.0, 1, -1, 0.5, -2.5, 3, info.max, info.tiny / 4])
    low, high = limits(dtype)
    values = {low, low + 1, -7, -2, -1, 0, 1, 2, 3, 7, high // 2 + 1, high - 1, high}
    return of(dtype, sorted(v for v in values if low <= v <= high))


def special(dtype, shape, seed=0):
    return pick(edges(dtype), shape, seed)


def mask(shape, seed=0):
    return draw(BOOL, shape, seed)


def positions(size, shape, seed=0, dtype=I64):
    return draw(dtype, shape, seed, 0, size - 1)


def shuffled(count, seed=0):
    return random.Random(seed).sample(range(count), count)
