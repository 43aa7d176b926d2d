//! From the stored order to panels, and back to the very same bytes.

use super::form::{CHUNK, Codes, LINE, ROWS, Term, terms};
use super::{Arrangement, Panels, shrink};
use crate::error::Result;
use crate::parallel;
use crate::quant::{Geometry, Minifloat, Packed, Store};
use crate::simd::*;
use crate::tensor::{BLOCK, Buffer, Layout, Scratch, Tensor};
use seq_macro::seq;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The codes of each row that are reordered at once.
const SLAB: usize = 1024;

impl Panels {
    /// `None` if panels cannot hold this storage exactly, or there is no memory for them.
    #[inline(never)]
    pub(super) fn reorder(packed: &Packed) -> Option<Self> {
        let geometry = &packed.geometry;
        let arrangement = Arrangement::of(geometry)?;
        let codes = &packed.bytes[..geometry.rows * geometry.row_bytes];
        if geometry.scheme.format.float().is_some_and(|float| float.bits == 8 && !suit_kernels(codes, float)) {
            return None;
        }
        let panel_bytes = arrangement.panel_bytes;
        let mut bytes = Buffer::uninit(geometry.rows.div_ceil(ROWS) * panel_bytes).ok()?;
        let tensor_scale = packed.tensor_scale() / shrink(&geometry.scheme);
        let suitable = AtomicBool::new(tensor_scale.is_finite());
        parallel::rows(&mut bytes, panel_bytes, ROWS * geometry.row_len, &|first, panels| {
            for (index, panel) in panels.chunks_exact_mut(panel_bytes).enumerate() {
                let first_row = (first + index) * ROWS;
                let rows = ROWS.min(geometry.rows - first_row);
                panel.fill(0);
                arrangement.put_codes(packed, first_row, rows, panel);
                if !(0..rows).all(|row| arrangement.put_headers(packed, first_row + row, panel)) {
                    suitable.store(false, Relaxed);
                }
            }
        });
        let panels = Self { geometry: geometry.clone(), arrangement, tensor_scale, bytes };
        // Bits outside the codes are not kept: a row's padding, and the upper half of a minifloat's own byte.
        // Bytes from elsewhere may have others there than ours.
        let scheme = &geometry.scheme;
        let has_spare_bits = !geometry.row_len.is_multiple_of(scheme.packing_factor())
            || (arrangement.form().codes == Codes::E2m1 && scheme.store == Store::Native);
        (suitable.into_inner() && (!has_spare_bits || *panels.restore(0..geometry.rows).ok()?.bytes == *packed.bytes))
            .then_some(panels)
    }

    /// A copy in the stored order, of which only `rows` hold their values.
    pub fn restore(&self, rows: Range<usize>) -> Result<Packed> {
        let Geometry { row_len, row_bytes, byte_len, .. } = self.geometry;
        let mut packed = Packed { geometry: self.geometry.clone(), bytes: Buffer::uninit(byte_len)? };
        packed.bytes[rows.start * row_bytes..rows.end * row_bytes].fill(0);
        packed.set_tensor_scale(self.tensor_scale * shrink(&self.geometry.scheme));
        let mut room = Scratch::uninit();
        for row in rows {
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

    /// A view of these panels as the same view of a copy in the stored order, at the cost of the rows it spans.
    pub fn restore_view(&self, view: &Layout) -> Result<Tensor> {
        let (mut first, mut last) = (view.offset, view.offset);
        for (size, stride) in view.dims() {
            let end = if stride < 0 { &mut first } else { &mut last };
            *end = end.wrapping_add_signed(stride.wrapping_mul(size as isize - 1));
        }
        // Even an empty view has the tensor-wide scales, which come with any row.
        let row_len = self.geometry.row_len;
        let rows = if view.numel() == 0 { 0..1 } else { first / row_len..last / row_len + 1 };
        Ok(self.restore(rows)?.into_tensor()?.with_layout(view.clone()))
    }
}

/// The kernels take an 8-bit float's bits as a tiny float32. So they know no NaN or infinity, and a subnormal costs some
/// processors a hundred times as much as another code.
fn suit_kernels(codes: &[u8], float: &Minifloat) -> bool {
    let (vectors, rest) = codes.as_chunks::<16>();
    let mut last = [0; 16];
    last[..rest.len()].copy_from_slice(rest);
    let [mask, one, bound] = std::hint::black_box([0x7f, 1, (1 << float.mantissa) - 1].map(splat::<u8>));
    let (mut largest, mut subnormals) = (splat(0u8), 0);
    for vector in vectors.iter().chain([&last]) {
        let magnitudes = load(vector) & mask;
        largest = largest.max(magnitudes);
        subnormals += (magnitudes - one).simd_lt(bound).to_bitmask().count_ones() as usize;
    }
    largest.simd_le(splat(float.last_finite)).all_true() && subnormals <= codes.len() / 256
}

impl Arrangement {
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
            for chunk in self.stretch(0, column / CHUNK..(column + len).div_ceil(CHUNK)).chunks() {
                let chunk = panel[chunk..][..form.chunk_bytes()].as_mut_ptr();
                // SAFETY: the slab holds these codes of every row, and `terms` are those of the chunk.
                unsafe { encode_chunk(codes, self.bias, &terms, chunk) };
                codes = codes.wrapping_add(CHUNK);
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
            let used = &terms[..1 + usize::from(terms[1].owned != 0) + usize::from(terms[2].owned != 0)];
            let words = |term: &Term, quad: usize| chunk.add(term.word * LINE).add(16 * quad).cast::<u32>();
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
