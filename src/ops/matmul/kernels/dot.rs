//! One vector against many, all of them running along the depth: a matrix times a vector with nothing repacked.

use super::Number;
use crate::simd::*;
use seq_macro::seq;

/// `out[i] (+)= vector . lines[i]`. Strides count bytes, and no size is zero.
pub struct Dots {
    pub vector: *const u8,
    pub lines: *const u8,
    pub line_stride: isize,
    pub count: usize,
    pub depth: usize,
    pub out: *mut u8,
    pub out_stride: usize,
    pub accumulate: bool,
}

/// The sums of neighbouring lanes of `a`, then of `b`.
#[inline(always)]
fn add_pairs<T: Number>(a: V<T>, b: V<T>) -> V<T> {
    let (even, odd) = a.deinterleave(b);
    T::add_lanes(even, odd)
}

#[inline(never)]
pub unsafe fn dots<T: Number>(job: &Dots) {
    let Dots { line_stride, count, depth, out_stride, accumulate, .. } = *job;
    let vector = job.vector.cast::<T>();
    let whole = depth & !(2 * T::LANES - 1);
    let zero = splat(T::default());
    let mut first = 0;
    while first < count {
        // Past the end, the last line is computed again.
        let lines = seq!(I in 0..4 {
            [#(job.lines.wrapping_offset(usize::min(I + first, count - 1) as isize * line_stride).cast::<T>(),)*]
        });
        let mut sums = seq!(_ in 0..4 { [#([zero, zero],)*] });
        let mut at = 0;
        // SAFETY: the caller guarantees the bounds of the job.
        unsafe {
            while at < whole {
                let (low, high) = (load_at(vector.add(at)), load_at(vector.add(at).add(T::LANES)));
                seq!(I in 0..4 {
                    let line = lines[I].add(at);
                    sums[I][0] = T::mul_add(low, load_at(line), sums[I][0]);
                    sums[I][1] = T::mul_add(high, load_at(line.add(T::LANES)), sums[I][1]);
                });
                at += 2 * T::LANES;
            }
            let sums = seq!(I in 0..4 { [#(T::add_lanes(sums[I][0], sums[I][1]),)*] });
            let (front, back) = (add_pairs::<T>(sums[0], sums[1]), add_pairs::<T>(sums[2], sums[3]));
            let totals = match T::LANES {
                2 => [front, back],
                4 => [add_pairs::<T>(front, back), zero],
                _ => [add_pairs::<T>(add_pairs::<T>(front, back), zero), zero],
            };
            for (number, &line) in lines.iter().enumerate().take(count - first) {
                let mut total = *totals.as_ptr().cast::<T>().add(number);
                for at in whole..depth {
                    total = total.plus((*vector.add(at)).times(*line.add(at)));
                }
                let out = job.out.add((first + number) * out_stride).cast::<T>();
                *out = if accumulate { total.plus(*out) } else { total };
            }
        }
        first += 4;
    }
}
