//! Rounds the float operand to 8 bits, with a scale for each span of a row. For [`Lanes::Floats`] it is only rescaled.
#![expect(unsafe_code)]

use super::dots::{Lanes, Placement};
use super::outliers::{self, Outlier};
use crate::error::Result;
use crate::parallel;
use crate::quant::panels::form::LINE;
use crate::simd::*;
use crate::tensor::{BLOCK, Buffer, Scratch, StackBuffer};
use seq_macro::seq;
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The most values under one scale.
pub const MAX_SPAN: usize = 256;

// A span is these three words and its codes. A row is its spans, a trailer and room for its outliers.
/// Where integer sums start, so that the bias in the weights' codes cancels.
pub const START: usize = 0;
/// The span's scale over the row's largest, times the gain of the weights' form.
pub const SCALE: usize = 4;
/// That scale times the sum of the codes, which the weights' offsets multiply.
pub const SUM: usize = 8;
/// The bits of its largest magnitude.
const PEAK: usize = 12;
pub const CODES: usize = 16;
/// The words of a trailer, which starts with the factor for the row's results and the bits of its number of outliers.
const TRAILER: usize = 4;

/// Smaller magnitudes have no finite `127 / magnitude`.
const LEAST_MAGNITUDE: f32 = 4e-37;
/// Adding this leaves a small number, rounded to an integer, in the low bits.
const ROUNDER: f32 = (3 << 22) as f32;

/// The rounding that suits one weight and one set of kernels.
#[derive(Clone, Copy, PartialEq)]
pub struct Rounding {
    pub lanes: Lanes,
    pub placement: Placement,
    /// The values in a row.
    pub depth: usize,
    pub span: usize,
    pub spans: usize,
    /// What was added to each code of the weight.
    pub bias: i32,
    pub gain: f32,
    /// With whole bytes in [`Lanes::Pairs`], the weight's [norm](crate::quant::panels::Panels::norm). A span's scale
    /// then grows until no sum can leave 16 bits.
    pub weight_norm: Option<f32>,
}

#[derive(Clone, Copy)]
pub struct Activations<'a> {
    words: &'a [f32],
    row_words: usize,
    /// Where a row's trailer starts.
    trailer: usize,
}

impl<'a> Activations<'a> {
    /// `None` if a value is NaN or infinite, which 8 bits cannot hold.
    /// A few rows stay on the `stack`, as threads take turns at the `heap`.
    pub fn round(
        x: &[f32],
        rounding: &Rounding,
        stack: &'a mut Scratch,
        heap: &'a mut Option<Buffer<f32>>,
    ) -> Result<Option<Self>> {
        let (row_len, trailer) = (rounding.depth, rounding.spans * rounding.span_bytes() / 4);
        let row_words = trailer + TRAILER + 2 * outliers::capacity(row_len);
        let len = (x.len() / row_len).saturating_mul(row_words);
        let words = if len <= 2 * BLOCK { stack.take(len) } else { &mut **heap.insert(Buffer::uninit(len)?) };
        let finite = AtomicBool::new(true);
        parallel::rows(words, row_words, 4 * row_len, &|first, rows| {
            for (index, row) in rows.chunks_exact_mut(row_words).enumerate() {
                let prepare = if rounding.lanes == Lanes::Floats { Rounding::lift_row } else { Rounding::round_row };
                let (spans, rest) = row.split_at_mut(trailer);
                let (trailer, outliers) = rest.split_at_mut(TRAILER);
                let values = &x[(first + index) * row_len..][..row_len];
                let (factor, count) = prepare(rounding, values, spans, outliers.as_chunks_mut().0);
                (trailer[0], trailer[1]) = (factor, f32::from_bits(count as u32));
                if !factor.is_finite() {
                    finite.store(false, Relaxed);
                }
            }
        });
        Ok(finite.into_inner().then_some(Self { words, row_words, trailer }))
    }

    /// The first span of a row.
    #[inline(always)]
    pub fn row(&self, row: usize) -> *const u8 {
        self.words[row * self.row_words..].as_ptr().cast()
    }

    #[inline(always)]
    pub fn row_bytes(&self) -> usize {
        4 * self.row_words
    }

    /// What a row's results must be multiplied by, and the outliers that they still lack.
    #[inline(always)]
    pub fn remainder(&self, row: usize) -> (f32, &[Outlier]) {
        let (trailer, outliers) = self.words[row * self.row_words + self.trailer..].split_at(TRAILER);
        (trailer[0], &outliers.as_chunks().0[..trailer[1].to_bits() as usize])
    }
}

impl Rounding {
    /// One that suits both weights, if there is one.
    pub fn shared_with(&self, other: &Self) -> Option<Self> {
        let weight_norm = self.weight_norm.zip(other.weight_norm).map(|(own, other)| own.max(other));
        let is_alike = Self { weight_norm: other.weight_norm, ..*self } == *other
            && self.weight_norm.is_some() == other.weight_norm.is_some();
        is_alike.then_some(Self { weight_norm, ..*self })
    }

