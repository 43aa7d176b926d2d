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
use form::{CHUNK, FORMS, Form, NESTED_BLOCK, ROWS, Scaling};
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

/// Consecutive chunks under one header. `header` counts bytes from the start of the panels.
pub struct Run {
    pub header: usize,
    /// How many of the block's chunks come before the run.
    pub skipped: usize,
    pub chunks: usize,
}

impl Arrangement {
    /// `None` for 8-bit floats, for blocks that cut through half a chunk, and for shapes that would be mostly padding.
    fn of(geometry: &Geometry) -> Option<Self> {
        let Geometry { rows, row_len, block_len, ref scheme, .. } = *geometry;
        let (bits, chunks) = (scheme.format.bits as usize, row_len.div_ceil(CHUNK));
        let halved = block_len != row_len && !block_len.is_multiple_of(CHUNK);
        let block_chunks = if halved { 1 } else { block_len.div_ceil(CHUNK) };
        let plain = Form { bits, scaling: Scaling::Single, offsets: false, halved, minifloat: false };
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
            Kind::Float(_) => (Form { minifloat: true, ..plain }, block_chunks, 0),
        };
        let bias = match bits {
            8 if probe_byte_dot() == ByteDot::Signed => 0,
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

    /// Cuts some chunks of a panel where the header changes.
    #[inline(always)]
    pub fn runs(&self, panel: usize, chunks: Range<usize>) -> Runs {
        let (header_bytes, chunk_bytes) = (self.form().header_bytes(), self.form().chunk_bytes());
        let (block, skipped) = (chunks.start / self.chunks_per_block, chunks.start % self.chunks_per_block);
        let header = panel * self.panel_bytes + block * (header_bytes + self.chunks_per_block * chunk_bytes);
        Runs { header, skipped, left: chunks.len(), per_block: self.chunks_per_block, header_bytes, chunk_bytes }
    }
}

#[derive(Clone)]
pub struct Runs {
    header: usize,
    skipped: usize,
    left: usize,
    per_block: usize,
    header_bytes: usize,
    chunk_bytes: usize,
}

impl Runs {
    /// Where each chunk's codes lie.
    #[inline(always)]
    pub fn chunks(self) -> Chunks {
        Chunks { next: self.header + self.header_bytes + self.skipped * self.chunk_bytes, runs: self }
    }
}

pub struct Chunks {
    runs: Runs,
    next: usize,
}

impl Iterator for Chunks {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let (runs, chunk) = (&mut self.runs, self.next);
        runs.left = runs.left.checked_sub(1)?;
        (runs.skipped, self.next) = (runs.skipped + 1, chunk + runs.chunk_bytes);
        if runs.skipped == runs.per_block {
            (runs.skipped, self.next) = (0, self.next + runs.header_bytes);
        }
        Some(chunk)
    }
}

impl Iterator for Runs {
    type Item = Run;

    #[inline(always)]
    fn next(&mut self) -> Option<Run> {
        let chunks = self.left.min(self.per_block - self.skipped);
        let codes = self.header + self.header_bytes + self.skipped * self.chunk_bytes;
        let run = Run { header: self.header, skipped: self.skipped, chunks };
        (self.header, self.skipped, self.left) = (codes + chunks * self.chunk_bytes, 0, self.left - chunks);
        (chunks > 0).then_some(run)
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
