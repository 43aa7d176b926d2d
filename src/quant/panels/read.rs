//! Decodes runs of elements from panels, to the same bits as from the stored order.
#![expect(unsafe_code)]

use super::form::{CHUNK, CodeKind, ROWS, code_mask, step, with_form};
use super::{ChunkRange, PanelLayout, QuantPanels};
use crate::error::Result;
use crate::quant::Format;
use crate::quant::affine::dequantize;
use crate::quant::decode::{Factors, scale};
use crate::simd::*;
use crate::tensor::{BLOCK, HeapScratch, Scratch, Tensor};
use seq_macro::seq;

impl QuantPanels {
    /// Decodes elements from `start` on. Without a `format`, the panels are those of an affine matrix.
    pub(super) fn decode(&self, mut start: usize, format: Option<&Format>, mut out: &mut [f32]) {
        let (form, row_len) = (self.panel_layout.form(), self.row_len);
        let (mut code_scratch, mut factor_scratch) = (Scratch::uninit(), Scratch::uninit());
        let (scales, mins) = factor_scratch.take::<f32>(BLOCK).split_at_mut(BLOCK / 2);
        // An affine matrix has unsigned codes.
        let excess = self.panel_layout.bias.wrapping_sub(if format.is_some() { 0 } else { 1 << (form.bits - 1) });
        while !out.is_empty() {
            let (row, column) = (start / row_len, start % row_len);
            let (chunk, skipped) = (column / CHUNK, column % CHUNK);
            // `scale` starts only at multiples of sixteen, so the elements before the next multiple are done by
            // themselves.
            let most = if skipped.is_multiple_of(16) { BLOCK } else { 16 - skipped % 16 };
            let len = most.min(out.len()).min(row_len - column);
            let chunks = (skipped + len).div_ceil(CHUNK);
            let codes = code_scratch.take((chunks + 1) * CHUNK);
            self.read_codes(row, chunk, excess, &mut codes[..chunks * CHUNK]);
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
            match format {
                Some(format) => scale(&codes[skipped..], format, factors, len, out),
                None => self.scale_unsigned(bytemuck::cast_slice(&codes[skipped..]), factors, &mut out[..len]),
            }
            (start, out) = (start + len, &mut out[len..]);
        }
    }

    /// The panels behind `tensor`, if its elements are their first rows in order, and a row has `row_len` of them.
    pub fn with_rows(tensor: &Tensor, row_len: usize) -> Option<&Self> {
        let is_in_order = tensor.layout().offset == 0 && tensor.layout().is_contiguous();
        tensor.encoding::<Self>().filter(|panels| is_in_order && panels.row_len == row_len)
    }

    /// A row of an affine matrix as unsigned codes, their zero point and their scale, if it is bytes under one scale.
    pub fn read_byte_row<'a>(&self, row: usize, scratch: &'a mut HeapScratch) -> Result<Option<(&'a [u8], f32, f32)>> {
        let PanelLayout { chunks, bias, .. } = self.panel_layout;
        let form = self.panel_layout.form();
        if form.bits != 8 || form.codes != CodeKind::Integer {
            return Ok(None);
        }
        let groups = chunks * CHUNK / form.group();
        let (codes, factors) = scratch.take(chunks * CHUNK + 4 * groups)?.split_at_mut(chunks * CHUNK);
        let factors: &mut [f32] = bytemuck::cast_slice_mut(factors);
        let mut shared = |minimum: bool| {
            self.read_factors(row, 0..chunks, minimum, factors);
            Some(factors[0]).filter(|first| factors.iter().all(|factor| factor == first))
        };
        let (Some(scale), Some(zero)) = (shared(false), if form.offsets { shared(true) } else { Some(0.0) }) else {
            return Ok(None);
        };
        self.read_codes(row, 0, bias.wrapping_sub(128), bytemuck::cast_slice_mut(codes));
        Ok(Some((&codes[..self.row_len], self.unsigned_centre() + zero, scale)))
    }

    /// The unsigned code that stands for zero, where there is no zero point.
    fn unsigned_centre(&self) -> f32 {
        (self.centre - i32::from(self.panel_layout.bias) + (1 << (self.panel_layout.form().bits - 1))) as f32
    }

    /// Turns an affine matrix's unsigned codes into values. Here `factors.mins` holds zero points.
    fn scale_unsigned(&self, codes: &[u8], factors: Factors, out: &mut [f32]) {
        let Factors { scales, mins: zeros, group, phase } = factors;
        let form = self.panel_layout.form();
        let centre = self.unsigned_centre();
        let table = (form.codes == CodeKind::Table).then_some(&self.table.values);
        for index in 0..(phase + out.len()).div_ceil(group) {
            let (start, end) = ((index * group).saturating_sub(phase), out.len().min((index + 1) * group - phase));
            let zero = centre + zeros.map_or(0.0, |zeros| zeros[index]);
            dequantize(&codes[start..], zero, scales[index], table, &mut out[start..end]);
        }
    }

    /// The stored codes of a row less `excess`, from the start of chunk `first`. `out` holds whole chunks.
    pub(super) fn read_codes(&self, row: usize, first: usize, excess: u8, out: &mut [i8]) {
        assert!(row < self.rows && first + out.len() / CHUNK <= self.panel_layout.chunks);
        let gather: unsafe fn(_, _, _) = with_form!(self.panel_layout.form, FORM => gather::<FORM>);
        let stretch = self.panel_layout.stretch(row / ROWS, first..first + out.len() / CHUNK);
        // SAFETY: the stretch lies in the panels, and fills `out`.
        unsafe { gather(self.bytes.as_ptr().add(4 * (row % ROWS)), stretch, out.as_mut_ptr()) };
        let (mask, bias) = (splat(code_mask(self.panel_layout.form().bits) as i8), splat(excess as i8));
        for codes in out.as_chunks_mut::<16>().0 {
            let signed = (load(codes) & mask) - bias;
            store(codes, signed);
        }
    }
}

/// Copies one row's codes a byte each, without masking the bits above them. `lane` points to that row's word in the
/// first line.
#[inline(never)]
unsafe fn gather<const FORM: usize>(lane: *const u8, stretch: ChunkRange, mut out: *mut i8) {
    for chunk in stretch.chunks() {
        unsafe {
            seq!(STEP in 0..8 { let codes~STEP = step::<u32, FORM, STEP>(lane.add(chunk)); });
            seq!(STEP in 0..8 { out.add(4 * STEP).cast::<u32>().write_unaligned(codes~STEP); });
            out = out.add(CHUNK);
        }
    }
}
