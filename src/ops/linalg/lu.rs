//! LU decomposition with partial pivoting. It halves the columns recursively, so that nearly all the work is matrix
//! products.

use super::matrices::{Item, Matrices, NonFinite};
use super::rows::{STRIP, swap_rows};
use super::triangular::{Triangle, add_product};
use crate::error::{Result, ensure};
use crate::simd::*;
use crate::tensor::{Buffer, Tensor};
use seq_macro::seq;
use std::ops::Range;

/// The most columns that are factored at once.
const PANEL: usize = STRIP;
/// A pivot this much smaller than other values may be nothing but rounding errors.
const SUSPECT: f64 = 1e-8;
/// Only a matrix with larger values than this is checked for overflow.
const LARGE: f64 = 1e150;

/// The factors of a batch, as float64. Only the upper triangle of `upper` and the lower one of `lower` are valid.
pub struct LuFactors {
    pub size: usize,
    /// A singular matrix has a zero on the diagonal.
    pub upper: Tensor,
    /// The lower factor, negated.
    pub lower: Tensor,
    /// For each row in turn, the one that it was swapped with.
    pub swaps: Tensor,
}

pub fn factor(x: &Tensor, non_finite: NonFinite, allows_singular: bool) -> Result<LuFactors> {
    let mut matrices = Matrices::square(x)?;
    let size = matrices.rows;
    matrices.non_finite = non_finite;
    let mut parts =
        matrices.map(&[&[size, size], &[size]], &|Item { values, peak, outputs: [lower, swaps, _], .. }| {
            let mut work = Work { upper: values, lower, swaps, size };
            work.factor(0..size)?;
            let has_overflowed = peak > LARGE && peak.is_finite() && !super::matrices::peak(work.upper).is_finite();
            ensure!(!has_overflowed, Value, "the values are too large or too small for float64; scale the matrix");
            if peak.is_finite()
                && let Some(row) = work.lost_pivot(peak)?
            {
                ensure!(allows_singular, Value, "the matrix is singular; pinv() and lstsq() take such matrices");
                work.upper[row * size + row] = 0.0;
            }
            Ok(())
        })?;
    Ok(LuFactors { size, swaps: parts.swap_remove(2), lower: parts.swap_remove(1), upper: parts.swap_remove(0) })
}

/// The largest value so far in a column.
struct Pivot {
    row: usize,
    magnitude: u64,
}

impl Pivot {
    /// Compares magnitudes by their bits. That makes NaN the largest, so it becomes the pivot and reaches the result.
    #[inline(always)]
    fn consider(&mut self, row: usize, value: f64) {
        let magnitude = value.to_bits() << 1;
        if magnitude > self.magnitude {
            *self = Self { row, magnitude };
        }
    }
}

struct Work<'a> {
    /// Starts as the matrix.
    upper: &'a mut [f64],
    lower: &'a mut [f64],
    swaps: &'a mut [f64],
    size: usize,
}

