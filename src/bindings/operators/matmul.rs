//! Matrix products.

use crate::bindings::macros::operators;
use crate::bindings::{Arg, RawArg, handles};
use crate::error::Result;
use crate::ops::{einsum, matmul, outer};
use crate::tensor::Tensor;

/// An operand that a product may reorder for good, together with every view of it that JavaScript holds.
pub struct Weight {
    handle: i32,
    tensor: Tensor,
}

impl Arg for Weight {
    fn read(value: &RawArg) -> Result<Self> {
        let handle = value.handle()?;
        Ok(Self { handle, tensor: handles::get(handle)? })
    }
}

impl Weight {
    fn replace(self, reordered: Option<Tensor>) -> Tensor {
        let Some(reordered) = reordered else {
            return self.tensor;
        };
        handles::move_storage(self.handle, self.tensor, &reordered);
        reordered
    }
}

operators! {
    /// The matrix product over the last two dims; the others broadcast. A 1-d operand is a row on the left and a
    /// column on the right.
    method matmul(x: Weight, other: Weight) -> Tensor {
        let left = matmul::reordered_for_matmul(&x.tensor, &other.tensor, false);
        let right = matmul::reordered_for_matmul(&other.tensor, &x.tensor, true);
        matmul::matmul(&x.replace(left), &other.replace(right))
    }

    /// This tensor times the transpose of `weight` (`[outFeatures, inFeatures]`), plus `bias`. The first call reorders
    /// the weight's storage for speed, which changes none of its values.
    method linear(x: Tensor, weight: Weight, bias: Option<Tensor>) -> Tensor {
        let reordered = matmul::reordered_for_linear(&x, &weight.tensor, bias.as_ref());
        matmul::linear(&x, &weight.replace(reordered), bias.as_ref())
    }

    /// Each element of this list times each of `other`, as a matrix.
    method outer(x: Tensor, other: Tensor) -> Tensor { outer::outer(&x, &other) }

    /// Sums of products in Einstein's notation, such as `"bij,bjk->bik"`: a letter names a dim, `...` stands for several,
    /// and the letters that the result lacks are summed over. The order of the products is chosen to keep them small.
    function einsum(equation: String, tensors: Vec<Tensor>) -> Tensor { einsum::Equation::parse(&equation)?.apply(&tensors) }
}
