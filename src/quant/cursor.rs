//! The loop that turns codes of a byte each into values, sixteen at a time and row after row.
#![expect(unsafe_code)]

use super::Format;
use super::decode::Factors;
use super::lookup::{Lookup, NF4};
use super::minifloat::{E2M1, E4M3, E5M2};
use super::vectors::*;
use crate::simd::*;

/// What a kernel's codes are: one of these, or else a minifloat with that many mantissa bits.
const INTEGERS: u32 = 0;
const WITH_MINIMA: u32 = 4;
const LOOKED_UP: u32 = 5;

/// One scale, in the fixed point that counts them. A counter that starts over would take a branch and two registers.
const SCALE: u64 = 1 << 32;

pub struct DecodeCursor {
    codes: *const u8,
    scales: *const f32,
    /// The bytes from a scale to its minimum, if there is one.
    to_min: Option<usize>,
    /// The scales that have been passed, and those that sixteen codes pass.
    passed: u64,
    step: u64,
    /// The codes and the values from one sixteen to the next. They differ where each is a row.
    strides: [usize; 2],
    /// The values in a row, and those that are left of the present one.
    row_len: usize,
    left: usize,
    /// Where the present row's codes and scales start, and how far it is from there to the next row's.
    row: (*const u8, *const f32),
    pitches: [usize; 2],
}

impl DecodeCursor {
    /// In a row without an end, of which some thousands of values may be taken. A group is 1 or whole sixteens.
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
            strides: [16; 2],
            row_len: 0,
            left: usize::MAX,
            row: (codes.as_ptr(), scales.as_ptr()),
            pitches: [0; 2],
        }
    }

    /// Makes it a place in one of many rows, with so many `codes` and `scales` before it.
    #[inline(always)]
    pub fn in_rows(&mut self, row_len: usize, [codes, scales]: [usize; 2], pitches: [usize; 2]) {
        if row_len <= 16 && self.step <= SCALE && pitches[1] <= 1 {
            (self.strides, self.step) = ([pitches[0], row_len], pitches[1] as u64 * SCALE);
            return;
        }
        self.row = (self.codes.wrapping_sub(codes), self.scales.wrapping_sub(scales));
        (self.row_len, self.left, self.pitches) = (row_len, row_len - codes, pitches);
    }

    /// Fills `out` with the values after the first `skipped`, which are under sixteen.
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

    /// Writes values while there is space for sixteen, and counts them. A row overwrites the padding of the one before.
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
        let [code_stride, stride] = self.strides;
        while remaining >= 16 {
            let (start, end) = (at, at.wrapping_add(left.min(remaining - 15)));
            macro_rules! sixteen {
                ($shares_scale:expr) => {
                    // SAFETY: the caller promises the codes and factors, and `end` leaves space for the values.
                    unsafe {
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
                    }
                    (codes, at, passed) = (codes.wrapping_add(code_stride), at.wrapping_add(stride), passed + step);
                };
            }
            // Unrolling by two pays only where the loop's overhead is a large part of the time.
            let pairs_end = if KIND <= 1 && step <= SCALE { end.wrapping_sub(stride) } else { at };
            while at < pairs_end {
                sixteen!(true);
                sixteen!(true);
            }
            while at < end {
                sixteen!(step <= SCALE);
            }
            let len = left.min((at.addr() - start.addr()) / 4);
            (at, remaining, left) = (start.wrapping_add(len), remaining - len, left - len);
            if left == 0 {
                (codes, scales) = (self.row.0.wrapping_add(self.pitches[0]), self.row.1.wrapping_add(self.pitches[1]));
                (self.row, left, passed) = ((codes, scales), self.row_len, 0);
            }
        }
        (self.codes, self.scales, self.passed, self.left) = (codes, scales, passed, left);
        out.len() - remaining
    }
}

/// Signed bytes as floats. Each becomes the low bits of a float whose unit is 1, which takes fewer instructions than
/// widening and converting it.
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
