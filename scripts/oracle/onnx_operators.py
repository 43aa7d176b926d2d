"""Records what onnxruntime gives where ONNX's node tests have no case: old opsets, com.microsoft, other layouts.

Usage: python scripts/oracle/onnx_operators.py   (needs onnx and onnxruntime; writes tests/fixtures/onnx-operators)
"""

from itertools import product
from pathlib import Path

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

from onnx_cases import describe_case, write

rng = np.random.default_rng(0)
cases = []


def floats(*shape, low=-2, high=2):
    return rng.uniform(low, high, shape).astype(np.float32)


def codes(dtype, *shape):
    # Weights keep to 7 bits, as onnxruntime's kernels for x86 saturate on the whole range.
    return rng.integers(*((0, 256) if dtype == np.uint8 else (-64, 64)), shape).astype(dtype)


def quantized(dtype, *shape, scale=0.0213):
    return [codes(dtype, *shape), np.float32(scale), dtype(121 if dtype == np.uint8 else -3)]


def ints(*values):
    return np.array(values, np.int64)


def f32(*values):
    return np.array(values, np.float32)


def case(operator, inputs, *, version=21, outputs="y", channels_last_in_memory=False, atol=1e-5, **attributes):
    """The first input is fed, and the others are weights. None leaves an input out, and "_" an output."""
    domain, _, name = operator.rpartition(".")
    names = ["" if value is None else f"x{place}" for place, value in enumerate(inputs)]
    weights = [numpy_helper.from_array(np.asarray(value), own) for own, value in zip(names[1:], inputs[1:]) if own]
    feed, nodes = np.asarray(inputs[0]), []
    if channels_last_in_memory:
        nodes.append(helper.make_node("Transpose", ["x0"], ["view"], perm=[0, feed.ndim - 1, *range(1, feed.ndim - 1)]))
        feed, names[0] = np.ascontiguousarray(np.moveaxis(feed, 1, -1)), "view"
    results = [own.strip("_") for own in outputs.split()]
    nodes.append(helper.make_node(name, names, results, domain=domain, **attributes))
    declared = helper.make_tensor_value_info("x0", helper.np_dtype_to_tensor_dtype(feed.dtype), feed.shape)
    graph = helper.make_graph(
        nodes, "g", [declared], [helper.make_empty_tensor_value_info(own) for own in results if own], weights
    )
    opsets = [helper.make_opsetid("", version), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL, 3
    expected = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"x0": feed})
    title = f"{operator}-{version} {list(np.shape(inputs[0]))} {attributes}{' channels last' * channels_last_in_memory}"
    cases.append(describe_case(title, model, [([feed], expected)], 1e-4, atol))


def old_opsets():
    x = floats(1, 2, 3, 4)
    case("Pad", [x], version=7, pads=[0, 0, 1, -1, 0, 1, 2, 1], value=1.5)
    case("Pad", [x], version=10, pads=[0, 0, 2, 1, 0, 0, 0, 3], mode="reflect")
    case("Upsample", [x], version=7, scales=[1.0, 1.0, 2.0, 1.5])
    case("Upsample", [x, f32(1, 1, 2, 2)], version=9, mode="linear")
    case("Resize", [x, f32(1, 1, 0.7, 0.6)], version=10)
    case("Resize", [x, f32(1, 1, 1.7, 0.6)], version=10, mode="linear")
    case(
        "Resize", [x, f32(), f32(), ints(1, 2, 5, 3)], version=11, coordinate_transformation_mode="tf_half_pixel_for_nn"
    )
    case("TopK", [x], version=9, outputs="y i", k=2, axis=2)
    case("Hardmax", [x], version=11, axis=2)
    case("Dropout", [x], version=7, ratio=0.3)
    case("Scatter", [floats(2, 3), ints([2], [0]), floats(2, 1)], version=9, axis=1)
    case("DepthToSpace", [floats(1, 8, 2, 1)], version=7, blocksize=2)
    case("BatchNormalization", [x, *(floats(2, 3, 4, low=0.1) for _ in range(4))], version=7, spatial=0)
    case("BatchNormalization", [floats(3, 2), *(floats(2, low=0.1) for _ in range(4))], version=9, epsilon=0.01)
    case("GridSample", [x, floats(1, 2, 3, 2)], version=16, mode="bicubic", padding_mode="reflection")
    case("DFT", [floats(2, 5, 3, 2), np.int64(7)], version=17, inverse=1)
    case("RoiAlign", [x, f32([0, 0, 3, 2], [1.5, -3, 9, 1]), ints(0, 0)], version=10, output_height=2, output_width=3)
    case("MaxRoiPool", [x, f32([0, 0, 0, 6, 4], [0, 3, 1, 20, 3])], version=7, pooled_shape=[2, 3], spatial_scale=0.5)


