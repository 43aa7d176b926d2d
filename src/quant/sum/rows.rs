//! Sums along rows: codes are added as integers, and each block's sum is scaled once.

use super::row_kernels::*;
use crate::quant::scales::{MAX_SCALES, ScaleReader};
use crate::quant::vectors::*;
use crate::quant::{Geometry, Packed};
use crate::simd::*;
use crate::tensor::Scratch;

/// What one partial sum covers.
#[derive(Clone, Copy)]
pub(super) enum SumGrouping {
    /// This many codes, which share a scale and divide every row.
    Even(usize),
    /// A short row with a scale of its own, which padding makes a group of this many codes.
    Padded(usize),
    /// A row, or [`SEGMENT`] codes of a longer one, in steps of this many bytes that share a scale.
    Ragged(usize),
}

const SEGMENT: usize = 1024;

impl SumGrouping {
    pub fn of(geometry: &Geometry) -> Option<Self> {
        let (format, bits) = (geometry.scheme.format, geometry.stored_bits() as usize);
        if format.float().is_some() && bits != 4 {
            return None;
        }
        let shared = format.gguf().map_or(geometry.block_len, |gguf| gguf.group);
        let sizes = &[32, 16, 8][..if bits == 4 && format.gguf().is_none() { 3 } else { 2 }];
        let even = sizes.iter().find(|&&codes| (shared | geometry.row_len).is_multiple_of(codes)).copied();
        let fits = |&bytes: &usize| shared == geometry.row_len || shared.is_multiple_of(8 * bytes / bits);
        let ragged = [16, 8, 4].into_iter().find(fits).filter(|_| format.gguf().is_none() && geometry.row_len > 1);
        // Even groups are the quicker way only if they are not much smaller than the blocks.
        let is_worthwhile = |&codes: &usize| (ragged.is_none() && format.gguf().is_none()) || codes == shared.min(32);
        let is_padded = bits < 8
            && format.gguf().is_none()
            && matches!(geometry.row_bytes, 4 | 8 | 16)
            && geometry.row_blocks == 1
            && geometry.has_own_row_scales();
        even.filter(is_worthwhile)
            .map(Self::Even)
            .or(is_padded.then(|| Self::Padded(8 * geometry.row_bytes / bits)))
            .or(ragged.map(Self::Ragged))
    }

    /// `(elements, sums)`: every so many elements give so many partial sums.
    pub fn ratio(self, geometry: &Geometry) -> (usize, usize) {
        match self {
            Self::Even(codes) => (codes, 1),
            Self::Padded(_) | Self::Ragged(_) => (geometry.row_len, geometry.row_len.div_ceil(SEGMENT)),
        }
    }
}

impl Packed {
    /// The partial sums from number `first` on.
    pub(super) fn row_sums(&self, grouping: SumGrouping, first: usize, out: &mut [f32]) {
        let size = match grouping {
            SumGrouping::Even(codes) => {
                self.group_sums(codes, first, out);
                codes
            }
            SumGrouping::Padded(codes) => {
                let mut scratch = Scratch::uninit();
                let mut reader = ScaleReader::new(self, &mut scratch);
                for (index, out) in out.chunks_mut(MAX_SCALES).enumerate() {
                    let row = first + index * MAX_SCALES;
                    self.code_sums(row * self.geometry.row_len, codes, out);
                    multiply(out, reader.scales(row, out.len()));
                }
                codes
            }
            SumGrouping::Ragged(step) => {
                self.segment_sums(step, first, out);
                SEGMENT
            }
        };
        // A zero code times an infinite scale is NaN, which adding the codes first would hide. So redo such sums from
        // decoded values.
        if !all_finite(out) {
            let (unit, groups) = grouping.ratio(&self.geometry);
            let mut scratch = Scratch::uninit();
            for (number, sum) in (first..).zip(out) {
                let values = scratch.take(size.min(unit - number % groups * size));
                self.decode(number / groups * unit + number % groups * size, values);
                *sum = values.iter().map(|&value| f64::from(value)).sum::<f64>() as f32;
            }
        }
    }

    fn group_sums(&self, group: usize, first: usize, out: &mut [f32]) {
        let (mut scratch, mut spread_scratch) = (Scratch::uninit(), Scratch::uninit());
        let mut reader = ScaleReader::new(self, &mut scratch);
        let shift = group.trailing_zeros();
        for (index, out) in out.chunks_mut(MAX_SCALES / 2).enumerate() {
            let (start, len) = ((first + index * (MAX_SCALES / 2)) << shift, out.len() << shift);
            self.code_sums(start, group, out);
            for piece in self.geometry.pieces(start, len) {
                let (sums, factors) =
                    (&mut out[piece.at >> shift..][..piece.len >> shift], reader.factors(&piece, len));
                if factors.group == group {
                    multiply(sums, factors.scales);
                } else {
                    let each = spread_scratch.take(sums.len() + 4);
                    spread(factors.scales, factors.group >> shift, factors.phase >> shift, sums.len(), each);
                    multiply(sums, each);
                }
                if let Some(mins) = factors.mins {
                    combine(sums, mins, |sum, min| sum - min * group as f32);
                }
            }
        }
    }

