//! Quantized weights in the layout that the matmul kernels read, which `form` describes. Panels replace a weight's
//! storage and are then its only copy: elements are decoded from them, and the stored order is rebuilt on demand.

mod affine;
mod encode;
pub mod form;
mod headers;
mod read;
mod reorder;
pub mod table;

pub(super) use reorder::Reordered;
pub use reorder::reordered;

use crate::parallel;
use crate::simd::dot::{ByteDot, probe_byte_dot};
use crate::tensor::{Buffer, Encoding, Tensor};
use form::{CHUNK, CodeKind, FORMS, Form, ROWS};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use table::CodeTable;

/// Where the chunks and headers of a weight lie.
#[derive(Clone, Copy, PartialEq)]
pub struct PanelLayout {
    /// An index of [`FORMS`].
    pub form: usize,
    /// The chunks in a panel. The last is padded with zeros, and so is the last panel.
    pub chunks: usize,
    /// The chunks under one header. A panel's last block may have fewer.
    pub chunks_per_block: usize,
    pub panel_bytes: usize,
    /// What was added to each signed code before it was stored.
    pub bias: u8,
}

impl PanelLayout {
    /// `None` for a form that has no kernels, and for shapes that would be mostly padding. Adding `bias` makes every
    /// signed code unsigned.
    #[inline(never)]
    fn new(
        form: Form,
        [rows, row_len]: [usize; 2],
        chunks_per_block: usize,
        bias: u8,
        stored_bytes: u64,
    ) -> Option<Self> {
        let bias = match form.bits {
            8 if form.codes != CodeKind::Integer || probe_byte_dot() == ByteDot::Signed => 0,
            8 => 128,
            _ => bias,
        };
        let chunks = row_len.div_ceil(CHUNK);
        let headers = chunks.div_ceil(chunks_per_block) as u64 * form.header_bytes() as u64;
        let panel_bytes = headers + chunks as u64 * form.chunk_bytes() as u64;
        let most = (stored_bytes * 3 / 2 + 16384).min(i32::MAX as u64);
        let fits = row_len >= CHUNK && rows >= ROWS / 2 && panel_bytes * rows.div_ceil(ROWS) as u64 <= most;
        fits.then_some(Self { form: form.index()?, chunks, chunks_per_block, panel_bytes: panel_bytes as usize, bias })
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
    pub fn stretch(&self, panel: usize, chunks: Range<usize>) -> ChunkRange {
        let (header_bytes, chunk_bytes) = (self.form().header_bytes(), self.form().chunk_bytes());
        let (block, skipped) = (chunks.start / self.chunks_per_block, chunks.start % self.chunks_per_block);
        let header = panel * self.panel_bytes + block * (header_bytes + self.chunks_per_block * chunk_bytes);
        ChunkRange { header, skipped, len: chunks.len(), per_block: self.chunks_per_block, header_bytes, chunk_bytes }
    }
}

/// Consecutive chunks of a panel. Places count bytes from the start of the panels.
#[derive(Clone, Copy)]
pub struct ChunkRange {
    /// The offset of the first chunk's header. `skipped` is how many chunks of its block come before that chunk.
    pub header: usize,
    skipped: usize,
    len: usize,
    per_block: usize,
    header_bytes: usize,
    chunk_bytes: usize,
}

impl ChunkRange {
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

    /// A function that walks over the groups, `step` at a time. Each call returns the offset of a header and the
    /// group's index under it. A chunk has `per_chunk` groups.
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
    rest: ChunkRange,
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

/// Fills the zeroed panel of some rows, and says whether they suit the kernels.
type Fill<'a> = &'a (dyn Fn(Range<usize>, &mut [u8]) -> bool + Sync);

pub struct QuantPanels {
    pub rows: usize,
    pub row_len: usize,
    pub panel_layout: PanelLayout,
    pub tensor_scale: f32,
    /// The stored integer code that stands for zero, where there is no offset.
    pub centre: i32,
    /// For codes that are looked up.
    pub table: CodeTable,
    /// Set if products of these 8-bit codes may be summed in 16 bits. Each 16-bit sum takes sixteen codes of a chunk,
    /// and this is the largest Euclidean norm of any such sixteen, after `centre` is subtracted. It bounds the sums.
    pub norm: Option<f32>,
    bytes: Buffer,
}

impl QuantPanels {
    /// The tensor's storage, if it is panels.
    pub fn of(weight: &Tensor) -> Option<&Self> {
        weight.encoding::<Reordered>().map(|reordered| &reordered.panels).or_else(|| weight.encoding())
    }

    /// `None` if some rows do not suit the kernels, or there is no memory.
    #[inline(never)]
    fn build(panel_layout: PanelLayout, [rows, row_len]: [usize; 2], fill: Fill) -> Option<Self> {
        let (panel_bytes, suitable) = (panel_layout.panel_bytes, AtomicBool::new(true));
        let mut bytes = Buffer::uninit(rows.div_ceil(ROWS) * panel_bytes).ok()?;
        parallel::rows(&mut bytes, panel_bytes, ROWS * row_len, &|first, panels| {
            for (index, panel) in (first..).zip(panels.chunks_exact_mut(panel_bytes)) {
                panel.fill(0);
                if !fill(index * ROWS..rows.min((index + 1) * ROWS), panel) {
                    return suitable.store(false, Relaxed);
                }
            }
        });
        let (centre, table) = (panel_layout.bias.into(), CodeTable::default());
        let panels = Self { rows, row_len, panel_layout, tensor_scale: 1.0, centre, table, norm: None, bytes };
        suitable.into_inner().then_some(panels)
    }

    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

/// Panels are an encoding by themselves only when they were made from an [`Affine`](super::Affine) matrix.
impl Encoding for QuantPanels {
    fn read(&self, start: usize, out: &mut [u8]) {
        self.decode(start, None, bytemuck::cast_slice_mut(out));
    }

    fn quantized_dtype(&self) -> Option<&'static str> {
        Some(super::affine::NAME)
    }
}
