//! Sums along rows: codes are added as integers, and each block's sum is scaled once.

use crate::quant::decode::{MAX_SCALES, ScaleReader};
use crate::quant::geometry::Piece;
use crate::quant::vectors::*;
use crate::quant::{Geometry, Packed};
use crate::simd::*;
use crate::tensor::Scratch;

/// What one partial sum covers.
#[derive(Clone, Copy)]
pub(super) enum Grouping {
    /// This many codes, which share a scale and divide every row.
    Even(usize),
    /// A row, or [`SEGMENT`] codes of a longer one, in steps of this many bytes that share a scale.
    Ragged(usize),
}

const SEGMENT: usize = 1024;

impl Grouping {
    pub fn of(geometry: &Geometry) -> Option<Self> {
        let (format, bits) = (geometry.scheme.format, geometry.stored_bits() as usize);
        if format.float().is_some() && bits != 4 {
            return None;
        }
        let shared = format.gguf().map_or(geometry.block_len, |gguf| gguf.group);
        let sizes = &[32, 16, 8][..if bits == 4 && format.gguf().is_none() {
            3
        } else {
            2
        }];
        let even = sizes
            .iter()
            .find(|&&codes| (shared | geometry.row_len).is_multiple_of(codes))
            .copied();
        let fits =
            |&bytes: &usize| shared == geometry.row_len || shared.is_multiple_of(8 * bytes / bits);
        let ragged = [16, 8, 4]
            .into_iter()
            .find(fits)
            .filter(|_| format.gguf().is_none() && geometry.row_len > 1);
        // Even groups are the quicker way only if they are not much smaller than the blocks.
        let is_worthwhile = |&codes: &usize| ragged.is_none() || codes == shared.min(32);
        even.filter(is_worthwhile)
            .map(Self::Even)
            .or(ragged.map(Self::Ragged))
    }

    /// The fewest elements that are a whole number of partial sums, and that number.
    pub fn ratio(self, geometry: &Geometry) -> (usize, usize) {
        match self {
            Self::Even(codes) => (codes, 1),
            Self::Ragged(_) => (geometry.row_len, geometry.row_len.div_ceil(SEGMENT)),
        }
    }
}

impl Packed {
    /// The partial sums from number `first` on.
    pub(super) fn row_sums(&self, grouping: Grouping, first: usize, out: &mut [f32]) {
        let size = match grouping {
            Grouping::Even(codes) => {
                self.group_sums(codes, first, out);
                codes
            }
            Grouping::Ragged(step) => {
                self.segment_sums(step, first, out);
                SEGMENT
            }
        };
        // An infinite scale makes NaN of a zero code, which the sum of the codes hides.
        if !all_finite(out) {
            let (unit, groups) = grouping.ratio(&self.geometry);
            let mut room = Scratch::uninit();
            for (number, sum) in (first..).zip(out) {
                let values = room.take(size.min(unit - number % groups * size));
                self.decode(number / groups * unit + number % groups * size, values);
                *sum = values.iter().map(|&value| f64::from(value)).sum::<f64>() as f32;
            }
        }
    }

    /// What each half of a byte of codes adds, and the factor that the sums then need.
    fn nibble_terms(&self) -> (I8, f32) {
        let format = self.geometry.scheme.format;
        match (format.gguf(), format.float()) {
            (Some(gguf), _) => (
                load(&[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15i8]) - gguf.zero,
                1.0,
            ),
            (_, Some(_)) => (
                load(&[0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12i8]),
                0.5,
            ),
            _ if format.bits == 4 => (
                load(&[0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1i8]),
                1.0,
            ),
            _ => (
                load(&[0, 1, -2, -1, 1, 2, -1, 0, -2, -1, -4, -3, -1, 0, -3, -2i8]),
                1.0,
            ),
        }
    }

