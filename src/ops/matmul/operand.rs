//! Where a product's operands come from, and how a block of one reaches the kernels.
#![expect(unsafe_code)]

use super::grid::corner;
use super::kernels::PANEL_BYTES;
use super::panels::FloatPanels;
use crate::error::Result;
use crate::simd::*;
use crate::tensor::copy::{Grid, copy_grid};
use crate::tensor::{DType, HeapScratch, Region, Tensor};
use std::ops::Range;

/// A row of fewer bytes costs more to start converting than to convert.
const SHORT_ROW: usize = 1024;

/// `generate(offset, rows, cols, out, pitch)` writes a block of the matrix at `offset` to `out`. `pitch` counts
/// elements.
pub type Generator<'a> = dyn Fn(usize, Range<usize>, Range<usize>, &mut [u8], usize) + Sync + 'a;

#[derive(Clone, Copy)]
pub enum OperandSource<'a> {
    /// Elements of the dtype that is summed.
    Plain(&'a [u8]),
    /// Storage that is decoded or converted, a block at a time.
    Converted(&'a Tensor),
    /// A weight that `linear` has reordered. Only on the right.
    Panels(&'a FloatPanels),
    /// A matrix that exists only block by block, such as a convolution's patches. Only on the right.
    Generated(&'a Generator<'a>),
}

impl<'a> OperandSource<'a> {
    pub fn of(tensor: &'a Tensor, dtype: DType) -> Self {
        tensor.storage_bytes().filter(|_| tensor.dtype() == dtype).map_or(Self::Converted(tensor), Self::Plain)
    }
}

#[derive(Clone, Copy)]
pub struct MatrixOperand<'a> {
    pub source: OperandSource<'a>,
    pub grid: Grid,
}

/// A pointer to contiguous rows, and the bytes from one row to the next.
pub type RowPointer = (*const u8, isize);

/// Prefetches rows. wasm has no instruction for that, but a load from each cache line does the same: they are
/// independent, so the processor overlaps them.
///
/// # Safety
/// The rows must be readable.
#[inline(never)]
pub unsafe fn fetch(mut row: *const u8, stride: isize, rows: usize, bytes: usize) {
    for _ in 0..rows {
        let mut at = 0;
        while at < bytes {
            unsafe { row.add(at).read_volatile() };
            at += 64;
        }
        row = row.wrapping_offset(stride);
    }
}

#[inline(always)]
fn zero_panel(panel: &mut [u8]) {
    store(panel, splat(0u8));
    store(&mut panel[16..], splat(0u8));
}

impl MatrixOperand<'_> {
    pub fn transposed(self) -> Self {
        Self { grid: self.grid.transposed(), ..self }
    }

    /// Whether the kernels can read its rows without a copy.
    #[inline(always)]
    pub fn has_plain_rows(&self) -> bool {
        matches!(self.source, OperandSource::Plain(_)) && self.grid.col_stride == 1
    }

    /// The block without a copy, if its rows are contiguous and each is followed by `spare` readable elements.
    #[inline(always)]
    pub fn in_place(&self, width: usize, rows: &Range<usize>, cols: &Range<usize>, spare: usize) -> Option<RowPointer> {
        let (OperandSource::Plain(bytes), 1) = (self.source, self.grid.col_stride) else {
            return None;
        };
        let (first, last) =
            (corner(self.grid, rows.start, cols.start).offset, corner(self.grid, rows.end - 1, cols.start).offset);
        let fits = (first.max(last) + cols.len() + spare) * width <= bytes.len();
        fits.then_some((bytes.as_ptr().wrapping_add(first * width), self.grid.row_stride.wrapping_mul(width as isize)))
    }

    /// The block in place if possible, or else gathered into `scratch`.
    #[inline(always)]
    pub fn rows(
        &self,
        dtype: DType,
        rows: &Range<usize>,
        cols: &Range<usize>,
        scratch: &mut HeapScratch,
    ) -> Result<RowPointer> {
        match self.in_place(dtype.width(), rows, cols, 0) {
            Some(block) => Ok(block),
            None => self.gather(dtype, rows, cols, scratch),
        }
    }

    /// Copies the block to `scratch` as `dtype`, so that each row can be read in whole panels.
    #[inline(never)]
    pub fn gather(
        &self,
        dtype: DType,
        rows: &Range<usize>,
        cols: &Range<usize>,
        scratch: &mut HeapScratch,
    ) -> Result<RowPointer> {
        let (width, height, len) = (dtype.width(), rows.len(), cols.len());
        let from = corner(self.grid, rows.start, cols.start);
        let Grid { offset, row_stride, col_stride } = from;
        let region = Region { offset, rows: height, cols: len, row_stride, col_stride };
        if let OperandSource::Converted(tensor) = self.source
            && len * width < SHORT_ROW
        {
            // Convert all rows as one run. A read past the end of a row then lands in the next, so only the last needs
            // padding.
            let out = scratch.take(region.len() * width + PANEL_BYTES)?;
            zero_panel(&mut out[region.len() * width..]);
            tensor.read_region(&region, dtype, out);
            return Ok((out.as_ptr(), (len * width) as isize));
        }
        // Rows are an odd number of cache lines apart, so that they do not evict each other.
        let stride = (len * width).next_multiple_of(64) | 64;
        let pitch = stride / width;
        let out = scratch.take(height * stride)?;
        if !(len * width).is_multiple_of(PANEL_BYTES) {
            for row in 0..height {
                zero_panel(&mut out[row * stride + len * width / PANEL_BYTES * PANEL_BYTES..]);
            }
        }
        match self.source {
            OperandSource::Plain(bytes) => {
                // A transpose copies a few columns at a time, so that it reads the source in a few sequential streams.
                let strip = if from.row_stride != 1 || matches!(from.col_stride, 0 | 1) {
                    len
                } else if height > 64 {
                    8
                } else {
                    16
                };
                let mut col = 0;
                while col < len {
                    let (from, out) = (corner(from, 0, col), &mut out[col * width..]);
                    copy_grid(width, bytes, from, out, Grid::dense(pitch), height, strip.min(len - col));
                    col += strip;
                }
            }
            OperandSource::Converted(tensor) => tensor.read_region_pitched(&region, dtype, out, pitch),
            OperandSource::Generated(generate) => generate(self.grid.offset, rows.clone(), cols.clone(), out, pitch),
            OperandSource::Panels(_) => unreachable!(),
        }
        Ok((out.as_ptr(), stride as isize))
    }
}
