//! Rounds the float operand to 8 bits, with a scale for each span of a row. For [`DotLanes::Floats`] it is only
//! rescaled.

use super::dots::DotLanes;
use super::outliers::{self, Outlier};
use super::rounding::{ActivationRounding, CODES, LEAST_MAGNITUDE, MAX_SPAN, PEAK, SCALE, SUM};
use super::spans::round_spans;
use crate::error::Result;
use crate::parallel;
use crate::simd::*;
use crate::tensor::{BLOCK, Buffer, Scratch, StackBuffer};
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const TRAILER_WORDS: usize = 4;

/// The facts about a whole row, which are stored after its spans.
#[derive(Clone, Copy)]
pub struct Trailer {
    /// What the row's results must be multiplied by. It is finite if all its values are.
    pub factor: f32,
    /// The total of every span's [`SUM`].
    pub sum: f32,
    pub outliers: usize,
}

impl Trailer {
    #[inline(always)]
    fn read(words: &[f32]) -> Self {
        let words = &words[..TRAILER_WORDS];
        Self { factor: words[0], sum: words[1], outliers: words[2].to_bits() as usize }
    }
}

pub struct Trailers<'a> {
    /// From the next trailer on.
    rest: &'a [f32],
    step: usize,
}

impl<'a> Trailers<'a> {
    /// The next row's trailer and outliers. Panics after the last row.
    #[inline(always)]
    pub fn take(&mut self) -> (Trailer, &'a [Outlier]) {
        let trailer = Trailer::read(self.rest);
        let outliers = &self.rest[TRAILER_WORDS..].as_chunks().0[..trailer.outliers];
        self.rest = &self.rest[self.step.min(self.rest.len())..];
        (trailer, outliers)
    }
}

#[derive(Clone, Copy)]
pub struct Activations<'a> {
    words: &'a [f32],
    row_words: usize,
    /// Where a row's trailer starts.
    trailer: usize,
}

impl<'a> Activations<'a> {
    /// `None` if a value is NaN or infinite, which 8 bits cannot hold. A few rows fit the `stack`, which spares the
    /// allocator's lock; more go to the `heap`.
    pub fn round(
        x: &[f32],
        rounding: &ActivationRounding,
        stack: &'a mut Scratch,
        heap: &'a mut Option<Buffer<f32>>,
    ) -> Result<Option<Self>> {
        let (row_len, trailer) = (rounding.depth, rounding.spans * rounding.span_bytes() / 4);
        let row_words = trailer + TRAILER_WORDS + 2 * outliers::capacity(row_len);
        let len = (x.len() / row_len).saturating_mul(row_words);
        let words = if len <= 2 * BLOCK { stack.take(len) } else { &mut **heap.insert(Buffer::uninit(len)?) };
        let finite = AtomicBool::new(true);
        parallel::rows(words, row_words, 4 * row_len, &|first, rows| {
            for (index, row) in rows.chunks_exact_mut(row_words).enumerate() {
                let prepare = if rounding.lanes == DotLanes::Floats {
                    ActivationRounding::lift_row
                } else {
                    ActivationRounding::round_row
                };
                let (spans, rest) = row.split_at_mut(trailer);
                let (trailer, outliers) = rest.split_at_mut(TRAILER_WORDS);
                let values = &x[(first + index) * row_len..][..row_len];
                let Trailer { factor, sum, outliers } = prepare(rounding, values, spans, outliers.as_chunks_mut().0);
                (trailer[0], trailer[1], trailer[2]) = (factor, sum, f32::from_bits(outliers as u32));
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

    #[inline(always)]
    pub fn trailer(&self, row: usize) -> Trailer {
        Trailer::read(&self.words[row * self.row_words + self.trailer..])
    }

    /// The trailer and the outliers of each row from number `first` on.
    #[inline(always)]
    pub fn trailers(&self, first: usize) -> Trailers<'a> {
        Trailers {
            rest: self.words.get(first * self.row_words + self.trailer..).unwrap_or_default(),
            step: self.row_words,
        }
    }

    #[inline(always)]
    pub fn outliers(&self, row: usize) -> &[Outlier] {
        &self.words[row * self.row_words + self.trailer + TRAILER_WORDS..].as_chunks().0[..self.trailer(row).outliers]
    }
}

impl ActivationRounding {
    /// For 8-bit float weights. The kernels read their codes as floats that are too small by `gain`, so the row is
    /// scaled by a power of two that brings its largest value near `gain`.
    #[inline(never)]
    fn lift_row(&self, x: &[f32], row: &mut [f32], _: &mut [Outlier]) -> Trailer {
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
        Trailer { factor, sum: 0.0, outliers: 0 }
    }

    #[inline(never)]
    fn round_row(&self, x: &[f32], row: &mut [f32], outliers: &mut [Outlier]) -> Trailer {
        let (span, span_words) = (self.span, self.span_bytes() / 4);
        let (whole, mut scratch) = (x.len() / span, StackBuffer::<{ 4 * MAX_SPAN }>::uninit());
        let padded = scratch.take(span);
        let (mut peak, mut sum) = round_spans(self, &x[..whole * span], row);
        for index in whole..self.spans {
            let (last_peak, last_sum) = round_spans(self, copy_span(x, index, padded), &mut row[index * span_words..]);
            (peak, sum) = (peak.max(last_peak), sum + last_sum);
        }
        if !f32::from_bits(peak).is_finite() {
            return Trailer { factor: f32::NAN, sum, outliers: 0 };
        }

        let mut count = 0;
        if let Some(threshold) = outliers::threshold(x, f32::from_bits(peak), sum) {
            for index in 0..self.spans {
                let out = &mut row[index * span_words..];
                if out[PEAK / 4] > threshold {
                    let values = copy_span(x, index, padded);
                    count += outliers::take(values, index * span, threshold, &mut outliers[count..]);
                    round_spans(self, values, out);
                }
            }
        }

        // Store the scales relative to the row's largest, so that multiplying by the gain cannot overflow.
        let scales = (0..self.spans).map(|index| row[index * span_words + SCALE / 4].to_bits());
        let largest = f32::from_bits(scales.fold(LEAST_MAGNITUDE.to_bits(), u32::max));
        let (gain, mut sum) = (self.gain / f32::from(self.placement.gain()), 0.0);
        for index in 0..self.spans {
            let head = &mut row[index * span_words..][..CODES / 4];
            head[SCALE / 4] = head[SCALE / 4] / largest * gain;
            head[SUM / 4] *= head[SCALE / 4];
            sum += head[SUM / 4];
        }
        Trailer { factor: largest / 127.0, sum, outliers: count }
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
