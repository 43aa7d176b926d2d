//! The layout of a float weight that has been packed for `linear`. Its rows are grouped into panels, and interleaved
//! within each, so that one vector load gives the weights of neighbouring outputs for one input.

use super::grid::{corner, grid};
use super::kernels::{BFLOAT16_TILES, DEPTH_STEP, FLOAT16_TILES, GemmBlock, HalfScale, PANEL_BYTES, Tiles, sum_dtype};
use crate::error::Result;
use crate::ops::tasks::piece;
use crate::parallel;
use crate::simd::halves::{narrow_f16, widen_f16};
use crate::simd::*;
use crate::tensor::copy::{Grid, copy_grid};
use crate::tensor::{Buffer, DType, Encoding, HeapScratch, Tensor, convert};
use bytemuck::{cast_slice, cast_slice_mut};
use std::ops::Range;

/// Up to this many rows, widening halves in registers for each tile beats widening a block once.
const MAX_ROWS_FOR_FLOAT16_TILES: usize = 20;
const MAX_ROWS_FOR_BFLOAT16_TILES: usize = 48;

/// Row-major `[rows, depth]`, cut into slabs of [`DEPTH_STEP`] columns that are each stored as
/// `[rows / lanes, columns, lanes]`, the last panel padded with zeros. A product reads a slab as one long stream.
pub struct FloatPanels {
    bytes: Buffer,
    dtype: DType,
    /// The number of rows, rounded up to whole panels.
    rows: usize,
    depth: usize,
    /// float16 is stored times `2^lift`, which is exact and leaves no subnormals to slow a multiplication.
    lift: u32,
}

impl FloatPanels {
    /// The rows of a panel.
    pub fn lanes(dtype: DType) -> usize {
        PANEL_BYTES / sum_dtype(dtype).width()
    }

    /// A copy of a matrix in plain storage, of any strides but not empty. `None` for float16 that is not all finite.
    pub fn pack(matrix: &Tensor) -> Result<Option<Tensor>> {
        let (Some(plain), &[rows, depth]) = (matrix.storage_bytes(), matrix.shape()) else {
            return Ok(None);
        };
        let (dtype, grid) = (matrix.dtype(), grid(matrix.layout()));
        let (width, lanes) = (dtype.width(), Self::lanes(dtype));
        let padded_rows = rows.next_multiple_of(lanes);
        let mut bytes = Buffer::uninit_elements(padded_rows, depth * width)?;
        for (number, slab) in bytes.chunks_mut(padded_rows * depth.min(DEPTH_STEP) * width).enumerate() {
            let cols = piece(depth, DEPTH_STEP, number);
            let panel_bytes = cols.len() * lanes * width;
            parallel::rows(slab, panel_bytes, cols.len() * lanes, &|mut first, mut panels| {
                if grid.row_stride == 1 {
                    let whole = (rows / lanes - first).min(panels.len() / panel_bytes);
                    let (runs, rest) = panels.split_at_mut(whole * panel_bytes);
                    copy_runs(plain, corner(grid, first * lanes, cols.start), width, cols.len(), panel_bytes, runs);
                    (first, panels) = (first + whole, rest);
                }
                for (number, panel) in (first..).zip(panels.chunks_exact_mut(panel_bytes)) {
                    let present = lanes.min(rows - number * lanes);
                    if present < lanes {
                        panel.fill(0);
                    }
                    let from = corner(grid, number * lanes, cols.start).transposed();
                    copy_grid(width, plain, from, panel, Grid::dense(lanes), cols.len(), present);
                }
            });
        }
        let Some(lift) = (if dtype == DType::F16 { exponent_headroom(cast_slice(&bytes)) } else { Some(0) }) else {
            return Ok(None);
        };
        parallel::rows(&mut bytes, 16, 8, &|_, halves| scale_halves(halves, lift as i32));
        let panels = Self { bytes, dtype, rows: padded_rows, depth, lift };
        Tensor::from_encoding(dtype, &[rows, depth], Box::new(panels)).map(Some)
    }

