//! Walks one task's share of a product in blocks that fit the caches.
//!
//! Every method is `unsafe` for the same reason: `out` must be valid for the task's rows and columns, and no other task
//! may use them.
#![expect(unsafe_code)]

use super::grid::corner;
use super::kernels::{Dots, GemmBlock, GemmKernels, PANEL_BYTES, STREAMS};
use super::operand::{MatrixOperand, OperandSource, fetch};
use super::product::{MatrixProduct, Start};
use crate::error::Result;
use crate::ops::epilogue::Epilogue;
use crate::tensor::copy::{Grid, copy_grid_shared};
use crate::tensor::{Axis, HeapScratch};
use std::ops::Range;

/// Rows of `a` in a block: a multiple of every tile's height.
const ROW_STEP: usize = 60;
/// The depth and the columns of a block that is streamed.
const STREAM_STEP: usize = 2048;
/// The depth of one pass of dot products.
const DOT_DEPTH_STEP: usize = 1024;

/// Runs `$body` for each piece of `$range`, at most `$step` long. `step_by` would cost more than a small product does.
macro_rules! in_steps {
    ($part:ident in $range:expr, $step:expr => $body:block) => {{
        let Range { start: mut next, end } = $range;
        while next < end {
            let $part = next..end.min(next + $step);
            next = $part.end;
            $body
        }
    }};
}

pub(super) use in_steps;

#[derive(Clone, Copy)]
pub(super) struct Blocking {
    pub depth_step: usize,
    pub col_step: usize,
    pub b_in_place: bool,
    pub tiny: bool,
    /// Whether `a` is too large to stay in the cache from one block of `b` to the next.
    pub fetch_ahead: bool,
}

/// One task's view of one product of the batch.
pub(super) struct Task<'a> {
    pub product: MatrixProduct<'a>,
    pub kernels: &'static GemmKernels,
    pub out: *mut u8,
    /// The epilogue, if it does anything, and the start of the whole output.
    pub epilogue: Option<(Epilogue<'a>, *const u8)>,
    pub rows: Range<usize>,
    pub cols: Range<usize>,
    pub a_scratch: HeapScratch,
    pub b_scratch: HeapScratch,
}

