//! Runs a [`MatrixProduct`]: chooses a method from its sizes and strides, and splits the work into tasks.
#![expect(unsafe_code)]

use super::blocks::{Blocking, Task, in_steps};
use super::kernels::{DEPTH_STEP, GemmKernels, TINY_COLS};
use super::operand::OperandSource;
use super::product::{MatrixProduct, Start};
use crate::error::Result;
use crate::ops::epilogue::Epilogue;
use crate::ops::staging::OutputTensor;
use crate::ops::tasks::{piece, pieces, tasks_for, try_tasks};
use crate::parallel;
use crate::tensor::{Axis, DType, HeapScratch, Region, Tensor, advance};
use std::ops::Range;

/// When the result has a narrower dtype than the sums, they are converted in blocks of about this many, with at least
/// this many rows and columns.
const NARROWED_BLOCK: usize = 1 << 16;
const NARROWED_SIDE: usize = 480;

/// Chosen from the whole product, never from a task's share, so that results are the same on any number of threads.
#[derive(Clone, Copy)]
pub(super) enum MatmulMethod {
    Dots,
    Streams,
    Tiles(Blocking),
}

/// Runs a task for some steps of the batch.
type TaskFn<'a, 'b> = dyn Fn(&mut Task<'a>, MatmulMethod, Range<usize>) -> Result<()> + Sync + 'b;

impl<'a> MatrixProduct<'a> {
    fn method(&self) -> MatmulMethod {
        let Self { rows, cols, depth, b, .. } = *self;
        let width = self.dtype.width();
        let depth_step = DEPTH_STEP;
        // A block of `b` is about 256 KB, which stays in the L2 cache.
        let col_step = ((256 << 10) / width / depth.clamp(128, depth_step)) & !31;
        let fetch_ahead = depth >= 256 && rows.saturating_mul(depth) > 1 << 18;
        let blocked = Blocking { depth_step, col_step, b_in_place: false, tiny: false, fetch_ahead };
        match b.source {
            // With one tile of rows nothing is read twice, and long streams are the fastest.
            OperandSource::Panels(panels) if rows <= 3 && panels.is_read_in_place(self.dtype) => {
                return MatmulMethod::Tiles(Blocking { col_step: cols, ..blocked });
            }
            OperandSource::Panels(_) | OperandSource::Generated(_) => return MatmulMethod::Tiles(blocked),
            _ => {}
        }
        if cols <= TINY_COLS {
            return if depth <= 16 {
                MatmulMethod::Tiles(Blocking { b_in_place: true, tiny: true, ..blocked })
            } else {
                MatmulMethod::Dots
            };
        }
        if b.grid.col_stride != 1 {
            let few_rows = rows <= if depth >= 256 { 8 } else { 4 };
            return if b.grid.row_stride == 1 && few_rows && depth >= 16 {
                MatmulMethod::Dots
            } else {
                MatmulMethod::Tiles(blocked)
            };
        }
        let row_bytes = b.grid.row_stride.unsigned_abs().saturating_mul(width);
        if row_bytes <= if rows <= 32 { 1024 } else { 256 } || row_bytes.saturating_mul(depth) <= 32 << 10 {
            MatmulMethod::Tiles(Blocking { b_in_place: true, ..blocked })
        } else if rows <= 12 {
            // Too few rows to pay for a copy.
            MatmulMethod::Streams
        } else if rows <= 48 {
            // The copy is still a good part of the time, so use blocks that stay in the L1 cache.
            MatmulMethod::Tiles(Blocking { depth_step: 32, col_step: 256, ..blocked })
        } else {
            MatmulMethod::Tiles(blocked)
        }
    }

    /// The rows and columns of each task, when one product is cut into about `wanted` pieces.
    fn piece_size(&self, wanted: usize) -> (usize, usize) {
        let cols = pieces(self.cols, wanted).next_multiple_of(32).max(if self.rows > 16 { 64 } else { 32 });
        let mut row_pieces = wanted / pieces(self.cols, cols);
        if !self.b.has_plain_rows() {
            // Each piece of rows gathers `b` anew.
            row_pieces = row_pieces.min(parallel::threads());
        }
        (pieces(self.rows, row_pieces.max(1)).max(30), cols)
    }

    /// Writes the products to `out`, on the calling thread alone unless `threaded`.
    pub fn run(&self, out: &mut [u8], threaded: bool) -> Result<()> {
        self.run_then(out, threaded, Epilogue::default())
    }

    /// [`MatrixProduct::run`] in float32, finishing each block of `out` as soon as it is summed.
    pub fn run_then(&self, out: &mut [u8], threaded: bool, epilogue: Epilogue<'a>) -> Result<()> {
        assert!(epilogue.is_empty() || self.dtype == DType::F32);
        let Self { rows, cols, out_stride, .. } = *self;
        if self.count() == 0 || rows == 0 || cols == 0 {
            return Ok(());
        }
        let last = self.batch.iter().map(|axis| (axis.size - 1) * axis.strides[2] as usize).sum::<usize>();
        assert!((last + (rows - 1) * out_stride + cols) * self.dtype.width() <= out.len());
        let out = parallel::Disjoint::new(out);
        self.split(threaded, &|task, method, steps| {
            task.epilogue = (!epilogue.is_empty()).then_some((epilogue, out.as_ptr().cast_const()));
            // SAFETY: `out` holds every product, and no two tasks have the same rows, columns and step.
            unsafe { self.run_steps(task, out.as_ptr(), method, steps) }
        })
    }

    /// Fills `out`, in which the products follow each other with no gaps, converting them to its dtype.
    pub fn run_into(&self, out: &mut Tensor) -> Result<()> {
        if out.dtype() == self.dtype {
            return self.run(out.bytes_mut(), true);
        }
        assert!(self.out_stride == self.cols && self.count() * self.rows * self.cols == out.numel());
        let (output, size) = (OutputTensor::new(out), self.rows * self.cols);
        self.split(true, &|task, method, steps| {
            let (mut writer, all_rows, all_cols) = (output.writer(self.dtype), task.rows.clone(), task.cols.clone());
            let col_step = (NARROWED_BLOCK / all_rows.len()).max(NARROWED_SIDE) & !31;
            let row_step = (NARROWED_BLOCK / all_cols.len()).max(NARROWED_SIDE);
            let whole = all_rows.len() * all_cols.len() == size && self.cols <= col_step && self.rows <= row_step;
            in_steps!(steps in steps, if whole { (NARROWED_BLOCK / size).max(1) } else { 1 } => {
                in_steps!(rows in all_rows.clone(), row_step => { in_steps!(cols in all_cols.clone(), col_step => {
                    let region = Region {
                        offset: steps.start * size + rows.start * self.cols + cols.start,
                        rows: steps.len() * rows.len(),
                        cols: cols.len(),
                        row_stride: self.cols as isize,
                        col_stride: 1,
                    };
                    let before = steps.start * size + rows.start * cols.len() + cols.start;
                    (task.product.out_stride, task.rows, task.cols) = (cols.len(), rows.clone(), cols);
                    // SAFETY: the region is this task's, and its sums are placed where the block expects them.
                    unsafe {
                        let sums = writer.begin(region)?.as_mut_ptr();
                        let origin = sums.wrapping_sub(before.wrapping_mul(self.dtype.width()));
                        self.run_steps(task, origin, method, steps.clone())?;
                    }
                    writer.finish()?;
                }) });
            });
            Ok(())
        })
    }

    fn count(&self) -> usize {
        self.batch.iter().map(|axis| axis.size).product()
    }

    /// Cuts the work into tasks. No size but the depth is zero.
    fn split(&self, threaded: bool, job: &TaskFn<'a, '_>) -> Result<()> {
        let (count, Self { rows, cols, depth, .. }) = (self.count(), *self);
        // Reading `b` costs about as much as two more rows.
        let work = count as u64 * (rows as u64 + 2) * cols.max(8) as u64 * (depth as u64 + 4);
        let tasks = if threaded { tasks_for(work) } else { 1 };
        let (row_step, col_step) = if tasks > count { self.piece_size(pieces(tasks, count)) } else { (rows, cols) };
        let (row_pieces, col_pieces) = (pieces(rows, row_step), pieces(cols, col_step));
        let batch_step = (count / tasks).max(1);
        let method = self.method();
        try_tasks(pieces(count, batch_step) * row_pieces * col_pieces, &|number| {
            let mut task = Task {
                product: *self,
                kernels: GemmKernels::of(self.dtype),
                out: std::ptr::null_mut(),
                epilogue: None,
                rows: piece(rows, row_step, number / col_pieces % row_pieces),
                cols: piece(cols, col_step, number % col_pieces),
                a_scratch: HeapScratch::default(),
                b_scratch: HeapScratch::default(),
            };
            job(&mut task, method, piece(count, batch_step, number / col_pieces / row_pieces))
        })
    }

    unsafe fn run_steps(&self, task: &mut Task, out: *mut u8, method: MatmulMethod, steps: Range<usize>) -> Result<()> {
        let width = self.dtype.width();
        let inner = self.batch.last().unwrap_or(&Axis::UNIT);
        let bias_offset = if let Start::Bias(_, grid) = self.start { grid.offset } else { 0 };
        let mut step = steps.start;
        while step < steps.end {
            let mut offsets = [self.a.grid.offset, self.b.grid.offset, 0, bias_offset];
            advance(self.batch, step, &mut offsets);
            let run = (inner.size - step % inner.size).min(steps.end - step);
            let mut position = 0;
            while position < run as isize {
                let offset = |operand: usize| offsets[operand].wrapping_add_signed(position * inner.strides[operand]);
                (task.product.a.grid.offset, task.product.b.grid.offset) = (offset(0), offset(1));
                task.out = out.wrapping_add(offset(2).wrapping_mul(width));
                if let Start::Bias(_, grid) = &mut task.product.start {
                    grid.offset = offset(3);
                }
                // The fast path leaves out the last product, which may end too near the end of its storage to be read
                // in place.
                let repeats = run - 1;
                position += 1;
                unsafe {
                    match &method {
                        _ if self.depth == 0 => task.start_output(),
                        MatmulMethod::Dots => task.by_dots()?,
                        MatmulMethod::Streams => task.by_streams()?,
                        MatmulMethod::Tiles(blocking)
                            if position == 1 && repeats > 1 && task.repeat_in_place(blocking, inner, repeats) =>
                        {
                            position = repeats as isize
                        }
                        MatmulMethod::Tiles(blocking) => task.by_tiles(blocking)?,
                    }
                    // Tiles finish their blocks one by one.
                    if self.depth == 0 || !matches!(method, MatmulMethod::Tiles(_)) {
                        task.finish(&task.rows, &task.cols);
                    }
                }
            }
            step += run;
        }
        Ok(())
    }
}
