//! Decodes runs of elements from panels, to the same bits as from the stored order.

use super::form::{CHUNK, ROWS, code_mask, step, with_form};
use super::{Panels, Stretch};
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
            let most = if skipped.is_multiple_of(16) { BLOCK } else { 16 - skipped % 16 };
            let len = most.min(out.len()).min(row_len - column);
            let chunks = (skipped + len).div_ceil(CHUNK);
            let codes = code_room.take((chunks + 1) * CHUNK);
            self.read_codes(row, chunk, &mut codes[..chunks * CHUNK]);
            self.read_factors(row, chunk..chunk + chunks, false, scales);
            if form.offsets {
                self.read_factors(row, chunk..chunk + chunks, true, mins);
            }
            let (group, first) = (form.group(), skipped / form.group());
            let factors = Factors {
                scales: &scales[first..],
                mins: form.offsets.then_some(&mins[first..]),
                group,
                phase: skipped % group,
            };
            scale(&codes[skipped..], self.geometry.scheme.format.float(), factors, len, out);
            (start, out) = (start + len, &mut out[len..]);
        }
    }

    /// The signed codes of a row from the start of chunk `first`. `out` holds whole chunks.
    pub(super) fn read_codes(&self, row: usize, first: usize, out: &mut [i8]) {
        assert!(row < self.geometry.rows && first + out.len() / CHUNK <= self.arrangement.chunks);
        let gather: unsafe fn(_, _, _) = with_form!(self.arrangement.form, FORM => gather::<FORM>);
        let stretch = self.arrangement.stretch(row / ROWS, first..first + out.len() / CHUNK);
        // SAFETY: the stretch lies in the panels, and fills `out`.
        unsafe { gather(self.bytes.as_ptr().add(4 * (row % ROWS)), stretch, out.as_mut_ptr()) };
        let (mask, bias) = (splat(code_mask(self.arrangement.form().bits) as i8), splat(self.arrangement.bias as i8));
        for codes in out.as_chunks_mut::<16>().0 {
            let signed = (load(codes) & mask) - bias;
            store(codes, signed);
        }
    }
}

/// Copies one row's steps, stray bits and all. `lane` is where that row's words start in a line.
#[inline(never)]
unsafe fn gather<const FORM: usize>(lane: *const u8, stretch: Stretch, mut out: *mut i8) {
    for chunk in stretch.chunks() {
        unsafe {
            seq!(STEP in 0..8 { let codes~STEP = step::<u32, FORM, STEP>(lane.add(chunk)); });
            seq!(STEP in 0..8 { out.add(4 * STEP).cast::<u32>().write_unaligned(codes~STEP); });
            out = out.add(CHUNK);
        }
    }
}
