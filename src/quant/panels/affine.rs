//! Panels for an [`Affine`] matrix, which has no other stored order to go back to.

use super::form::{CHUNK, CodeKind, Form, HALF_BITS, HALF_GAIN, LINE, ROWS, ScaleLayout};
use super::headers::SCALE_LIMIT;
use super::table::CodeTable;
use super::{PanelLayout, QuantPanels};
use crate::quant::Affine;
use crate::quant::vectors::ROUNDER;
use crate::simd::dot::{dot_halves, has_unsigned_byte_pairs};
use crate::simd::*;
use seq_macro::seq;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// Past this [norm](QuantPanels::norm), activations would have to be rounded too coarsely for sums in 16 bits.
const LARGEST_NORM: f32 = 300.0;

impl QuantPanels {
    /// `None` if panels cannot hold the matrix exactly, or there is no memory for them.
    pub(in crate::quant) fn from_affine(affine: &Affine, by_column: bool) -> Option<Self> {
        let Affine { rows, cols, bits, block, scales, .. } = *affine;
        let (mut form, chunks_per_block) = Form::for_blocks(bits as usize, block.min(cols), cols)?;
        let middle = 1 << (bits - 1);
        // One zero point for all needs no space in the headers. Codes of under 8 bits must stay centred on it, though.
        let first = affine.zero(0);
        let is_shared = affine.zero_points.is_none_or(|all| all.iter().all(|&zero| zero == all[0]));
        let mut centre = middle;
        if affine.table.is_some() {
            form.codes = CodeKind::Table;
        } else if is_shared && f32::from(first as u8) == first && (bits == 8 || first == middle as f32) {
            centre = first as i32;
        } else {
            (form.offsets, form.zero_points) = (true, true);
        }
        let halves = Form { scaling: ScaleLayout::Half, ..form };
        if block == CHUNK && halves.index().is_some() && are_halves(scales) {
            form = halves;
        }
        let stored_bytes = rows as u64 * cols as u64 * u64::from(bits) / 8 + 4 * scales.len() as u64;
        let panel_layout = PanelLayout::new(form, [rows, cols], chunks_per_block, middle as u8, stored_bytes)?;

        let measures = bits == 8 && !form.halved && form.scaling == ScaleLayout::Single && has_unsigned_byte_pairs();
        let squared_norm = AtomicU32::new(0);
        let mut panels = Self::build(panel_layout, [rows, cols], &|rows, panel| {
            if by_column {
                panel_layout.put_columns(affine, rows.clone(), centre as u8, panel);
            } else {
                let read = |row, column, codes: &mut [u8], _| affine.read_codes(row, column, codes);
                panel_layout.put_codes(rows.clone(), cols, middle as u8, centre as u8, &read, panel);
            }
            if measures {
                squared_norm.fetch_max(panel_layout.squared_norm(panel, centre as i16), Relaxed);
            }
            rows.into_iter().all(|row| panel_layout.put_affine_headers(affine, row, panel))
        })?;
        panels.centre += centre - middle;
        panels.norm = Some((squared_norm.into_inner() as f32).sqrt()).filter(|&norm| measures && norm <= LARGEST_NORM);
        if let Some(values) = affine.table {
            (panels.table, panels.centre) = (CodeTable::new(values)?, 0);
        }
        Some(panels)
    }
}

/// The bits of a scale as float16, if it [is one](are_halves).
#[inline(always)]
fn as_half(scale: f32) -> u16 {
    let bits = (scale / HALF_GAIN).to_bits();
    ((bits >> 16) & 0x8000 | (bits >> 13) & 0x7fff) as u16
}

/// Whether float16 holds every one of `scales` exactly.
#[inline(never)]
fn are_halves(scales: &[f32]) -> bool {
    let (gain, inverse, limit) = (splat(HALF_GAIN), splat(1.0 / HALF_GAIN), splat(65536.0f32));
    let kept_bits = splat(HALF_BITS);
    let (vectors, rest) = scales.as_chunks::<4>();
    let mut last = [0.0; 4];
    last[..rest.len()].copy_from_slice(rest);
    vectors.iter().chain([&last]).all(|scales| {
        let scales = load(scales);
        let narrowed = ((scales * inverse).bitcast::<I32>() & kept_bits).bitcast::<F32>();
        (scales.abs().simd_lt(limit) & (narrowed * gain).simd_eq(scales)).all_true()
    })
}

