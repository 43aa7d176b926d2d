//! Turns runs of codes and their scales into float32 values.

use super::geometry::Piece;
use super::vectors::*;
use super::{Minifloat, Packed, ScaleDtype};
use crate::simd::*;
use crate::tensor::{BLOCK, Scratch};
use std::ops::Range;

/// The most scales that are decoded at once.
pub(super) const MAX_SCALES: usize = 1024;

/// What turns the codes of a run into values: value = scale * code - min.
#[derive(Clone, Copy)]
pub(super) struct Factors<'a> {
    pub scales: &'a [f32],
    pub mins: Option<&'a [f32]>,
    /// The codes that one scale serves, and how many of them lie before the run.
    pub group: usize,
    pub phase: usize,
}

/// Decodes the scales of one piece after another, several pieces' at a time.
pub(super) struct ScaleReader<'a> {
    packed: &'a Packed,
    /// Room for scales, then as much for minima.
    room: &'a mut [f32],
    /// The blocks whose factors are in `room`.
    held: Range<usize>,
    /// All the scales, if they need no decoding.
    pub in_place: Option<&'a [f32]>,
}

type ReadCodes<'a> = dyn Fn(usize, usize, &mut [i8]) + 'a;

/// Decoding runs up to a vector or a block past the end.
const ROOM: usize = MAX_SCALES + 64;

/// Below this, rows that have a scale each are decoded many at a time.
const SHORT_ROW: usize = 32;

impl<'a> ScaleReader<'a> {
    #[inline]
    pub fn new(packed: &'a Packed, room: &'a mut Scratch) -> Self {
        let scheme = &packed.geometry.scheme;
        let is_plain = scheme.scale_dtype == ScaleDtype::F32 && !scheme.tensor_scale;
        let in_place =
            is_plain.then(|| bytemuck::try_cast_slice(&packed.bytes[packed.geometry.scale_at(0)..]).ok()).flatten();
        Self { packed, room: room.take(2 * ROOM), held: 0..0, in_place }
    }

    /// For a piece of at most [`MAX_SCALES`] groups, in a run of `len` elements.
    #[inline(always)]
    pub fn factors(&mut self, piece: &Piece, len: usize) -> Factors<'_> {
        let (group, phase) = (piece.block, piece.phase);
        if let Some(scales) = self.in_place {
            return Factors { scales: &scales[piece.first_scale..], mins: None, group, phase };
        }
        if piece.first_scale < self.held.start || piece.first_scale + piece.scales > self.held.end {
            self.load(piece, len - piece.at - piece.len);
        }
        let block = piece.first_scale - self.held.start;
        let Some(gguf) = self.packed.geometry.scheme.format.gguf() else {
            return Factors { scales: &self.room[block..], mins: None, group, phase };
        };
        let skipped = (block * gguf.values + phase) >> gguf.group.trailing_zeros();
        let mins = gguf.has_min.then_some(&self.room[ROOM + skipped..]);
        Factors { scales: &self.room[skipped..], mins, group: gguf.group, phase: phase & (gguf.group - 1) }
    }

    /// Starts with the scales of at most [`MAX_SCALES`] blocks that have one each.
    #[inline(never)]
    pub fn scales(&mut self, first_scale: usize, scales: usize) -> &[f32] {
        let piece = Piece { at: 0, len: 0, first_scale, scales, block: 1, phase: 0 };
        self.factors(&piece, 0).scales
    }

    #[inline(never)]
    fn load(&mut self, piece: &Piece, elements_ahead: usize) {
        let Packed { geometry, bytes } = self.packed;
        let (gguf, line, first) = (geometry.scheme.format.gguf(), geometry.axes[0], piece.first_scale);
        let mut count = piece.scales;
        if elements_ahead >= line.size && geometry.has_running_scales() {
            let most = if gguf.is_some() { MAX_SCALES / 16 } else { MAX_SCALES };
            let ahead = (elements_ahead / line.size).min(most) * line.blocks.min(most);
            count = count.max(most.min(count + ahead).min(geometry.scale_count - first));
        }
        self.held = first..first + count;
        let (scales, mins) = self.room.split_at_mut(ROOM);
        match gguf {
            Some(gguf) => gguf.all_factors(&bytes[first * gguf.bytes..][..count * gguf.bytes], scales, mins),
            None => geometry.scheme.scale_dtype.decode_all(
                &bytes[geometry.scale_at(first)..],
                self.packed.tensor_scale(),
                &mut scales.as_chunks_mut().0[..count.div_ceil(16)],
            ),
        }
    }
}

