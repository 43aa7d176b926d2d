//! QR decomposition.

use super::matrices::{Item, Matrices, peak, results_for, scale_for, transposed};
use super::rows::{copy_transposed, divide, to_nalgebra};
use crate::error::Result;
use crate::tensor::Tensor;
use nalgebra::QR;

/// The thin `q` and `r`. The diagonal of `r` is not negative.
pub fn qr(x: &Tensor) -> Result<Vec<Tensor>> {
    let mut matrices = Matrices::new(x)?;
    let (rows, cols) = (matrices.rows, matrices.cols);
    let rank = rows.min(cols);
    matrices.copies = 3;
    let parts = matrices.map(&[&[rank, rows], &[rank, cols]], &|Item { values, outputs: [q_t, r, _], .. }| {
        // nalgebra sums the squares of a column. Scaling each column keeps those from overflowing or vanishing.
        let mut matrix = to_nalgebra(values, cols, [rows, cols], 1.0);
        let scales = &mut values[..cols];
        for (column, scale) in matrix.as_mut_slice().chunks_exact_mut(rows).zip(&mut *scales) {
            *scale = scale_for(peak(column));
            column.iter_mut().for_each(|value| *value *= *scale);
        }
        let factors = QR::new(matrix);
        q_t.copy_from_slice(factors.q().as_slice());
        copy_transposed((r, cols), (factors.r().as_slice(), rank), [rank, cols], 1.0);
        let mut sign = 1.0;
        for (row, values) in r.chunks_exact_mut(cols).enumerate() {
            // If the rest of a column is negative but so small that its square is 0, nalgebra negates the later columns
            // of `q`. Undo that.
            if values[row] == 0.0 && factors.qr_internal().as_slice()[row * rows + row] < 0.0 {
                sign = -sign;
            }
            divide(&mut q_t[row * rows..][..rows], sign);
            values.iter_mut().zip(&*scales).for_each(|(value, scale)| *value /= scale);
        }
        Ok(())
    })?;
    results_for(x, &[&transposed(&parts[1]), &parts[2]])
}
