//! Operations on the rows of float64 matrices, and copies to and from nalgebra's, which are column-major.

use crate::simd::*;
use nalgebra::DMatrix;

/// Changes `target` and `other`, which is at least as long, a vector at a time.
#[inline(always)]
fn update(target: &mut [f64], other: &mut [f64], change: impl Fn(F64, F64) -> (F64, F64)) {
    let other = &mut other[..target.len()];
    let ((pairs, last), (other_pairs, other_last)) = (target.as_chunks_mut::<2>(), other.as_chunks_mut::<2>());
    for (pair, other) in pairs.iter_mut().zip(other_pairs) {
        let changed = change(load(pair), load(other));
        store(pair, changed.0);
        store(other, changed.1);
    }
    if let ([last], [other]) = (last, other_last) {
        let changed = change(splat(*last), splat(*other));
        (*last, *other) = (changed.0[0], changed.1[0]);
    }
}

/// `target += factor * source`, where `source` may be longer.
#[inline(always)]
pub fn add_scaled(target: &mut [f64], factor: f64, source: &[f64]) {
    let source = &source[..target.len()];
    let ((pairs, last), (source_pairs, source_last)) = (target.as_chunks_mut::<2>(), source.as_chunks::<2>());
    for (pair, terms) in pairs.iter_mut().zip(source_pairs) {
        let sums = load(terms).mul_add(splat(factor), load(pair));
        store(pair, sums);
    }
    if let ([last], [term]) = (last, source_last) {
        *last += factor * term;
    }
}

/// Adding zero keeps -0 out of the results.
#[inline(never)]
pub fn divide(values: &mut [f64], divisor: f64) {
    let (pairs, last) = values.as_chunks_mut::<2>();
    for pair in pairs {
        let quotient = load(pair) / splat(divisor) + splat(0.0);
        store(pair, quotient);
    }
    if let [last] = last {
        *last = *last / divisor + 0.0;
    }
}

/// Two different rows of `len` values.
#[inline(always)]
fn two_rows(matrix: &mut [f64], len: usize, first: usize, second: usize) -> (&mut [f64], &mut [f64]) {
    let (front, back) = matrix.split_at_mut(first.max(second) * len);
    let (low, high) = (&mut front[first.min(second) * len..][..len], &mut back[..len]);
    if first < second { (low, high) } else { (high, low) }
}

#[inline(never)]
pub fn swap_rows(matrix: &mut [f64], len: usize, first: usize, second: usize) {
    if first != second {
        let (first, second) = two_rows(matrix, len, first, second);
        update(
            first,
            second,
            #[inline(always)]
            |x, y| (y, x),
        );
    }
}

/// A Givens rotation of two rows.
#[inline(never)]
pub fn rotate_rows(matrix: &mut [f64], len: usize, first: usize, second: usize, cos: f64, sin: f64) {
    let ((first, second), cos, sin) = (two_rows(matrix, len, first, second), splat(cos), splat(sin));
    update(
        first,
        second,
        #[inline(always)]
        |x, y| (x * cos + y * sin, y * cos - x * sin),
    );
}

/// Fills `rows` rows of `cols` values, `pitch` apart, with `factor` times the transpose of a matrix whose own rows are
/// `source_pitch` apart.
#[inline(never)]
pub fn copy_transposed(
    (target, pitch): (&mut [f64], usize),
    (source, source_pitch): (&[f64], usize),
    [rows, cols]: [usize; 2],
    factor: f64,
) {
    // A few of the source's rows at a time stay in the cache, whatever their pitch.
    for first in (0..cols).step_by(8) {
        let len = (cols - first).min(8);
        for row in 0..rows {
            let mut place = first * source_pitch + row;
            for value in &mut target[row * pitch + first..][..len] {
                *value = source[place] * factor + 0.0;
                place += source_pitch;
            }
        }
    }
}

/// `factor` times a row-major matrix whose rows are `pitch` apart.
#[inline(never)]
pub fn to_nalgebra(values: &[f64], pitch: usize, [rows, cols]: [usize; 2], factor: f64) -> DMatrix<f64> {
    let mut columns = Vec::with_capacity(rows * cols);
    for col in 0..cols {
        for row in 0..rows {
            columns.push(values[row * pitch + col] * factor);
        }
    }
    DMatrix::from_vec(rows, cols, columns)
}
