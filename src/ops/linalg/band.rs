//! The QR algorithm, which finds the eigenvalues of a tridiagonal matrix or the singular values of a bidiagonal one.
//!
//! nalgebra has one, but it gives wrong singular vectors for many matrices of low rank (in its last step, on a 2 x 2
//! block), and NaN for eigenvalues whose sizes lie far apart.

use super::rows::rotate_rows;
use crate::error::{Result, ensure};

/// Matrices are scaled so that their largest value is about 1. Values below this then count as 0, so that fourth powers
/// never underflow.
const TINY: f64 = 1e-70;
/// The limit on sweeps for each value. Two or three usually suffice.
const MOST_SWEEPS_EACH: usize = 100;

/// A matrix factored as `leftᵀ . b . right`. `b` is zero but for its `diagonal`, and the entries just `above` that.
pub struct Band<'a> {
    pub diagonal: &'a mut [f64],
    pub above: &'a mut [f64],
    pub left: &'a mut [f64],
    /// Square, or empty for a symmetric matrix. Then `left` is both factors, and `b` has `above` below its diagonal
    /// too.
    pub right: &'a mut [f64],
}

/// Wilkinson's shift: the eigenvalue of `[[top, side], [side, bottom]]` that is nearer to `bottom`.
#[inline(never)]
fn shift(top: f64, side: f64, bottom: f64) -> f64 {
    let half_gap = (top - bottom) / 2.0;
    let spread = (half_gap * half_gap + side * side).sqrt() + f64::MIN_POSITIVE;
    bottom - side * side / (half_gap + spread.copysign(half_gap))
}

/// The cosine and the sine that turn `(x, y)` into `(length, 0)`, and that length.
#[inline(always)]
fn givens(x: f64, y: f64) -> (f64, f64, f64) {
    let length = (x * x + y * y).sqrt();
    if length > 1e-145 { (x / length, y / length, length) } else { (1.0, 0.0, x) }
}

impl Band<'_> {
    /// Rotates until `above` is negligible. The diagonal is then the values, in any order and with any signs.
    pub fn diagonalize(&mut self) -> Result<()> {
        let (size, mut sweeps) = (self.diagonal.len(), 0);
        let mut last = size - 1;
        while last > 0 {
            let mut first = last;
            while first > 0 && !self.splits_before(first) {
                first -= 1;
            }
            if first > 0 {
                self.above[first - 1] = 0.0;
            }
            if first == last {
                last -= 1;
                continue;
            }
            sweeps += 1;
            ensure!(sweeps / size < MOST_SWEEPS_EACH, Value, "the values do not converge");
            if self.right.is_empty() {
                self.sweep_symmetric(first, last);
                continue;
            }
            match (first..last).find(|&row| self.diagonal[row].abs() <= f64::EPSILON * self.above[row].abs()) {
                Some(row) => self.clear_row(row, last),
                None => self.sweep(first, last),
            }
        }
        Ok(())
    }

    fn splits_before(&self, row: usize) -> bool {
        self.above[row - 1].abs() <= TINY + f64::EPSILON * (self.diagonal[row - 1].abs() + self.diagonal[row].abs())
    }

    /// One step of the QR algorithm. The first rotation creates an entry outside the band, the *bulge*, and each
    /// further one moves it down until it leaves the matrix.
    fn sweep_symmetric(&mut self, first: usize, last: usize) {
        let Self { diagonal, above, left, .. } = self;
        let mut kept = diagonal[first] - shift(diagonal[last - 1], above[last - 1], diagonal[last]);
        let mut bulge = above[first];
        for row in first..last {
            let (cos, sin, length) = givens(kept, bulge);
            if row > first {
                above[row - 1] = length;
            }
            rotate_rows(left, diagonal.len(), row, row + 1, cos, sin);
            let turned = sin * (diagonal[row + 1] - diagonal[row]) + 2.0 * cos * above[row];
            diagonal[row] += sin * turned;
            diagonal[row + 1] -= sin * turned;
            kept = cos * turned - above[row];
            if row + 1 < last {
                bulge = sin * above[row + 1];
                above[row + 1] *= cos;
            }
            above[row] = kept;
        }
    }

    /// A sweep cannot pass a zero on the diagonal. This rotates the rest of its row away, which splits the matrix.
    fn clear_row(&mut self, row: usize, last: usize) {
        let left_len = self.left.len() / self.diagonal.len();
        self.diagonal[row] = 0.0;
        let mut bulge = std::mem::take(&mut self.above[row]);
        for other in row + 1..=last {
            let (cos, sin, length) = givens(self.diagonal[other], bulge);
            self.diagonal[other] = length;
            rotate_rows(self.left, left_len, other, row, cos, sin);
            if other < last {
                bulge = -sin * self.above[other];
                self.above[other] *= cos;
            }
        }
    }

    /// [`Band::sweep_symmetric`] on `bᵀ . b` without forming it: rotations are applied from the right and the left in
    /// turn.
    fn sweep(&mut self, first: usize, last: usize) {
        let Self { diagonal, above, left, right } = self;
        let (size, left_len) = (diagonal.len(), left.len() / diagonal.len());
        let before = if last - 1 > first { above[last - 2] } else { 0.0 };
        let (top, side, bottom) = (diagonal[last - 1], above[last - 1], diagonal[last]);
        let shift = shift(top * top + before * before, top * side, bottom * bottom + side * side);
        let (mut kept, mut bulge) = (diagonal[first] * diagonal[first] - shift, diagonal[first] * above[first]);
        for row in first..last {
            let (cos, sin, length) = givens(kept, bulge);
            if row > first {
                above[row - 1] = length;
            }
            rotate_rows(right, size, row, row + 1, cos, sin);
            let (own, next) = (diagonal[row], diagonal[row + 1]);
            let (side, bottom) = (cos * above[row] - sin * own, cos * next);

            let (cos, sin, length) = givens(cos * own + sin * above[row], sin * next);
            rotate_rows(left, left_len, row, row + 1, cos, sin);
            (diagonal[row], diagonal[row + 1], kept) = (length, cos * bottom - sin * side, cos * side + sin * bottom);
            if row + 1 < last {
                bulge = sin * above[row + 1];
                above[row + 1] *= cos;
            }
        }
        above[last - 1] = kept;
    }
}
