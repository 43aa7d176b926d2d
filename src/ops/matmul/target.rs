//! One linear layer of several that share an input.

use crate::ops::epilogue::Epilogue;
use crate::tensor::Tensor;

/// `out[rows, cols] = epilogue(input . weight^T + bias)`, for a `weight` of `[cols, depth]`.
pub struct LinearTarget<'a> {
    pub weight: &'a Tensor,
    pub bias: Option<&'a [f32]>,
    pub epilogue: Epilogue<'a>,
    pub out: &'a mut [f32],
}
