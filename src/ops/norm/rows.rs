//! Softmax of dense rows, on one thread and with no heap. A slice holds any number of rows of `len`.
#![expect(unsafe_code)]

use crate::ops::reduce::exponentials::exponentials;
use crate::ops::reduce::in_place::{each_vector, take_logarithms, update};
use crate::ops::reduce::map_row::{Real, map_row};
use crate::ops::reduce::rows::{BATCH, RowResults};
use crate::simd::*;
use crate::tensor::BLOCK;

/// Rows shorter than this are exponentiated together, as one long run.
const LONG_ROW: usize = 48;

/// The elements in a batch of rows that stays in the nearest cache.
pub(super) fn batch_len(len: usize) -> usize {
    (BLOCK / len).clamp(1, BATCH) * len
}

/// # Safety
/// `from` has as many elements as `to`, and is either the same slice or apart from it.
unsafe fn softmax_rows<T: Real>(from: *const T, to: *mut [T], len: usize, logarithm: bool) {
    if len == 0 {
        return;
    }
    let (total, to) = (to.len() - to.len() % len, to.cast::<T>());
    let (mut maxima, mut sums) = (RowResults::uninit(), RowResults::uninit());
    for start in (0..total).step_by(batch_len(len)) {
        let count = batch_len(len).min(total - start);
        unsafe {
            let (from, to) = (from.add(start), to.add(start));
            let maxima = maxima.maxima(std::slice::from_raw_parts(from, count), len);
            let rows = || maxima.iter().enumerate().map(|(row, &max)| (from.add(row * len), to.add(row * len), max));
            let sums = if len < LONG_ROW {
                rows().for_each(|(from, to, max)| map_row::<T, false>(from, to, len, |x, _| x - splat(max)));
                exponentials(to, to, count, T::zero(), 0);
                sums.sums(std::slice::from_raw_parts(to, count), len)
            } else {
                let (sums, ahead) = (sums.slots(maxima.len()), if start + 2 * count <= total { count } else { 0 });
                rows()
                    .zip(sums.iter_mut())
                    .for_each(|((from, to, max), sum)| *sum = exponentials(from, to, len, max, ahead));
                sums
            };
            update(bytemuck::cast_slice_mut(sums), &[], &|sums, _| match logarithm {
                true => take_logarithms(T::DTYPE, sums),
                false => each_vector::<T>(sums, |sum| splat(T::one()) / sum),
            });
            for ((from, to, max), &factor) in rows().zip(sums.iter()) {
                let (max, factor) = (splat(max), splat(factor));
                if logarithm {
                    map_row::<T, false>(from, to, len, |x, _| x - max - factor);
                } else {
                    map_row::<T, true>(to, to, len, |x, _| x * factor);
                }
            }
        }
    }
}

pub fn softmax<T: Real>(values: &mut [T], len: usize) {
    let values: *mut [T] = values;
    // SAFETY: one slice is both.
    unsafe { softmax_rows(values.cast(), values, len, false) };
}

/// Writes the softmax of `x`, or its `logarithm`, to `out`.
pub fn softmax_into<T: Real>(x: &[T], len: usize, logarithm: bool, out: &mut [T]) {
    // SAFETY: two slices of one length.
    unsafe { softmax_rows(x[..out.len()].as_ptr(), out, len, logarithm) };
}
