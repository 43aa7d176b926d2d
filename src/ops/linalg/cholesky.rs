//! Cholesky decomposition, a block of columns at a time.

use super::matrices::{Item, Matrices};
use super::rows::{copy_transposed, to_nalgebra};
use super::triangular::{Triangle, add_product};
use crate::error::{Result, error};
use crate::tensor::Tensor;
use nalgebra::Cholesky;

const BLOCK: usize = 16;

/// The lower factor. Only the lower triangle of `x` counts.
pub fn cholesky(x: &Tensor) -> Result<Tensor> {
    let matrices = Matrices::square(x)?;
    let size = matrices.rows;
    let parts =
        matrices.map(&[&[size, size]], &|Item { values, outputs: [lower, ..], .. }| factor(values, lower, size))?;
    parts[1].cast(x.dtype().or_float())
}

/// Right of the diagonal blocks, `matrix` becomes the negated transpose of `lower`, whose columns are there rows.
fn factor(matrix: &mut [f64], lower: &mut [f64], size: usize) -> Result<()> {
    for start in (0..size).step_by(BLOCK) {
        let end = size.min(start + BLOCK);
        let (len, corner, rest) = (end - start, start * size + start, size - end);
        if rest > 0 {
            let (rows, below) = matrix[corner..].split_at_mut(len * size - start);
            copy_transposed((&mut rows[len..], size), (&below[start..], size), [len, rest], 1.0);
        }
        // A pivot below this share of the diagonal's own value is only the rounding error of a zero.
        let mut floors = [0.0; BLOCK];
        (0..len).for_each(|row| floors[row] = matrix[corner + row * (size + 1)] * (size as f64 * f64::EPSILON));
        if start > 0 {
            let (above, rows) = matrix.split_at_mut(corner);
            add_product(
                (rows, size),
                (&lower[start * size..], size),
                (&above[start..], size),
                [len, start, len + rest],
            )?;
        }
        let block = Cholesky::new(to_nalgebra(&matrix[corner..], size, [len, len], 1.0))
            .filter(|block| (0..len).all(|row| block.l_dirty().as_slice()[row * (len + 1)].powi(2) > floors[row]))
            .ok_or_else(|| error!(Value, "the matrix is not positive definite"))?;
        let columns = block.l_dirty().as_slice();
        for row in 0..len {
            for (col, value) in lower[corner + row * size..][..len].iter_mut().enumerate() {
                *value = if col <= row { columns[col * len + row] } else { 0.0 };
            }
        }
        if rest > 0 {
            (start..end).for_each(|row| lower[row * size..][end..size].fill(0.0));
            Triangle { values: lower, size, is_lower: true }.solve_negated(matrix, size, start..end, &(end..size))?;
            copy_transposed(
                (&mut lower[end * size + start..], size),
                (&matrix[corner + len..], size),
                [rest, len],
                -1.0,
            );
        }
    }
    Ok(())
}
