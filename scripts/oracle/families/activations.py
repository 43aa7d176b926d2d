"""Activations, softmax and norms. Bool and integer inputs give float32, but for relu."""

import torch
import torch.nn.functional as F

from cases import BAD_DIM, BAD_SIZE, Near, accumulated, epsilon, rounded
from dtypes import BF16, BOOL, DTYPES, F16, F32, F64, FLOATS, INF, NAN, UNSIGNED, floating, promote
from inputs import draw, edges, of, pick

TAILS = [-1e4, -104, -88, -30, -20.5, -10, -6, -3, -1e-3, -1e-20, 1e-20, 1e-3, 3, 6, 10, 19.5, 20.5, 30, 89, 1e4]


def activation(function, cancels=False):
    """Several rounded steps, so twice an elementary function's bound. `cancels`: it holds a sum like 1 + erf(x)."""

    def reference(x, **options):
        dtype = floating(x.dtype)
        return rounded(function(x.to(dtype).to(F64), **options), dtype, 8, 4 * epsilon(dtype) if cancels else 0)

    return reference


def relu(x):
    return x if x.dtype in [BOOL, *UNSIGNED] else Near(x.relu(), atol=0) if x.dtype in FLOATS else x.relu()


def prelu(x, weight):
    return rounded(F.prelu(x.to(F64), weight.to(F64)), floating(promote(x.dtype, weight.dtype)), 1, 0)


def glu(x, dim=None):
    return rounded(F.glu(x.to(F64), -1 if dim is None else dim), floating(x.dtype), 8, 0)


def softmax(x, dim):
    # Rounding x - max, which is at most 16 in these cases, moves its exponential by up to 8 ULPs.
    return rounded(x.to(F64).softmax(dim), floating(x.dtype), 24, 0)


def log_softmax(x, dim):
    exact = x.to(F64).log_softmax(dim)
    return accumulated(exact, floating(x.dtype), exact.abs() + 1)


def normalize(x, dim=None, p=2, eps=1e-12):
    return rounded(F.normalize(x.to(F64), p, -1 if dim is None else dim, eps), floating(x.dtype), 16, 0)


def normalization(function):
    def reference(x, *args, **options):
        dtype = floating(x.dtype)
        # PyTorch's default eps for rms_norm depends on the dtype, so that one call cannot be widened.
        work = dtype if function is F.rms_norm and "eps" not in options else F64

        def convert(value):
            return value.to(work) if torch.is_tensor(value) else value

        exact = function(convert(x), *map(convert, args), **{key: convert(value) for key, value in options.items()})
        # Rounding the mean moves every result by that much, over the spread.
        offset = (x.to(F64).mean().abs() / x.to(F64).std()).nan_to_num(0, 0, 0)
        return accumulated(exact, dtype, exact.abs() + offset, 8)

    return reference


def record_pointwise(fixture):
    references = {
        "relu": relu,
        "sigmoid": activation(torch.sigmoid),
        "silu": activation(F.silu),
        "logSigmoid": activation(F.logsigmoid),
        "hardsigmoid": activation(F.hardsigmoid, True),
        "hardswish": activation(F.hardswish, True),
        "softplus": activation(F.softplus),
        "leakyRelu": activation(F.leaky_relu),
        "elu": activation(F.elu),
        "gelu": activation(F.gelu, True),
    }
    variants = {
        "leakyRelu": [{"negative_slope": 0.2}, {"negative_slope": -3}],
        "elu": [{"alpha": 0.5}],
        "gelu": [{"approximate": "tanh"}, {"approximate": "none"}],
    }
    for op, reference in references.items():
        call = fixture.operator(op, reference)
        for dtype in DTYPES:
            for options in [{}] + variants.get(op, []):
                call(draw(dtype, [3, 23] if dtype in FLOATS else [19], 0, -9, 9), **options)
                if dtype in FLOATS:
                    call(of(dtype, [NAN, INF, -INF, 0.0, -0.0]), **options)
                    # A listed difference: these two give 0 where the exponential inside them is subnormal.
                    flushes = op in ("sigmoid", "silu") and dtype != F64
                    call(of(dtype, [v for v in TAILS if not flushes or v not in (-104, -88)]), **options)
        for shape in ([], [2, 0]):
            call(draw(F32, shape))
    for dtype in DTYPES:
        fixture.operator("relu", relu)(edges(dtype))
    fixture.operator("gelu", references["gelu"]).fails("value", draw(F32, [2]), approximate="sigmoid")


def record_gated(prelu_call, glu_call):
    for dtype in DTYPES:
        prelu_call(draw(dtype, [2, 3, 7]), draw(floating(dtype), [3], 1))
        glu_call(draw(dtype, [2, 38]))
        glu_call(draw(dtype, [2, 4, 3]), 1)
    for shape, weight in (([19], [1]), ([], [1]), ([3, 19], [19]), ([2, 3, 2, 2], [1]), ([2, 3], []), ([0, 3], [3])):
        prelu_call(draw(F32, shape), draw(F32, weight, 1))
    prelu_call(edges(F32), of(F32, [0.25]))
    prelu_call.fails("shape", draw(F32, [2, 3, 4]), draw(F32, [4]))
    glu_call(draw(F32, [0, 4]))
    glu_call(of(F32, [[1, NAN, INF, 2], [INF, 1, -INF, NAN]]), 0)
    glu_call.fails("shape", draw(F32, [2, 3]))
    glu_call.fails(BAD_DIM, draw(F32, [2, 2]), 2)