    fn group_sums(&self, group: usize, first: usize, out: &mut [f32]) {
        let (mut room, mut spread_room) = (Scratch::uninit(), Scratch::uninit());
        let mut reader = ScaleReader::new(self, &mut room);
        let shift = group.trailing_zeros();
        for (index, out) in out.chunks_mut(MAX_SCALES / 2).enumerate() {
            let (start, len) = (
                (first + index * (MAX_SCALES / 2)) << shift,
                out.len() << shift,
            );
            self.code_sums(start, group, out);
            for piece in self.geometry.pieces(start, len) {
                let (sums, factors) = (
                    &mut out[piece.at >> shift..][..piece.len >> shift],
                    reader.factors(&piece, len),
                );
                if factors.group == group {
                    multiply(sums, factors.scales);
                } else {
                    let each = spread_room.take(sums.len() + 4);
                    spread(
                        factors.scales,
                        factors.group >> shift,
                        factors.phase >> shift,
                        sums.len(),
                        each,
                    );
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
        let (bytes, bits) = (
            &self.bytes[geometry.locate(start).0..],
            geometry.stored_bits(),
        );
        let mut room = Scratch::uninit();
        let (bytes, bits, stride) = match geometry
            .scheme
            .format
            .gguf()
            .map(|gguf| (gguf, gguf.sole_plane()))
        {
            None => (bytes, bits, group * bits as usize / 8),
            Some((gguf, Some(at))) => (&bytes[at..], bits, gguf.bytes),
            Some(_) => {
                let codes = room.take(out.len() * group);
                self.read_codes(start, codes);
                (bytemuck::cast_slice(codes), 8, group)
            }
        };
        let (nibbles, factor) = self.nibble_terms();
        let kernel = match (bits, group * bits as usize / 8) {
            (8, 32) => sum_groups::<32, false>,
            (8, _) => sum_groups::<16, false>,
            (_, 16) => sum_groups::<16, true>,
            (_, 8) => sum_groups::<8, true>,
            _ => sum_groups::<4, true>,
        };
        // Four groups are read at a time, which may be more than is left.
        let (fours, rest) = out.split_at_mut(4 * (out.len() / 4).min(bytes.len() / (4 * stride)));
        kernel(bytes, stride, nibbles, factor, fours.as_chunks_mut().0);
        if !rest.is_empty() {
            let mut sums = [[0.0; 4]];
            let mut spare = Scratch::uninit();
            kernel(
                at_least(&bytes[fours.len() * stride..], 4 * stride, &mut spare),
                stride,
                nibbles,
                factor,
                &mut sums,
            );
            rest.copy_from_slice(&sums[0][..rest.len()]);
        }
    }

    fn segment_sums(&self, step: usize, first: usize, out: &mut [f32]) {
        let geometry = &self.geometry;
        let Geometry {
            row_len,
            block_len,
            row_bytes,
            ..
        } = *geometry;
        let (bits, per_row, blocks) = (
            geometry.stored_bits() as usize,
            row_len.div_ceil(SEGMENT),
            row_len.div_ceil(block_len),
        );
        let (codes_a_step, has_own_scales) = (
            8 * step / bits,
            geometry.scale_count == geometry.rows * blocks,
        );
        let steps_a_block = block_len.div_ceil(codes_a_step);
        // These keep a step's own codes, and those of a row's last step: padding need not be zero.
        let keep = |codes: usize| {
            U8::from_fn(TOKEN, |byte| {
                !(0xffu32 << (codes * bits).saturating_sub(8 * byte).min(8)) as u8
            })
        };
        let (whole, end) = (keep(codes_a_step), keep((row_len - 1) % codes_a_step + 1));
        let ((nibbles, factor), mask, ones) = (self.nibble_terms(), held(0xfu8), held(1i16));
        let (mut room, mut spare) = (Scratch::uninit(), Scratch::uninit());
        let mut reader = ScaleReader::new(self, &mut room);
        let (mut row, mut column, run) = (
            first / per_row,
            first % per_row * SEGMENT,
            out.len().saturating_mul(row_len.min(SEGMENT)),
        );
        for sum in out {
            let len = SEGMENT.min(row_len - column);
            let steps = (len + codes_a_step - 1) >> codes_a_step.trailing_zeros();
            let piece = if per_row == 1 && has_own_scales {
                Piece {
                    at: 0,
                    len,
                    first_scale: row * blocks,
                    scales: blocks,
                    block: block_len,
                    phase: 0,
                }
            } else {
                geometry.piece(row * row_len + column, len)
            };
            let scales = reader.factors(&piece, run).scales;
            let mut left = if piece.scales == 1 {
                steps
            } else {
                steps_a_block - (piece.phase >> codes_a_step.trailing_zeros())
            };
            let mut at = at_least(
                &self.bytes[row * row_bytes + column * bits / 8..],
                (steps - 1) * step + 16,
                &mut spare,
            )
            .as_ptr();
            let (mut sums, mut block) = (splat(0.0f32), 0);
            let last = if column + len == row_len { end } else { whole };
            for steps_left in (0..steps).rev() {
                let kept = if steps_left == 0 { last } else { whole };
                // SAFETY: there are sixteen bytes at each step.
                let bytes = unsafe { load_at(at) } & kept;
                let terms = if bits == 8 {
                    bytes.bitcast()
                } else {
                    terms_of(bytes, nibbles, mask)
                };
                sums += terms
                    .pairwise_widening_add()
                    .pairwise_dot_product(ones)
                    .to_float::<F32>()
                    * scales[block];
                (at, left) = (at.wrapping_add(step), left - 1);
                if left == 0 {
                    (block, left) = (block + 1, steps_a_block);
                }
            }
            *sum = sums.reduce_sum() * factor;
            (row, column) = if column + len == row_len {
                (row + 1, 0)
            } else {
                (row, column + len)
            };
        }
    }
}

/// `bytes`, or a copy of them that is `len` long and ends in stale bytes.
#[inline(always)]
fn at_least<'a>(bytes: &'a [u8], len: usize, room: &'a mut Scratch) -> &'a [u8] {
    if bytes.len() >= len {
        return bytes;
    }
    let longer = room.take(len);
    longer[..bytes.len()].copy_from_slice(bytes);
    longer
}

#[inline(always)]
fn terms_of(bytes: U8, nibbles: I8, mask: U8) -> I8 {
    nibbles.swizzle_dyn(bytes & mask) + nibbles.swizzle_dyn(shift_down(bytes, 4) & mask)
}

/// Sums groups of `BYTES` bytes that are `stride` apart: the bytes themselves, or what `nibbles` gives for their halves.
#[inline(never)]
fn sum_groups<const BYTES: usize, const NIBBLES: bool>(
    bytes: &[u8],
    stride: usize,
    nibbles: I8,
    factor: f32,
    out: &mut [[f32; 4]],
) {
    assert!(stride >= BYTES && out.len() * 4 * stride <= bytes.len());
    let (mask, ones, factor) = (held(0xfu8), held(1i16), splat(factor));
    let pairs = |at: *const u8| {
        // SAFETY: every load lies within the four groups that the assertion allows for each output.
        let bytes = unsafe { load_at(at) };
        let terms = if NIBBLES {
            terms_of(bytes, nibbles, mask)
        } else {
            bytes.bitcast()
        };
        terms.pairwise_widening_add()
    };
    let quads = |at: *const u8| {
        if BYTES == 32 {
            pairs(at) + pairs(at.wrapping_add(16))
        } else {
            pairs(at)
        }
        .pairwise_dot_product(ones)
    };
    let halve =
        |first: I32, second: I32| first.saturating_narrow(second).pairwise_dot_product(ones);
    let mut at = bytes.as_ptr();
    for out in out {
        let sums = match BYTES {
            4 => quads(at),
            8 => halve(quads(at), quads(at.wrapping_add(16))),
            _ => {
                let [a, b, c, d] = four!(|i| quads(at.wrapping_add(i * stride)));
                halve(halve(a, b), halve(c, d))
            }
        };
        store(out, sums.to_float::<F32>() * factor);
        at = at.wrapping_add(4 * stride);
    }
}
