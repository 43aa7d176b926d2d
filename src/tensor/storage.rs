//! The memory behind a tensor: a plain buffer, or an [`Encoding`] that decodes elements on demand.

use super::copy::{Grid, copy_grid};
use super::{BLOCK, Buffer, DType, Layout, Region, Scratch, Tensor, convert};
use crate::error::Result;
use std::any::Any;

/// Elements kept in another form than one after the other: packed codes, or the panels of a matmul.
///
/// Positions are logical, as a [`Layout`] counts them, so every view and every operator works through `read`.
pub trait Encoding: Any + Send + Sync {
    /// Decodes the elements from position `start` until `out` is full, in the storage's dtype.
    fn read(&self, start: usize, out: &mut [u8]);

    /// The dtype that users see, if the elements are quantized. Without one the encoding is invisible.
    fn quantized_dtype(&self) -> Option<&'static str> {
        None
    }

    /// What `view.nbytes` reports.
    fn nbytes(&self, view: &Tensor) -> usize {
        view.numel() * view.dtype().width()
    }

    /// A tensor whose row-major bytes are what `view.bytes()` gives.
    fn to_bytes(&self, view: &Tensor) -> Result<Tensor> {
        view.dense()
    }

    /// Checks that the `view()` method, which never copies, may give `view` this `shape`.
    fn check_view(&self, _view: &Tensor, _shape: &[usize]) -> Result<()> {
        Ok(())
    }

    /// The elements of `view` in row-major order under `shape`, in new storage: for `contiguous`, and for a
    /// `reshape` that strides cannot express.
    fn repack(&self, view: &Tensor, shape: &[usize]) -> Result<Tensor> {
        Ok(view.dense()?.with_layout(Layout::contiguous(shape)))
    }
}

pub(super) enum StorageData {
    Plain(Buffer),
    Encoded(Box<dyn Encoding>),
}

pub(super) struct Storage {
    pub dtype: DType,
    pub data: StorageData,
}

/// Runs at least this long pay for a conversion each.
const LONG_RUN: usize = 128;
/// Decoding a whole span beats decoding single elements up to this stride.
const MAX_DECODED_STRIDE: usize = 64;

impl Storage {
    /// The region's bytes without a copy, if they are already `dtype` and contiguous.
    #[inline]
    pub fn borrow(&self, region: &Region, dtype: DType) -> Option<&[u8]> {
        match &self.data {
            StorageData::Plain(bytes) if self.dtype == dtype && region.is_dense() => {
                bytes.get(region.offset * dtype.width()..)?.get(..region.len() * dtype.width())
            }
            _ => None,
        }
    }

    /// Writes the region to `out` as `dtype`, with `pitch` elements from one row to the next.
    pub fn read(&self, region: &Region, dtype: DType, out: &mut [u8], pitch: usize) {
        let width = self.dtype.width();
        let (rows, cols) = (region.rows, region.cols);
        let gapless = pitch == cols || rows == 1;
        let target = Grid { offset: 0, row_stride: pitch as isize, col_stride: 1 };
        let same_dtype = dtype == self.dtype;
        match &self.data {
            _ if region.is_empty() => {}
            StorageData::Plain(bytes) if same_dtype => copy_grid(width, bytes, region.grid(), out, target, rows, cols),
            data if gapless && region.is_dense() && (same_dtype || matches!(data, StorageData::Plain(_))) => {
                let out = &mut out[..region.len() * dtype.width()];
                match data {
                    StorageData::Plain(bytes) => convert(self.dtype, &bytes[region.offset * width..], dtype, out),
                    StorageData::Encoded(encoding) => encoding.read(region.offset, out),
                }
            }
            // Long runs are converted straight into their places.
            _ if !gapless && !same_dtype && region.col_stride == 1 && cols >= LONG_RUN => {
                for row in 0..rows {
                    let line = Region::line(region.grid().row(row), cols, 1);
                    self.read(&line, dtype, &mut out[row * pitch * dtype.width()..], cols);
                }
            }
            _ if region.len() > BLOCK => {
                let by_rows = rows > 1 && (cols <= 64 || region.col_stride == 1 || rows >= cols);
                let (first, second) = region.halves(by_rows);
                let skipped = if by_rows { first.rows * pitch } else { first.cols };
                self.read(&first, dtype, out, pitch);
                self.read(&second, dtype, &mut out[skipped * dtype.width()..], pitch);
            }
            StorageData::Encoded(encoding) if same_dtype => decode(encoding.as_ref(), width, region, out, target),
            _ if gapless => self.read_then_convert(region, dtype, &mut out[..region.len() * dtype.width()]),
            _ => self.read_then_spread(region, dtype, out, target),
        }
    }