impl Packed {
    /// Decodes the elements from `start` until `out` is full.
    pub fn decode(&self, start: usize, out: &mut [f32]) {
        let by_pieces = |start, out: &mut [f32]| {
            self.decode_with(start, out, &|start, len, codes| self.read_codes(start, &mut codes[..len]));
        };
        let row_len = self.geometry.row_len;
        if row_len >= SHORT_ROW || row_len == 16 || out.len() < 4 * SHORT_ROW || !self.geometry.has_row_scales() {
            return by_pieces(start, out);
        }
        // Whole rows, with room after them for the rest of a vector.
        let head = start.next_multiple_of(row_len) - start;
        let rows = (out.len() - head - 3) / row_len;
        by_pieces(start, &mut out[..head]);
        self.decode_short_rows(start.div_ceil(row_len), rows, &mut out[head..]);
        let done = head + rows * row_len;
        by_pieces(start + done, &mut out[done..]);
    }

    /// Decodes rows together with their padding, which is dropped as each row gets its scale.
    /// `out` has room for three more values.
    fn decode_short_rows(&self, first: usize, rows: usize, out: &mut [f32]) {
        let geometry = &self.geometry;
        let (row_len, pitch) = (geometry.row_len, geometry.row_bytes * geometry.unit().0);
        let (mut code_room, mut scale_room, mut value_room) = (Scratch::uninit(), Scratch::uninit(), Scratch::uninit());
        let mut reader = ScaleReader::new(self, &mut scale_room);
        let most = (BLOCK / pitch).min(MAX_SCALES);
        for row in (0..rows).step_by(most) {
            let count = most.min(rows - row);
            let codes = code_room.take((count * pitch).next_multiple_of(64));
            geometry.unpack(&self.bytes[(first + row) * geometry.row_bytes..], codes);
            let (values, float) = (value_room.take(codes.len() + 4), geometry.scheme.format.float());
            scale(bytemuck::cast_slice(codes), float, Factors::ONES, codes.len(), values);
            let out = &mut out[row * row_len..][..count * row_len + 3];
            let (mut from, mut to) = (values.as_ptr(), out.as_mut_ptr());
            for &scale in &reader.scales(first + row, count)[..count] {
                let mut at = 0;
                while at < row_len {
                    // SAFETY: both have a vector's worth after each row. The next row overwrites what is too much.
                    unsafe { store_at(to.add(at), load_at(from.add(at)) * scale) };
                    at += 4;
                }
                (from, to) = (from.wrapping_add(pitch), to.wrapping_add(row_len));
            }
        }
    }

