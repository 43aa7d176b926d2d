//! Makes panels from an [`Affine`] matrix. Unlike reordered [`Packed`](crate::quant::Packed) storage, they are never
//! turned back.

use super::encode::{NEIGHBOURS, Nibbles};
use super::form::{CHUNK, CodeKind, Form, HALF_BITS, HALF_GAIN, LINE, ROWS, ScaleLayout};
use super::headers::SCALE_LIMIT;
use super::table::CodeTable;
use super::{PanelLayout, QuantPanels};
use crate::quant::Affine;
use crate::quant::vectors::ROUNDER;
use crate::simd::dot::{dot_halves, has_unsigned_byte_pairs};
use crate::simd::*;
use crate::tensor::Buffer;
use crate::tensor::copy::{Grid, copy_grid};
use bytemuck::{cast_slice, cast_slice_mut};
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
        // A zero point that all blocks share is kept in `centre` and not in the headers. For codes of under 8 bits that
        // works only if it is the middle code.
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
        let nibbles = Nibbles {
            bytes: affine.codes,
            row_bytes: affine.row_bytes,
            step: 16,
            flipped: affine.excess(),
            order: &NEIGHBOURS,
        };
        let mut panels = Self::build(panel_layout, [rows, cols], &|rows, panel| {
            if by_column {
                panel_layout.put_columns(affine, rows.clone(), centre as u8, panel);
            } else if !panel_layout.put_nibbles(rows.clone(), cols, &nibbles, panel) {
                let read = |row, column, codes: &mut [u8], _| affine.read_codes(row, column, codes);
                panel_layout.put_codes(rows.clone(), cols, middle as u8, centre as u8, &read, panel);
            }
            if measures {
                squared_norm.fetch_max(panel_layout.squared_norm(panel, centre as i16), Relaxed);
            }
            panel_layout.put_affine_headers(affine, &rows, panel).is_some()
        })?;
        panels.centre += centre - middle;
        panels.norm = Some((squared_norm.into_inner() as f32).sqrt()).filter(|&norm| measures && norm <= LARGEST_NORM);
        if let Some(values) = affine.table {
            (panels.table, panels.centre) = (CodeTable::new(values)?, 0);
        }
        Some(panels)
    }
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

/// A panel's part of `values`, which are `[rows, blocks]` or one for all, as `[blocks, ROWS]`. Missing rows are zeros.
#[inline(never)]
fn by_block(values: &[f32], rows: &Range<usize>, blocks: usize) -> Option<Buffer<f32>> {
    let (step, mut out) = (usize::from(values.len() > 1), Buffer::<f32>::uninit(blocks * ROWS).ok()?);
    out.fill(0.0);
    let from =
        Grid { offset: rows.start * blocks * step, row_stride: step as isize, col_stride: (blocks * step) as isize };
    copy_grid(4, cast_slice(values), from, cast_slice_mut(&mut out), Grid::dense(ROWS), blocks, rows.len());
    Some(out)
}

impl PanelLayout {
    /// Fills in a panel's codes from bytes that lie column by column. `padding` is the unsigned code of zero.
    #[inline(never)]
    #[expect(unsafe_code)]
    fn put_columns(&self, affine: &Affine, rows: Range<usize>, padding: u8, panel: &mut [u8]) {
        // Panels hold signed bytes, or signed bytes plus 128, as this engine's dot product needs.
        let flipped = splat(affine.excess() ^ self.bias ^ 128);
        let mut edge = [0; CHUNK * ROWS];
        for (index, chunk) in self.stretch(0, 0..self.chunks).chunks().enumerate() {
            let (mut codes, mut pitch) = (&affine.codes[index * CHUNK * affine.rows + rows.start..], affine.rows);
            let cols = CHUNK.min(affine.cols - index * CHUNK);
            if cols * rows.len() < edge.len() {
                edge.fill(padding ^ affine.excess());
                copy_grid(1, codes, Grid::dense(pitch), &mut edge, Grid::dense(ROWS), cols, rows.len());
                (codes, pitch) = (&edge, ROWS);
            }
            let mut column = codes[..(CHUNK - 1) * pitch + ROWS].as_ptr();
            for line in panel[chunk..][..CHUNK * ROWS].as_chunks_mut::<LINE>().0 {
                seq!(I in 0..4 {
                    // SAFETY: `codes` holds all the rows of a chunk's columns.
                    let codes~I = flipped ^ unsafe { load_at(column) };
                    column = column.wrapping_add(pitch);
                });
                let ((even_low, even_high), (odd_low, odd_high)) =
                    (codes0.interleave(codes2), codes1.interleave(codes3));
                let ((quad0, quad1), (quad2, quad3)) = (even_low.interleave(odd_low), even_high.interleave(odd_high));
                seq!(I in 0..4 { store(&mut line[16 * I..], quad~I); });
            }
        }
    }

    /// Writes a panel's headers. `None` if its scales or zero points do not suit the kernels, or there is no memory.
    #[inline(never)]
    fn put_affine_headers(&self, affine: &Affine, rows: &Range<usize>, panel: &mut [u8]) -> Option<()> {
        let (form, blocks, block_bytes) = (self.form(), affine.blocks(), self.block_bytes());
        let scales = by_block(affine.scales, rows, blocks)?;
        let zero_points =
            by_block(affine.zero_points.unwrap_or(&[0.0]), rows, if form.zero_points { blocks } else { 0 })?;
        let (scales, zero_points) = (scales.as_chunks::<4>().0, zero_points.as_chunks::<4>().0);
        let (excess, middle) = (splat(f32::from(affine.excess())), splat(1u32 << (form.bits - 1)));
        let mut suitable = splat(0.0f32).simd_eq(0.0f32);
        for group in 0..CHUNK / form.group() {
            for block in 0..self.blocks() {
                let column = block * CHUNK + group * CHUNK / 2;
                let index = if form.halved { column.min(affine.cols - 1) / affine.block } else { block };
                let header = panel[block * block_bytes..].as_chunks_mut::<16>().0;
                let (mut words, mut bytes) = (splat(0u32), splat(0u32));
                for quad in 0..4 {
                    let scales = load(&scales[4 * index + quad]);
                    suitable &= scales.abs().simd_lt(constant!(f32, SCALE_LIMIT as f64));
                    if form.scaling == ScaleLayout::Half {
                        // Eight rows share a vector: the first four in the low 16 bits of each lane.
                        let bits: U32 = (scales * constant!(f32, 1.0 / HALF_GAIN as f64)).bitcast();
                        words = (words >> 16) | (bits >> 31 << 31) | (bits << 3);
                        store(&mut header[quad / 2], words.to_bytes());
                    } else {
                        store(&mut header[4 * group + quad], scales.to_bytes());
                    }
                    if form.zero_points {
                        let zeros = load(&zero_points[4 * index + quad]) + excess;
                        // Adding `ROUNDER` leaves the rounded zero point in the float's low bits.
                        let codes = (zeros + constant!(f32, ROUNDER as f64)).bitcast::<U32>() & (middle + middle - 1);
                        suitable &= codes.bitcast::<I32>().to_float::<F32>().simd_eq(zeros);
                        bytes = (bytes >> 8) | ((codes - middle) << 24);
                        store(&mut header[form.multiplier_at(0, group, true) / 16], bytes.to_bytes());
                    }
                }
            }
        }
        suitable.all_true().then_some(())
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