    /// The sum of the codes in each group from element `start`.
    fn code_sums(&self, start: usize, group: usize, out: &mut [f32]) {
        let geometry = &self.geometry;
        let (bytes, bits) = (&self.bytes[geometry.locate(start).0..], geometry.stored_bits());
        let mut scratch = Scratch::uninit();
        let (bytes, bits, stride) = match geometry.scheme.format.gguf().map(|gguf| (gguf, gguf.sole_plane())) {
            None => (bytes, bits, group * bits as usize / 8),
            Some((gguf, Some(at))) => (&bytes[at..], bits, gguf.bytes),
            Some(_) => {
                let codes = scratch.take(out.len() * group);
                self.read_codes(start, codes);
                (bytemuck::cast_slice(codes), 8, group)
            }
        };
        let format = geometry.scheme.format;
        let (mut terms, is_padded) = (Terms::of(format), group > geometry.row_len);
        if is_padded {
            terms.keep(leading_bits(geometry.row_len * bits as usize, stride));
        }
        let kernel = match (bits, group * bits as usize / 8) {
            (8, 32) => sum_groups::<32, BYTES>,
            (8, _) => sum_groups::<16, BYTES>,
            (4, 16) if format.float().is_none() && !is_padded => sum_groups::<16, NIBBLES>,
            (_, 16) => sum_groups::<16, LOOKED_UP>,
            (_, 8) => sum_groups::<8, LOOKED_UP>,
            _ => sum_groups::<4, LOOKED_UP>,
        };
        // Four groups are read at a time, which may be more than is left.
        let whole = 4 * (out.len() / 4).min(bytes.len() / (4 * stride));
        let (fours, rest) = out.split_at_mut(whole);
        kernel(bytes, stride, &terms, fours.as_chunks_mut().0);
        if !rest.is_empty() {
            let (mut sums, mut spare) = ([[0.0; 4]; 2], Scratch::uninit());
            kernel(at_least(&bytes[whole * stride..], 8 * stride, &mut spare), stride, &terms, &mut sums);
            rest.copy_from_slice(&sums.as_flattened()[..rest.len()]);
        }
    }

    fn segment_sums(&self, step: usize, mut first: usize, mut out: &mut [f32]) {
        let geometry = &self.geometry;
        let Geometry { row_len, block_len, row_bytes, .. } = *geometry;
        let (bits, per_row, blocks) = (geometry.stored_bits() as usize, row_len.div_ceil(SEGMENT), geometry.row_blocks);
        let (codes_per_step, terms) = (8 * step / bits, Terms::of(geometry.scheme.format));
        // Masks for the codes of a full step and of a row's last step, since padding need not be zero.
        let keep = |codes: usize| leading_bits(codes * bits, 16);
        let (whole, end) = (keep(codes_per_step), keep((row_len - 1) % codes_per_step + 1));
        // One call takes several rows if their scales are consecutive, or if there is only one scale.
        let (most_rows, scales_per_row) = match per_row {
            1 if geometry.has_own_row_scales() => ((MAX_SCALES / blocks).min(8192 / row_bytes), blocks),
            1 if geometry.scale_count == 1 => (8192 / row_bytes, 0),
            _ => (1, 0),
        };
        let (mut scratch, mut spare) = (Scratch::uninit(), Scratch::uninit());
        let mut reader = ScaleReader::new(self, &mut scratch);
        while !out.is_empty() {
            let (row, column, rows) = (first / per_row, first % per_row * SEGMENT, most_rows.min(out.len()));
            let len = SEGMENT.min(row_len - column);
            let mut piece = geometry.piece(row * row_len + column, len);
            let (steps, steps_per_block) = (len.div_ceil(codes_per_step), block_len.div_ceil(codes_per_step));
            let first_steps = if piece.scales == 1 { steps } else { steps_per_block - piece.phase / codes_per_step };
            piece.scales += (rows - 1) * scales_per_row;
            let last = if column + len == row_len { end } else { whole };
            let plan =
                SegmentPlan { whole, last, step, steps, first_steps, steps_per_block, row_bytes, scales_per_row };
            let bytes = at_least(&self.bytes[row * row_bytes + column * bits / 8..], plan.reach(rows), &mut spare);
            let kernel = if bits == 8 { sum_segments::<BYTES> } else { sum_segments::<LOOKED_UP> };
            kernel(bytes, &plan, &terms, reader.factors(&piece, len).scales, &mut out[..rows]);
            (first, out) = (first + rows, &mut out[rows..]);
        }
    }
}

/// A mask of the first `bits` in every `period` bytes, which is a power of two.
#[inline(never)]
fn leading_bits(bits: usize, period: usize) -> U8 {
    let mut mask = [0; 16];
    for (place, byte) in mask.iter_mut().enumerate() {
        *byte = !(0xffu32 << bits.saturating_sub(8 * (place & (period - 1))).min(8)) as u8;
    }
    load(&mask)
}

/// `bytes`, or a copy of them that is `len` long and ends in stale bytes.
#[inline(always)]
fn at_least<'a>(bytes: &'a [u8], len: usize, scratch: &'a mut Scratch) -> &'a [u8] {
    if bytes.len() >= len {
        return bytes;
    }
    let longer = scratch.take(len);
    longer[..bytes.len()].copy_from_slice(bytes);
    longer
}
