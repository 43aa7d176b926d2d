//! Reads the scales of runs of elements.

use super::decode::Factors;
use super::geometry::Piece;
use super::{Packed, ScaleDtype};
use crate::tensor::Scratch;
use std::ops::Range;

/// The most scales that are decoded at once.
pub(super) const MAX_SCALES: usize = 1024;

/// Decodes scales to float32 for one [`Piece`] after another. It reads ahead, since one piece may have very few.
pub(super) struct ScaleReader<'a> {
    packed: &'a Packed,
    /// Space for scales, then as much for minima.
    scratch: &'a mut [f32],
    /// The blocks whose factors are in `scratch`.
    held: Range<usize>,
    /// All the scales, if they need no decoding.
    pub in_place: Option<&'a [f32]>,
}

/// Leaves spare space, because decoding writes up to a vector or a block past the end.
const SCRATCH_LEN: usize = MAX_SCALES + 64;

impl<'a> ScaleReader<'a> {
    #[inline]
    pub fn new(packed: &'a Packed, scratch: &'a mut Scratch) -> Self {
        let scheme = &packed.geometry.scheme;
        let is_plain = scheme.scale_dtype == ScaleDtype::F32 && !scheme.tensor_scale;
        let in_place =
            is_plain.then(|| bytemuck::try_cast_slice(&packed.bytes[packed.geometry.scale_at(0)..]).ok()).flatten();
        Self { packed, scratch: scratch.take(2 * SCRATCH_LEN), held: 0..0, in_place }
    }

    /// The factors of a piece of at most [`MAX_SCALES`] groups. `len` is the length of the run that it was cut from,
    /// and limits reading ahead.
    #[inline(never)]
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
            return Factors { scales: &self.scratch[block..], mins: None, group, phase };
        };
        let skipped = (block * gguf.values + phase) >> gguf.group.trailing_zeros();
        let mins = gguf.has_min.then_some(&self.scratch[SCRATCH_LEN + skipped..]);
        Factors { scales: &self.scratch[skipped..], mins, group: gguf.group, phase: phase & (gguf.group - 1) }
    }

    /// A slice that begins with `scales` scales from `first_scale` on, at most [`MAX_SCALES`]. Each block must have one
    /// scale.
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
        let (scales, mins) = self.scratch.split_at_mut(SCRATCH_LEN);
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