    #[inline(always)]
    pub fn span_bytes(&self) -> usize {
        CODES + self.span * self.lanes.words()
    }

    /// The bytes of the weight's codes for a span, once they are unpacked.
    #[inline(always)]
    pub fn line_bytes(&self) -> usize {
        self.span / 4 * self.lanes.words() * LINE
    }

    /// Multiplies a row by the power of two that puts its largest value near the gain, which the weight's codes are
    /// too small by. Returns what [`Rounding::round_row`] does.
    #[inline(never)]
    fn lift_row(&self, x: &[f32], row: &mut [f32], _: &mut [Outlier]) -> (f32, usize) {
        const EXPONENT: i32 = 0x7f80_0000;
        let (span, span_words) = (self.span, self.span_bytes() / 4);
        let (mask, mut exponents) = (black_box(splat(EXPONENT)), splat(f32::MIN_POSITIVE).bitcast::<I32>());
        bytemuck::fill_zeroes(row);
        for (values, out) in x.chunks(span).zip(row.chunks_exact_mut(span_words)) {
            out[SCALE / 4] = 1.0;
            out[CODES / 4..][..values.len()].copy_from_slice(values);
            for values in out[CODES / 4..].as_chunks::<4>().0 {
                exponents = exponents.max(load(values).bitcast::<I32>() & mask);
            }
        }
        let factor = f32::from_bits(exponents.reduce_max() as u32);
        let (inverse, gain) = (splat(1.0 / factor), splat(self.gain));
        for out in row.chunks_exact_mut(span_words) {
            for values in out[CODES / 4..].as_chunks_mut::<4>().0 {
                let lifted = load(values) * inverse * gain;
                store(values, lifted);
            }
        }
        (factor, 0)
    }

    /// Returns the factor for the row's results, which is finite if every value is, and the number of its outliers.
    #[inline(never)]
    fn round_row(&self, x: &[f32], row: &mut [f32], outliers: &mut [Outlier]) -> (f32, usize) {
        let (span, span_words) = (self.span, self.span_bytes() / 4);
        let (whole, mut scratch) = (x.len() / span, StackBuffer::<{ 4 * MAX_SPAN }>::uninit());
        let padded = scratch.take(span);
        let (mut peak, mut sum) = self.round_spans(&x[..whole * span], row);
        for index in whole..self.spans {
            let (last_peak, last_sum) = self.round_spans(copy_span(x, index, padded), &mut row[index * span_words..]);
            (peak, sum) = (peak.max(last_peak), sum + last_sum);
        }
        if !f32::from_bits(peak).is_finite() {
            return (f32::NAN, 0);
        }

        let mut count = 0;
        if let Some(threshold) = outliers::threshold(x, f32::from_bits(peak), sum) {
            for index in 0..self.spans {
                let out = &mut row[index * span_words..];
                if out[PEAK / 4] > threshold {
                    let values = copy_span(x, index, padded);
                    count += outliers::take(values, index * span, threshold, &mut outliers[count..]);
                    self.round_spans(values, out);
                }
            }
        }

        // Scales relative to the row's largest leave room for the gain, whatever the row's magnitude.
        let scales = (0..self.spans).map(|index| row[index * span_words + SCALE / 4].to_bits());
        let largest = f32::from_bits(scales.fold(LEAST_MAGNITUDE.to_bits(), u32::max));
        let gain = self.gain / f32::from(self.placement.gain());
        for index in 0..self.spans {
            let head = &mut row[index * span_words..][..CODES / 4];
            head[SCALE / 4] = head[SCALE / 4] / largest * gain;
            head[SUM / 4] *= head[SCALE / 4];
        }
        (largest / 127.0, count)
    }

    /// Rounds whole spans. Returns the bits of the largest magnitude, which as integers put NaN above infinity, and the
    /// sum of all magnitudes.
    #[inline(never)]
    fn round_spans(&self, values: &[f32], out: &mut [f32]) -> (u32, f32) {
        let (rounder, zero) = (black_box(splat(ROUNDER)), black_box(splat(0i16)));
        let (mut peak, mut sum) = (0, splat(0.0f32));
        for (index, values) in values.chunks_exact(self.span).enumerate() {
            let out = &mut out[index * self.span_bytes() / 4..][..self.span_bytes() / 4];
            // SAFETY: both slices hold a span.
            peak =
                peak.max(unsafe { self.round_span(values.as_ptr(), out.as_mut_ptr().cast(), &mut sum, rounder, zero) });
        }
        (peak, sum.reduce_sum())
    }

