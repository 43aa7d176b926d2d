//! Decodes runs of elements from panels, to the same bits as from the stored order.

use super::Panels;
use super::form::{CHUNK, FORMS, HALF_BITS, ROWS, Scaling, code_mask, step, with_form};
use crate::quant::decode::{Factors, scale};
use crate::simd::*;
use crate::tensor::{BLOCK, Scratch};
use seq_macro::seq;

impl Panels {
    pub(super) fn decode(&self, mut start: usize, mut out: &mut [f32]) {
        let (form, row_len) = (self.arrangement.form(), self.geometry.row_len);
        let (mut code_room, mut factor_room) = (Scratch::uninit(), Scratch::uninit());
        let (scales, mins) = factor_room.take::<f32>(BLOCK).split_at_mut(BLOCK / 2);
        while !out.is_empty() {
            let (row, column) = (start / row_len, start % row_len);
            let (chunk, skipped) = (column / CHUNK, column % CHUNK);
            // `scale` works in sixteens, so a start between two is a piece of its own.
            let most = if skipped.is_multiple_of(16) {
                BLOCK
            } else {
                16 - skipped % 16
            };
            let len = most.min(out.len()).min(row_len - column);
            let chunks = (skipped + len).div_ceil(CHUNK);
            let codes = code_room.take((chunks + 1) * CHUNK);
            self.read_codes(row, chunk, &mut codes[..chunks * CHUNK]);
            self.read_factors(row, chunk, chunks, false, scales);
            if form.offsets {
                self.read_factors(row, chunk, chunks, true, mins);
            }
            let (group, first) = (form.group(), skipped / form.group());
            let factors = Factors {
                scales: &scales[first..],
                mins: form.offsets.then_some(&mins[first..]),
                group,
                phase: skipped % group,
            };
            scale(&codes[skipped..], None, factors, len, out);
            (start, out) = (start + len, &mut out[len..]);
        }
    }

    /// The signed codes of a row from the start of chunk `first`. `out` holds whole chunks.
    pub(super) fn read_codes(&self, row: usize, first: usize, out: &mut [i8]) {
        assert!(row < self.geometry.rows && first + out.len() / CHUNK <= self.arrangement.chunks);
        let gather =
            with_form!(self.arrangement.form, FORM => gather::<FORM> as unsafe fn(_, _, _));
        let mut to = out.as_mut_ptr();
        for run in self
            .arrangement
            .runs(row / ROWS, first..first + out.len() / CHUNK)
        {
            // SAFETY: the run lies in the panels, and all runs together fill `out`.
            unsafe {
                gather(
                    self.bytes.as_ptr().add(run.codes + 4 * (row % ROWS)),
                    run.chunks,
                    to,
                )
            };
            to = to.wrapping_add(run.chunks * CHUNK);
        }
        let (mask, bias) = (
            splat(code_mask(self.arrangement.form().bits) as i8),
            splat(self.arrangement.bias as i8),
        );
        for codes in out.as_chunks_mut::<16>().0 {
            let signed = (load(codes) & mask) - bias;
            store(codes, signed);
        }
    }

    /// A scale, or else a minimum, for each group of some chunks of a row.
    fn read_factors(
        &self,
        row: usize,
        first: usize,
        chunks: usize,
        minimum: bool,
        out: &mut [f32],
    ) {
        let (form, lane) = (self.arrangement.form(), row % ROWS);
        let (groups, outer) = (
            CHUNK / form.group(),
            if minimum { -1.0 } else { self.tensor_scale },
        );
        let mut out = out.iter_mut();
        for run in self.arrangement.runs(row / ROWS, first..first + chunks) {
            let mut factor = 0.0;
            for (index, out) in out.by_ref().take(run.chunks * groups).enumerate() {
                if index == 0 || form.scaling == Scaling::Nested {
                    let group = run.skipped * groups + index;
                    // SAFETY: the run has this group.
                    let four = unsafe {
                        form.factors(
                            self.bytes[run.header..].as_ptr(),
                            group,
                            lane / 4,
                            minimum,
                            splat(HALF_BITS),
                        )
                    };
                    factor = four[lane % 4] * form.gain() * outer;
                }
                *out = factor;
            }
        }
    }
}

/// Copies one row's steps out of consecutive chunks, stray bits and all.
#[inline(never)]
unsafe fn gather<const FORM: usize>(mut words: *const u8, chunks: usize, mut out: *mut i8) {
    for _ in 0..chunks {
        unsafe {
            seq!(STEP in 0..8 { let codes~STEP = step::<u32, FORM, STEP>(words); });
            seq!(STEP in 0..8 { out.add(4 * STEP).cast::<u32>().write_unaligned(codes~STEP); });
            (words, out) = (
                words.add(const { FORMS[FORM].chunk_bytes() }),
                out.add(CHUNK),
            );
        }
    }
}