    /// Scales the codes that `read(start, len, room)` puts at the front of `room`, which is a vector longer.
    pub(super) fn decode_with(&self, mut start: usize, out: &mut [f32], read: &ReadCodes) {
        let (format, line) = (self.geometry.scheme.format, self.geometry.axes[0]);
        let shares_scales =
            format.gguf().is_some() || line.block.is_multiple_of(16) || (line.blocks == 1 && line.size >= 16);
        let (mut code_room, mut scale_room, mut spread_room) =
            (Scratch::uninit(), Scratch::uninit(), Scratch::uninit());
        let mut reader = ScaleReader::new(self, &mut scale_room);
        for out in out.chunks_mut(if line.block < 4 { MAX_SCALES } else { BLOCK }) {
            let len = out.len();
            let codes: &mut [i8] = code_room.take(BLOCK + 16);
            read(start, len, codes);
            if shares_scales {
                for piece in self.geometry.pieces(start, len) {
                    let mut factors = reader.factors(&piece, len);
                    let (mut at, end) = (piece.at, piece.at + piece.len);
                    if factors.phase + piece.len <= factors.group {
                        (factors.group, factors.phase) = (BLOCK, 0);
                    } else if !factors.phase.is_multiple_of(16) {
                        let head = piece.len.min(16 - factors.phase % 16);
                        scale(&codes[at..], format.float(), factors, head, &mut out[at..]);
                        (at, factors) = (at + head, factors.after(head));
                    }
                    scale(&codes[at..], format.float(), factors, end - at, &mut out[at..]);
                }
            } else {
                scale(codes, format.float(), Factors::ONES, len, out);
                let each: &mut [f32] = spread_room.take(len + 4);
                for piece in self.geometry.pieces(start, len) {
                    let scales = &reader.factors(&piece, len).scales[..piece.scales];
                    if line.block == 1 {
                        multiply(&mut out[piece.at..][..piece.len], scales);
                    } else {
                        spread(scales, piece.block, piece.phase, piece.len, &mut each[piece.at..]);
                    }
                }
                if line.block > 1 {
                    multiply(out, each);
                }
            }
            start += len;
        }
    }
}

impl Factors<'_> {
    /// Leaves up to a block of codes unscaled.
    const ONES: Self = Self { scales: &[1.0], mins: None, group: BLOCK, phase: 0 };

    /// Skips codes, at most to the end of their group.
    fn after(self, codes: usize) -> Self {
        let (groups, phase) = if self.phase + codes == self.group { (1, 0) } else { (0, self.phase + codes) };
        Self { scales: &self.scales[groups..], mins: self.mins.map(|mins| &mins[groups..]), phase, ..self }
    }
}

/// Writes `len` values, sixteen of which always share a scale. It may overwrite the rest of `out`.
#[inline(never)]
pub(super) fn scale(codes: &[i8], float: Option<&Minifloat>, factors: Factors, len: usize, out: &mut [f32]) {
    let codes = &codes.as_chunks::<16>().0[..len.div_ceil(16)];
    let (whole, rest) = out.as_chunks_mut::<16>();
    let mut last = [0.0; 16];
    let is_short = whole.len() < codes.len();
    let per_group = factors.group / 16;
    let (mut group, mut left) = (0, per_group - factors.phase / 16);
    let (mut codes, mut targets) = (codes, whole);
    // A second turn serves an end that has no room for sixteen.
    for _ in 0..=usize::from(is_short) {
        macro_rules! each_sixteen {
            ($decode:expr, |$value:ident| $shifted:expr) => {{
                let decode = $decode;
                for (codes, out) in codes.iter().zip(targets.iter_mut()) {
                    let (values, scale) = (decode(load(codes).bitcast()), splat(factors.scales[group]));
                    store_sixteen(
                        out,
                        four!(|i| {
                            let $value = values[i] * scale;
                            $shifted
                        }),
                    );
                    left -= 1;
                    if left == 0 {
                        (group, left) = (group + 1, per_group);
                    }
                }
            }};
        }
        match (float, factors.mins) {
            (Some(float), _) => each_sixteen!(float.decoder(), |value| value),
            (_, Some(mins)) => {
                each_sixteen!(integers_to_floats, |value| value - splat(mins[group]))
            }
            _ => each_sixteen!(integers_to_floats, |value| value),
        }
        (codes, targets) = (&codes[codes.len().saturating_sub(1)..], std::slice::from_mut(&mut last));
    }
    if is_short {
        rest.copy_from_slice(&last[..rest.len()]);
    }
}
