//! The loop that turns codes of a byte each into values, sixteen at a time and row after row.
#![expect(unsafe_code)]

use super::Format;
use super::decode::Factors;
use super::lookup::{Lookup, NF4};
use super::minifloat::{E2M1, E4M3, E5M2};
use super::vectors::*;
use crate::simd::*;

/// The values of the kernel's `KIND` parameter. 1, 2 and 3 stand for a minifloat with that many mantissa bits.
const INTEGERS: u32 = 0;
const WITH_MINIMA: u32 = 4;
const LOOKED_UP: u32 = 5;

/// The position among the scales is a fixed-point number with 32 fraction bits, and this is its 1. Counting the codes
/// of each group instead would cost the loop a branch and two registers.
const SCALE: u64 = 1 << 32;

/// A distance along or between rows, counted in codes and in scales.
#[derive(Clone, Copy)]
pub struct RowDistance {
    pub codes: usize,
    pub scales: usize,
}

/// A position in unpacked codes and in their scales, which advances as values are written.
pub struct DecodeCursor {
    codes: *const u8,
    scales: *const f32,
    /// The distance in bytes from each scale to its minimum, if the format has minima.
    to_min: Option<usize>,
    /// The index of the current scale, and how far sixteen codes advance it, both in units of [`SCALE`].
    passed: u64,
    step: u64,
    /// How far the codes and the output advance in a step. Both are 16, unless each step is one short row.
    code_stride: usize,
    value_stride: usize,
    /// The length of a row, and how much of the current row is left.
    row_len: usize,
    left: usize,
    /// Where the current row's codes and scales start. `pitches` is the distance from each to the next row's.
    row_codes: *const u8,
    row_scales: *const f32,
    pitches: RowDistance,
}

impl DecodeCursor {
    /// A cursor that treats `codes` as one endless row. The step is rounded, so it is good for some thousands of values
    /// only. `group` must be 1 or a multiple of 16.
    #[inline(always)]
    pub fn new(codes: &[u8], Factors { scales, mins, group, phase }: Factors) -> Self {
        let step = if group == 1 { 16 * SCALE } else { u64::from(u32::MAX / (group / 16) as u32) + 1 };
        Self {
            codes: codes.as_ptr(),
            scales: scales.as_ptr(),
            to_min: mins.map(|mins| mins.as_ptr().addr().wrapping_sub(scales.as_ptr().addr())),
            // Counted back from the end of the group, as the step was rounded up.
            passed: if phase < 16 { 0 } else { SCALE.saturating_sub((group / 16 - phase / 16) as u64 * step) },
            step,
            code_stride: 16,
            value_stride: 16,
            row_len: 0,
            left: usize::MAX,
            row_codes: codes.as_ptr(),
            row_scales: scales.as_ptr(),
            pitches: RowDistance { codes: 0, scales: 0 },
        }
    }

    /// Makes the cursor move on to the next row after `row_len` values. `before` is how far into its row the
    /// cursor is, and `pitches` the distance between rows.
    #[inline(always)]
    pub fn in_rows(&mut self, row_len: usize, before: RowDistance, pitches: RowDistance) {
        if row_len <= 16 && self.step <= SCALE && pitches.scales <= 1 {
            (self.code_stride, self.value_stride, self.step) = (pitches.codes, row_len, pitches.scales as u64 * SCALE);
            return;
        }
        (self.row_codes, self.row_scales) =
            (self.codes.wrapping_sub(before.codes), self.scales.wrapping_sub(before.scales));
        (self.row_len, self.left, self.pitches) = (row_len, row_len - before.codes, pitches);
    }

    /// Skips `skipped` values, fewer than sixteen, and fills `out` with those that follow.
    ///
    /// # Safety
    /// The factors of those values must be readable, and their codes up to the next sixteen.
    #[inline(never)]
    pub unsafe fn write(&mut self, format: &Format, mut skipped: usize, mut out: &mut [f32]) {
        let kernel = match format.float().map(|float| float.mantissa) {
            None if format.lookup.is_some() => Self::run::<LOOKED_UP>,
            None if self.to_min.is_some() => Self::run::<WITH_MINIMA>,
            None => Self::run::<INTEGERS>,
            Some(1) => Self::run::<1>,
            Some(2) => Self::run::<2>,
            Some(_) => Self::run::<3>,
        };
        let (mut sixteen, lookup) = ([0.0; 16], format.lookup.unwrap_or(&NF4));
        while !out.is_empty() {
            let done = if skipped == 0 && out.len() >= 16 {
                unsafe { kernel(self, lookup, out) }
            } else {
                let len = unsafe { kernel(self, lookup, &mut sixteen) };
                out.iter_mut().zip(&sixteen[skipped..len]).for_each(|(out, &value)| *out = value);
                out.len().min(len - skipped)
            };
            (skipped, out) = (0, &mut out[done..]);
        }
    }

