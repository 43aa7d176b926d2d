//! From the stored order to panels, and back to the very same bytes.

use super::form::{CHUNK, Form, LINE, ROWS, Scaling, Term, terms};
use super::{Arrangement, Panels};
use crate::error::Result;
use crate::parallel;
use crate::quant::{Header, Packed};
use crate::simd::*;
use crate::tensor::{BLOCK, Buffer, Scratch};
use half::f16;
use seq_macro::seq;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The codes of each row that are reordered at once.
const SLAB: usize = 1024;

impl Panels {
    /// `None` if panels cannot hold this storage exactly, or there is no memory for them.
    #[inline(never)]
    pub(super) fn reorder(packed: &Packed) -> Option<Self> {
        let geometry = &packed.geometry;
        let arrangement = Arrangement::of(geometry)?;
        let panel_bytes = arrangement.panel_bytes;
        let mut bytes = Buffer::uninit(geometry.rows.div_ceil(ROWS) * panel_bytes).ok()?;
        let finite = AtomicBool::new(true);
        parallel::rows(
            &mut bytes,
            panel_bytes,
            ROWS * geometry.row_len,
            &|first, panels| {
                for (index, panel) in panels.chunks_exact_mut(panel_bytes).enumerate() {
                    let first_row = (first + index) * ROWS;
                    let rows = ROWS.min(geometry.rows - first_row);
                    panel.fill(0);
                    arrangement.put_codes(packed, first_row, rows, panel);
                    if !(0..rows).all(|row| arrangement.put_headers(packed, first_row + row, panel))
                    {
                        finite.store(false, Relaxed);
                    }
                }
            },
        );
        let panels = Self {
            geometry: geometry.clone(),
            arrangement,
            tensor_scale: packed.tensor_scale(),
            bytes,
        };
        // The padding of a row is not kept, which matters only if it came from elsewhere and is not ours.
        let padded = !geometry
            .row_len
            .is_multiple_of(geometry.scheme.packing_factor());
        (finite.into_inner() && (!padded || *panels.restore().ok()?.bytes == *packed.bytes))
            .then_some(panels)
    }

    /// A copy in the stored order.
    pub fn restore(&self) -> Result<Packed> {
        let mut packed = Packed::zeroed(self.geometry.clone())?;
        packed.set_tensor_scale(self.tensor_scale);
        let (row_len, mut room) = (self.geometry.row_len, Scratch::uninit());
        for row in 0..self.geometry.rows {
            for column in (0..row_len).step_by(BLOCK) {
                let len = BLOCK.min(row_len - column);
                let codes = room.take(len.next_multiple_of(CHUNK));
                self.read_codes(row, column / CHUNK, codes);
                packed.write_codes(row * row_len + column, &codes[..len]);
            }
            self.restore_headers(row, &mut packed);
        }
        Ok(packed)
    }

    fn restore_headers(&self, row: usize, packed: &mut Packed) {
        let (form, lane) = (self.arrangement.form(), row % ROWS);
        let first = self.geometry.scale_index(row * self.geometry.row_len);
        for (block, run) in self
            .arrangement
            .runs(row / ROWS, 0..self.arrangement.chunks)
            .enumerate()
        {
            let stored = &self.bytes[run.header..];
            let factor = |offset| {
                let bytes = &stored[form.factor_at(lane, offset)..];
                match form.scaling {
                    Scaling::Half => f16::from_le_bytes([bytes[0], bytes[1]]).to_f32(),
                    _ => bytemuck::pod_read_unaligned(&bytes[..4]),
                }
            };
            if self.geometry.scheme.format.gguf().is_none() {
                packed.set_scale(first + block, factor(false));
                continue;
            }
            let mut header = Header {
                d: f16::from_f32(factor(false)),
                ..Header::default()
            };
            if form.offsets {
                header.dmin = f16::from_f32(factor(true) * form.offset_sign());
            }
            for group in 0..form.nested_groups() {
                let byte = |offset| stored[form.multiplier_at(lane, group, offset)];
                let (scale, min) = if form.shares_bytes() {
                    (byte(false) & 15, byte(false) >> 4)
                } else {
                    (byte(false), byte(form.offsets))
                };
                (header.scales[group], header.mins[group]) = (scale as i8, min);
            }
            packed.set_header(first + block, &header);
        }
    }
}

impl Form {
    /// GGUF subtracts a nested block's minimum, and adds the others'.
    fn offset_sign(self) -> f32 {
        if self.scaling == Scaling::Nested {
            -1.0
        } else {
            1.0
        }
    }
}

