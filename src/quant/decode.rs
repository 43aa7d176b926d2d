//! Turns runs of codes and their scales into float32 values.

use super::geometry::Piece;
use super::vectors::*;
use super::{Minifloat, Packed};
use crate::simd::*;
use crate::tensor::{BLOCK, Scratch};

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

impl Packed {
    /// The factors of a piece that has at most [`MAX_SCALES`] groups.
    #[inline]
    pub(super) fn factors<'a>(&self, piece: &Piece, room: &'a mut Scratch) -> Factors<'a> {
        const ROOM: usize = MAX_SCALES + 64;
        let (scales, mins) = room.take::<f32>(2 * ROOM).split_at_mut(ROOM);
        let geometry = &self.geometry;
        let Some(gguf) = geometry.scheme.format.gguf() else {
            let sixteens = &mut scales.as_chunks_mut().0[..piece.scales.div_ceil(16)];
            geometry.scheme.scale_dtype.decode_all(
                &self.bytes[geometry.scale_at(piece.first_scale)..],
                self.tensor_scale(),
                sixteens,
            );
            return Factors {
                scales,
                mins: None,
                group: piece.block,
                phase: piece.phase,
            };
        };
        gguf.all_factors(
            &self.bytes[piece.first_scale * gguf.bytes..][..piece.scales * gguf.bytes],
            scales,
            mins,
        );
        let skipped = piece.phase >> gguf.group.trailing_zeros();
        let mins = gguf.has_min.then_some(&mins[skipped..]);
        Factors {
            scales: &scales[skipped..],
            mins,
            group: gguf.group,
            phase: piece.phase & (gguf.group - 1),
        }
    }

    /// Decodes the elements from `start` until `out` is full.
    pub fn decode(&self, mut start: usize, out: &mut [f32]) {
        let float = self.geometry.scheme.format.float();
        let (mut code_room, mut scale_room, mut spread_room) =
            (Scratch::uninit(), Scratch::uninit(), Scratch::uninit());
        for out in out.chunks_mut(BLOCK) {
            // Unpacking a whole number of vectors is quicker than unpacking an odd end.
            let codes: &mut [i8] = code_room.take(BLOCK + 16);
            self.read_codes(start, &mut codes[..out.len()]);
            let mut done = 0;
            while done < out.len() {
                let most = if self.geometry.axes[0].block < 4 {
                    MAX_SCALES - 1
                } else {
                    BLOCK
                };
                let piece = self.geometry.piece(start, most.min(out.len() - done));
                let factors = self.factors(&piece, &mut scale_room);
                let (codes, out) = (&codes[done..], &mut out[done..]);
                let mut len = piece.len;
                if factors.phase + len <= factors.group {
                    scale(
                        codes,
                        float,
                        Factors {
                            group: BLOCK,
                            phase: 0,
                            ..factors
                        },
                        len,
                        out,
                    );
                } else if factors.group.is_multiple_of(16) {
                    if !factors.phase.is_multiple_of(16) {
                        len = len.min(16 - factors.phase % 16);
                    }
                    scale(codes, float, factors, len, out);
                } else {
                    scale(
                        codes,
                        float,
                        Factors {
                            scales: &[1.0],
                            mins: None,
                            group: BLOCK,
                            phase: 0,
                        },
                        len,
                        out,
                    );
                    let each = spread_room.take(len);
                    spread(factors.scales, factors.group, factors.phase, each);
                    multiply(&mut out[..len], each);
                }
                (start, done) = (start + len, done + len);
            }
        }
    }
}

/// Writes `len` values, sixteen of which always share a scale. It may overwrite the rest of `out`.
#[inline(never)]
fn scale(codes: &[i8], float: Option<&Minifloat>, factors: Factors, len: usize, out: &mut [f32]) {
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
                    let (values, scale) =
                        (decode(load(codes).bitcast()), splat(factors.scales[group]));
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
        (codes, targets) = (&codes[codes.len() - 1..], std::slice::from_mut(&mut last));
    }
    if is_short {
        rest.copy_from_slice(&last[..rest.len()]);
    }
}
