//! Cholesky decomposition, a block of columns at a time.

use super::matrices::{Item, Matrices};
use super::rows::{STRIP, add_rows, copy_transposed, divide};
use super::triangular::add_product;
use crate::error::{Result, ensure};
use crate::tensor::Tensor;

const BLOCK: usize = 16;

/// The lower factor. Only the lower triangle of `x` counts.
pub fn cholesky(x: &Tensor) -> Result<Tensor> {
    let matrices = Matrices::square(x)?;
    let size = matrices.rows;
    let parts =
        matrices.map(&[&[size, size]], &|Item { values, outputs: [lower, ..], .. }| factor(values, lower, size))?;
    parts[1].cast(x.dtype().or_float())
}

/// Writes the factor to `lower`. `matrix` is used as scratch: right of the diagonal it comes to hold `-lowerᵀ`, so that
/// a column of `lower` can be read as a row.
fn factor(matrix: &mut [f64], lower: &mut [f64], size: usize) -> Result<()> {
    lower.fill(0.0);
    for start in (0..size).step_by(BLOCK) {
        let end = size.min(start + BLOCK);
        let (len, corner, rest) = (end - start, start * size + start, size - end);
        if rest > 0 {
            let (rows, below) = matrix[corner..].split_at_mut(len * size - start);
            copy_transposed((&mut rows[len..], size), (&below[start..], size), [len, rest], 1.0);
        }
        // A pivot this small, relative to the original diagonal entry, is a zero plus rounding errors.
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
        for row in start..end {
            // Start at a strip's boundary, so that strips are whole. The values left of the diagonal are not used.
            let first = row - row % STRIP;
            let (above, rows) = matrix.split_at_mut(row * size);
            for col in row + 1..end {
                rows[col] = rows[(col - row) * size + row];
            }
            let (own, factors) = (&mut rows[..size], &mut lower[row * size..][..size]);
            if row > start {
                add_rows(&mut own[first..], &factors[start..row], (&above[start * size + first..], size));
            }
            ensure!(own[row] > floors[row - start], Value, "the matrix is not positive definite");
            let root = own[row].sqrt();
            divide(&mut own[row & !1..], -root);
            factors[row] = root;
            for col in row + 1..end {
                lower[col * size + row] = 0.0 - own[col];
            }
        }
        if rest > 0 {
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