impl Arrangement {
    /// Writes one row's part of every header. Returns whether its scales are finite, as the kernels assume.
    fn put_headers(&self, packed: &Packed, row: usize, panel: &mut [u8]) -> bool {
        let (form, lane, geometry) = (self.form(), row % ROWS, &packed.geometry);
        let (first, is_gguf) = (
            geometry.scale_index(row * geometry.row_len),
            geometry.scheme.format.gguf().is_some(),
        );
        let (scale_at, offset_at) = (form.factor_at(lane, false), form.factor_at(lane, true));
        let mut finite = true;
        for (block, run) in self.runs(0, 0..self.chunks).enumerate() {
            let stored = &mut panel[run.header..];
            if form.scaling == Scaling::Single {
                let scale = packed.scale(first + block);
                finite &= scale.is_finite();
                stored[scale_at..][..4].copy_from_slice(&scale.to_le_bytes());
                continue;
            }
            let header = if is_gguf {
                packed.header(first + block)
            } else {
                Header {
                    d: f16::from_f32(packed.scale(first + block)),
                    ..Header::default()
                }
            };
            finite &= header.d.is_finite() && header.dmin.is_finite();
            for (at, factor, sign) in [
                (scale_at, header.d, 1.0),
                (offset_at, header.dmin, form.offset_sign()),
            ]
            .into_iter()
            .take(1 + usize::from(form.offsets))
            {
                match form.scaling {
                    Scaling::Half => stored[at..][..2].copy_from_slice(&factor.to_le_bytes()),
                    _ => stored[at..][..4].copy_from_slice(&(factor.to_f32() * sign).to_le_bytes()),
                }
            }
            for group in 0..form.nested_groups() {
                stored[form.multiplier_at(lane, group, false)] = header.scales[group] as u8;
                if form.offsets {
                    stored[form.multiplier_at(lane, group, true)] |=
                        header.mins[group] << if form.shares_bytes() { 4 } else { 0 };
                }
            }
        }
        finite
    }

    /// Writes the codes of `rows` rows into a zeroed panel.
    fn put_codes(&self, packed: &Packed, first_row: usize, rows: usize, panel: &mut [u8]) {
        let (form, row_len) = (self.form(), packed.geometry.row_len);
        let terms: [[Term; 3]; 8] = std::array::from_fn(|step| terms(form.bits, step));
        let mut room = Scratch::uninit();
        let slab: &mut [i8] = room.take(ROWS * SLAB);
        for column in (0..row_len).step_by(SLAB) {
            let len = SLAB.min(row_len - column);
            for (row, codes) in slab.chunks_exact_mut(SLAB).enumerate() {
                let known = if row < rows { len } else { 0 };
                packed.read_codes(
                    (first_row + row).min(packed.geometry.rows - 1) * row_len + column,
                    &mut codes[..known],
                );
                codes[known..len.next_multiple_of(CHUNK)].fill(0);
            }
            let mut codes = slab.as_ptr();
            for run in self.runs(0, column / CHUNK..(column + len).div_ceil(CHUNK)) {
                for chunk in panel[run.codes..][..run.chunks * form.chunk_bytes()]
                    .chunks_exact_mut(form.chunk_bytes())
                {
                    // SAFETY: the slab holds these codes of every row, and `terms` are those of the chunk.
                    unsafe { encode_chunk(codes, self.bias, &terms, chunk.as_mut_ptr()) };
                    codes = codes.wrapping_add(CHUNK);
                }
            }
        }
    }
}

/// Fills a zeroed chunk from codes whose rows are [`SLAB`] apart.
#[inline(never)]
unsafe fn encode_chunk(codes: *const i8, bias: u8, terms: &[[Term; 3]; 8], chunk: *mut u8) {
    let mut room = std::mem::MaybeUninit::<[[u32; ROWS]; 8]>::uninit();
    let steps = room.as_mut_ptr().cast::<u32>();
    unsafe {
        for square in 0..8 {
            let (row, step) = (square / 2 * 4, square % 2 * 4);
            transpose(
                codes.add(row * SLAB + 4 * step).cast(),
                SLAB as isize / 4,
                steps.add(step * ROWS + row),
                ROWS as isize,
            );
        }
        for (step, terms) in terms.iter().enumerate() {
            let used =
                &terms[..1 + usize::from(terms[1].owned != 0) + usize::from(terms[2].owned != 0)];
            let words =
                |term: &Term, quad: usize| chunk.add(term.word * LINE).add(16 * quad).cast::<u32>();
            seq!(QUAD in 0..4 {
                let mut missing~QUAD: U32 = (load_at(steps.add(step * ROWS).add(4 * QUAD)).to_bytes() + bias).bitcast();
            });
            // Only a split code has stray bits to cancel.
            if used.len() > 1 {
                for term in used {
                    seq!(QUAD in 0..4 { missing~QUAD ^= load_at(words(term, QUAD)) >> term.shift; });
                }
            }
            for term in used {
                let owned: U32 = splat(term.owned).bitcast();
                seq!(QUAD in 0..4 { store_at(words(term, QUAD), load_at(words(term, QUAD)) | ((missing~QUAD & owned) << term.shift)); });
            }
        }
    }
}
