//! Matrix products.

use crate::bindings::macros::operators;
use crate::ops::matmul;
use crate::tensor::Tensor;

operators! {
    /// The matrix product over the last two dims; the others broadcast. A 1-d operand is a row on the left and a
    /// column on the right.
    method matmul(x: Tensor, other: Tensor) -> Tensor { matmul::matmul(&x, &other) }

    /// This tensor times the transpose of `weight` (`[outFeatures, inFeatures]`), plus `bias`. The first call reorders
    /// the weight's storage for speed, which changes none of its values.
    method linear(x: Tensor, weight: Tensor, bias: Option<Tensor>) -> Tensor {
        matmul::linear(&x, &weight, bias.as_ref())
    }
}
