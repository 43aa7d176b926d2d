//! Products of plain slices, for the kernels and models that are built on them.

use super::operand::{MatrixOperand, OperandSource};
use super::product::{MatrixProduct, Start};
use crate::error::Result;
use crate::tensor::copy::Grid;
use crate::tensor::{DType, Element};
use bytemuck::{cast_slice, cast_slice_mut};

/// A strided matrix in a slice of `f32` or `f64`.
#[derive(Clone, Copy)]
pub struct Matrix<'a, T = f32> {
    data: &'a [T],
    rows: usize,
    cols: usize,
    grid: Grid,
}

impl<'a, T: Element> Matrix<'a, T> {
    /// Row-major with no gaps.
    #[inline]
    pub fn new(data: &'a [T], rows: usize, cols: usize) -> Self {
        Self::strided(data, rows, cols, cols, 1)
    }

    /// Strides count elements.
    #[inline]
    pub fn strided(data: &'a [T], rows: usize, cols: usize, row_stride: usize, col_stride: usize) -> Self {
        Self {
            data,
            rows,
            cols,
            grid: Grid { offset: 0, row_stride: row_stride as isize, col_stride: col_stride as isize },
        }
    }

    #[inline]
    pub(crate) fn operand(self) -> MatrixOperand<'a> {
        MatrixOperand { source: OperandSource::Plain(cast_slice(self.data)), grid: self.grid }
    }
}

/// Writes `a . b` to `out`, or adds it, on the calling thread. `out_stride` elements lie between its rows' starts.
#[inline]
pub fn gemm<T: Element>(a: Matrix<T>, b: Matrix<T>, out: &mut [T], out_stride: usize, accumulate: bool) -> Result<()> {
    const { assert!(matches!(T::DTYPE, DType::F32 | DType::F64)) };
    assert!(a.cols == b.rows);
    let start = if accumulate { Start::Output } else { Start::Zero };
    let (rows, cols, depth) = (a.rows, b.cols, a.cols);
    MatrixProduct { dtype: T::DTYPE, rows, cols, depth, a: a.operand(), b: b.operand(), start, batch: &[], out_stride }
        .run(cast_slice_mut(out), false)
}