impl Task<'_> {
    #[inline(always)]
    fn out_at(&self, row: usize, col: usize) -> *mut u8 {
        self.out.wrapping_add((row * self.product.out_stride + col) * self.product.dtype.width())
    }

    #[inline(never)]
    unsafe fn fill(&self, bytes: &[u8], grid: Grid, rows: &Range<usize>, cols: &Range<usize>) {
        let (width, stride) = (self.product.dtype.width(), self.product.out_stride);
        let len = ((rows.len() - 1) * stride + cols.len()) * width;
        let target = std::ptr::slice_from_raw_parts_mut(self.out_at(rows.start, cols.start), len);
        let from = corner(grid, rows.start, cols.start);
        unsafe { copy_grid_shared(width, bytes, from, target, Grid::dense(stride), rows.len(), cols.len()) };
    }

    /// Initializes a block of the output if `depth` is its first part. Returns whether the kernel must add to the block
    /// rather than overwrite it.
    #[inline(always)]
    unsafe fn begin(&self, rows: &Range<usize>, cols: &Range<usize>, depth: &Range<usize>) -> bool {
        match self.product.start {
            Start::Zero => return depth.start > 0,
            Start::Bias(bytes, grid) if depth.start == 0 => unsafe { self.fill(bytes, grid, rows, cols) },
            _ => {}
        }
        true
    }

    /// Applies any epilogue to a block whose sums are complete.
    #[inline(always)]
    pub unsafe fn finish(&self, rows: &Range<usize>, cols: &Range<usize>) {
        let Some((epilogue, origin)) = &self.epilogue else {
            return;
        };
        let (runs, len) =
            if cols.len() == self.product.out_stride { (1, rows.len() * cols.len()) } else { (rows.len(), cols.len()) };
        for row in rows.start..rows.start + runs {
            let start = self.out_at(row, cols.start);
            epilogue.finish((start.addr() - origin.addr()) / 4, unsafe {
                std::slice::from_raw_parts_mut(start.cast(), len)
            });
        }
    }

    /// Writes the output's initial value.
    pub unsafe fn start_output(&self) {
        let everywhere = Grid { offset: 0, row_stride: 0, col_stride: 0 };
        unsafe {
            if !self.begin(&self.rows, &self.cols, &(0..0)) {
                self.fill(bytemuck::bytes_of(&0u64), everywhere, &self.rows, &self.cols);
            }
        }
    }

    /// A block that covers all the task's rows. The caller fills in the operands.
    #[inline(always)]
    fn block(&self, cols: usize, depth: usize) -> GemmBlock {
        GemmBlock {
            c: self.out,
            c_stride: self.product.out_stride * self.product.dtype.width(),
            rows: self.rows.len(),
            cols,
            depth,
            ..GemmBlock::EMPTY
        }
    }

    /// How many columns are needed to pad `cols` to whole panels.
    #[inline(always)]
    fn spare(&self, cols: &Range<usize>) -> usize {
        cols.len().wrapping_neg() & (PANEL_BYTES - 1) >> self.product.dtype.width().trailing_zeros()
    }

    /// A fast path for batches of small matrices: computes `count` products along `axis`, if each is one block that can
    /// be read in place. Returns whether it did.
    #[inline(never)]
    pub unsafe fn repeat_in_place(&self, blocking: &Blocking, axis: &Axis, count: usize) -> bool {
        let MatrixProduct { dtype, a, mut b, depth, start, .. } = self.product;
        let (width, all_depth, spare) = (dtype.width(), 0..depth, self.spare(&self.cols));
        let first = (a.in_place(width, &self.rows, &all_depth, 0), b.in_place(width, &all_depth, &self.cols, spare));
        let ((Some(a_rows), Some(b_rows)), Start::Zero, None) = (first, start, self.epilogue) else {
            return false;
        };
        b.grid.offset = b.grid.offset.wrapping_add_signed((count - 1) as isize * axis.strides[1]);
        let one_block = blocking.b_in_place && depth <= blocking.depth_step && self.cols.len() <= blocking.col_step;
        if !one_block || b.in_place(width, &all_depth, &self.cols, spare).is_none() {
            return false;
        }
        let mut block = self.block(self.cols.len(), depth);
        ((block.a, block.a_stride), (block.b, block.b_stride)) = (a_rows, b_rows);
        block.c = self.out_at(self.rows.start, self.cols.start);
        let step = |operand: usize| axis.strides[operand] * width as isize;
        for _ in 0..count {
            unsafe { if blocking.tiny { (self.kernels.tiny)(&block) } else { self.kernels.tiles.multiply(&block) } }
            (block.a, block.b, block.c) =
                (block.a.wrapping_offset(step(0)), block.b.wrapping_offset(step(1)), block.c.wrapping_offset(step(2)));
        }
        true
    }

    /// The general method. A block of `b` stays in the L2 cache while it is multiplied by all rows of `a`, of which a
    /// few at a time are in L1.
    #[inline(never)]
    pub unsafe fn by_tiles(&mut self, blocking: &Blocking) -> Result<()> {
        let (dtype, all_depth) = (self.product.dtype, 0..self.product.depth);
        let width = dtype.width();

        let mut next_col = self.cols.start;
        while next_col < self.cols.end {
            let b = &self.product.b;
            let mut cols = next_col..self.cols.end.min(next_col + blocking.col_step);
            let mut spare = self.spare(&cols);
            if blocking.b_in_place
                && spare > 0
                && cols.len() > 32
                && b.in_place(width, &all_depth, &cols, spare).is_none()
            {
                // The last panel would be read past the end of the storage, so it becomes a block that is gathered.
                (cols.end, spare) = (cols.end + spare - PANEL_BYTES / width, 0);
            }
            next_col = cols.end;
            in_steps!(depth in all_depth.clone(), blocking.depth_step => {
                let mut block = self.block(cols.len(), depth.len());
                let mut tiles = &self.kernels.tiles;
                if let OperandSource::Panels(panels) = b.source {
                    let offset = corner(b.grid, 0, cols.start).offset;
                    tiles = panels.lend(offset, &depth, dtype, &mut block, &mut self.b_scratch)?.unwrap_or(tiles);
                } else {
                    (block.b, block.b_stride) = match b.in_place(width, &depth, &cols, spare) {
                        Some(rows) if blocking.b_in_place => rows,
                        _ => b.gather(dtype, &depth, &cols, &mut self.b_scratch)?,
                    };
                }
                in_steps!(rows in self.rows.clone(), ROW_STEP => {
                    (block.a, block.a_stride) = self.product.a.rows(dtype, &rows, &depth, &mut self.a_scratch)?;
                    (block.c, block.rows) = (self.out_at(rows.start, cols.start), rows.len());
                    unsafe {
                        if blocking.fetch_ahead {
                            fetch(block.a, block.a_stride, rows.len(), depth.len() * width);
                        }
                        block.accumulate = self.begin(&rows, &cols, &depth);
                        if blocking.tiny { (self.kernels.tiny)(&block) } else { tiles.multiply(&block) }
                        if depth.end == all_depth.end {
                            self.finish(&rows, &cols);
                        }
                    }
                });
            });
        }
        Ok(())
    }

    /// For few rows and a row-major `b`, which is read once without a copy. Each pass takes [`STREAMS`] rows of `b`
    /// that lie far apart, and the next pass the row after each, so memory is read in a few long sequential streams.
    #[inline(never)]
    pub unsafe fn by_streams(&mut self) -> Result<()> {
        let MatrixProduct { dtype, a, b, depth, .. } = self.product;
        unsafe { self.start_output() };
        in_steps!(cols in self.cols.clone(), STREAM_STEP => {
            in_steps!(depth in 0..depth, STREAM_STEP => {
                let mut block = self.block(cols.len(), STREAMS);
                let (factors, a_stride) = a.rows(dtype, &self.rows, &depth, &mut self.a_scratch)?;
                (block.a_stride, block.c) = (a_stride, self.out_at(self.rows.start, cols.start));
                let gap = depth.len() / STREAMS;
                for step in (0..gap).chain(STREAMS * gap..depth.len()) {
                    let row_stride = b.grid.row_stride * gap as isize;
                    let lines =
                        MatrixOperand { grid: Grid { row_stride, ..corner(b.grid, depth.start + step, 0) }, ..b };
                    block.depth = if step < gap { STREAMS } else { 1 };
                    (block.b, block.b_stride) = lines.rows(dtype, &(0..block.depth), &cols, &mut self.b_scratch)?;
                    block.a = factors.wrapping_add(step * dtype.width());
                    unsafe { (self.kernels.stream)(&block, gap) };
                }
            });
        });
        Ok(())
    }

    /// For few rows (or columns): takes the dot product of each with every line of the other operand, which is read
    /// once.
    #[inline(never)]
    pub unsafe fn by_dots(&mut self) -> Result<()> {
        let dtype = self.product.dtype;
        let rows = (self.product.a, self.rows.clone(), self.product.out_stride * dtype.width());
        let cols = (self.product.b.transposed(), self.cols.clone(), dtype.width());
        let ((few, vectors, vector_step), (many, lines, line_step)) =
            if rows.1.len() <= cols.1.len() { (rows, cols) } else { (cols, rows) };
        in_steps!(depth in 0..self.product.depth, DOT_DEPTH_STEP => {
            let accumulate = unsafe { self.begin(&self.rows, &self.cols, &depth) };
            let (first_vector, vector_stride) = few.rows(dtype, &vectors, &depth, &mut self.a_scratch)?;
            in_steps!(part in lines.clone(), (4096 / depth.len()).next_multiple_of(4) => {
                let (lines, line_stride) = many.rows(dtype, &part, &depth, &mut self.b_scratch)?;
                for number in 0..vectors.len() {
                    let dots = Dots {
                        vector: first_vector.wrapping_offset(number as isize * vector_stride),
                        lines,
                        line_stride,
                        count: part.len(),
                        depth: depth.len(),
                        out: self.out.wrapping_add((vectors.start + number) * vector_step + part.start * line_step),
                        out_stride: line_step,
                        accumulate,
                    };
                    unsafe { (self.kernels.dots)(&dots) };
                }
            });
        });
        Ok(())
    }
}
