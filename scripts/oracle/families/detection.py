"""Deformable convolution and non-maximum suppression, from torchvision."""

import torch
from torchvision import ops

from cases import BAD_SIZE, accumulated
from dtypes import BOOL, DTYPES, F16, F32, F64, I32, I64, INF, NAN, floating, promote
from inputs import draw, of, shuffled, whole


def deform_conv2d(x, weight, offset, mask=None, bias=None, **options):
    x64, weight64, offset, mask, bias = (t if t is None else t.to(F64) for t in (x, weight, offset, mask, bias))
    exact = ops.deform_conv2d(x64, offset, weight64, bias, mask=mask, **options)
    magnitude = x64.abs().max() * weight64.abs().sum((1, 2, 3)) if x.numel() else 0
    return accumulated(exact, floating(promote(x.dtype, weight.dtype)), magnitude)


def record_deform_conv2d(call):
    for dtype in DTYPES:
        call(draw(dtype, [1, 2, 4, 5]), draw(dtype, [3, 2, 2, 2], 1), draw(dtype, [1, 8, 3, 4], 2, -2, 2))
    x, weight, offset = draw(F32, [2, 4, 6, 7]), draw(F32, [6, 4, 3, 2], 1), draw(F32, [2, 12, 4, 6], 2)
    mask, bias = draw(F32, [2, 6, 4, 6], 3, 0, 1), draw(F32, [6], 4)
    call(x, weight, offset, mask=mask, bias=bias)
    call(x, weight, torch.zeros_like(offset))
    call(x, weight, draw(F32, [2, 12, 4, 6], 2, -1e9, 1e9))
    call(x, draw(F64, [6, 4, 3, 2], 1), draw(F16, [2, 12, 4, 6], 2), mask=draw(BOOL, [2, 6, 4, 6]))
    call(x, draw(F32, [6, 2, 3, 2], 1), draw(F32, [2, 48, 4, 6], 2), mask=draw(F32, [2, 24, 4, 6], 3, 0, 1), bias=bias)
    call(x, draw(F32, [4, 1, 1, 1], 1), draw(F32, [2, 2, 6, 7], 2))
    call(x, weight, draw(F32, [2, 12, 3, 4], 2), stride=2, padding=1)
    call(x, weight, draw(F32, [2, 12, 2, 4], 2), stride=[1, 3], padding=[0, 2], dilation=[2, 1])
    for value in (NAN, INF, -INF):
        call(draw(F32, [1, 1, 1, 2]), torch.ones(1, 1, 1, 1), of(F32, [[[[value, 0]], [[0, 0]]]]))
    call(draw(F32, [0, 4, 6, 7]), weight, draw(F32, [0, 12, 4, 6]))
    for shape in ([2, 12, 4, 5], [1, 12, 4, 6], [2, 11, 4, 6], [2, 36, 4, 6], [12, 4, 6]):
        call.fails("shape", x, weight, draw(F32, shape))
    call.fails("shape", draw(F32, [4, 6, 7]), weight, offset)
    call.fails("shape", x, draw(F32, [6, 3, 3, 2]), offset)
    call.fails("shape", x, draw(F32, [6, 4, 7, 2]), draw(F32, [2, 28, 1, 6]))
    call.fails("shape", x, weight, offset, mask=draw(F32, [2, 12, 4, 6]))
    call.fails("shape", x, weight, offset, bias=draw(F32, [5]))
    call.refuses(BAD_SIZE, x, weight, offset, stride=0)


def nms(boxes, scores, threshold):
    dtype = F32 if boxes.dtype.is_floating_point and boxes.dtype != F64 else F64
    return ops.nms(boxes.to(dtype), scores.to(dtype), threshold)


def boxes_of(dtype, count, reach):
    corners = draw(F64, [count, 2], 0, 0, reach)
    return torch.cat([corners, corners + draw(F64, [count, 2], 1, 4, 20)], 1).to(dtype)


def record_nms(call):
    for dtype in DTYPES:
        call(boxes_of(dtype, 12, 10), whole(dtype, [12]), 0.3)
    for count, reach in ((0, 1), (1, 1), (5, 3), (70, 60), (300, 100)):
        for threshold in (0, 0.5):
            call(boxes_of(F32, count, reach), of(F32, shuffled(count)), threshold)
    for threshold in (-1, 1):
        call(boxes_of(F32, 6, 100), draw(F32, [6]), threshold)
    # They share exactly 0.3 and 0.5 of their union. As a float32, the first is over 0.3.
    for dtype in (F32, F64):
        for threshold in (0.3, 0.5):
            call(of(dtype, [[0, 0, 10, 10], [0, 0, 3, 10], [5, 0, 10, 10]]), of(dtype, [3, 2, 1]), threshold)
    for dtype in (F64, I32, I64):
        call((boxes_of(I64, 20, 20) + 10**9).to(dtype), draw(F64, [20]), 0.2)
    odd = of(F32, [[0, 0, 0, 0], [0, 0, 0, 0], [5, 5, 1, 1], [0, 0, 4, 4], [1, 1, 4, 4], [0, 0, INF, 9]])
    call(odd, of(F32, [1, 2, 3, 4, NAN, -INF]), 0.4)
    for boxes, scores in (([3, 5], [3]), ([3, 4], [2]), ([4], [1]), ([3, 4], [3, 1])):
        call.fails("shape", draw(F32, boxes), draw(F32, scores), 0.5)
    call.refuses("value", odd, draw(F32, [6]), NAN)


def record(fixture):
    record_deform_conv2d(fixture.operator("deformConv2d", deform_conv2d))
    record_nms(fixture.operator("nms", nms))