    /// Where an element is stored, and the columns that its slab has from there on.
    fn locate(&self, row: usize, col: usize) -> (usize, usize) {
        let (slab, lane) = (piece(self.depth, DEPTH_STEP, col / DEPTH_STEP), row % Self::lanes(self.dtype));
        let panel = slab.start * self.rows + (row - lane) * slab.len();
        (panel + (col - slab.start) * Self::lanes(self.dtype) + lane, slab.end - col)
    }

    /// Whether the kernels can use the panels as the right operand at `grid`, in a product of `depth` that is summed in
    /// `dtype`.
    pub fn serve(&self, grid: Grid, depth: usize, dtype: DType) -> bool {
        (depth, grid.row_stride, grid.col_stride) == (self.depth, 1, self.depth as isize)
            && self.is_panel_step(grid.offset as isize)
            && Self::lanes(dtype) == Self::lanes(self.dtype)
    }

    /// Whether moving by so many elements leads from the start of one panel to the start of another.
    pub fn is_panel_step(&self, elements: isize) -> bool {
        elements.unsigned_abs().is_multiple_of(self.depth * Self::lanes(self.dtype))
    }

    /// Whether a few rows of `dtype` need no converted copy of a block.
    pub fn is_read_in_place(&self, dtype: DType) -> bool {
        self.dtype == dtype || self.dtype.is_half()
    }

    /// Sets `block.b` to the slab `depth` of the panels from element `offset` on, converting it into `scratch` if
    /// necessary. Returns special tiles if the block is left as halves.
    pub fn lend(
        &self,
        offset: usize,
        depth: &Range<usize>,
        dtype: DType,
        block: &mut GemmBlock,
        scratch: &mut HeapScratch,
    ) -> Result<Option<&'static Tiles>> {
        let (width, lanes) = (self.dtype.width(), Self::lanes(dtype));
        let stored = &self.bytes[self.locate(offset / self.depth, depth.start).0 * width..];
        let half = HalfScale::new(self.lift);
        (block.b, block.b_stride, block.half) = (stored.as_ptr(), (lanes * width) as isize, half);
        block.panel_stride = depth.len() * lanes * width;
        match self.dtype {
            same if same == dtype => return Ok(None),
            DType::F16 if block.rows <= MAX_ROWS_FOR_FLOAT16_TILES => {
                return Ok(Some(&FLOAT16_TILES));
            }
            DType::BF16 if block.rows <= MAX_ROWS_FOR_BFLOAT16_TILES => {
                return Ok(Some(&BFLOAT16_TILES));
            }
            _ => {}
        }
        let widened_stride = depth.len() * PANEL_BYTES;
        let widened = scratch.take(block.cols.div_ceil(lanes) * widened_stride)?;
        for (number, panel) in widened.chunks_exact_mut(widened_stride).enumerate() {
            let stored = &stored[number * block.panel_stride..][..depth.len() * lanes * width];
            if self.dtype == DType::F16 {
                widen_halves(cast_slice(stored), half, cast_slice_mut(panel));
            } else {
                convert(self.dtype, stored, dtype, panel);
            }
        }
        (block.b, block.b_stride, block.panel_stride) = (widened.as_ptr(), PANEL_BYTES as isize, widened_stride);
        Ok(None)
    }
}

