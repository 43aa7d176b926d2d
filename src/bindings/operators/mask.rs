//! Operators that take a bool mask.

use crate::bindings::{Target, macros::operators};
use crate::ops::mask;
use crate::tensor::{Operand, Tensor};

operators! {
    /// Puts `value`, a scalar or a 0-d tensor, wherever the broadcast `mask` is true.
    method masked_fill(x: Tensor, mask: Tensor, value: Operand; out: Option<Target>) -> Tensor {
        Target::deliver(out, mask::masked_fill(&x, &mask, &value)?)
    }

    /// `a` wherever `mask` is true and `b` elsewhere. All three broadcast, and `a` and `b` are promoted.
    function r#where(mask: Tensor, a: Operand, b: Operand) -> Tensor { mask::choose(&mask, &a, &b) }
}
