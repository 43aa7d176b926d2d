//! Moves a row's scales between the stored order and a panel's headers, and reads them from there as floats.

use super::form::{CHUNK, Form, HALF_BITS, ROWS, ScaleLayout};
use super::reorder::shrink;
use super::{PanelLayout, QuantPanels, Reordered};
use crate::quant::{BlockHeader, Geometry, Packed, ScaleDtype};
use half::f16;
use std::ops::Range;

/// Panels take only scales below this. The kernels multiply integer sums by them first of all, which must not overflow.
pub(super) const SCALE_LIMIT: f32 = (1u128 << 81) as f32;

/// Where the stored order has a row's scales, when headers hold the very same bytes.
struct StoredScales {
    scale: usize,
    offset: usize,
    stride: usize,
}

impl StoredScales {
    #[inline(never)]
    fn of(geometry: &Geometry, form: Form, first_block: usize) -> Option<Self> {
        let (scheme, start) = (&geometry.scheme, |stride| first_block * stride);
        match (scheme.format.gguf(), form.scaling, scheme.scale_dtype) {
            (Some(gguf), ScaleLayout::Half, _) => Some(Self {
                scale: start(gguf.bytes) + gguf.scales.d,
                offset: start(gguf.bytes) + gguf.scales.dmin.unwrap_or(0),
                stride: gguf.bytes,
            }),
            _ if shrink(scheme) != 1.0 || form.halved => None,
            (None, ScaleLayout::Half, _) | (None, _, ScaleDtype::F32) => {
                let scale = geometry.scale_at(first_block);
                Some(Self { scale, offset: scale, stride: scheme.scale_dtype.width() })
            }
            _ => None,
        }
    }
}

/// Copies `count` 16-bit values, with a step in bytes on each side. Returns the largest without its sign bit, so that
/// the caller can check the scales' range.
#[inline(never)]
#[expect(unsafe_code)]
fn copy_pairs((from, from_step): (&[u8], usize), (to, to_step): (&mut [u8], usize), count: usize) -> u16 {
    assert!((count - 1) * from_step + 2 <= from.len() && (count - 1) * to_step + 2 <= to.len());
    let (mut from, mut to, mut largest) = (from.as_ptr(), to.as_mut_ptr(), 0);
    for _ in 0..count {
        // SAFETY: the last pairs lie within both slices.
        let pair = unsafe { from.cast::<u16>().read_unaligned() };
        unsafe { to.cast::<u16>().write_unaligned(pair) };
        (from, to, largest) = (from.wrapping_add(from_step), to.wrapping_add(to_step), largest.max(pair & 0x7fff));
    }
    largest
}

impl Form {
    /// A row's scale or offset, before any multiplier.
    #[inline(always)]
    fn factor(self, header: &[u8], lane: usize, group: usize, offset: bool) -> f32 {
        let bits =
            header[self.factor_at(lane, group, offset)..].first_chunk().map_or(0, |&bytes| i32::from_le_bytes(bytes));
        match self.scaling {
            ScaleLayout::Half => f32::from_bits((((bits << 16) >> 3) & HALF_BITS) as u32) * self.gain(),
            _ => f32::from_bits(bits as u32),
        }
    }

    #[inline(always)]
    fn multiplier(self, header: &[u8], lane: usize, group: usize, offset: bool) -> i8 {
        let byte = header[self.multiplier_at(lane, group, offset)];
        (if self.shares_bytes() { (byte >> (4 * u8::from(offset))) & 15 } else { byte }) as i8
    }

    /// For scales that are copied unchanged, each 16-bit piece as `(stored offset, offset in the header, limit)`. The
    /// kernels take only magnitudes below the limit.
    #[inline(never)]
    fn pairs(self, verbatim: &StoredScales, lane: usize) -> impl Iterator<Item = (usize, usize, u16)> {
        let (stored, at, infinite) = (verbatim.scale, self.factor_at(lane, 0, false), f16::INFINITY.to_bits());
        let (pairs, count) = match self.scaling {
            ScaleLayout::Half => {
                let offset = (verbatim.offset, self.factor_at(lane, 0, true), infinite);
                ([(stored, at, infinite), offset], 1 + usize::from(self.offsets))
            }
            _ => ([(stored, at, u16::MAX), (stored + 2, at + 2, (SCALE_LIMIT.to_bits() >> 16) as u16)], 2),
        };
        pairs.into_iter().take(count)
    }
}

