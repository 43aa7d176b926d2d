"""Element-wise operators of two tensors, or of a tensor and a scalar."""

import operator

import numpy as np
import torch

from cases import Near, OrRefused, camel, rounded
from dtypes import (
    BF16,
    BOOL,
    DTYPES,
    F16,
    F32,
    F64,
    FLOATS,
    I8,
    I16,
    I32,
    I64,
    INF,
    INTEGERS,
    NAN,
    SIGNED,
    SIGNED_TWIN,
    U8,
    U16,
    U32,
    U64,
    Big,
    Refused,
    floating,
    limits,
    on_order,
    operand,
    result_type,
    to_keys,
    weak,
)
from inputs import draw, edges, of, pick, special, whole, wide

NUMPY_NAMES = {
    "sub": "subtract",
    "mul": "multiply",
    "pow": "power",
    "bitwise_left_shift": "left_shift",
    "bitwise_right_shift": "right_shift",
}
DIVISIONS = ["floor_divide", "remainder", "fmod"]
BITWISE = ["bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_left_shift", "bitwise_right_shift"]
FLOAT_ONLY = ["div", "atan2", "hypot"]
ARITHMETIC = ["add", "sub", "mul", "pow", "maximum", "minimum"] + DIVISIONS + BITWISE + FLOAT_ONLY
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]
LOGICAL = ["logical_and", "logical_or", "logical_xor"]


def in_floats(op, a, b):
    function = getattr(torch, op)
    if op in ("pow", "atan2", "hypot"):
        return rounded(function(a.to(F64), b.to(F64)), a.dtype)
    # One pair at a time: PyTorch's vector fmod gives NaN where the quotient overflows, and its scalar one is right.
    a, b = torch.broadcast_tensors(a, b)
    work = F64 if a.dtype == F64 else F32
    pairs = zip(a.flatten().to(work), b.flatten().to(work))
    result = torch.tensor([function(x, y).item() for x, y in pairs], dtype=work).to(a.dtype).reshape(a.shape)
    # Which of two zeros is the larger differs between PyTorch's own loops.
    return Near(result, atol=0) if op in ("maximum", "minimum") else result


def in_integers(op, a, b):
    if op in DIVISIONS and a.numel() and not b.to(BOOL).all():
        raise Refused("value")
    # The least integer over -1 traps in PyTorch; NumPy wraps.
    if a.dtype in SIGNED_TWIN or op in DIVISIONS:
        return torch.from_numpy(np.array(getattr(np, NUMPY_NAMES.get(op, op))(a.numpy(), b.numpy())))
    return getattr(torch, op)(a, b)


def arithmetic(op):
    def reference(a, b):
        dtype = result_type(a, b)
        is_number = type(b) in (int, float)
        if op in FLOAT_ONLY or op in ("add", "sub", "mul", "pow") and is_number and a.dtype in (BOOL, I8, U8, I16, U16):
            dtype = floating(a.dtype if is_number else dtype)
        if op in BITWISE and dtype in FLOATS or op == "sub" and dtype == BOOL:
            raise Refused("dtype")
        x = operand(a, dtype)
        if dtype in FLOATS and is_number and op in ("add", "sub", "mul", "div", "floor_divide"):
            # PyTorch itself decides whether the scalar is rounded to the dtype first.
            return getattr(torch, op)(x, b)
        y = operand(b, dtype)
        if dtype in FLOATS and is_number and op == "pow":
            return rounded(x.to(F64).pow(y.item()), dtype)
        if dtype == BOOL and (op in DIVISIONS or op == "pow" or "shift" in op):
            return OrRefused(in_integers(op, x.to(U8), y.to(U8)).to(BOOL))
        result = in_floats(op, x, y) if dtype in FLOATS else in_integers(op, x, y)
        has_bool = isinstance(b, bool) or torch.is_tensor(b) and BOOL in (a.dtype, b.dtype)
        return OrRefused(result) if op == "sub" and has_bool else result

    return reference


