//! Rounds the float operand to 8 bits, with a scale for each span of a row. For [`Lanes::Floats`] it is only rescaled.

use super::dots::{Lanes, Placement};
use crate::error::Result;
use crate::parallel;
use crate::quant::panels::form::LINE;
use crate::simd::*;
use crate::tensor::{BLOCK, Buffer, Scratch};
use seq_macro::seq;
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The most values under one scale.
pub const MAX_SPAN: usize = 256;

// A span is these three words and its codes. A row is its spans and a factor for its results.
/// Where integer sums start, so that the bias in the weights' codes cancels.
pub const START: usize = 0;
/// The span's scale over the row's largest, times the gain of the weights' form.
pub const SCALE: usize = 4;
/// That scale times the sum of the codes, which the weights' offsets multiply.
pub const SUM: usize = 8;
pub const CODES: usize = 16;
const TRAILER: usize = 16;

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
}

#[derive(Clone, Copy)]
pub struct Activations<'a> {
    words: &'a [f32],
    row_words: usize,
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
        let (row_len, row_words) = (rounding.depth, (rounding.spans * rounding.span_bytes() + TRAILER) / 4);
        let len = (x.len() / row_len).saturating_mul(row_words);
        let words = if len <= 2 * BLOCK { stack.take(len) } else { &mut **heap.insert(Buffer::uninit(len)?) };
        let finite = AtomicBool::new(true);
        parallel::rows(words, row_words, 4 * row_len, &|first, rows| {
            for (index, row) in rows.chunks_exact_mut(row_words).enumerate() {
                let prepare = if rounding.lanes == Lanes::Floats { Rounding::lift_row } else { Rounding::round_row };
                if !prepare(rounding, &x[(first + index) * row_len..][..row_len], row) {
                    finite.store(false, Relaxed);
                }
            }
        });
        Ok(finite.into_inner().then_some(Self { words, row_words }))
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

    /// What a row's results must be multiplied by.
    #[inline(always)]
    pub fn factor(&self, row: usize) -> f32 {
        self.words[(row + 1) * self.row_words - 1]
    }
}

impl Rounding {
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
    /// too small by. Returns whether every value was finite.
    #[inline(never)]
    fn lift_row(&self, x: &[f32], row: &mut [f32]) -> bool {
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
        row[row.len() - 1] = factor;
        factor.is_finite()
    }

    /// Whether every value was finite.
    #[inline(never)]
    fn round_row(&self, x: &[f32], row: &mut [f32]) -> bool {
        let (span, span_words) = (self.span, self.span_bytes() / 4);
        let (rounder, zero) = (black_box(splat(ROUNDER)), black_box(splat(0i16)));
        let mut padded = std::mem::MaybeUninit::<[f32; MAX_SPAN]>::uninit();
        let mut largest = 0;
        for index in 0..self.spans {
            let mut values = x.get(index * span..).unwrap_or_default();
            if values.len() < span {
                let padded = padded.write([0.0; MAX_SPAN]);
                padded[..values.len()].copy_from_slice(values);
                values = padded;
            }
            let out = &mut row[index * span_words..][..span_words];
            // SAFETY: both slices hold a span.
            largest = largest.max(unsafe { self.round_span(values.as_ptr(), out.as_mut_ptr().cast(), rounder, zero) });
        }
        // Scales relative to the row's largest leave room for the gain, whatever the row's magnitude.
        let largest = f32::from_bits(largest);
        let gain = self.gain / f32::from(self.placement.gain());
        for index in 0..self.spans {
            let head = &mut row[index * span_words..][..CODES / 4];
            head[SCALE / 4] = head[SCALE / 4] / largest * gain;
            head[SUM / 4] *= head[SCALE / 4];
        }
        row[row.len() - 1] = largest / 127.0;
        largest.is_finite()
    }

    /// Returns the bits of the largest magnitude, which as integers put NaN above infinity.
    #[inline(always)]
    unsafe fn round_span(&self, values: *const f32, out: *mut u8, rounder: F32, zero: I16) -> u32 {
        unsafe {
            let end = values.add(self.span);
            let (mut at, mut magnitudes) = (values, splat(0i32));
            while at != end {
                seq!(I in 0..4 { let bits~I: I32 = load_at(at.add(4 * I)).abs().bitcast(); });
                magnitudes = magnitudes.max(bits0.max(bits1).max(bits2.max(bits3)));
                at = at.add(16);
            }
            let found = magnitudes.reduce_max() as u32;
            let largest = found.max(LEAST_MAGNITUDE.to_bits());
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
            largest
        }
    }
}
