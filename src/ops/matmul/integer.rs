//! Exact int32 products of 8-bit integers that have zero points.

use super::matmul;
use crate::error::{List, Result, ensure, fail};
use crate::ops::elementwise::sub;
use crate::tensor::{DType, Tensor};

/// `(a - a_zero) . (b - b_zero)`, with the broadcasting of [`matmul`]. A zero point is one value, one for each row of
/// `a` or column of `b`, or has its operand's rank and 1 for the dim that is summed.
pub fn integer_matmul(a: &Tensor, a_zero: Option<&Tensor>, b: &Tensor, b_zero: Option<&Tensor>) -> Result<Tensor> {
    matmul(&centered(a, a_zero, true)?.cast(DType::I32)?, &centered(b, b_zero, false)?.cast(DType::I32)?)
}

/// An operand less its zero point, as int16.
fn centered(codes: &Tensor, zero: Option<&Tensor>, is_left: bool) -> Result<Tensor> {
    for tensor in [codes, zero.unwrap_or(codes)] {
        let dtype = tensor.dtype_name();
        ensure!(matches!(tensor.dtype(), DType::I8 | DType::U8), Dtype, "takes int8 and uint8, not {dtype}");
    }
    let Some(zero) = zero else {
        return codes.cast(DType::I16);
    };
    let layout = match zero.rank() {
        _ if zero.numel() == 1 => zero.layout().reshaped(&[]),
        1 if is_left => Some(zero.layout().inserted(1, 1, 0)),
        _ => Some(zero.layout().clone()),
    };
    let summed = codes.rank().saturating_sub(if is_left { 1 } else { 2 });
    let layout = layout.and_then(|layout| layout.broadcast_to(codes.shape()).ok());
    let Some(layout) =
        layout.filter(|layout| layout.dims().nth(summed).is_none_or(|(size, step)| size < 2 || step == 0))
    else {
        fail!(
            Shape,
            "zero points of shape {} do not fit {}; give one, or one for each {}",
            List(zero.shape()),
            List(codes.shape()),
            if is_left { "row" } else { "column" }
        );
    };
    sub(&codes.cast(DType::I16)?, &zero.with_layout(layout).into())
}