impl PanelLayout {
    /// For each group in a block with [`ScaleLayout::Single`]: the group, and the index of its scale among the row's
    /// stored ones.
    fn stored_scales(&self, row_len: usize, block_len: usize, block: usize) -> impl Iterator<Item = (usize, usize)> {
        let start = block * self.chunks_per_block * CHUNK;
        let groups = 1 + usize::from(self.form().halved && start + CHUNK / 2 < row_len);
        (0..groups).map(move |group| (group, (start + group * CHUNK / 2) / block_len))
    }

    /// Writes a row's part of a zeroed panel's headers. Returns whether its scales suit the kernels.
    pub(super) fn put_headers(&self, packed: &Packed, row: usize, panel: &mut [u8]) -> bool {
        let (form, lane, geometry) = (self.form(), row % ROWS, &packed.geometry);
        let first = geometry.scale_index(row * geometry.row_len);
        if let Some(verbatim) = StoredScales::of(geometry, form, first) {
            return form.pairs(&verbatim, lane).all(|(stored, at, limit)| {
                let stored = (&packed.bytes[stored..], verbatim.stride);
                copy_pairs(stored, (&mut panel[at..], self.block_bytes()), self.blocks()) < limit
            });
        }
        let (mut suitable, block_bytes) = (true, self.block_bytes());
        for block in 0..self.blocks() {
            let header = &mut panel[block * block_bytes..];
            let mut put = |group, offset, factor: f32| {
                suitable &= factor.abs() < SCALE_LIMIT;
                header[form.factor_at(lane, group, offset)..][..4].copy_from_slice(&factor.to_le_bytes());
            };
            if form.scaling == ScaleLayout::Single {
                let shrink = shrink(&geometry.scheme);
                for (group, index) in self.stored_scales(geometry.row_len, geometry.block_len, block) {
                    let scale = packed.scale(first + index);
                    put(group, false, if scale * shrink / shrink == scale { scale * shrink } else { f32::NAN });
                }
                continue;
            }
            let BlockHeader { d, dmin, scales, mins } = packed.header(first + block);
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

impl Reordered {
    /// The inverse of [`PanelLayout::put_headers`].
    pub(super) fn restore_headers(&self, row: usize, packed: &mut Packed) {
        let (panel_layout, geometry) = (&self.panels.panel_layout, &self.geometry);
        let (form, lane, first) = (panel_layout.form(), row % ROWS, geometry.scale_index(row * geometry.row_len));
        let (panel, block_bytes) =
            (&self.panels.bytes()[row / ROWS * panel_layout.panel_bytes..], panel_layout.block_bytes());
        if let Some(verbatim) = StoredScales::of(geometry, form, first) {
            for (stored, at, _) in form.pairs(&verbatim, lane) {
                let stored = (&mut packed.bytes[stored..], verbatim.stride);
                copy_pairs((&panel[at..], block_bytes), stored, panel_layout.blocks());
            }
            return;
        }
        for block in 0..panel_layout.blocks() {
            let header = &panel[block * block_bytes..];
            if form.scaling == ScaleLayout::Single {
                for (group, index) in panel_layout.stored_scales(geometry.row_len, geometry.block_len, block) {
                    packed.set_scale(first + index, form.factor(header, lane, group, false) / shrink(&geometry.scheme));
                }
                continue;
            }
            let mut restored =
                BlockHeader { d: f16::from_f32(form.factor(header, lane, 0, false)), ..BlockHeader::default() };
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
}

impl QuantPanels {
    /// Reads one float for each group in some chunks of a row: its scale, or with `minimum` its minimum or zero point.
    pub(super) fn read_factors(&self, row: usize, chunks: Range<usize>, minimum: bool, out: &mut [f32]) {
        let (form, lane) = (self.panel_layout.form(), row % ROWS);
        let (groups, outer) = (CHUNK / form.group(), if minimum { -1.0 } else { self.tensor_scale });
        let (bytes, out) = (self.bytes(), &mut out[..chunks.len() * groups]);
        let mut next = self.panel_layout.stretch(row / ROWS, chunks).groups(groups, 1);
        for out in out {
            let (header, group) = next();
            if minimum && form.zero_points {
                *out = form.multiplier(&bytes[header..], lane, if form.halved { group } else { 0 }, true).into();
                continue;
            }
            *out = form.factor(&bytes[header..], lane, group, minimum) * outer;
            if form.scaling == ScaleLayout::Nested {
                *out *= f32::from(form.multiplier(&bytes[header..], lane, group, minimum));
            }
        }
    }
}
