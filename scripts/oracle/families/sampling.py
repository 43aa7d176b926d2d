"""Resizing and grid sampling."""

import torch
import torch.nn.functional as F

from cases import BAD_SIZE, Near, accumulated
from dtypes import DTYPES, F32, F64, I64, U8, floating, on_bits
from inputs import draw, of, wide

SMOOTH_MODES = {1: ["linear"], 2: ["bilinear", "bicubic"], 3: ["trilinear"]}
SPATIAL = {1: [7], 2: [5, 6], 3: [3, 2, 4]}


def blended(exact, x, dtype):
    """A source coordinate is rounded too, and its error grows with the image's side."""
    return accumulated(exact, dtype, x.to(F64).abs() * max(x.shape[2:]), 4)


def interpolate(x, mode="nearest", **options):
    if mode.startswith("nearest"):
        places = F.interpolate(torch.arange(x.numel(), dtype=F32).reshape(x.shape), mode=mode, **options)
        return on_bits(lambda t: t.flatten()[places.to(I64)], x)
    exact = F.interpolate(x.to(F64), mode=mode, **options)
    if x.dtype == U8 and mode in SMOOTH_MODES[2]:
        # PyTorch keeps images in uint8, rounding after each dim.
        return Near(exact.round().clamp(0, 255).to(U8), atol=1)
    return blended(exact, x, floating(x.dtype))


def grid_sample(x, grid, mode="bilinear", padding_mode="zeros", align_corners=False):
    return blended(F.grid_sample(x.to(F64), grid.to(F64), mode, padding_mode, align_corners), x, floating(x.dtype))


def record_interpolate(call):
    for dtype in DTYPES:
        call(wide(dtype, [1, 2, 3, 4]), size=[4, 7])
        for mode in SMOOTH_MODES[2]:
            call(draw(dtype, [1, 2, 3, 4], 0, 40, 120), size=[4, 7], mode=mode)
    for rank, size in SPATIAL.items():
        x = draw(F32, [1, 2, *size])
        for mode in ["nearest", "nearest-exact", "area"] + SMOOTH_MODES[rank]:
            for options in (
                {"size": [9, 4, 3][:rank]},
                {"size": 1},
                {"size": size},
                {"scale_factor": 2},
                {"scale_factor": [1.7, 0.6, 1][:rank]},
            ):
                call(x, mode=mode, **options)
                if mode in SMOOTH_MODES[rank]:
                    call(x, mode=mode, align_corners=True, **options)
    for mode in SMOOTH_MODES[2]:
        for options in (
            {"size": [4, 5]},
            {"size": [14, 3]},
            {"scale_factor": 0.3},
            {"size": [4, 5], "align_corners": True},
        ):
            call(draw(F32, [2, 1, 11, 37]), mode=mode, antialias=True, **options)
        call(draw(U8, [1, 3, 11, 13], 0, 40, 220), size=[4, 5], mode=mode, antialias=True)
        call(draw(F32, [1, 1, 1, 1]), size=[2, 3], mode=mode)
    call(draw(F32, [1, 1, 3, 19]), scale_factor=2, mode="bilinear")
    call(draw(F32, [0, 1, 2, 2]), size=3)
    x = draw(F32, [1, 1, 4, 4])
    for options in (
        {},
        {"size": 2, "scale_factor": 2},
        {"size": [2, 2, 2]},
        {"size": 0},
        {"scale_factor": -1},
        {"size": 2, "mode": "trilinear"},
    ):
        call.fails(BAD_SIZE, x, **options) if options else call.refuses("value", x, mode="nearest")
    for options in ({"mode": "cubic"}, {"align_corners": True}, {"antialias": True}):
        call.fails("value", x, size=2, **options)
    call.fails("shape", draw(F32, [4, 4]), size=2)


def record_grid_sample(call):
    for dtype in DTYPES:
        call(draw(dtype, [1, 2, 4, 5]), draw(floating(dtype), [1, 3, 3, 2], 1, -1.2, 1.2))
    corners = of(F32, [[[[-1, -1], [1, 1], [-1, 1], [0, 0], [0.5, -0.5], [1.25, 0], [-3, 3]]]])
    for mode in ("bilinear", "nearest", "bicubic"):
        for padding_mode in ("zeros", "border", "reflection"):
            for align_corners in (False, True):
                options = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
                call(draw(F32, [2, 2, 4, 5]), draw(F32, [2, 2, 5, 2], 1, -2.5, 2.5), **options)
                call(draw(F32, [1, 1, 4, 5]), corners, **options)
                call(draw(F32, [1, 1, 1, 1]), corners, **options)
                if mode != "bicubic":
                    call(draw(F32, [1, 2, 3, 4, 2]), draw(F32, [1, 2, 2, 3, 3], 1, -1.5, 1.5), **options)
    x, grid = draw(F32, [1, 1, 3, 3]), draw(F32, [1, 2, 2, 2], 1, -1, 1)
    call(x, draw(F32, [1, 0, 2, 2]))
    call(x, of(F32, [[[[1e9, 0], [0, -1e20]]]]))
    for shape in ([2, 2, 2, 2], [1, 2, 2, 3], [2, 2, 2]):
        call.fails("shape", x, draw(F32, shape))
    call.fails("value", x, grid, mode="area")
    call.fails("value", x, grid, padding_mode="wrap")
    call.refuses(BAD_SIZE, draw(F32, [1, 1, 2, 2, 2]), draw(F32, [1, 1, 1, 1, 3]), mode="bicubic")


def record(fixture):
    record_interpolate(fixture.operator("interpolate", interpolate))
    record_grid_sample(fixture.operator("gridSample", grid_sample))