def layouts_and_edges():
    x = floats(1, 5, 4, 5)
    transformations = ["half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel"]
    for (place, coordinates), mode in product(enumerate(transformations), ["nearest", "linear", "cubic"]):
        sizes, is_last = [ints(1, 2, 9, 11), ints(1, 2, 3, 7)][place % 2], place >= 2
        settings = {"mode": mode, "coordinate_transformation_mode": coordinates, "nearest_mode": "floor"}
        case("Resize", [x[:, :2], None, None, sizes], channels_last_in_memory=is_last, **settings)
    case("Resize", [floats(1, 3, 30), None, f32(1, 1, 0.1)], mode="linear", channels_last_in_memory=True)
    for mode, coordinates in product(["linear", "cubic"], ["half_pixel", "align_corners", "asymmetric"]):
        case(
            "Resize",
            [floats(1, 1, 16, 4), None, f32(1, 1, 1.2, 1.8)],
            mode=mode,
            coordinate_transformation_mode=coordinates,
        )
    case("Resize", [floats(1, 2, 4), None, f32(1, 1, 10)], mode="linear")
    case("Resize", [codes(np.uint8, 2, 2), None, f32(2, 1.5)])
    for mode in ["constant", "edge", "reflect", "wrap"]:
        case("Pad", [x[:, :3, :3, :3], ints(0, 0, 2, 0, 0, 0, 1, 2)], mode=mode, channels_last_in_memory=True)
    case("Pad", [floats(3), ints(7, 5)], mode="wrap")
    for is_last in [False, True]:
        case("InstanceNormalization", [floats(2, 5, 9), floats(5), floats(5)], channels_last_in_memory=is_last)
    case("PRelu", [x[:, :, :2], floats(5, 1, 1)], channels_last_in_memory=True)
    case("PRelu", [floats(4), f32(0.25)])
    case("LRN", [x[:, :, :2]], size=3, alpha=0.5, channels_last_in_memory=True)
    case("DepthToSpace", [floats(1, 8, 2, 3)], blocksize=2, mode="CRD", channels_last_in_memory=True)
    case("STFT", [floats(2, 41, 1), np.int64(5), floats(20), np.int64(20)], atol=1e-4)
    case("STFT", [floats(1, 12), np.int64(3), None, np.int64(5)], onesided=0)
    case("GatherND", [floats(2, 3, 4), ints([[-1], [0]], [[1], [2]])], batch_dims=1)
    case("Unique", [ints([2, 1], [1, 3], [2, 1], [1, 2])], outputs="y i j n", axis=0, sorted=0)
    window = {"kernel_shape": [3, 2, 3], "strides": [3] * 3, "dilations": [2] * 3}
    case("AveragePool", [floats(1, 1, 7, 4, 7)], ceil_mode=1, count_include_pad=1, **window)
    case("Det", [floats(2, 5, 5)], atol=1e-4)
    boxes = np.concatenate([floats(2, 30, 2, low=0, high=4), floats(2, 30, 2, low=1, high=3)], axis=2)
    case("NonMaxSuppression", [boxes, floats(2, 2, 30), ints(9), f32(0.2), f32(-1)], center_point_box=1)
    for equation, shapes in [
        ("bhwc,hkc->bhwk", [(2, 3, 2, 4), (3, 2, 4)]),
        ("ab,cd,bc->da", [(2, 3), (4, 2), (3, 4)]),
        ("...ij,...jk", [(2, 1, 2, 3), (1, 3, 3, 2)]),
        ("iij,k,jl->ki", [(3, 3, 2), (2,), (2, 4)]),
    ]:
        case("Einsum", [floats(*shape) for shape in shapes], equation=equation)


def fused():
    x, skip, weight, shift, bias = floats(2, 3, 4), floats(2, 3, 4), floats(4), floats(4), floats(4)
    case("SimplifiedLayerNormalization", [x, weight], outputs="y inverse", epsilon=0.01)
    case("com.microsoft.SkipLayerNormalization", [x, skip, weight, shift, bias], outputs="y _ _ sum")
    case("com.microsoft.SkipLayerNormalization", [x, skip[0], weight], epsilon=0.01)
    case("com.microsoft.SkipSimplifiedLayerNormalization", [x, skip, weight, bias], outputs="y _ _ sum")
    for name, inputs in [("Gelu", [x]), ("FastGelu", [x]), ("FastGelu", [x, bias]), ("BiasGelu", [x, bias])]:
        case(f"com.microsoft.{name}", inputs)
    case("com.microsoft.QuickGelu", [x])
    case("com.microsoft.QuickGelu", [x], alpha=1.0)
    ids, segments, mask = (
        np.array(rows, np.int32) for rows in ([[4, 0, 2], [1, 1, 3]], [[0, 0, 1]] * 2, [[1, 1, 0], [1] * 3])
    )
    tables = [floats(5, 4), floats(6, 4), floats(2, 4)]
    case("com.microsoft.EmbedLayerNormalization", [ids, segments, *tables, weight, shift, mask], outputs="y n sum")
    case(
        "com.microsoft.EmbedLayerNormalization",
        [ids, None, *tables[:2], None, weight, shift, None, ids[:1]],
        outputs="y n",
    )
    packed = [quantized(np.uint8, *shape) for shape in [(5, 4), (6, 4), (2, 4), (4,), (4,)]]
    stored, scales, zero_points = zip(*packed)
    case("com.microsoft.QEmbedLayerNormalization", [ids, segments, *stored, mask, *scales, *zero_points], outputs="y n")
    matrices = [floats(2, 3), floats(4, 3), bias]
    case("com.microsoft.FusedGemm", matrices, transB=1, alpha=0.5, activation="Relu")
    case("com.microsoft.FusedGemm", matrices, transB=1, beta=2.0, activation="LeakyRelu", activation_alpha=0.3)
    case(
        "com.microsoft.FusedGemm",
        matrices,
        transB=1,
        activation="HardSigmoid",
        activation_alpha=0.1,
        activation_beta=0.4,
    )
    image = [floats(1, 2, 4, 4), floats(3, 2, 3, 3), floats(3)]
    case("com.microsoft.FusedConv", [*image, floats(1, 3, 2, 2)], activation="Relu")
    case("com.microsoft.FusedConv", image, pads=[1, 0, 0, 1], activation="Clip", activation_params=[-1.0, 2.0])