def record_rows(call):
    for dtype in DTYPES:
        for shape, dim in (([2, 3, 4], 1), ([2, 37], -1), ([3, 19], 0)):
            call(draw(dtype, shape), dim)
    for dtype in FLOATS:
        odd = of(dtype, [[1, -INF, 2, 0, 1], [-INF] * 5, [1, 2, 3, 4, NAN], [INF, 1, 2, 3, 4], [0, 0, 0, 0, 0]])
        call(odd, 1)
        call(odd.T, 0)
        call(draw(dtype, [2, 9], 0, 992, 1000), 1)
    for shape, dim in (([1031], 0), ([67, 5], 0), ([], 0), ([0, 3], 1), ([3, 0], 1), ([4, 1], -1)):
        call(draw(F32, shape), dim)
    call.fails(BAD_DIM, draw(F32, [2, 3]), 2)


def affine(dtype, shape):
    return {"weight": draw(floating(dtype), shape, 1), "bias": draw(floating(dtype), shape, 2)}


def record_norms(layer, rms, group, batch):
    for dtype in DTYPES:
        x, channels = draw(dtype, [2, 37]), draw(dtype, [2, 4, 5])
        statistics = draw(floating(dtype), [4], 3), draw(floating(dtype), [4], 4, 0.5, 3)
        layer(x, [37], **affine(dtype, [37]))
        rms(x, [37], weight=affine(dtype, [37])["weight"], eps=1e-6)
        group(channels, 2, **affine(dtype, [4]))
        batch(channels, *statistics, **affine(dtype, [4]))
        layer(channels, [4, 5])
        rms(channels, [4, 5])
        group(channels, 4)
        batch(channels, *statistics)
    x, statistics = draw(F32, [2, 4, 5]), (draw(F32, [4], 3), draw(F32, [4], 4, 0.5, 3))
    for call, args, shape in ((layer, [[5]], [5]), (rms, [[5]], [5]), (group, [2], [4]), (batch, statistics, [4])):
        call(x, *args, eps=0.5)
        call(draw(F32, [0, 4, 5]), *args)
        call(draw(F32, [2, 4, 5], 0, -1e-3, 1e-3), *args)
        call(draw(F32, [2, 4, 5], 0, 998, 1002), *args)
        call(draw(F16, [2, 4, 5], 0, -900, 900), *(t.to(F16) if torch.is_tensor(t) else t for t in args))
        call(of(F32, [[[NAN, 1, 2, 3, 4], [1] * 5, [0] * 5, [0] * 5]]), *args)
        for dtype in (F32, F16, BF16):
            call(x, *args, weight=draw(dtype, shape, 1))
        if call is not rms:
            call(x, *args, bias=draw(F32, shape, 1))
        call.fails("shape", x, *args, weight=draw(F32, [3]))
    for dtype in FLOATS:
        # Where the default eps shows, and where it must not.
        for size in (1e-8, 1e-4, 0.1):
            rms(of(dtype, [size] * 4), [4])
        flat = pick(of(dtype, [1234.56]), [1, 4, 192], 0)
        layer(flat, [4, 192])
        group(flat, 2)
    for mean, bias in ((INF, 1), (1, -INF)):
        batch(x, of(F32, [mean] * 4), statistics[1], bias=of(F32, [bias] * 4))
    for call in (layer, rms):
        call(draw(F32, [1031]), [1031])
        call(draw(F32, [3, 1]), [1])
        call(x, [2, 4, 5], weight=draw(F32, [2, 4, 5], 1))
        call.fails("shape", x, [4])
        call.fails("shape", x, [1, 2, 4, 5])
    for shape in ([3, 4], [1, 4, 5, 7], [2, 4, 1, 2, 3]):
        group(draw(F32, shape), 1, **affine(F32, [4]))
        batch(draw(F32, shape), *statistics, **affine(F32, [4]))
    group.fails(BAD_SIZE, x, 3)
    group.fails(BAD_SIZE, x, 0)
    group.fails("shape", draw(F32, [4]), 2)
    batch.fails("shape", x, draw(F32, [5]), draw(F32, [5]))
    batch.fails("shape", draw(F32, [4]), *statistics)


def record(fixture):
    record_pointwise(fixture)
    record_gated(fixture.operator("prelu", prelu), fixture.operator("glu", glu))
    unit = fixture.operator("normalize", normalize)
    for call in (fixture.operator("softmax", softmax), fixture.operator("logSoftmax", log_softmax), unit):
        record_rows(call)
    unit(draw(F32, [2, 3, 4]))
    for options in ({"p": 1}, {"p": 3}, {"p": INF}, {"eps": 50}):
        unit(draw(F32, [2, 19]), None, **options)
    norms = {"layerNorm": F.layer_norm, "rmsNorm": F.rms_norm, "groupNorm": F.group_norm, "batchNorm": F.batch_norm}
    record_norms(*(fixture.operator(op, normalization(function)) for op, function in norms.items()))
