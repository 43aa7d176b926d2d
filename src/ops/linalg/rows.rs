//! Operations on the rows of float64 matrices, and copies to and from nalgebra's, which are column-major.

use crate::simd::*;
use nalgebra::DMatrix;
use seq_macro::seq;
use std::ops::Range;

/// The values of a row that a kernel keeps in registers, as four vectors.
pub const STRIP: usize = 8;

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

/// Adds each of `factors`, of which there is at least one, times its row to `target`. The rows are `pitch` apart.
#[inline(never)]
#[expect(unsafe_code)]
pub fn add_rows(target: &mut [f64], factors: &[f64], (rows, pitch): (&[f64], usize)) {
    let (len, depth) = (target.len(), factors.len());
    assert!(depth > 0 && (depth - 1) as u64 * pitch as u64 + len as u64 <= rows.len() as u64);
    let (target, rows, mut col) = (target.as_mut_ptr(), rows.as_ptr(), 0);
    // SAFETY: every row is as long as `target`.
    unsafe {
        while len - col >= STRIP {
            let (strip, mut terms) = (target.add(col), rows.add(col));
            seq!(I in 0..4 { let mut sums~I = load_at(strip.add(2 * I)); });
            for &factor in factors {
                seq!(I in 0..4 { sums~I = load_at(terms.add(2 * I)).mul_add(splat(factor), sums~I); });
                terms = terms.wrapping_add(pitch);
            }
            seq!(I in 0..4 { store_at(strip.add(2 * I), sums~I); });
            col += STRIP;
        }
        while len - col >= 2 {
            let (mut sums, mut terms) = (load_at(target.add(col)), rows.add(col));
            for &factor in factors {
                (sums, terms) = (load_at(terms).mul_add(splat(factor), sums), terms.wrapping_add(pitch));
            }
            store_at(target.add(col), sums);
            col += 2;
        }
        if col < len {
            let (mut sum, mut terms) = (*target.add(col), rows.add(col));
            for factor in factors {
                (sum, terms) = (sum + factor * *terms, terms.wrapping_add(pitch));
            }
            *target.add(col) = sum;
        }
    }
}

/// Divides in place. It also adds zero, which turns -0 into 0.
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
pub fn swap_rows(matrix: &mut [f64], len: usize, first: usize, second: usize, cols: Range<usize>) {
    if first != second {
        let (first, second) = two_rows(matrix, len, first, second);
        update(
            &mut first[cols.clone()],
            &mut second[cols],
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