def comparison(op):
    def reference(a, b):
        if a.dtype in FLOATS or torch.is_tensor(b) and b.dtype in FLOATS:
            dtype = result_type(a, b)
            return getattr(torch, op)(operand(a, dtype), operand(b, dtype))
        # Python's own numbers compare mathematically.
        exact = [t.numpy().astype(object) if torch.is_tensor(t) else np.array(t, dtype=object) for t in (a, b)]
        return torch.from_numpy(np.array(getattr(operator, op)(*exact), dtype=bool))

    return reference


def logical(op):
    return lambda a, b: getattr(torch, op)(a.to(BOOL), b.to(BOOL) if torch.is_tensor(b) else torch.tensor(bool(b)))


def right_operand(op, dtype, shape):
    if "shift" in op or op == "pow" and dtype not in FLOATS:
        return whole(dtype, shape, 1, 0, 7)
    if op in DIVISIONS and dtype not in FLOATS:
        return pick(of(dtype, [v for v in edges(dtype).tolist() if v]), shape, 1)
    return draw(dtype, shape, 1)


def record_values(call, op):
    for dtype in DTYPES:
        corners = edges(dtype)
        if op in DIVISIONS and dtype not in FLOATS:
            call(corners, corners)
            call(corners[:, None], of(dtype, [v for v in corners.tolist() if v]))
        else:
            call(corners[:, None], corners)
        left = draw if op in COMPARISONS + LOGICAL else wide
        call(left(dtype, [3, 23]), right_operand(op, dtype, [3, 23]))
        call(left(dtype, [2, 17]), right_operand(op, dtype, [17]))
        call(left(dtype, [2, 17]), right_operand(op, dtype, [2, 1]))
        if "shift" in op and dtype in INTEGERS:
            bits = dtype.itemsize * 8
            call(corners[:, None], of(dtype, [bits - 1, bits, bits + 1]))
            for count in (bits - 1, bits):
                call(wide(dtype, [19]), count)
    for dtype in (F32, I32):
        for left, right in (([], []), ([], [3]), ([0], [1]), ([2, 0, 3], [3]), ([2, 1, 3, 1], [2, 1, 2])):
            call(draw(dtype, left), right_operand(op, dtype, right))
    call.fails("shape", draw(I32, [2, 3]), whole(I32, [2], 0, 1))
    call.fails("shape", draw(I32, [0]), whole(I32, [2], 0, 1))


def record_promotion(call):
    for left in DTYPES:
        for right in DTYPES:
            call(whole(left, [3], 2), whole(right, [3], 3, 1, 3))
    # A 0-d tensor yields to one with dims, unless it is of a higher kind.
    for left, right in ((U8, I64), (I32, F64), (F16, F64), (F32, I64), (BOOL, I16), (BF16, F16), (U16, I64), (I8, F16)):
        call(whole(left, [3], 2), whole(right, [], 3, 1, 3))
        call(whole(right, [], 2), whole(left, [3], 3, 1, 3))
    call(whole(U8, [], 2), whole(I64, [], 3, 1, 3))
    for left, right in ((I8, U8), (I32, U32), (I64, U32), (U16, I16)):
        call(wide(left, [5]), whole(right, [5], 3, 1, 3))


def record_scalars(call, op):
    for dtype in DTYPES:
        x = draw(dtype, [19], 0, -9, 9)
        call(x, 3)
        for scalar in [2.5, True] + [Big(2)] * (dtype != BOOL):
            call(draw(dtype, [5], 0, -9, 9), scalar)
    for dtype in (F32, F64, F16):
        for scalar in (0, -2, 0.5, NAN, INF, -INF):
            call(edges(dtype), scalar)
    for dtype in FLOATS:
        call(wide(dtype, [9]), 0.1)
        if op in ("mul", "div"):
            call(wide(dtype, [9]), 70000)
    for dtype, scalar in (
        (U8, 300),
        (U8, -1),
        (U8, Big(300)),
        (I8, Big(-129)),
        (U32, -1),
        (I32, 2**31),
        (I32, 0),
        (U64, Big(-1)),
    ):
        call(draw(dtype, [5], 0, 1, 4) if op == "pow" else edges(dtype), scalar)
    if op != "pow":
        call(edges(I32), -3)
        call(edges(I64), Big(limits(I64)[1] - 1))
        call(edges(U64), Big(limits(U64)[1] - 1))