    #[inline(never)]
    fn read_then_spread(&self, region: &Region, dtype: DType, out: &mut [u8], target: Grid) {
        let mut scratch = Scratch::uninit();
        let converted = scratch.take(region.len() * dtype.width());
        self.read(region, dtype, converted, region.cols);
        copy_grid(dtype.width(), converted, Grid::dense(region.cols), out, target, region.rows, region.cols);
    }

    #[inline(never)]
    fn read_then_convert(&self, region: &Region, dtype: DType, out: &mut [u8]) {
        let mut scratch = Scratch::uninit();
        let stored = scratch.take(region.len() * self.dtype.width());
        self.read(region, self.dtype, stored, region.cols);
        convert(self.dtype, stored, dtype, out);
    }
}

/// Decodes at most [`BLOCK`] elements, along whichever of the region's two directions has the shorter stride.
#[inline(never)]
fn decode(encoding: &dyn Encoding, width: usize, region: &Region, out: &mut [u8], target: Grid) {
    let down = region.rows > 1
        && (region.cols == 1 || (1..region.col_stride.unsigned_abs()).contains(&region.row_stride.unsigned_abs()));
    let (region, target) = if down { (region.transposed(), target.transposed()) } else { (*region, target) };
    let Region { rows, cols, row_stride, col_stride, .. } = region;
    let at = |row: usize, col: usize| {
        region.offset.wrapping_add_signed(row as isize * row_stride + col as isize * col_stride)
    };
    // How many steps of `stride`, each `len` elements long, are decoded as one span.
    let together = |stride: isize, len: usize| match stride.unsigned_abs() {
        reach @ ..=MAX_DECODED_STRIDE => (BLOCK - len) / reach.max(1) + 1,
        _ => 1,
    };
    let piece_cols = together(col_stride, 1).min(cols);
    let piece_rows =
        if piece_cols == cols { together(row_stride, (cols - 1) * col_stride.unsigned_abs() + 1).min(rows) } else { 1 };
    let mut scratch = Scratch::uninit();
    if piece_rows == 1 && col_stride == 1 {
        // Lines that run down the target are gathered first, so that one transpose places them all.
        let in_place = target.col_stride == 1;
        let gathered = scratch.take::<u8>(region.len() * width);
        let (lines, pitch) = if in_place { (&mut *out, target.row_stride as usize) } else { (&mut *gathered, cols) };
        for row in 0..rows {
            encoding.read(at(row, 0), &mut lines[row * pitch * width..][..cols * width]);
        }
        if !in_place {
            copy_grid(width, gathered, Grid::dense(cols), out, target, rows, cols);
        }
        return;
    }
    for row in (0..rows).step_by(piece_rows) {
        for col in (0..cols).step_by(piece_cols) {
            let (rows, cols) = (piece_rows.min(rows - row), piece_cols.min(cols - col));
            let (down, across) = ((rows - 1) as isize * row_stride, (cols - 1) as isize * col_stride);
            let back = (down.min(0) + across.min(0)).unsigned_abs();
            let span = scratch.take((down.unsigned_abs() + across.unsigned_abs() + 1) * width);
            encoding.read(at(row, col) - back, span);
            let from = Grid { offset: back, ..region.grid() };
            let to = Grid { offset: row * target.row_stride as usize + col * target.col_stride as usize, ..target };
            copy_grid(width, span, from, out, to, rows, cols);
        }
    }
}
