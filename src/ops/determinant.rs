//! Determinants, by Gaussian elimination in float64.

use crate::error::{List, Result, fail};
use crate::simd::*;
use crate::tensor::{DType, Layout, Tensor};

/// Of each matrix in `[..., n, n]`.
pub fn determinant(x: &Tensor) -> Result<Tensor> {
    let (batch, size) = match x.shape() {
        [batch @ .., rows, cols] if rows == cols => (batch, *rows),
        shape => fail!(Shape, "shape {} does not end in square matrices", List(shape)),
    };
    let (mut matrices, mut result) =
        (x.copy_as(DType::F64, Layout::contiguous(x.shape()))?, Tensor::uninit(DType::F64, batch)?);
    for (number, value) in result.values_mut().iter_mut().enumerate() {
        *value = eliminate(&mut matrices.values_mut()[number * size * size..][..size * size], size);
    }
    result.cast(x.dtype().or_float())
}

/// Makes the matrix triangular, with the largest entry of each column as its pivot, and gives its determinant.
fn eliminate(matrix: &mut [f64], size: usize) -> f64 {
    let mut product = 1.0;
    for col in 0..size {
        // By its bits, a NaN is the largest, and so reaches the result.
        let largest = (col..size).max_by_key(|row| matrix[row * size + col].abs().to_bits()).unwrap_or(col);
        let (pivot_row, below) = matrix[col * size..].split_at_mut(size);
        if largest != col {
            pivot_row.swap_with_slice(&mut below[(largest - col - 1) * size..][..size]);
            product = -product;
        }
        let pivot = pivot_row[col];
        product *= pivot;
        for row in below.chunks_exact_mut(size).filter(|_| pivot != 0.0) {
            let factor = splat(-row[col] / pivot);
            // From the end, so that only the pivot's own column can be left over.
            for (pair, above) in row[col..].as_rchunks_mut::<2>().1.iter_mut().zip(pivot_row[col..].as_rchunks::<2>().1)
            {
                let sum = load(above) * factor + load(pair);
                store(pair, sum);
            }
        }
    }
    product
}