impl PanelLayout {
    /// Fills in a panel's codes from bytes that lie column by column. `padding` is the unsigned code of zero.
    #[inline(never)]
    fn put_columns(&self, affine: &Affine, rows: Range<usize>, padding: u8, panel: &mut [u8]) {
        let stored_padding = [padding ^ affine.excess(); ROWS];
        // Panels hold bytes either signed, or plus 128.
        let flipped = splat(affine.excess() ^ self.bias ^ 128);
        let mut edge = stored_padding;
        for (index, chunk) in self.stretch(0, 0..self.chunks).chunks().enumerate() {
            for (step, line) in panel[chunk..][..CHUNK * ROWS].as_chunks_mut::<LINE>().0.iter_mut().enumerate() {
                seq!(I in 0..4 {
                    let column = index * CHUNK + 4 * step + I;
                    let codes~I = flipped ^ if column >= affine.cols {
                        load(&stored_padding)
                    } else if rows.len() == ROWS {
                        load(&affine.codes[column * affine.rows + rows.start..])
                    } else {
                        edge[..rows.len()].copy_from_slice(&affine.codes[column * affine.rows..][rows.clone()]);
                        load(&edge)
                    };
                });
                let ((even_low, even_high), (odd_low, odd_high)) =
                    (codes0.interleave(codes2), codes1.interleave(codes3));
                let ((quad0, quad1), (quad2, quad3)) = (even_low.interleave(odd_low), even_high.interleave(odd_high));
                seq!(I in 0..4 { store(&mut line[16 * I..], quad~I); });
            }
        }
    }

    /// Writes a row's part of a zeroed panel's headers. Returns whether its scales and zero points suit the kernels.
    fn put_affine_headers(&self, affine: &Affine, row: usize, panel: &mut [u8]) -> bool {
        let (form, lane, first) = (self.form(), row % ROWS, row * affine.blocks());
        let (codes, block_bytes, mut suitable) = (1 << form.bits, self.block_bytes(), true);
        let (scales, blocks) = (&affine.scales[first..][..affine.blocks()], self.blocks());
        for group in 0..CHUNK / form.group() {
            let (mut scale_at, mut zero_at) =
                (form.factor_at(lane, group, false), form.multiplier_at(lane, group, true));
            for block in 0..blocks {
                let column = block * CHUNK + group * CHUNK / 2;
                let index = if form.halved { column.min(affine.cols - 1) / affine.block } else { block };
                let scale = scales[index];
                suitable &= scale.abs() < SCALE_LIMIT;
                if form.scaling == ScaleLayout::Half {
                    panel[scale_at..].as_chunks_mut().0[0] = as_half(scale).to_le_bytes();
                } else {
                    panel[scale_at..].as_chunks_mut().0[0] = scale.to_le_bytes();
                }
                if form.zero_points {
                    let zero = affine.zero(first + index);
                    // Adding this leaves a whole number in the low bits.
                    let code = (zero + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits());
                    suitable &= code < codes && code as f32 == zero;
                    panel[zero_at] = code.wrapping_sub(codes / 2) as u8;
                }
                (scale_at, zero_at) = (scale_at + block_bytes, zero_at + block_bytes);
            }
        }
        suitable
    }

    /// The square of [`QuantPanels::norm`] for one panel of unsigned bytes.
    #[inline(never)]
    fn squared_norm(&self, panel: &[u8], centre: i16) -> u32 {
        let (centre, mut largest) = (splat(centre), splat(0i32));
        for chunk in self.stretch(0, 0..self.chunks).chunks() {
            let vectors = &panel[chunk..].as_chunks::<16>().0[..CHUNK];
            for quad in 0..4 {
                let (mut first_rows, mut last_rows) = (splat(0i32), splat(0i32));
                seq!(STEP in 0..8 {
                    let (low, high) = load(&vectors[4 * STEP + quad]).widen();
                    let (low, high) = (low.bitcast::<I16>() - centre, high.bitcast::<I16>() - centre);
                    first_rows += dot_halves(low, low);
                    last_rows += dot_halves(high, high);
                });
                largest = largest.max(first_rows.max(last_rows));
            }
        }
        largest.reduce_max() as u32
    }
}
