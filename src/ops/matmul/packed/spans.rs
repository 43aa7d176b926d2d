//! Rounds spans of activations to 8 bits.
//!
//! Each stage ends in a reduction that the next one has to wait for. So each stage is done for all spans before the
//! next begins, which lets the processor overlap the spans.
#![expect(unsafe_code)]

use super::dots::DotLanes;
use super::rounding::{ActivationRounding, CODES, LEAST_MAGNITUDE, PEAK, SCALE, START, SUM};
use crate::simd::*;
use seq_macro::seq;
use std::hint::black_box;

/// Rounds whole spans. Returns the bits of the largest magnitude, which as integers put NaN above infinity, and the sum
/// of all magnitudes.
#[inline(never)]
pub fn round_spans(rounding: &ActivationRounding, values: &[f32], out: &mut [f32]) -> (u32, f32) {
    let (span, span_bytes) = (rounding.span, rounding.span_bytes());
    assert!(values.len().is_multiple_of(span) && values.len() / span * span_bytes <= size_of_val(out));
    let (all, first) = (values.as_ptr_range(), out.as_mut_ptr().cast::<u8>());
    let spans = || {
        let (mut values, mut head) = (all.start, first);
        std::iter::from_fn(
            #[inline(always)]
            move || {
                let next = (values != all.end).then_some((values, head));
                (values, head) = (values.wrapping_add(span), head.wrapping_add(span_bytes));
                next
            },
        )
    };
    let (mut peak, mut sum) = (0, splat(0.0f32));
    // SAFETY: both slices hold every span.
    unsafe {
        for (values, head) in spans() {
            let found = measure(values, span, &mut sum);
            head.add(PEAK).cast::<u32>().write(found);
            head.add(SCALE).cast::<u32>().write(found.max(LEAST_MAGNITUDE.to_bits()));
            peak = peak.max(found);
        }
        if let Some(weight_norm) = rounding.weight_norm {
            // Rounding adds up to 2 to the norm of sixteen codes.
            let per_norm = splat(127.0 / (32767.0 / weight_norm - 2.1));
            for (values, head) in spans() {
                let largest = head.add(SCALE).cast::<f32>();
                *largest = coarsened(values, *largest, per_norm);
            }
        }
        let (rounder, zero) = (constant!(f32, math::shifter::<f32>()), black_box(splat(0i16)));
        for (values, head) in spans() {
            round(rounding, values, head, rounder, zero);
        }
    }
    (peak, sum.reduce_sum())
}

/// Adds the magnitudes to `total`, and returns the bits of the largest.
#[inline(always)]
unsafe fn measure(mut values: *const f32, len: usize, total: &mut F32) -> u32 {
    let (end, mut largest) = (values.wrapping_add(len), splat(0i32));
    loop {
        seq!(I in 0..4 {
            let magnitude~I = unsafe { load_at(values.add(4 * I)) }.abs();
            let bits~I: I32 = magnitude~I.bitcast();
        });
        *total += (magnitude0 + magnitude1) + (magnitude2 + magnitude3);
        (values, largest) = (values.wrapping_add(16), largest.max(bits0.max(bits1).max(bits2.max(bits3))));
        if values == end {
            return largest.reduce_max() as u32;
        }
    }
}

/// For a span of 32 values whose products with unsigned bytes are summed in 16 bits: the magnitude to map to 127, which
/// is `largest` or more, so that no sum overflows.
///
/// A pair of products cannot saturate while its two codes add up to at most 128. Later sums may wrap, but the last must
/// fit, and by the Cauchy-Schwarz inequality it is at most the norm of the sixteen codes times that of the weight's.
///
/// # Safety
/// The values must be readable.
#[inline(always)]
unsafe fn coarsened(values: *const f32, largest: f32, per_norm: F32) -> f32 {
    let inverse = splat(1.0 / largest);
    let (mut pairs, mut squares) = (constant!(f32, 1.0), splat(0.0f32));
    seq!(I in 0..4 {
        let (first, second) = unsafe { (load_at(values.add(8 * I)), load_at(values.add(8 * I + 4))) };
        let (even, odd) = (first * inverse).deinterleave(second * inverse);
        pairs = pairs.quick_max((even + odd).abs());
        squares += even.mul_add(even, odd * odd);
    });
    let norms = (squares + squares.rotate_elements_left::<2>()).sqrt() * per_norm;
    let most = pairs.quick_max(norms);
    let most = most.quick_max(most.rotate_elements_left::<2>());
    largest * most.quick_max(most.rotate_elements_left::<1>())[0]
}

/// Writes a span's codes and the rest of its head, whose scale is the magnitude that becomes 127.
#[inline(always)]
unsafe fn round(rounding: &ActivationRounding, mut values: *const f32, head: *mut u8, rounder: F32, zero: I16) {
    let ActivationRounding { lanes, placement, span, bias, .. } = *rounding;
    unsafe {
        let (multipliers, inverse) = (placement.multipliers(), splat(127.0 / head.add(SCALE).cast::<f32>().read()));
        let (end, mut to, mut sums) = (values.add(span), head.add(CODES), splat(0i16));
        loop {
            // Adding the rounder leaves a small number, rounded to an integer, in the low bits.
            seq!(I in 0..4 {
                let code~I = (load_at(values.add(4 * I)) * inverse + rounder).bitcast::<I32>() - rounder.bitcast::<I32>();
            });
            // The XOR with a hidden zero separates the two narrowings. Otherwise LLVM compiles them to slow clamps and
            // shuffles.
            let (low, high) = (code0.saturating_narrow(code1) ^ zero, code2.saturating_narrow(code3) ^ zero);
            let codes: I16 = low.saturating_narrow(high).bitcast();
            let (even, odd) = ((codes << 8) >> 8, codes >> 8);
            sums += even + odd;
            if lanes == DotLanes::Wide {
                let (even, odd) = (even * load(&multipliers[0]), odd * load(&multipliers[1]));
                let (low, high) = even.bitcast::<U32>().interleave(odd.bitcast::<U32>());
                store_at::<u32>(to.cast(), low);
                store_at::<u32>(to.add(16).cast(), high);
                to = to.add(32);
            } else {
                store_at::<i16>(to.cast(), codes);
                to = to.add(16);
            }
            values = values.add(16);
            if values == end {
                break;
            }
        }

        // A word's halves are summed apart, as `DotLanes::Pairs` does with the products. Adding rotated words as 16-bit
        // lanes would be shorter, but V8's optimizer gets that wrong on Arm.
        let sums: I32 = sums.bitcast();
        let (low, high) = (((sums << 16) >> 16).reduce_sum(), (sums >> 16).reduce_sum());
        let sum = (low + high) * i32::from(placement.gain());
        let start =
            if lanes == DotLanes::Pairs { ((-bias * low) & 0xffff) | ((-bias * high) << 16) } else { -bias * sum };
        head.add(START).cast::<i32>().write(start);
        head.add(SUM).cast::<f32>().write(sum as f32);
        // A span of zeros gets no tiny scale, whose products would be subnormal and slow.
        if head.add(PEAK).cast::<u32>().read() == 0 {
            head.add(SCALE).cast::<f32>().write(0.0);
        }
    }
}
