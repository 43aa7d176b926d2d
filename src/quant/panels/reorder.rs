//! Reorders packed storage into panels, and restores the very same bytes from them.

use super::encode::{HALVES, NEIGHBOURS, Nibbles};
use super::form::{CHUNK, CodeKind, Form, NESTED_BLOCK, ROWS, ScaleLayout};
use super::table::CodeTable;
use super::{PanelLayout, QuantPanels};
use crate::error::Result;
use crate::quant::{FormatKind, Geometry, Minifloat, Packed, ScaleDtype, Scheme, Store, quantized_hooks};
use crate::simd::*;
use crate::tensor::{BLOCK, Buffer, DType, Encoding, Layout, Scratch, Tensor};
use std::ops::Range;

/// Copies a view's [`Packed`] storage into panels, and returns the same view of those. `None` if panels cannot hold it
/// exactly, or there is no memory.
pub fn reordered(view: &Tensor) -> Option<Tensor> {
    let reordered = Box::new(Reordered::new(view.encoding()?)?);
    Some(Tensor::from_encoding(DType::F32, &[], reordered).ok()?.with_layout(view.layout().clone()))
}

/// Panels that stand for packed bytes.
pub struct Reordered {
    pub geometry: Geometry,
    pub panels: QuantPanels,
}

impl Encoding for Reordered {
    fn read(&self, start: usize, out: &mut [u8]) {
        self.panels.decode(start, Some(self.geometry.scheme.format), bytemuck::cast_slice_mut(out));
    }

    quantized_hooks!(reordered => reordered.geometry.scheme.format.name);
}

/// A factor that panels move from the tensor's scale into the block scales. Under a tensor scale, block scales reach
/// the top of their dtype's range, which for the wide dtypes would overflow the kernels' sums.
pub(super) fn shrink(scheme: &Scheme) -> f32 {
    let is_narrow = matches!(scheme.scale_dtype, ScaleDtype::F16 | ScaleDtype::UE4M3);
    if scheme.tensor_scale && !is_narrow { 1.0 / (1u128 << 64) as f32 } else { 1.0 }
}

fn panel_layout_of(geometry: &Geometry) -> Option<PanelLayout> {
    let Geometry { rows, row_len, block_len, ref scheme, byte_len, .. } = *geometry;
    let bits = scheme.format.bits as usize;
    let (mut form, mut chunks_per_block) = Form::for_blocks(bits, block_len, row_len)?;
    let mut bias = 1 << (bits - 1);
    match &scheme.format.kind {
        FormatKind::Gguf(gguf) => {
            form.scaling = if gguf.values == NESTED_BLOCK { ScaleLayout::Nested } else { ScaleLayout::Half };
            (form.offsets, form.halved) = (gguf.has_min, gguf.group < CHUNK);
            (chunks_per_block, bias) = (gguf.values / CHUNK, gguf.zero as u8);
        }
        FormatKind::Float(float) => {
            (form.codes, bias) =
                (if bits == 8 { CodeKind::Float { mantissa: float.mantissa } } else { CodeKind::E2m1 }, 0);
        }
        _ if block_len == CHUNK && scheme.scale_dtype == ScaleDtype::F16 => form.scaling = ScaleLayout::Half,
        _ => {}
    }
    if scheme.format.lookup.is_some() {
        (form.codes, bias) = (CodeKind::Table, 0);
    }
    PanelLayout::new(form, [rows, row_len], chunks_per_block, bias, byte_len as u64)
}

/// Describes a matrix's codes as 4-bit codes. `None` if a chunk of them would not be sixteen consecutive bytes.
fn nibbles_of(packed: &Packed, bias: u8) -> Option<Nibbles<'_>> {
    let (Geometry { scheme, row_bytes, .. }, bytes) = (&packed.geometry, &packed.bytes[..]);
    let own = Nibbles { bytes, row_bytes: *row_bytes, step: 16, flipped: bias & 8, order: &NEIGHBOURS };
    match scheme.format.gguf() {
        Some(gguf) => {
            Some(Nibbles { bytes: &bytes[gguf.sole_plane()?..], step: gguf.bytes, flipped: 0, order: &HALVES, ..own })
        }
        None => (scheme.store != Store::Native).then_some(own),
    }
}

