//! One row's part of a panel's headers: to and from the stored order, and as floats.

use super::form::{CHUNK, Form, HALF_BITS, ROWS, Scaling};
use super::{Arrangement, Panels, shrink};
use crate::quant::{Geometry, Header, Packed, ScaleDtype};
use half::f16;
use std::ops::Range;

/// The kernels multiply integer sums by scales before anything else. Below this, no total can overflow.
const SCALE_LIMIT: f32 = (1u128 << 81) as f32;

/// Where the stored order has a row's scales, when headers hold the very same bytes.
struct Verbatim {
    scale: usize,
    offset: usize,
    stride: usize,
}

impl Verbatim {
    fn of(geometry: &Geometry, form: Form, first_block: usize) -> Option<Self> {
        let (scheme, start) = (&geometry.scheme, |stride| first_block * stride);
        match (scheme.format.gguf(), form.scaling, scheme.scale_dtype) {
            (Some(gguf), Scaling::Half, _) => Some(Self {
                scale: start(gguf.bytes) + gguf.scales.d,
                offset: start(gguf.bytes) + gguf.scales.dmin.unwrap_or(0),
                stride: gguf.bytes,
            }),
            _ if shrink(scheme) != 1.0 || form.halved => None,
            (None, Scaling::Half, _) | (None, _, ScaleDtype::F32) => {
                let scale = geometry.scale_at(first_block);
                Some(Self { scale, offset: scale, stride: scheme.scale_dtype.width() })
            }
            _ => None,
        }
    }
}

/// Copies two bytes. `copy_from_slice` would be a call.
#[inline(always)]
fn copy_pair(from: &[u8], source: usize, to: &mut [u8], target: usize) {
    (to[target], to[target + 1]) = (from[source], from[source + 1]);
}

impl Form {
    /// A row's scale or offset, before any multiplier.
    #[inline(always)]
    fn factor(self, header: &[u8], lane: usize, group: usize, offset: bool) -> f32 {
        let at = self.factor_at(lane, group, offset);
        let top = |at: usize| i32::from_le_bytes([0, 0, header[at], header[at + 1]]);
        match self.scaling {
            Scaling::Half => f32::from_bits(((top(at) >> 3) & HALF_BITS) as u32) * self.gain(),
            _ => f32::from_bits((top(at) as u32 >> 16) | top(at + 2) as u32),
        }
    }

    #[inline(always)]
    fn multiplier(self, header: &[u8], lane: usize, group: usize, offset: bool) -> i8 {
        let byte = header[self.multiplier_at(lane, group, offset)];
        (if self.shares_bytes() { (byte >> (4 * u8::from(offset))) & 15 } else { byte }) as i8
    }

    /// The two pairs of bytes that a verbatim block has at most: where they are stored, and where in a header.
    #[inline(always)]
    fn pairs(self, verbatim: &Verbatim, lane: usize) -> [(usize, usize); 2] {
        let scale = (verbatim.scale, self.factor_at(lane, 0, false));
        match self.scaling {
            Scaling::Half if self.offsets => [scale, (verbatim.offset, self.factor_at(lane, 0, true))],
            Scaling::Half => [scale, scale],
            _ => [scale, (scale.0 + 2, scale.1 + 2)],
        }
    }
}

impl Arrangement {
    /// For each group in a block with [`Scaling::Single`], which of its row's stored scales it has.
    #[inline(always)]
    fn stored_scales(&self, geometry: &Geometry, block: usize) -> impl Iterator<Item = (usize, usize)> {
        let (start, block_len) = (block * self.chunks_per_block * CHUNK, geometry.block_len);
        let groups = 1 + usize::from(self.form().halved && start + CHUNK / 2 < geometry.row_len);
        (0..groups).map(move |group| (group, (start + group * CHUNK / 2) / block_len))
    }

