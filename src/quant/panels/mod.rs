//! Codes in the order that the packed matmul reads. `linear` swaps a weight's storage for this once, and
//! it is then the only copy: elements are decoded from it, and the stored order is rebuilt on demand.

pub mod form;
mod headers;
mod read;
mod reorder;

use super::{Geometry, Kind, Packed, ScaleDtype, Scheme, quantized_hooks};
use crate::error::Result;
use crate::simd::dot::{ByteDot, probe_byte_dot};
use crate::tensor::{Buffer, Encoding, Tensor};
use form::{CHUNK, Codes, FORMS, Form, NESTED_BLOCK, ROWS, Scaling};
use std::ops::Range;

/// Where the chunks and headers of a weight lie.
#[derive(Clone, Copy)]
pub struct Arrangement {
    /// An index of [`FORMS`].
    pub form: usize,
    /// In a panel. The last is padded with zeros, and so is the last panel.
    pub chunks: usize,
    /// A panel's last block may have fewer.
    pub chunks_per_block: usize,
    pub panel_bytes: usize,
    /// What was added to every code.
    pub bias: u8,
}

impl Arrangement {
    /// `None` for blocks that no form has, and for shapes that would be mostly padding.
    fn of(geometry: &Geometry) -> Option<Self> {
        let Geometry { rows, row_len, block_len, ref scheme, .. } = *geometry;
        let (bits, chunks) = (scheme.format.bits as usize, row_len.div_ceil(CHUNK));
        let halved = block_len != row_len && !block_len.is_multiple_of(CHUNK);
        let block_chunks = if halved { 1 } else { block_len.div_ceil(CHUNK) };
        let plain = Form { bits, scaling: Scaling::Single, offsets: false, halved, codes: Codes::Integer };
        let (form, chunks_per_block, bias) = match &scheme.format.kind {
            _ if row_len < CHUNK || rows < ROWS / 2 => return None,
            Kind::Gguf(gguf) => {
                let scaling = if gguf.values == NESTED_BLOCK { Scaling::Nested } else { Scaling::Half };
                (
                    Form { scaling, offsets: gguf.has_min, halved: gguf.group < CHUNK, ..plain },
                    gguf.values / CHUNK,
                    gguf.zero as u8,
                )
            }
            _ if block_len != row_len && !block_len.is_multiple_of(CHUNK / 2) => return None,
            Kind::Integer { .. } => {
                let half = block_len == CHUNK && scheme.scale_dtype == ScaleDtype::F16;
                let scaling = if half { Scaling::Half } else { Scaling::Single };
                (Form { scaling, ..plain }, block_chunks, 1 << (bits - 1))
            }
            Kind::Float(float) => {
                let codes = if bits == 8 { Codes::Float { mantissa: float.mantissa } } else { Codes::E2m1 };
                (Form { codes, ..plain }, block_chunks, 0)
            }
        };
        let bias = match bits {
            8 if form.codes != Codes::Integer || probe_byte_dot() == ByteDot::Signed => 0,
            8 => 128,
            _ => bias,
        };
        let headers = chunks.div_ceil(chunks_per_block) as u64 * form.header_bytes() as u64;
        let panel_bytes = headers + chunks as u64 * form.chunk_bytes() as u64;
        let most = (geometry.byte_len as u64 * 3 / 2 + 16384).min(i32::MAX as u64);
        let form = FORMS.iter().position(|&known| known == form)?;
        (panel_bytes * rows.div_ceil(ROWS) as u64 <= most).then_some(Self {
            form,
            chunks,
            chunks_per_block,
            panel_bytes: panel_bytes as usize,
            bias,
        })
    }

    #[inline(always)]
    pub fn form(&self) -> Form {
        FORMS[self.form]
    }

    /// The blocks in a panel.
    fn blocks(&self) -> usize {
        self.chunks.div_ceil(self.chunks_per_block)
    }