impl Reordered {
    #[inline(never)]
    fn new(packed: &Packed) -> Option<Self> {
        let geometry @ &Geometry { rows, row_len, .. } = &packed.geometry;
        let panel_layout = panel_layout_of(geometry)?;
        let codes = &packed.bytes[..rows * geometry.row_bytes];
        if geometry.scheme.format.float().is_some_and(|float| float.bits == 8 && !suit_kernels(codes, float)) {
            return None;
        }
        let tensor_scale = Some(packed.tensor_scale() / shrink(&geometry.scheme)).filter(|scale| scale.is_finite())?;
        let nibbles = nibbles_of(packed, panel_layout.bias);
        let mut panels = QuantPanels::build(panel_layout, [rows, row_len], &|rows, panel| {
            let read = |row, column, codes: &mut [u8], len| {
                packed.read_codes(row * row_len + column, bytemuck::cast_slice_mut(&mut codes[..len]));
            };
            if !nibbles.as_ref().is_some_and(|from| panel_layout.put_nibbles(rows.clone(), row_len, from, panel)) {
                panel_layout.put_codes(rows.clone(), row_len, 0, 0, &read, panel);
            }
            rows.into_iter().all(|row| panel_layout.put_headers(packed, row, panel))
        })?;
        panels.tensor_scale = tensor_scale;
        if let Some(lookup) = geometry.scheme.format.lookup {
            panels.table = CodeTable::new(&lookup.values)?;
        } else if panel_layout.form().codes == CodeKind::E2m1 {
            panels.table.values =
                [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, -0.0, -0.5, -1.0, -1.5, -2.0, -3.0, -4.0, -6.0];
        }
        let reordered = Self { geometry: geometry.clone(), panels };
        // Panels drop the bits outside the codes: a row's padding, and the upper half of a minifloat's own byte. Bytes
        // that came from another program may have those set, so check that they come back the same.
        let scheme = &geometry.scheme;
        let has_spare_bits = !geometry.row_len.is_multiple_of(scheme.packing_factor())
            || (scheme.format.has_bit_patterns() && scheme.format.bits < 8 && scheme.store == Store::Native);
        (!has_spare_bits || *reordered.restore(0..rows).ok()?.bytes == *packed.bytes).then_some(reordered)
    }

    /// Joins the first `rows` rows, a multiple of [`ROWS`], with `tail`, a matrix in [`Packed`] storage of the same
    /// scheme. `None` if `tail` cannot be panels too, or there is no memory.
    pub fn followed_by(&self, rows: usize, tail: &Tensor) -> Option<Tensor> {
        let Self { geometry, mut panels } = Self::new(tail.encoding()?)?;
        let (own, added) = (self.panels.panel_layout, panels.panel_layout);
        let is_alike = geometry.scheme == self.geometry.scheme && own == added;
        let geometry =
            Geometry::new(geometry.scheme, &[rows + panels.rows, panels.row_len]).ok().filter(|_| is_alike)?;
        let head = &self.panels.bytes[..rows / ROWS * own.panel_bytes];
        let mut bytes = Buffer::uninit(head.len() + panels.bytes.len()).ok()?;
        bytes[..head.len()].copy_from_slice(head);
        bytes[head.len()..].copy_from_slice(&panels.bytes);
        (panels.rows, panels.bytes) = (geometry.rows, bytes);
        Tensor::from_encoding(DType::F32, &[panels.rows, panels.row_len], Box::new(Self { geometry, panels })).ok()
    }

    /// A copy in the stored order, of which only `rows` hold their values.
    pub fn restore(&self, rows: Range<usize>) -> Result<Packed> {
        let Geometry { row_len, row_bytes, byte_len, .. } = self.geometry;
        let mut packed = Packed { geometry: self.geometry.clone(), bytes: Buffer::uninit(byte_len)? };
        packed.bytes[rows.start * row_bytes..rows.end * row_bytes].fill(0);
        packed.set_tensor_scale(self.panels.tensor_scale * shrink(&self.geometry.scheme));
        let mut scratch = Scratch::uninit();
        for row in rows {
            for column in (0..row_len).step_by(BLOCK) {
                let len = BLOCK.min(row_len - column);
                let codes = scratch.take(len.next_multiple_of(CHUNK));
                self.panels.read_codes(row, column / CHUNK, self.panels.panel_layout.bias, codes);
                packed.write_codes(row * row_len + column, &codes[..len]);
            }
            self.restore_headers(row, &mut packed);
        }
        Ok(packed)
    }

    /// Turns a view of these panels into the same view of [`Packed`] storage. Only the rows that it spans are restored.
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

/// Whether the kernels can take these 8-bit floats. They read each code's bits as a tiny float32, so they cannot see
/// NaN or infinity, and a subnormal costs some processors a hundred times as much as another code.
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