impl Work<'_> {
    /// Factors these columns, from the diagonal down.
    fn factor(&mut self, cols: Range<usize>) -> Result<()> {
        if cols.len() <= PANEL {
            self.eliminate(cols);
            return Ok(());
        }
        let (size, middle) = (self.size, cols.start + (cols.len() / 2).next_multiple_of(PANEL));
        let (left, right) = (cols.start..middle, middle..cols.end);
        self.factor(left.clone())?;
        Triangle { values: self.lower, size, is_lower: true }.solve_negated(self.upper, size, left.clone(), &right)?;
        let (above, below) = self.upper.split_at_mut(middle * size);
        add_product(
            (&mut below[middle..], size),
            (&self.lower[middle * size + left.start..], size),
            (&above[left.start * size + middle..], size),
            [size - middle, left.len(), right.len()],
        )?;
        self.factor(right)
    }

    /// Plain Gaussian elimination of a few columns. nalgebra's would need a copy of them, which makes a 4 x 4 matrix
    /// 50% slower.
    fn eliminate(&mut self, cols: Range<usize>) {
        let size = self.size;
        let mut pivot = Pivot { row: cols.start, magnitude: 0 };
        for row in cols.start..size {
            pivot.consider(row, self.upper[row * size + cols.start]);
        }
        for col in cols.clone() {
            self.swaps[col] = pivot.row as f64;
            if pivot.row != col {
                swap_rows(self.upper, size, col, pivot.row, cols.start..size);
                swap_rows(self.lower, size, col, pivot.row, 0..col);
            }
            self.lower[col * size + col] = -1.0;
            let divisor = if pivot.magnitude == 0 { 1.0 } else { -self.upper[col * size + col] };
            if cols.len() == PANEL {
                pivot = self.eliminate_in_strip(col, divisor);
                continue;
            }
            // Only the last panel can be narrower.
            pivot = Pivot { row: col + 1, magnitude: 0 };
            let (upper, lower, top, mut own) = (&mut *self.upper, &mut *self.lower, col * size, (col + 1) * size);
            for row in col + 1..size {
                let factor = upper[own + col] / divisor;
                lower[own + col] = factor;
                for later in col + 1..size {
                    upper[own + later] += factor * upper[top + later];
                }
                pivot.consider(row, upper[own + col + 1]);
                own += size;
            }
        }
    }

    /// Eliminates one column of a full-width panel below the diagonal, and returns the next column's pivot. It updates
    /// whole rows of the panel as vectors: what that writes to the earlier columns is never used.
    #[inline(never)]
    #[expect(unsafe_code)]
    fn eliminate_in_strip(&mut self, col: usize, divisor: f64) -> Pivot {
        let (size, place) = (self.size, col % PANEL);
        assert!(col - place + PANEL <= size);
        let mut strip = self.upper[..size * size][col * size + col - place..].as_mut_ptr();
        let mut factors = self.lower[..size * size][col * size + col..].as_mut_ptr();
        let mut pivot = Pivot { row: col + 1, magnitude: 0 };
        // SAFETY: both matrices have `size` rows, and the panel lies within each.
        unsafe {
            seq!(I in 0..4 { let terms~I = load_at(strip.add(2 * I)); });
            let next = (place + 1) % PANEL;
            let next_term = splat(*strip.add(next));
            for row in col + 1..size {
                (strip, factors) = (strip.add(size), factors.add(size));
                // All loads come first, as one that follows a store to the same place would wait for the division.
                let factor = splat(*strip.add(place) / divisor);
                pivot.consider(row, next_term.mul_add(factor, splat(*strip.add(next)))[0]);
                seq!(I in 0..4 { let sums~I = terms~I.mul_add(factor, load_at(strip.add(2 * I))); });
                seq!(I in 0..4 { store_at(strip.add(2 * I), sums~I); });
                *factors = factor[0];
            }
        }
        pivot
    }

    /// Finds a pivot that is no larger than its own rounding error. That marks a singular matrix, whose pivot seldom
    /// comes out as exactly 0. Unlike a fixed threshold, it accepts rows and columns of any scale.
    fn lost_pivot(&self, peak: f64) -> Result<Option<usize>> {
        let size = self.size;
        let pivot = |row: usize| self.upper[row * size + row].abs();
        let least = (0..size).fold(f64::INFINITY, |least, row| if pivot(row) < least { pivot(row) } else { least });
        if least > SUSPECT * peak {
            return Ok(None);
        }
        // Bounding the error is slow, so it is done for small pivots only: the least, and those in which terms cancelled.
        for row in (0..size).filter(|&row| pivot(row) <= SUSPECT * peak) {
            let term = |at: usize| (self.lower[row * size + at] * self.upper[at * size + row]).abs();
            if pivot(row) > least && pivot(row) > SUSPECT * (0..row).map(term).sum::<f64>() {
                continue;
            }
            let (down, across) = (influences(self.lower, [1, size], row)?, influences(self.upper, [size, 1], row)?);
            let error = down.iter().zip(&*across).map(|(a, b)| a * b).sum::<f64>() * f64::EPSILON;
            if pivot(row) == 0.0 || pivot(row) <= error {
                return Ok(Some(row));
            }
        }
        Ok(None)
    }
}

/// `|t| . |v|` for the first `last` rows of an upper triangle `t`, where `t . v` is 0 in those rows and `v[last]` is 1. Those
/// of the two factors, multiplied, say how much the rounding in each earlier step can move pivot `last`.
#[inline(never)]
fn influences(triangle: &[f64], [row_stride, col_stride]: [usize; 2], last: usize) -> Result<Buffer<f64>> {
    let (mut vector, mut sizes) = (Buffer::<f64>::uninit(last + 1)?, Buffer::uninit(last)?);
    vector[last] = 1.0;
    for row in (0..last).rev() {
        let (mut sum, mut size) = (0.0, 0.0);
        for col in row + 1..=last {
            let term = triangle[row * row_stride + col * col_stride] * vector[col];
            (sum, size) = (sum + term, size + term.abs());
        }
        (vector[row], sizes[row]) = (-sum / triangle[row * (row_stride + col_stride)], size + sum.abs());
    }
    Ok(sizes)
}
