//! The loops of attention other than its matrix products. Rows of scores are whole pairs of vectors.
#![expect(unsafe_code)]

use super::UndefinedSoftmax;
use crate::simd::{math, *};
use crate::tensor::copy::Grid;
use seq_macro::seq;
use std::ops::Range;

#[inline(always)]
pub fn number<T: FloatLane>(value: f64) -> T {
    num_traits::cast(value).unwrap_or(T::nan())
}

/// Combines a vector's lanes, leaving the result in all of them.
#[inline(always)]
fn across<T: FloatLane>(x: V<T>, combine: impl Fn(V<T>, V<T>) -> V<T>) -> V<T> {
    let (even, odd) = x.deinterleave(x);
    let x = combine(even, odd);
    if T::LANES == 2 {
        return x;
    }
    let (even, odd) = x.deinterleave(x);
    combine(even, odd)
}

/// Replaces each whole vector of `row` by `f(vector, its index)`.
#[inline(always)]
fn update<T: FloatLane>(row: &mut [T], mut f: impl FnMut(V<T>, usize) -> V<T>) {
    let mut at = 0;
    while at + T::LANES <= row.len() {
        // SAFETY: the loop's condition.
        unsafe {
            let place = row.as_mut_ptr().add(at);
            store_at(place, f(load_at(place), at));
        }
        at += T::LANES;
    }
}

#[inline(always)]
pub fn scale_into<T: FloatLane>(source: &[T], factor: T, out: &mut [T]) {
    let source = &source[..out.len()];
    // SAFETY: both rows have one length.
    update(out, |_, at| unsafe { load_at(source.as_ptr().add(at)) } * splat(factor));
    for at in out.len() & !(T::LANES - 1)..out.len() {
        out[at] = source[at] * factor;
    }
}

#[inline(never)]
pub fn cap<T: FloatLane>(scores: &mut [T], limit: T) {
    update(scores, |score, _| math::tanh::<T>(score / splat(limit)) * splat(limit));
}

#[inline(always)]
pub fn add<T: FloatLane>(scores: &mut [T], mask: &[T]) {
    let mask = &mask[..scores.len()];
    // SAFETY: both rows have one length.
    update(scores, |score, at| score + unsafe { load_at(mask.as_ptr().add(at)) });
}

#[inline(always)]
pub fn raise<T: FloatLane>(scores: &mut [T], mask: &[T]) {
    update(scores, |score, at| larger::<T>(score, load(&mask[at..])));
}

/// Replaces the scores by `value` where `mask`, which holds zeros and ones, is `when`.
#[inline(always)]
pub fn fill<T: FloatLane>(scores: &mut [T], mask: &[T], when: bool, value: T) {
    let (mask, when) = (&mask[..scores.len()], splat(if when { T::one() } else { T::zero() }));
    // SAFETY: both rows have one length.
    update(scores, |score, at| unsafe { load_at(mask.as_ptr().add(at)) }.simd_eq(when).select(splat(value), score));
}

#[inline(never)]
pub fn hide_outside<T: FloatLane>(scores: &mut [T], seen: Range<usize>) {
    scores[..seen.start].fill(T::neg_infinity());
    scores[seen.end..].fill(T::neg_infinity());
}

/// Whether the first `len` scores are all below `limit`.
#[inline(always)]
pub fn all_below<T: FloatLane>(scores: &mut [T], len: usize, limit: T) -> bool {
    hide_outside(scores, 0..len);
    scores.chunks_exact(T::LANES).all(|scores| load(scores).simd_lt(splat(limit)).all_true())
}

#[inline(never)]
fn exp<T: FloatLane>(x: T) -> T {
    math::exp::<T>(splat(x))[0]
}

/// The running maximum and sum of one row's softmax, which are updated for each block of keys, as in FlashAttention.
#[repr(C)]
pub struct OnlineSoftmax<T: FloatLane> {
    /// The largest score so far, in every lane.
    max: V<T>,
    /// The lanes add up to the sum of `exp(score - max)`.
    total: V<T>,
}

impl<T: FloatLane> OnlineSoftmax<T> {
    /// Its size, in elements of `T`.
    pub const LEN: usize = 2 * T::LANES;

    /// `memory` is aligned for vectors.
    pub fn cast(memory: &mut [T]) -> &mut [Self] {
        // SAFETY: any bytes are valid vectors.
        unsafe { memory.align_to_mut::<Self>() }.1
    }

    #[inline(always)]
    pub fn start(&mut self) {
        // The maximum starts finite: for a hidden score, `-inf - -inf` would be NaN.
        (self.max, self.total) = (splat(T::min_value()), splat(T::zero()));
    }

    #[inline(always)]
    pub fn max(&self) -> T {
        self.max[0]
    }

    /// Turns a block's scores into weights, `exp(score - max)`. If the maximum has grown, the `earlier` sums are
    /// rescaled to match.
    #[inline(never)]
    pub fn absorb(&mut self, scores: &mut [T], earlier: &mut [T]) {
        let (start, len) = (scores.as_mut_ptr(), scores.len() & !(2 * T::LANES - 1));
        // SAFETY: pairs start below `len`.
        let pair = |at: usize| unsafe { (load_at(start.add(at)), load_at(start.add(at + T::LANES))) };
        let (mut max, mut other, mut at) = (self.max, self.max, 0);
        while at < len {
            let (first, second) = pair(at);
            (max, other, at) = (max.quick_max(first), other.quick_max(second), at + 2 * T::LANES);
        }
        let max = across::<T>(max.quick_max(other), V::<T>::quick_max);
        let mut total = self.total;
        if !earlier.is_empty() && max[0] != self.max[0] {
            let factor = math::exp_nonpositive::<T>(self.max - max);
            total *= factor;
            update(earlier, |sum, _| sum * factor);
        }
        let exp = math::exp_nonpositive_in_loop::<T>();
        at = 0;
        while at < len {
            let (first, second) = pair(at);
            let (first, second) = (exp(first - max), exp(second - max));
            // SAFETY: as for `pair`.
            unsafe {
                store_at(start.add(at), first);
                store_at(start.add(at + T::LANES), second);
            }
            (total, at) = (total + (first + second), at + 2 * T::LANES);
        }
        *self = Self { max, total };
    }

