//! The description of a batch of matrix products. `schedule` runs it.

use super::operand::MatrixOperand;
use crate::tensor::copy::Grid;
use crate::tensor::{Axis, DType};

/// The initial value of the output, to which the products are added.
#[derive(Clone, Copy)]
pub enum Start<'a> {
    Zero,
    Output,
    /// Elements of the dtype that is summed.
    Bias(&'a [u8], Grid),
}

/// `out[rows, cols] = start + a[rows, depth] . b[depth, cols]`, for each step of `batch`.
#[derive(Clone, Copy)]
pub struct MatrixProduct<'a> {
    /// The dtype of the sums, a [`sum_dtype`](super::kernels::sum_dtype).
    pub dtype: DType,
    pub rows: usize,
    pub cols: usize,
    pub depth: usize,
    pub a: MatrixOperand<'a>,
    pub b: MatrixOperand<'a>,
    pub start: Start<'a>,
    /// The batch dims, with the strides of `a`, `b`, the output and the bias.
    pub batch: &'a [Axis],
    pub out_stride: usize,
}
