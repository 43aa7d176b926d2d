//! Triangular systems, solved in halves so that nearly all the work is matrix products.

use super::rows::{STRIP, add_rows, divide};
use crate::error::Result;
use crate::ops::matmul::{Matrix, gemm};
use std::ops::Range;

/// Up to this many rows are solved one by one.
const FEW_ROWS: usize = 8;
/// Up to this many multiplications, planning a matrix product costs more time than its kernels save.
const SMALL_PRODUCT: u64 = 4096;

/// Adds `a . b` to `out`. Each comes with the pitch of its rows.
#[inline(never)]
pub fn add_product(
    (out, pitch): (&mut [f64], usize),
    a: (&[f64], usize),
    b: (&[f64], usize),
    [rows, depth, cols]: [usize; 3],
) -> Result<()> {
    if cols.is_multiple_of(STRIP) && (rows * cols) as u64 * depth as u64 <= SMALL_PRODUCT {
        for row in 0..rows {
            add_rows(&mut out[row * pitch..][..cols], &a.0[row * a.1..][..depth], b);
        }
        return Ok(());
    }
    gemm(Matrix::strided(a.0, rows, depth, a.1, 1), Matrix::strided(b.0, depth, cols, b.1, 1), out, pitch, true)
}

/// One triangle of a row-major square matrix. The other is not read.
pub struct Triangle<'a> {
    pub values: &'a [f64],
    pub size: usize,
    pub is_lower: bool,
}

impl Triangle<'_> {
    /// Solves `-triangle . x = b` in place, for `rows` and `cols` of `b` and the triangle's diagonal block of those
    /// rows. The sign is there because the matrix product can only add to its output. The rows of `b` are `pitch`
    /// apart.
    pub fn solve_negated(&self, b: &mut [f64], pitch: usize, rows: Range<usize>, cols: &Range<usize>) -> Result<()> {
        let Self { values, size, is_lower } = *self;
        if rows.len() > FEW_ROWS {
            let middle = rows.start + (rows.len() / 2).next_multiple_of(FEW_ROWS);
            let (top, bottom) = (rows.start..middle, middle..rows.end);
            let (first, second) = if is_lower { (top, bottom) } else { (bottom, top) };
            self.solve_negated(b, pitch, first.clone(), cols)?;
            let (top, bottom) = b.split_at_mut(middle * pitch);
            let (top, bottom) = (&mut top[rows.start * pitch + cols.start..], &mut bottom[cols.start..]);
            let (known, unknown) = if is_lower { (top, bottom) } else { (bottom, top) };
            let factors = &values[second.start * size + first.start..];
            add_product((unknown, pitch), (factors, size), (known, pitch), [second.len(), first.len(), cols.len()])?;
            return self.solve_negated(b, pitch, second, cols);
        }
        for step in 0..rows.len() {
            let row = if is_lower { rows.start + step } else { rows.end - 1 - step };
            let (above, rest) = b.split_at_mut(row * pitch);
            let (own, below) = rest.split_at_mut(pitch);
            let (own, factors) = (&mut own[cols.clone()], &values[row * size..][..size]);
            let (known, first) = if is_lower { (&above[rows.start * pitch..], rows.start) } else { (&*below, row + 1) };
            if step > 0 {
                add_rows(own, &factors[first..][..step], (&known[cols.start..], pitch));
            }
            if factors[row] != -1.0 {
                divide(own, -factors[row]);
            }
        }
        Ok(())
    }
}
