"""Convolutions and pools."""

import torch.nn.functional as F

from cases import BAD_SIZE, accumulated
from dtypes import BF16, DTYPES, F16, F32, F64, FLOATS, I64, INF, NAN, U8, floating, from_keys, to_keys
from families.products import sum_of_products
from inputs import draw, of, wide

SPATIAL = {1: [19], 2: [5, 6], 3: [3, 4, 3]}


def convolution(function):
    def reference(x, weight, bias=None, **options):
        def exact(*operands):
            # The cases' integers are small enough for float64, in which PyTorch has every variant.
            return function(*(t.to(F64) for t in operands), **options).to(operands[0].dtype)

        # Winograd's transforms cost a few more roundings than a plain sum.
        return sum_of_products(exact, x, weight, *([] if bias is None else [bias]), roundings=16)

    return reference


def record_convolution(call, rank, transposed):
    def case(size, channels=(2, 3), kernel=2, batch=(1,), dtype=F32, weight_dtype=None, limit=4, **options):
        (inputs, outputs), groups = channels, options.get("groups", 1)
        kernel = [kernel] * rank if isinstance(kernel, int) else kernel
        leading = [inputs, outputs // groups] if transposed else [outputs, inputs // groups]
        x = draw(dtype, [*batch, inputs, *size], 0, -limit, limit)
        return x, draw(weight_dtype or dtype, leading + kernel, 1, -limit, limit), options

    def check(*args, bias=False, **keywords):
        x, weight, options = case(*args, **keywords)
        outputs = weight.size(1) * options.get("groups", 1) if transposed else weight.size(0)
        call(x, weight, **options, **({"bias": draw(weight.dtype, [outputs], 2)} if bias else {}))

    size, uneven = SPATIAL[rank], [2, 1, 2][:rank]
    for dtype in DTYPES:
        check(size, dtype=dtype, bias=True, limit=4 if dtype in FLOATS else 100)
    for options in (
        {"stride": 2},
        {"padding": 1},
        {"dilation": 2},
        {"stride": uneven, "padding": [1, 0, 1][:rank], "dilation": uneven},
    ):
        check(size, batch=[2], channels=(3, 2), **options)
    for channels, groups in (((4, 6), 2), ((3, 3), 3), ((2, 4), 2)):
        check(size, channels, 3, groups=groups, padding=1, bias=True)
    for weight_dtype in (F16, BF16, F64):
        check(size, weight_dtype=weight_dtype)
    check(size, dtype=U8, weight_dtype=F32)
    check(size, (9, 5), 1, bias=True)
    check(size, kernel=1, stride=2)
    check(size, kernel=[3, 1, 2][:rank], batch=[])
    check(size, batch=[0])
    if transposed:
        check(size, (2, 1), 3, stride=2, padding=1, output_padding=1)
        check(size, (2, 1), stride=uneven, dilation=2, output_padding=[1, 0, 1][:rank], bias=True)
    else:
        check(size, kernel=size)
        check(size, (1, 1), padding=3)
        check(size, padding="valid")
        for kernel in (2, 3):
            check(size, kernel=kernel, padding="same")
    if rank == 2:
        for side, channels in (([9, 11], (16, 17)), ([8, 8], (33, 8))):
            check(side, channels, 3, padding=1, bias=True)
        check([7, 21], (5, 5), 3, groups=5, padding=1)
        check([9, 21], (2, 2), 5, groups=2, stride=1 if transposed else 2, padding=2)
        check([4, 4] if transposed else [16, 16], (3, 4), 7, stride=2, padding=3)
    x, weight, _ = case(size)
    call(
        of(F32, [1, NAN, 1, 1, INF, 1, 1, 1]).reshape([1, 1] + [1] * (rank - 1) + [8]),
        draw(F32, [1, 1] + [1] * (rank - 1) + [2]),
    )
    call.fails("shape", case(size, (5, 3))[0], weight)
    call.fails("shape", draw(F32, size), weight)
    call.fails("shape", x, weight, bias=draw(F32, [4]))
    for options in ({"stride": 0}, {"padding": -1}, {"groups": 0}, {"groups": 4}, {"stride": [1] * 4}):
        call.fails(BAD_SIZE, x, weight, **options)
    call.refuses(BAD_SIZE, x, weight, dilation=0)
    call.fails(BAD_SIZE, x, weight, **({"output_padding": 1} if transposed else {"dilation": 30}))


def max_pool(function):
    def reference(x, kernel, **options):
        if x.dtype in FLOATS:
            return function(x.to(F64), kernel, **options).to(x.dtype)
        # Ranks stand in for integers that float64 cannot hold.
        values, ranks = to_keys(x).unique(return_inverse=True)
        return from_keys(values[function(ranks.to(F64), kernel, **options).to(I64)], x.dtype)

    return reference


def average_pool(function):
    """Like `mean`, it gives float32 for bool and integers."""

    def reference(x, size, **options):
        magnitude = function(x.to(F64).abs(), size, **options)
        return accumulated(function(x.to(F64), size, **options), floating(x.dtype), magnitude)

    return reference


def record_pool(call, rank, kind):
    size = [side + 2 for side in SPATIAL[rank]]
    for dtype in DTYPES:
        call((wide if kind == "max" else draw)(dtype, [1, 2, *size]), 2)
        if kind != "adaptive":
            call(draw(dtype, [1, 1, *size], 0, -9, -1 if dtype.is_signed else 9), 3, stride=2, padding=1)
    x = draw(F32, [2, 1, *size])
    call(x, [3, 2, 1][:rank])
    call(draw(F32, [3, *size]), 3)
    call(draw(F32, [0, 2, *size]), 2)
    call(x, size)
    call(x, 1)
    call(
        of(F32, [1, NAN, 2, INF, -INF, -INF, 1, 2]).expand([1, 1] + [2] * (rank - 1) + [8]),
        [2] * (rank - 1) + [4 if kind == "adaptive" else 2],
    )
    call.fails("shape", draw(F32, size), 2)
    call.fails(BAD_SIZE, x, [2] * 4)
    if kind == "adaptive":
        call(draw(F32, [1, 1] + [3] * rank), [7, 4, 2][:rank])
        call(draw(F32, [1, 5] + [9] * rank), 1)
        if rank > 1:
            call(x, [3, None, 2][:rank])
            call(x, [None, 1, 1][:rank])
            call(x, [None] * rank)
        return call.fails(BAD_SIZE, x, -1)
    variants = [
        {"stride": 1},
        {"stride": [1, 2, 3][:rank]},
        {"stride": 2, "ceil_mode": True},
        {"padding": 1, "ceil_mode": True},
        {"stride": 5, "padding": 1, "ceil_mode": True},
    ]
    if kind == "max":
        variants += [{"dilation": 2, "stride": 1}, {"dilation": 2, "padding": 1, "ceil_mode": True}]
    else:
        variants += [
            {"padding": 1, "count_include_pad": False},
            {"padding": 1, "ceil_mode": True, "count_include_pad": False},
        ]
    for options in variants:
        for kernel in (2, 3):
            call(x, kernel, **options)
    if rank == 2:
        for stride in (1, 2):
            call(draw(F32, [1, 2, 5, 37]), 3, stride=stride, padding=1)
    call.fails(BAD_SIZE, x, 0)
    call.fails(BAD_SIZE, x, 30)
    call.fails(BAD_SIZE, x, 2, stride=0)
    call.fails(BAD_SIZE, x, 2, padding=2)


def record(fixture):
    for rank in SPATIAL:

        def operator(op, make_reference, function):
            return fixture.operator(f"{op}{rank}d", make_reference(getattr(F, f"{function}{rank}d")))

        record_convolution(operator("conv", convolution, "conv"), rank, False)
        record_convolution(operator("convTranspose", convolution, "conv_transpose"), rank, True)
        record_pool(operator("maxPool", max_pool, "max_pool"), rank, "max")
        record_pool(operator("avgPool", average_pool, "avg_pool"), rank, "average")
        record_pool(operator("adaptiveAvgPool", average_pool, "adaptive_avg_pool"), rank, "adaptive")