def record_exact_comparisons(call):
    for left, right in ((I64, U64), (U64, I64), (I8, U64), (U32, I32), (U8, I8)):
        call(edges(left)[:, None], edges(right))
    for scalar in (NAN, INF, -INF, 1e30, -0.5, 2.0**63, Big(2**64), Big(-(2**70))):
        for dtype in (U8, I64, U64, BOOL):
            call(edges(dtype), scalar)
    call(of(I32, [2**24, 2**24 + 1, 2**24 + 2]), 2**24 + 0.5)
    call(of(I64, [2**53 - 1, 2**53, 2**53 + 1]), 2**53)
    for dtype in FLOATS:
        call(of(dtype, [0.09, 0.1, 0.11]), 0.1)


def clamp(x, low=None, high=None):
    bounds = [bound for bound in (low, high) if bound is not None]
    dtype = x.dtype
    for bound in bounds:
        dtype = result_type(torch.empty(x.shape, dtype=dtype), weak(bound))
    given = [None if bound is None else to_keys(operand(bound, dtype)) for bound in (low, high)]
    result = on_order(lambda t: t.clamp(*given), operand(x, dtype))
    return Near(result, atol=0) if dtype in FLOATS else result


def record_clamp(call):
    for dtype in DTYPES:
        for bounds in ((2, 6), (2,), (None, 6), (6, 2), (0.5, 2.5), (1, 2.5)):
            call(special(dtype, [3, 7]), *bounds)
        call(draw(dtype, [3, 23]), draw(dtype, [23], 1), draw(dtype, [3, 1], 2))
        call(draw(dtype, []), 1, 2)
        call(draw(dtype, [0, 2]), 1, 2)
    for dtype in FLOATS:
        for bounds in ((NAN, 1), (0, NAN), (-INF, INF)):
            call(edges(dtype), *bounds)
    for dtype in SIGNED:
        call(wide(dtype, [37]), -100, 100)
    call(edges(U64), Big(2**63 + 1), Big(2**64 - 2))
    call(draw(I32, [4]), draw(F32, [4], 1))
    call(draw(F32, [4]), None, draw(F64, [2, 1], 1))
    call.fails("shape", draw(F32, [4]), draw(F32, [3]))
    call.fails("value", draw(F32, [4]))
    call.fails("value", draw(F16, [4]), -1e9, 1e9)
    call.fails("value", draw(F32, [4]), 1e39)


def record(fixture):
    for ops, make_reference in ((ARITHMETIC, arithmetic), (COMPARISONS, comparison), (LOGICAL, logical)):
        for op in ops:
            call = fixture.operator(camel(op), make_reference(op))
            record_values(call, op)
            record_promotion(call)
            record_scalars(call, op)
            if op in COMPARISONS:
                record_exact_comparisons(call)
    power = fixture.operator("pow", arithmetic("pow"))
    for dtype in (F32, F64):
        power(draw(dtype, [67], 0, 0, 3), draw(dtype, [67], 1, -70, 70))
        power(draw(dtype, [19], 0, 0.999, 1.001), draw(dtype, [19], 1, -50000, 50000))
        power(draw(dtype, [19]), whole(dtype, [19], 1, -9, 9))
    power.refuses("value", draw(I32, [3]), -1)
    record_clamp(fixture.operator("clamp", clamp))
