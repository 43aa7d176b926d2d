//! The exponentials of a row and their sum, which softmax and `logsumexp` share.
#![expect(unsafe_code)]

use super::map_row::{Real, map_row};
use super::rows::sum;
use crate::simd::{math, *};
use crate::tensor::Scratch;
use seq_macro::seq;
use std::f64::consts::{LN_2, LOG2_E};

/// Writes `exp(x - shift)`, for values that are not above `shift`. Returns their sum, which is valid only if `len` is
/// at least a vector.
///
/// It prefetches `ahead` elements past each one that it reads, so those must be readable too.
#[inline(never)]
pub unsafe fn exponentials<T: Real>(from: *const T, to: *mut T, len: usize, shift: T, ahead: usize) -> T {
    if let Ok(shift) = bytemuck::try_cast(shift) {
        let (mut start, mut sum) = (0, 0.0);
        while start < len {
            // The last piece is never shorter than a vector.
            let piece = if len - start >= PIECE + 4 { PIECE } else { len - start };
            sum += unsafe { f32_exponentials(from.add(start).cast(), to.add(start).cast(), piece, shift, ahead) };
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
unsafe fn f32_exponentials(from: *const f32, to: *mut f32, len: usize, shift: f32, ahead: usize) -> f64 {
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

/// Replaces each value, none of which is above `shift`, by `exp(value - shift)`. A NaN may give 0.
pub fn exponentiate<T: Real>(row: &mut [T], shift: T) {
    if !row.is_empty() {
        let at = row.as_mut_ptr();
        // SAFETY: one row is both.
        unsafe { exponentials(at, at, row.len(), shift, 0) };
    }
}