def on_codes():
    for dtype in [np.uint8, np.int8]:
        x, other, y = (
            quantized(dtype, 1, 3, 4, 4),
            quantized(dtype, 3, 1, 4, scale=0.0371),
            quantized(dtype, scale=0.0317)[1:],
        )
        for name in ["QLinearAdd", "QLinearMul"]:
            case(f"com.microsoft.{name}", [*x, *other, *y])
        case("com.microsoft.QLinearLeakyRelu", [*x, *y], alpha=0.2)
        case("com.microsoft.QLinearSigmoid", [*x, np.float32(1 / 256), y[1]])
        case("com.microsoft.QLinearAveragePool", [*x, *y], kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
        case("com.microsoft.QLinearConcat", [*y, *x, *quantized(dtype, 1, 1, 4, 4)], axis=1)
        case("com.microsoft.QLinearWhere", [floats(4) > 0, *x, *other, *y])
        for is_last in [0, 1]:
            case("com.microsoft.QLinearGlobalAveragePool", [*x, *y], channels_last=is_last)
        filters = [codes(np.int8, 2, 3, 3, 3), f32(0.002, 0.003), np.zeros(2, np.int8)]
        case("QLinearConv", [*x, *filters, *y, np.array([900, -400], np.int32)], pads=[1, 0, 1, 0])
        case("QLinearConv", [*x, codes(np.int8, 3, 1, 2, 2), f32(0.01, 0.02, 0.03), np.zeros(3, np.int8), *y], group=3)
        columns = [codes(np.int8, 4, 3), f32(0.01, 0.02, 0.005), np.zeros(3, np.int8)]
        case("QLinearMatMul", [*x, *columns, *y])
        rows, bias = quantized(dtype, 4, 2), np.array([500, -70, 0], np.int32)
        case("com.microsoft.QGemm", [*rows, *columns, bias, *y], transA=1, alpha=0.5)
        case("com.microsoft.QGemm", [*rows, *columns], transA=1)
    x, y = quantized(np.uint8, 1, 3, 2, 4), [np.float32(1 / 256), np.uint8(0)]
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [0, 2, 1, 1]}
    case("ConvInteger", [codes(np.uint8, 2, 3, 5, 4), codes(np.uint8, 2, 3, 2, 3), np.uint8(9), np.uint8(5)], **window)
    for opset in [11, 13]:
        case("com.microsoft.QLinearSoftmax", [*x, *y], axis=2, opset=opset)
    case(
        "com.microsoft.QLinearConv",
        [*x, codes(np.uint8, 2, 4, 2, 2), np.float32(1e-4), np.uint8(128), *x[1:]],
        channels_last=1,
    )
    case("com.microsoft.MatMulIntegerToFloat", [x[0], columns[0], x[1], columns[1], x[2], columns[2], floats(3)])
    # With the passes on the input is rounded more finely than onnxruntime does, so it is given values that both keep.
    exact = np.array([[0, 255, 255, 0], [255, 0, 255, 255]], np.float32) / 128
    case("com.microsoft.DynamicQuantizeMatMul", [exact, *columns, floats(3)], atol=1e-3)
    tokens, weight = quantized(np.uint8, 1, 3, 4), quantized(np.int8, 4, 12, scale=0.01)
    inputs = [tokens[0], weight[0], floats(12), tokens[1], weight[1], np.array([2], np.int32), tokens[2], weight[2]]
    case("com.microsoft.QAttention", inputs, num_heads=2)


old_opsets()
layouts_and_edges()
fused()
on_codes()
write(Path(__file__).parents[2] / "tests/fixtures/onnx-operators", cases)
