"""Attention and rotary position embedding."""

import torch
import torch.nn.functional as F

from cases import BAD_SIZE, accumulated
from dtypes import BF16, BOOL, DTYPES, F16, F32, F64, INF, INTEGERS, NAN, floating, promote
from inputs import draw, mask, of, positions


def attention(query, key, value, mask=None, causal=False, scale=None, softcap=None):
    dtype = floating(promote(promote(query.dtype, key.dtype), value.dtype))
    q, k, v = (t.to(F64) for t in (query, key, value))
    queries, keys = q.size(-2), k.size(-2)
    bias = torch.zeros(queries, keys, dtype=F64)
    if mask is not None:
        bias = bias.masked_fill(~mask, -INF) if mask.dtype == BOOL else bias + mask
    if causal:
        bias = bias.masked_fill(torch.ones(queries, keys, dtype=BOOL).triu(keys - queries + 1), -INF)
    if softcap is not None:
        # PyTorch has no softcap, but the change that it makes to the scores can go in as a mask.
        scores = q @ k.repeat_interleave(q.size(-3) // k.size(-3), -3).mT * (scale or q.size(-1) ** -0.5)
        bias = bias + softcap * (scores / softcap).tanh() - scores
    exact = F.scaled_dot_product_attention(q, k, v, bias, scale=scale, enable_gqa=q.ndim > 2)
    return accumulated(exact, dtype, v, 16)


def rope(x, places, theta=10000, interleaved=False):
    """Each pair is a complex number, turned by position * theta^(-2i / size)."""
    exact, half = x.to(F64), x.size(-1) // 2
    angles = torch.as_tensor(places).to(F64)[..., None] * theta ** (-torch.arange(half, dtype=F64) / half)
    pairs = (exact[..., 0::2], exact[..., 1::2]) if interleaved else exact.split(half, -1)
    turned = torch.complex(*pairs) * torch.polar(torch.ones_like(angles), angles)
    result = torch.view_as_real(turned).flatten(-2) if interleaved else torch.cat([turned.real, turned.imag], -1)
    # Models round the angle itself to float32, so its error grows with the position.
    return accumulated(result, floating(x.dtype), turned.abs() * (2 + angles))


def record_attention(call):
    def operands(heads, queries, keys, size, groups=None, value_size=None, batch=(), dtype=F32):
        shapes = [heads, queries, size], [groups or heads, keys, size], [groups or heads, keys, value_size or size]
        return [draw(dtype, [*batch, *shape], seed, -2, 2) for seed, shape in enumerate(shapes)]

    for dtype in DTYPES:
        call(*operands(2, 3, 5, 4, dtype=dtype))
        call(*operands(2, 1, 19, 8, 1, dtype=dtype), causal=True)
    for sizes in (
        (1, 1, 1, 1),
        (4, 1, 300, 64, 2),
        (3, 5, 5, 7, 1, 3),
        (1, 70, 70, 9, 1, 5),
        (2, 19, 531, 32, 1, 8),
        (1, 6, 3, 4),
        (2, 0, 3, 4),
    ):
        for causal in (False, True):
            call(*operands(*sizes), causal=causal)
    qkv = operands(4, 3, 9, 5, 2, batch=[2])
    for shape in ([3, 9], [9], [2, 1, 1, 9], [4, 3, 9], [2, 4, 3, 9], [3, 1]):
        call(*qkv, mask=mask(shape))
        call(*qkv, mask=draw(F32, shape, 4), causal=True)
    for options in (
        {"scale": 0.1},
        {"scale": -0.3},
        {"softcap": 1.5},
        {"softcap": 2, "scale": 1, "causal": True, "mask": mask([3, 9])},
    ):
        call(*qkv, **options)
    call(*operands(1, 2, 300, 4), mask=of(BOOL, [[0] * 299 + [1], [0] * 300]))
    call(*operands(1, 2, 3, 4), mask=of(F32, [[-INF, 0, 1], [-INF] * 3]))
    call(*operands(1, 2, 0, 4))
    call(*operands(1, 2, 3, 2, batch=[2, 1, 2]))
    call(of(F32, [[[NAN, 1], [1, 1]]]), *operands(1, 2, 3, 2)[1:])
    for dtype in (F16, BF16):
        call(qkv[0], *operands(4, 3, 9, 5, 2, batch=[2], dtype=dtype)[1:])
    q, k, v = operands(4, 3, 5, 6)
    call.fails("shape", q, draw(F32, [4, 5, 7]), v)
    call.fails("shape", q, k, draw(F32, [4, 6, 6]))
    call.fails("shape", *operands(4, 3, 5, 6, 3))
    call.fails("shape", q, k, v, mask=mask([3, 4]))


def record_rope(call):
    for interleaved in (False, True):
        for dtype in DTYPES:
            call(draw(dtype, [2, 3, 10]), [0, 1, 5], interleaved=interleaved)
        call(draw(F32, [2, 2, 2, 64]), [7, 2], theta=500000, interleaved=interleaved)
        call(draw(F32, [1, 2]), [3], interleaved=interleaved)
    for dtype in INTEGERS:
        call(draw(F32, [3, 8]), positions(100, [3], 0, dtype))
    call(draw(F32, [2, 16]), [4095, 1000])
    call(draw(F32, [2, 0, 4]), [])
    call.refuses(BAD_SIZE, draw(F32, [2, 5]), [0, 1])
    call.fails("shape", draw(F32, [2, 4]), [0, 1, 2])
    call(draw(F32, [2, 4]), of(F32, [0, 1]))
    call.refuses("value", draw(F32, [2, 4]), of(F32, [0, 0.5]))
    call.refuses("dtype", draw(F32, [2, 4]), of(BOOL, [0, 1]))


def record(fixture):
    record_attention(fixture.operator("attention", attention))
    record_rope(fixture.operator("rope", rope))
