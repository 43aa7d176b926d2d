//! Softmax of dense rows, on one thread and with no heap. A slice holds any number of rows of `len`.
#![expect(unsafe_code)]

use crate::ops::reduce::in_place::{each_vector, take_logarithms, update};
use crate::ops::reduce::rows::{BATCH, Results};
use crate::simd::{math, *};
use crate::tensor::{BLOCK, Element, Scratch};
use seq_macro::seq;
use std::f64::consts::{LN_2, LOG2_E};

pub trait Real: FloatLane + Element {}
impl<T: FloatLane + Element> Real for T {}

/// Writes `f` of each vector of a row, which also gets the vector's place in bytes. `from` and `to` may be the same.
/// `UNROLLED` takes four vectors a turn.
///
/// # Safety
/// Both rows have `len` elements.
#[inline(always)]
pub(super) unsafe fn map_row<T: Real, const UNROLLED: bool>(
    from: *const T,
    to: *mut T,
    len: usize,
    mut f: impl FnMut(V<T>, usize) -> V<T>,
) {
    unsafe {
        // The last vector overlaps the one before it, so it is read before that one is written.
        let last = len.saturating_sub(T::LANES) * size_of::<T>();
        let tail = f(if len < T::LANES { read_short(from, len) } else { load_at(from.byte_add(last)) }, last);
        let mut at = 0;
        while const { UNROLLED && T::LANES == 4 } && at + 48 < last {
            let (from, to) = (from.byte_add(at), to.byte_add(at));
            seq!(I in 0..4 {
                let step = size_of::<[U8; I]>();
                store_at(to.byte_add(step), f(load_at(from.byte_add(step)), at + step));
            });
            at += 64;
        }
        while at < last {
            store_at(to.byte_add(at), f(load_at(from.byte_add(at)), at));
            at += 16;
        }
        if len < T::LANES {
            write_short(to, len, tail);
        } else {
            store_at(to.byte_add(last), tail);
        }
    }
}

/// A row of one to three elements, as a vector.
#[inline(never)]
pub(super) unsafe fn read_short<T: Real>(row: *const T, len: usize) -> V<T> {
    let mut vector = splat(unsafe { *row });
    seq!(LANE in 1..3 { if const { T::LANES > LANE + 1 } { vector[LANE] = unsafe { *row.add((len - 1).min(LANE)) }; } });
    vector
}

#[inline(never)]
unsafe fn write_short<T: Real>(row: *mut T, len: usize, vector: V<T>) {
    seq!(LANE in 0..3 { if const { T::LANES > LANE + 1 } && len > LANE { unsafe { *row.add(LANE) = vector[LANE] }; } });
}

/// Writes `exp(x - shift)`, and gives their sum if there is a vector's worth. No `x` is above its shift.
///
/// `from` is also readable `ahead` elements on, and is fetched from there while the arithmetic runs.
#[inline(never)]
unsafe fn exponentials<T: Real>(from: *const T, to: *mut T, len: usize, shift: T, ahead: usize) -> T {
    if let Ok(shift) = bytemuck::try_cast(shift) {
        let (mut start, mut sum) = (0, 0.0);
        while start < len {
            // The last piece is never shorter than a vector.
            let piece = if len - start >= PIECE + 4 { PIECE } else { len - start };
            sum += unsafe { single_exponentials(from.add(start).cast(), to.add(start).cast(), piece, shift, ahead) };
            start += piece;
        }
        return bytemuck::cast(sum as f32);
    }

    let shift = splat(shift);
    unsafe {
        map_row::<T, false>(
            from,
            to,
            len,
            #[inline(always)]
            |x, _| math::exp_nonpositive::<T>(x - shift),
        );
        sum(std::slice::from_raw_parts(to, len))
    }
}

const PIECE: usize = 1024;

/// [`math::exp_nonpositive`] for a row, within 4 ULPs. Two loops keep their constants in registers and their chains
/// of dependent operations short enough to overlap, which is most of softmax's speed.
#[inline(always)]
unsafe fn single_exponentials(from: *const f32, to: *mut f32, len: usize, shift: f32, ahead: usize) -> f64 {
    /// The leading bits of ln 2, whose product with an exponent is exact.
    const LN_2_HIGH: f64 = 355.0 / 512.0;
    let mut powers = Scratch::uninit();
    let powers = powers.take::<f32>(PIECE + 4).as_mut_ptr();
    let (shift, floor) = (splat(shift), constant!(f32, -88.0));
    let (log2_e, shifter) = (constant!(f32, LOG2_E), constant!(f32, math::shifter::<f32>() + 127.0));
    let (high, low) = (constant!(f32, -LN_2_HIGH), constant!(f32, LN_2_HIGH - LN_2));
    unsafe {
        // x = n ln 2 + r. At the floor, the bits of 2^n are those of 0. A NaN comes with a shift that is
        // not finite, so a row that loses it here is all zeros, and dividing by their sum restores it.
        map_row::<f32, true>(
            from,
            to,
            len,
            #[inline(always)]
            |x, at| {
                let x = (x - shift).quick_max(floor);
                let biased = x.mul_add(log2_e, shifter);
                store_at(powers.byte_add(at), F32::from_bits(biased.to_bits() << 23));
                let n = biased - shifter;
                n.mul_add(low, n.mul_add(high, x))
            },
        );
        let exp = math::exp_of_reduced::<f32>();
        seq!(I in 0..4 { let mut sum~I = splat(0.0f32); });
        map_row::<f32, true>(
            to,
            to,
            len,
            #[inline(always)]
            |r, at| {
                if at.is_multiple_of(64) {
                    from.add(ahead).byte_add(at).read_volatile();
                }
                let exponential = exp(r) * load_at(powers.byte_add(at));
                (sum0, sum1, sum2, sum3) = (sum1, sum2, sum3, sum0 + exponential);
                exponential
            },
        );
        // Where the last two vectors overlap, values were added twice.
        let twice =
            (len.saturating_sub(4)..len & !3).filter(|_| !len.is_multiple_of(4)).map(|at| f64::from(*to.add(at)));
        f64::from(((sum0 + sum1) + (sum2 + sum3)).reduce_sum()) - twice.sum::<f64>()
    }
}

/// Shorter rows have their exponentials taken as one run.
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
    let (mut maxima, mut sums) = (Results::uninit(), Results::uninit());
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
                let (sums, ahead) = (sums.room(maxima.len()), if start + 2 * count <= total { count } else { 0 });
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

/// The largest value, or NaN. The row is not empty.
pub fn max<T: Real>(row: &[T]) -> T {
    Results::uninit().maxima(row, row.len())[0]
}

/// The row is not empty.
pub fn sum<T: Real>(row: &[T]) -> T {
    Results::uninit().sums(row, row.len())[0]
}

/// Replaces each value, none of which is above `shift`, by `exp(value - shift)`. A NaN may give 0.
pub fn exponentiate<T: Real>(row: &mut [T], shift: T) {
    if !row.is_empty() {
        let at = row.as_mut_ptr();
        // SAFETY: one row is both.
        unsafe { exponentials(at, at, row.len(), shift, 0) };
    }
}