    /// From one header to the next.
    #[inline(never)]
    fn block_bytes(&self) -> usize {
        self.form().header_bytes() + self.chunks_per_block * self.form().chunk_bytes()
    }

    /// Where some chunks of a panel lie.
    #[inline(never)]
    pub fn stretch(&self, panel: usize, chunks: Range<usize>) -> Stretch {
        let (header_bytes, chunk_bytes) = (self.form().header_bytes(), self.form().chunk_bytes());
        let (block, skipped) = (chunks.start / self.chunks_per_block, chunks.start % self.chunks_per_block);
        let header = panel * self.panel_bytes + block * (header_bytes + self.chunks_per_block * chunk_bytes);
        Stretch { header, skipped, len: chunks.len(), per_block: self.chunks_per_block, header_bytes, chunk_bytes }
    }
}

/// Consecutive chunks of a panel. Places count bytes from the start of the panels.
#[derive(Clone, Copy)]
pub struct Stretch {
    /// That of the first chunk, and how many of its block's chunks come before that one.
    pub header: usize,
    skipped: usize,
    len: usize,
    per_block: usize,
    header_bytes: usize,
    chunk_bytes: usize,
}

impl Stretch {
    /// Where the first chunk's codes lie.
    #[inline(always)]
    pub fn start(&self) -> usize {
        self.header + self.header_bytes + self.skipped * self.chunk_bytes
    }

    /// Where each chunk's codes lie.
    #[inline(always)]
    pub fn chunks(self) -> Chunks {
        Chunks { next: self.start(), rest: self }
    }

    /// Each call gives a header's place and a group's number under it, and moves on by `step` groups. A chunk has
    /// `per_chunk` of them.
    #[inline(always)]
    pub fn groups(self, per_chunk: usize, step: usize) -> impl FnMut() -> (usize, usize) {
        let (per_block, block_bytes) =
            (self.per_block * per_chunk, self.header_bytes + self.per_block * self.chunk_bytes);
        let (mut header, mut group) = (self.header, self.skipped * per_chunk);
        #[inline(always)]
        move || {
            let place = (header, group);
            group += step;
            if group == per_block {
                (header, group) = (header + block_bytes, 0);
            }
            place
        }
    }
}

pub struct Chunks {
    rest: Stretch,
    next: usize,
}

impl Iterator for Chunks {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let (rest, chunk) = (&mut self.rest, self.next);
        rest.len = rest.len.checked_sub(1)?;
        (rest.skipped, self.next) = (rest.skipped + 1, chunk + rest.chunk_bytes);
        if rest.skipped == rest.per_block {
            (rest.skipped, self.next) = (0, self.next + rest.header_bytes);
        }
        Some(chunk)
    }
}

/// What panels multiply block scales by, and divide the tensor's scale by. Under a tensor's scale, those of a block
/// reach the top of their dtype's range, which for the wide dtypes leaves the kernels no room.
fn shrink(scheme: &Scheme) -> f32 {
    let is_narrow = matches!(scheme.scale_dtype, ScaleDtype::F16 | ScaleDtype::UE4M3);
    if scheme.tensor_scale && !is_narrow { 1.0 / (1u128 << 64) as f32 } else { 1.0 }
}

pub struct Panels {
    pub geometry: Geometry,
    pub arrangement: Arrangement,
    pub tensor_scale: f32,
    bytes: Buffer,
}

impl Panels {
    /// The weight's storage as panels, which it is reordered into if it can be.
    ///
    /// # Safety
    /// As for [`Tensor::replace_storage`].
    pub unsafe fn of(weight: &Tensor) -> Option<&Self> {
        if let Some(panels) = weight.encoding::<Packed>().and_then(Self::reorder) {
            unsafe { weight.replace_storage(Box::new(panels)) };
        }
        weight.encoding()
    }

    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

impl Encoding for Panels {
    fn read(&self, start: usize, out: &mut [u8]) {
        self.decode(start, bytemuck::cast_slice_mut(out));
    }

    quantized_hooks!(panels => panels.geometry.scheme.format.name);
}