    /// Adds the magnitudes to `total`, and returns the bits of the largest.
    #[inline(always)]
    unsafe fn round_span(&self, values: *const f32, out: *mut u8, total: &mut F32, rounder: F32, zero: I16) -> u32 {
        unsafe {
            let end = values.add(self.span);
            let (mut at, mut magnitudes) = (values, splat(0i32));
            while at != end {
                seq!(I in 0..4 {
                    let magnitude~I = load_at(at.add(4 * I)).abs();
                    let bits~I: I32 = magnitude~I.bitcast();
                });
                *total += (magnitude0 + magnitude1) + (magnitude2 + magnitude3);
                magnitudes = magnitudes.max(bits0.max(bits1).max(bits2.max(bits3)));
                at = at.add(16);
            }
            let found = magnitudes.reduce_max() as u32;
            let mut largest = found.max(LEAST_MAGNITUDE.to_bits());
            if let Some(weight_norm) = self.weight_norm {
                largest = coarsened(values, f32::from_bits(largest), weight_norm).to_bits();
            }
            let multipliers = self.placement.multipliers();
            let inverse = splat(127.0 / f32::from_bits(largest));

            let (mut at, mut to, mut sums) = (values, out.add(CODES), splat(0i16));
            while at != end {
                seq!(I in 0..4 {
                    let code~I = (load_at(at.add(4 * I)) * inverse + rounder).bitcast::<I32>() - rounder.bitcast::<I32>();
                });
                // LLVM compiles a narrowing that feeds straight into another as clamps and shuffles.
                let (low, high) = (code0.saturating_narrow(code1) ^ zero, code2.saturating_narrow(code3) ^ zero);
                let codes: I16 = low.saturating_narrow(high).bitcast();
                let (even, odd) = ((codes << 8) >> 8, codes >> 8);
                sums += even + odd;
                if self.lanes == Lanes::Wide {
                    let (even, odd) = (even * load(&multipliers[0]), odd * load(&multipliers[1]));
                    let (low, high) = even.bitcast::<U32>().interleave(odd.bitcast::<U32>());
                    store_at::<u32>(to.cast(), low);
                    store_at::<u32>(to.add(16).cast(), high);
                    to = to.add(32);
                } else {
                    store_at::<i16>(to.cast(), codes);
                    to = to.add(16);
                }
                at = at.add(16);
            }

            // A word's halves are summed apart, as `Lanes::Pairs` does with the products.
            let sums: I32 = sums.bitcast();
            let (low, high) = (((sums << 16) >> 16).reduce_sum(), (sums >> 16).reduce_sum());
            let sum = (low + high) * i32::from(self.placement.gain());
            let start = if self.lanes == Lanes::Pairs {
                ((-self.bias * low) & 0xffff) | ((-self.bias * high) << 16)
            } else {
                -self.bias * sum
            };
            out.add(START).cast::<i32>().write(start);
            // A span of zeros gets no tiny scale, whose products would be subnormal and slow.
            out.add(SCALE).cast::<u32>().write(if found == 0 { 0 } else { largest });
            out.add(SUM).cast::<f32>().write(sum as f32);
            out.add(PEAK).cast::<u32>().write(found);
            found
        }
    }
}

/// Span `index` of a row, padded with zeros.
#[inline(never)]
fn copy_span<'a>(row: &[f32], index: usize, padded: &'a mut [f32]) -> &'a mut [f32] {
    let values = row.get(index * padded.len()..).unwrap_or_default();
    for (at, out) in padded.as_chunks_mut::<4>().0.iter_mut().enumerate() {
        match values.get(4 * at..).unwrap_or_default() {
            rest if rest.len() >= 4 => store(out, load(rest)),
            rest => *out = std::array::from_fn(|lane| rest.get(lane).copied().unwrap_or(0.0)),
        }
    }
    padded
}

/// The magnitude that may become 127 in a span of 32 values, if their products with unsigned bytes are summed in 16 bits.
///
/// A pair of products cannot saturate while its two codes add up to at most 128. Later sums may wrap, but the last must
/// fit, and by the Cauchy-Schwarz inequality it is at most the norm of the sixteen codes times that of the weight's.
///
/// # Safety
/// The values must be readable.
#[inline(always)]
unsafe fn coarsened(values: *const f32, largest: f32, weight_norm: f32) -> f32 {
    let inverse = splat(1.0 / largest);
    let (mut pairs, mut squares) = (constant!(f32, 1.0), splat(0.0f32));
    seq!(I in 0..4 {
        let (first, second) = unsafe { (load_at(values.add(8 * I)), load_at(values.add(8 * I + 4))) };
        let (even, odd) = (first * inverse).deinterleave(second * inverse);
        pairs = pairs.quick_max((even + odd).abs());
        squares += even.mul_add(even, odd * odd);
    });
    // Rounding adds up to 2 to the norm of sixteen codes, and up to 1 to the sum of two.
    let per_norm = 127.0 / (32767.0 / weight_norm - 2.1);
    let norms = (squares + squares.rotate_elements_left::<2>()).sqrt() * splat(per_norm);
    let most = pairs.quick_max(norms);
    let most = most.quick_max(most.rotate_elements_left::<2>());
    largest * most.quick_max(most.rotate_elements_left::<1>())[0]
}