    /// Writes values while `out` has space for sixteen more, and returns how many. What spills past the end of a row is
    /// overwritten by the next row.
    #[inline(never)]
    unsafe fn run<const KIND: u32>(&mut self, lookup: &Lookup, out: &mut [f32]) -> usize {
        let (integers, float) = (integer_decoder(), [&E2M1, &E2M1, &E5M2, &E4M3, &E2M1, &E2M1][KIND as usize]);
        let (floats, looked_up) = (
            float.decoder::<KIND>(),
            (KIND == LOOKED_UP).then(
                #[inline(always)]
                || lookup.decoder(),
            ),
        );
        let (mut codes, mut scales, mut passed, mut left) = (self.codes, self.scales, self.passed, self.left);
        let (step, to_min, mut at, mut remaining) = (self.step, self.to_min.unwrap_or(0), out.as_mut_ptr(), out.len());
        let (code_stride, stride) = (self.code_stride, self.value_stride);
        while remaining >= 16 {
            let (start, end) = (at, at.wrapping_add(left.min(remaining - 15)));
            // Writes sixteen values and steps on. As a function it would need all the loop's variables as arguments.
            macro_rules! sixteen {
                ($shares_scale:expr) => {
                    let (bytes, scale) = (load_at(codes), scales.add((passed / SCALE) as usize));
                    let values = match &looked_up {
                        Some(looked_up) => looked_up(bytes),
                        None if KIND == INTEGERS || KIND == WITH_MINIMA => integers(bytes),
                        None => floats(bytes),
                    };
                    if KIND == WITH_MINIMA {
                        let (scale, min) = (splat(*scale), splat(*scale.wrapping_byte_add(to_min)));
                        four!(|i| store_at(at.add(4 * i), values[i] * scale - min));
                    } else if $shares_scale {
                        let scale = splat(*scale);
                        four!(|i| store_at(at.add(4 * i), values[i] * scale));
                    } else {
                        four!(|i| store_at(at.add(4 * i), values[i] * load_at(scale.add(4 * i))));
                    }
                    (codes, at, passed) = (codes.wrapping_add(code_stride), at.wrapping_add(stride), passed + step);
                };
            }
            // Unrolling by two pays only where the loop's overhead is a large part of the time.
            let pairs_end = if KIND <= 1 && step <= SCALE { end.wrapping_sub(stride) } else { at };
            // SAFETY: the caller promises the codes and factors, and `end` leaves space for the values.
            unsafe {
                while at < pairs_end {
                    sixteen!(true);
                    sixteen!(true);
                }
                while at < end {
                    sixteen!(step <= SCALE);
                }
            }
            let len = left.min((at.addr() - start.addr()) / 4);
            (at, remaining, left) = (start.wrapping_add(len), remaining - len, left - len);
            if left == 0 {
                (codes, scales) = (
                    self.row_codes.wrapping_add(self.pitches.codes),
                    self.row_scales.wrapping_add(self.pitches.scales),
                );
                (self.row_codes, self.row_scales, left, passed) = (codes, scales, self.row_len, 0);
            }
        }
        (self.codes, self.scales, self.passed, self.left) = (codes, scales, passed, left);
        out.len() - remaining
    }
}

/// Converts sixteen signed bytes to floats. Each byte is put into the low mantissa bits of [`ROUNDER`], which is then
/// subtracted. That takes fewer instructions than widening and converting.
#[inline(always)]
fn integer_decoder() -> impl Fn(U8) -> [F32; 4] {
    let (sign, zero, top) = (held(0x80u8), held(0u8), held((ROUNDER.to_bits() >> 16) as u16));
    let excess = held(ROUNDER + 128.0);
    #[inline(always)]
    move |codes| {
        let (low, high) = (codes ^ sign).interleave(zero);
        let ((a, b), (c, d)) = (low.bitcast::<U16>().interleave(top), high.bitcast::<U16>().interleave(top));
        four!(|i| [a, b, c, d][i].bitcast::<F32>() - excess)
    }
}
