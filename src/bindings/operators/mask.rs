//! Operators that take a bool mask.

use crate::bindings::{Target, macros::operators};
use crate::ops::{index, mask};
use crate::tensor::{Operand, Tensor};

operators! {
    /// Puts `value`, a scalar or a 0-d tensor, wherever the broadcast `mask` is true.
    method masked_fill(x: Tensor, mask: Tensor, value: Operand; out: Option<Target>) -> Tensor {
        Target::deliver(out, mask::masked_fill(&x, &mask, &value)?)
    }

    /// The elements where the broadcast `mask` is true, in row-major order.
    method masked_select(x: Tensor, mask: Tensor) -> Tensor { index::masked_select(&x, &mask) }

    /// A copy in which the positions where `mask` is true take the first elements of `source`, in row-major order.
    method masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor { index::masked_scatter(&x, &mask, &source) }

    /// The coordinates of the elements that are not zero, one in each row.
    method nonzero(x: Tensor) -> Tensor { index::nonzero(&x) }

    /// `a` wherever `mask` is true and `b` elsewhere. All three broadcast, and `a` and `b` are promoted.
    function r#where(mask: Tensor, a: Operand, b: Operand) -> Tensor { mask::choose(&mask, &a, &b) }
}