impl Encoding for FloatPanels {
    fn read(&self, start: usize, out: &mut [u8]) {
        let (width, lanes, depth) = (self.dtype.width(), Self::lanes(self.dtype), self.depth);
        let (mut row, mut col) = (start / depth, start % depth);
        let mut rest = &mut *out;
        while !rest.is_empty() {
            let wanted = rest.len() / width;
            // Whole rows of one panel are read together, which makes the copy a transpose in registers.
            let rows = if col == 0 { (wanted / depth).clamp(1, lanes - row % lanes) } else { 1 };
            let (cols, mut done) = (wanted.min(depth - col), 0);
            while done < cols {
                let (offset, len) = self.locate(row, col + done);
                let from = Grid { offset, row_stride: 1, col_stride: lanes as isize };
                copy_grid(
                    width,
                    &self.bytes,
                    from,
                    &mut rest[done * width..],
                    Grid::dense(cols),
                    rows,
                    len.min(cols - done),
                );
                done += len;
            }
            rest = &mut rest[rows * cols * width..];
            (row, col) = (row + rows, 0);
        }
        scale_halves(out, -(self.lift as i32));
    }
}

/// Fills whole panels from a column-major matrix. Each of a panel's `steps` is then a contiguous run of it.
#[inline(never)]
fn copy_runs(plain: &[u8], from: Grid, width: usize, steps: usize, panel_bytes: usize, panels: &mut [u8]) {
    /// How many columns are read side by side, each as a sequential stream.
    const STREAMS: usize = 8;
    let (run_bytes, stride) = (panel_bytes / steps, from.col_stride * width as isize);
    for first in (0..steps).step_by(STREAMS) {
        let part = first * run_bytes..steps.min(first + STREAMS) * run_bytes;
        for (number, panel) in panels.chunks_exact_mut(panel_bytes).enumerate() {
            let mut at = corner(from, 0, first).offset * width + number * run_bytes;
            for run in panel[part.clone()].chunks_exact_mut(run_bytes) {
                let source = &plain[at..][..run_bytes];
                // A run is one vector or two.
                store(run, load(source));
                store(&mut run[run_bytes - 16..], load(&source[run_bytes - 16..]));
                at = at.wrapping_add_signed(stride);
            }
        }
    }
}

/// The largest `n` for which every value times `2^n` is still a finite float16. It is at most 10, which leaves no
/// subnormals. `None` unless all are finite.
fn exponent_headroom(halves: &[u16]) -> Option<u32> {
    const EXPONENT: u16 = 0x7c00;
    let (vectors, tail) = halves.as_chunks::<8>();
    let largest = vectors.iter().fold(splat(0u16), |largest, vector| largest.max(load(vector) & EXPONENT));
    let exponent = largest.as_slice().iter().chain(tail).fold(0, |largest, bits| (bits & EXPONENT).max(largest)) >> 10;
    30u32.checked_sub(exponent.into()).map(|headroom| headroom.min(10))
}

/// Multiplies finite float16 values by `2^power`, under which they stay finite and exact.
#[inline(never)]
fn scale_halves(halves: &mut [u8], power: i32) {
    if power == 0 {
        return;
    }
    let (factor, step) = (splat(f32::from_bits(((127 + power) as u32) << 23)), splat((power << 10) as i16));
    let (magnitude, least_normal) = (constant!(i16, bits 0x7fff), splat(((1 - power.min(0)) << 10) as i16));
    let (vectors, rest) = halves.as_chunks_mut::<16>();
    let mut last = [0; 16];
    last[..rest.len()].copy_from_slice(rest);
    for bytes in vectors.iter_mut().chain([&mut last]) {
        let bits: I16 = load(bytes).bitcast();
        // Between normal numbers, only the exponent changes.
        let scaled = if (bits & magnitude).simd_lt(least_normal).any_true() {
            let (low, high) = widen_f16(bits.bitcast());
            narrow_f16(low * factor, high * factor).to_bytes()
        } else {
            (bits + step).to_bytes()
        };
        store(bytes, scaled);
    }
    rest.copy_from_slice(&last[..rest.len()]);
}

#[inline(never)]
fn widen_halves(halves: &[[u16; 8]], scale: HalfScale, out: &mut [[f32; 8]]) {
    for (halves, out) in halves.iter().zip(out) {
        let [low, high] = scale.widen(load(halves));
        store(out, low);
        store(&mut out[4..], high);
    }
}