    /// The factor that turns the weighted sum into the result: 1 over the total weight. If it is 0 the result must be
    /// zeros, even where the sum is NaN.
    #[inline(always)]
    pub fn factor(&self, sink: Option<T>, undefined: UndefinedSoftmax) -> T {
        let total = across::<T>(self.total, |a, b| a + b)[0];
        match undefined {
            UndefinedSoftmax::Nan if total == T::zero() => T::nan(),
            UndefinedSoftmax::Zero if total.is_nan() => T::zero(),
            _ if total == T::zero() => T::zero(),
            _ => sink.map_or(total, |sink| total + exp(sink - self.max())).recip(),
        }
    }

    /// Turns `weights`, which were computed while the maximum was `max`, into the final probabilities.
    #[inline(never)]
    pub fn normalize(&self, weights: &mut [T], max: T, factor: T) {
        if factor == T::zero() {
            return bytemuck::fill_zeroes(weights);
        }
        let factor = factor * math::exp_nonpositive::<T>(splat(max) - self.max)[0];
        update(weights, |weight, _| weight * splat(factor));
        for weight in weights.chunks_exact_mut(T::LANES).into_remainder() {
            *weight *= factor;
        }
    }
}

/// Rows that are read in place: a pointer to the first, the bytes from one to the next, and the bytes in each.
#[derive(Clone, Copy)]
pub struct RawRows {
    pub first: *const u8,
    pub stride: isize,
    pub len: usize,
    pub count: usize,
}

impl RawRows {
    /// `count` rows of `size` elements, each of `width` bytes.
    #[inline(always)]
    pub fn new(bytes: &[u8], grid: Grid, width: usize, count: usize, size: usize) -> Self {
        let first = bytes[grid.offset * width..].as_ptr();
        Self { first, stride: grid.row_stride.wrapping_mul(width as isize), len: size * width, count }
    }
}

/// The scores of a few dense `queries`, which are whole vectors, against keys read in place.
///
/// It also prefetches each key's row of values. The product with the values then finds them in the cache: it reads them
/// column by column, which would be slow from memory.
///
/// # Safety
/// The keys and as many values must be readable.
pub unsafe fn few_scores(
    queries: &[f32],
    rows: usize,
    keys: RawRows,
    mut values: RawRows,
    scores: &mut [f32],
    pitch: usize,
) {
    assert!(keys.count.next_multiple_of(2) <= pitch);
    let size = keys.len / 4;
    let mut done = 0;
    while done < rows {
        let taken = (rows - done).div_ceil((rows - done).div_ceil(4));
        let kernel = [dots::<1>, dots::<2>, dots::<3>, dots::<4>][taken - 1];
        let queries = queries[done * size..][..taken * size].as_ptr();
        let scores = scores[done * pitch..][..taken * pitch].as_mut_ptr();
        unsafe { kernel(queries, &keys, &values, scores, pitch) };
        (done, values.len) = (done + taken, 0);
    }
}

/// Each key is loaded once for all `ROWS`. A score does not depend on the rows beside it.
#[inline(never)]
unsafe fn dots<const ROWS: usize>(
    queries: *const f32,
    keys: &RawRows,
    values: &RawRows,
    scores: *mut f32,
    pitch: usize,
) {
    let (zero, size, count) = (splat(0f32), keys.len / 4, keys.count);
    let mut first = 0;
    while first < count {
        // Past the end, the last key is read again.
        let mut left = keys.first.wrapping_offset(first as isize * keys.stride).cast::<f32>();
        let next = isize::from(first + 1 < count);
        let gap = next * keys.stride;
        let (value, mut at) = (values.first.wrapping_offset(first as isize * values.stride), 0);
        while at < values.len {
            // WebAssembly has no prefetch, but a load from each cache line serves.
            unsafe {
                value.wrapping_add(at).read_volatile();
                value.wrapping_offset(next * values.stride).wrapping_add(at).read_volatile();
            }
            at += 64;
        }
        let mut sums = seq!(_ in 0..4 { [#((zero, zero),)*] });
        let (mut query, end) = (queries, queries.wrapping_add(size));
        unsafe {
            while query != end {
                let (one, two) = (load_at(left), load_at(left.wrapping_byte_offset(gap)));
                seq!(ROW in 0..4 {
                    if const { ROWS > ROW } {
                        let part: F32 = load_at(query.wrapping_add(ROW * size));
                        sums[ROW] = (part.mul_add(one, sums[ROW].0), part.mul_add(two, sums[ROW].1));
                    }
                });
                (query, left) = (query.wrapping_add(4), left.wrapping_add(4));
            }
            seq!(ROW in 0..4 {
                if const { ROWS > ROW } {
                    let (low, high) = sums[ROW].0.interleave(sums[ROW].1);
                    let halves: U64 = (low + high).bitcast();
                    let both = halves.bitcast::<F32>() + halves.zip_high(halves).bitcast::<F32>();
                    scores.add(ROW * pitch).add(first).cast::<u64>().write_unaligned(both.bitcast::<U64>()[0]);
                }
            });
        }
        first += 2;
    }
}