    /// Writes a row's part of a zeroed panel's headers. Returns whether its scales suit the kernels.
    pub(super) fn put_headers(&self, packed: &Packed, row: usize, panel: &mut [u8]) -> bool {
        let (form, lane, geometry) = (self.form(), row % ROWS, &packed.geometry);
        let (first, runs) = (geometry.scale_index(row * geometry.row_len), self.runs(0, 0..self.chunks));
        let mut suitable = true;
        if let Some(verbatim) = Verbatim::of(geometry, form, first) {
            let ([low, high], stored) = (form.pairs(&verbatim, lane), &*packed.bytes);
            let mut skipped = 0;
            for run in runs {
                copy_pair(stored, skipped + low.0, panel, run.header + low.1);
                copy_pair(stored, skipped + high.0, panel, run.header + high.1);
                if form.scaling == Scaling::Half {
                    const EXPONENT: u8 = 0x7c;
                    suitable &= stored[skipped + low.0 + 1] & EXPONENT != EXPONENT
                        && stored[skipped + high.0 + 1] & EXPONENT != EXPONENT;
                } else {
                    suitable &= stored[skipped + high.0 + 1] & 0x7f < SCALE_LIMIT.to_le_bytes()[3];
                }
                skipped += verbatim.stride;
            }
            return suitable;
        }
        for (block, run) in runs.enumerate() {
            let header = &mut panel[run.header..];
            let mut put = |group, offset, factor: f32| {
                suitable &= factor.abs() < SCALE_LIMIT;
                header[form.factor_at(lane, group, offset)..][..4].copy_from_slice(&factor.to_le_bytes());
            };
            if form.scaling == Scaling::Single {
                let shrink = shrink(&geometry.scheme);
                for (group, index) in self.stored_scales(geometry, block) {
                    let scale = packed.scale(first + index);
                    put(group, false, if scale * shrink / shrink == scale { scale * shrink } else { f32::NAN });
                }
                continue;
            }
            let Header { d, dmin, scales, mins } = packed.header(first + block);
            put(0, false, d.to_f32());
            if form.offsets {
                put(0, true, -dmin.to_f32());
            }
            for group in 0..form.nested_groups() {
                header[form.multiplier_at(lane, group, false)] = scales[group] as u8;
                if form.offsets {
                    header[form.multiplier_at(lane, group, true)] |= mins[group] << (4 * u8::from(form.shares_bytes()));
                }
            }
        }
        suitable
    }
}

impl Panels {
    /// The inverse of [`Arrangement::put_headers`].
    pub(super) fn restore_headers(&self, row: usize, packed: &mut Packed) {
        let (arrangement, geometry, panels) = (&self.arrangement, &self.geometry, self.bytes());
        let (form, lane) = (arrangement.form(), row % ROWS);
        let (first, runs) =
            (geometry.scale_index(row * geometry.row_len), arrangement.runs(row / ROWS, 0..arrangement.chunks));
        if let Some(verbatim) = Verbatim::of(geometry, form, first) {
            let ([low, high], stored) = (form.pairs(&verbatim, lane), &mut *packed.bytes);
            let mut skipped = 0;
            for run in runs {
                copy_pair(panels, run.header + low.1, stored, skipped + low.0);
                copy_pair(panels, run.header + high.1, stored, skipped + high.0);
                skipped += verbatim.stride;
            }
            return;
        }
        for (block, run) in runs.enumerate() {
            let header = &panels[run.header..];
            if form.scaling == Scaling::Single {
                for (group, index) in arrangement.stored_scales(geometry, block) {
                    packed.set_scale(first + index, form.factor(header, lane, group, false) / shrink(&geometry.scheme));
                }
                continue;
            }
            let mut restored = Header { d: f16::from_f32(form.factor(header, lane, 0, false)), ..Header::default() };
            if form.offsets {
                restored.dmin = f16::from_f32(-form.factor(header, lane, 0, true));
            }
            for group in 0..form.nested_groups() {
                restored.scales[group] = form.multiplier(header, lane, group, false);
                restored.mins[group] = form.multiplier(header, lane, group, form.offsets) as u8;
            }
            packed.set_header(first + block, &restored);
        }
    }

    /// A scale, or else a minimum, for each group in some chunks of a row.
    pub(super) fn read_factors(&self, row: usize, chunks: Range<usize>, minimum: bool, out: &mut [f32]) {
        let (form, lane) = (self.arrangement.form(), row % ROWS);
        let (groups, outer) = (CHUNK / form.group(), if minimum { -1.0 } else { self.tensor_scale });
        let mut done = 0;
        for run in self.arrangement.runs(row / ROWS, chunks) {
            let header = &self.bytes()[run.header..];
            let factor = form.factor(header, lane, 0, minimum) * outer;
            for group in run.skipped * groups..(run.skipped + run.chunks) * groups {
                out[done] = match form.scaling {
                    Scaling::Nested => factor * f32::from(form.multiplier(header, lane, group, minimum)),
                    _ if group > 0 && form.halved => form.factor(header, lane, group, minimum) * outer,
                    _ => factor,
                };
                done += 1;
            }
        }
    }
}
