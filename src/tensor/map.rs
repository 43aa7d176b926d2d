//! Runs an element-wise kernel over broadcast operands of any layout, dtype and storage.
#![expect(unsafe_code)]

use super::batch::{GroupBuffer, InputRun, Kernel, MAX_INPUTS, call};
use super::copy::{Grid, copy_grid_shared};
use super::stacks::{is_stack, is_stacked_in};
use super::{
    BLOCK, DType, Layout, LoopPlan, MAX_OPERANDS, Region, RegionReader, Scratch, Shape, Tensor, broadcast_shapes,
    checked_numel, convert,
};
use crate::error::Result;
use crate::parallel::{self, Disjoint, FirstError};
use seq_macro::seq;
use smallvec::SmallVec;
use std::ops::Range;

/// An element-wise operation.
pub struct Map<'a> {
    /// One to three operands, each with the dtype that the kernel reads it as.
    pub inputs: &'a [(&'a Tensor, DType)],
    /// The dtype that the kernel writes.
    pub computed: DType,
    /// The dtype of the result, to which the kernel's output is converted.
    pub result: DType,
    /// The work for one element, an addition being 1. It decides when threads pay.
    pub cost: usize,
}

impl Map<'_> {
    /// As in PyTorch, the result's dims lie in memory in the order of the first full-sized input's.
    pub fn run(&self, kernel: Kernel) -> Result<Tensor> {
        let mut shape = self.inputs[0].0.shape();
        if shape.is_empty() {
            shape = self.inputs[self.inputs.len().min(2) - 1].0.shape();
        }
        let mut runs = [InputRun::UNUSED; MAX_INPUTS];
        let mut scalars = [GroupBuffer::uninit(); MAX_INPUTS];
        // Dense operands of one shape, and scalars, need no plan.
        for ((run, scalar), &(input, dtype)) in runs.iter_mut().zip(&mut scalars).zip(self.inputs) {
            *run = match input.dense_bytes() {
                _ if input.dtype() != dtype || self.computed != self.result => {
                    return self.run_converted(kernel, shape);
                }
                Some(bytes) if input.shape().iter().eq(shape) => InputRun::dense(bytes.as_ptr(), dtype.width()),
                Some(bytes) if input.rank() == 0 => InputRun::repeated(bytes, scalar),
                _ => return self.run_converted(kernel, shape),
            };
        }
        let mut result = Tensor::uninit(self.result, shape)?;
        let width = self.result.width();
        parallel::rows(result.bytes_mut(), width, self.cost, &|start, output| {
            // SAFETY: each run has the result's shape or repeats.
            unsafe { call(kernel, &runs, start, output, width) }
        });
        Ok(result)
    }

    /// Contiguous operands of one shape, and scalars, are converted or decoded a block at a time.
    #[inline(never)]
    fn run_converted(&self, kernel: Kernel, shape: &[usize]) -> Result<Tensor> {
        let mut lines = [Region::line(0, 0, 1); MAX_OPERANDS];
        for (line, (input, _)) in lines[1..].iter_mut().zip(self.inputs) {
            if input.rank() > 0 && !(input.shape().iter().eq(shape) && input.layout().is_contiguous()) {
                return self.run_planned(kernel);
            }
            *line = Region::line(input.layout().offset, 0, isize::from(input.rank() > 0));
        }
        let mut result = Tensor::uninit(self.result, shape)?;
        let numel = result.numel();
        let output = Disjoint::new(result.bytes_mut());
        let failure = FirstError::default();
        parallel::ranges(numel.div_ceil(BLOCK), self.cost * BLOCK, &|blocks| {
            failure.note(self.run_tiles(kernel, blocks, &output, &|block| {
                let mut tile = lines;
                for line in &mut tile {
                    line.offset += block * BLOCK * line.col_stride as usize;
                    line.cols = BLOCK.min(numel - block * BLOCK);
                }
                tile
            }));
        });
        failure.into_result().map(|()| result)
    }

    #[inline(never)]
    fn run_planned(&self, kernel: Kernel) -> Result<Tensor> {
        let mut shape = Shape::new();
        for (input, _) in self.inputs {
            shape = broadcast_shapes(&shape, input.shape())?;
        }
        let numel = checked_numel(&shape)?;
        let mut layouts = SmallVec::<[Layout; MAX_INPUTS]>::new();
        for (input, _) in self.inputs {
            layouts.push(input.layout().broadcast_to(&shape)?);
        }
        let leader = self.inputs.iter().position(|(input, _)| input.numel() == numel);
        let layout = leader.map_or_else(|| Layout::contiguous(&shape), |leader| layouts[leader].compacted());
        if numel == 0 {
            return Tensor::uninit_with(self.result, layout);
        }
        let plan = plan_for(&layout, &layouts, BLOCK);
        if numel >= BLOCK && is_stack(&plan) && layouts.iter().any(|own| is_stacked_in(&layout, own)) {
            return self.run_stacked(kernel, &layout, &layouts);
        }
        self.run_plan(kernel, plan, &layout, &layouts)
    }

    /// The result has `layout`, the inputs are read under `layouts`, and `plan` is the usual one for those.
    #[inline(never)]
    pub(super) fn run_plan(
        &self,
        kernel: Kernel,
        mut plan: LoopPlan,
        layout: &Layout,
        layouts: &[Layout],
    ) -> Result<Tensor> {
        if let Some(capacity) = self.larger_tiles(&plan) {
            plan = plan_for(layout, layouts, capacity);
        }
        let mut result = Tensor::uninit_with(self.result, layout.clone())?;
        let (output, failure) = (Disjoint::new(result.bytes_mut()), FirstError::default());
        plan.run(self.cost, &|tiles| failure.note(self.run_tiles(kernel, tiles, &output, &|tile| plan.tile(tile))));
        failure.into_result().map(|()| result)
    }

    /// A larger tile size than the plan's, if the operands allow one: any size if none goes through scratch memory, or
    /// the whole scratch if none is converted.
    fn larger_tiles(&self, plan: &LoopPlan) -> Option<usize> {
        if plan.tiles() == 1 || self.computed != self.result {
            return None;
        }
        if let Some((32.., 64..)) = plan.transposed_plane {
            return Some(TRANSPOSED_TILE);
        }
        let [target, regions @ ..] = plan.tile(0);
        let (mut in_place, mut widest) = (target.cols >= LONG_ROW, self.result.width());
        for (&(input, dtype), region) in self.inputs.iter().zip(&regions) {
            in_place &= stored_rows(input, dtype, region).is_some();
            widest = widest.max(dtype.width());
        }
        Some(if in_place { 16 * BLOCK } else { Scratch::BYTES / widest })
    }

    /// Long rows go to the kernel one at a time, without a copy. Short ones are gathered into one run first.
    fn run_tiles(
        &self,
        kernel: Kernel,
        tiles: Range<usize>,
        output: &Disjoint<u8>,
        tile_at: &dyn Fn(usize) -> [Region; MAX_OPERANDS],
    ) -> Result<()> {
        let mut readers = [RegionReader::new(), RegionReader::new(), RegionReader::new()];
        let (mut computed, mut gathered) = (Scratch::uninit(), Scratch::uninit());
        let mut groups = [GroupBuffer::uninit(); MAX_INPUTS];
        let width = self.result.width();
        for tile in tiles {
            let [target, regions @ ..] = &tile_at(tile);
            let has_gaps = |region: &Region| !region.is_dense() && (region.row_stride, region.col_stride) != (0, 0);
            let spares_copies = target.cols >= LONG_ROW
                && (has_gaps(target) || regions.iter().any(|region| has_gaps(region) && has_plain_rows(region)));
            let overflows = !target.is_dense() && target.len() * width > Scratch::BYTES;
            let by_rows = target.rows > 1 && (spares_copies || overflows);
            let (rows, len) = if by_rows { (target.rows, target.cols) } else { (1, target.len()) };
            let is_direct = by_rows || target.is_dense();
            // Each input's elements, and how its rows lie among them.
            let mut sources = [(&[][..], 0, Grid::REPEATED); MAX_INPUTS];
            for (operand, (reader, &(input, dtype))) in readers.iter_mut().zip(self.inputs).enumerate() {
                let region = &regions[operand];
                let repeats = region.col_stride == 0 && (region.rows == 1 || region.row_stride == 0);
                let (bytes, grid) = match stored_rows(input, dtype, region) {
                    Some(bytes) if by_rows || repeats => (bytes, region.grid()),
                    _ if repeats => (reader.read(input, &Region::line(region.offset, 1, 0), dtype)?, Grid::REPEATED),
                    _ => (reader.read(input, region, dtype)?, Grid::dense(len)),
                };
                grid.assert_within(rows, len, bytes.len() >> dtype.width().trailing_zeros());
                sources[operand] = (bytes, dtype.width(), grid);
            }
            let mut runs = [InputRun::UNUSED; MAX_INPUTS];
            for row in 0..rows {
                seq!(OPERAND in 0..3 {
                    let &(bytes, size, ref grid) = &sources[OPERAND];
                    let start = grid.row(row) * size;
                    if grid.col_stride != 0 {
                        runs[OPERAND] = InputRun::dense(bytes.as_ptr().wrapping_add(start), size);
                    } else if size > 0 && (row == 0 || grid.row_stride != 0) {
                        runs[OPERAND] = InputRun::repeated(&bytes[start..][..size], &mut groups[OPERAND]);
                    }
                });
                // SAFETY: tiles do not overlap, and the inputs' rows were checked.
                let finished = match is_direct {
                    true => unsafe { output.slice(target.grid().row(row) * width, len * width) },
                    false => gathered.take(len * width),
                };
                if self.computed == self.result {
                    unsafe { call(kernel, &runs, 0, finished, width) };
                } else {
                    let computed = computed.take(len * self.computed.width());
                    unsafe { call(kernel, &runs, 0, computed, self.computed.width()) };
                    convert(self.computed, computed, self.result, finished);
                }
                if !is_direct {
                    let (from, to) = (Grid::dense(target.cols), target.grid());
                    unsafe { copy_grid_shared(width, finished, from, output.whole(), to, target.rows, target.cols) };
                }
            }
        }
        Ok(())
    }
}

#[inline(never)]
pub(super) fn plan_for(result: &Layout, inputs: &[Layout], capacity: usize) -> LoopPlan {
    let operands: SmallVec<[&Layout; MAX_OPERANDS]> = [result].into_iter().chain(inputs).collect();
    LoopPlan::with_tile_size(&operands, capacity)
}

/// A tile that stays in the L2 cache. In a smaller one, no operand's runs are long enough for the prefetcher.
const TRANSPOSED_TILE: usize = 32 * BLOCK;

/// Rows at least this long are worth a call of the kernel each.
const LONG_ROW: usize = 128;

/// The input's storage, if a kernel can read the region's rows there.
fn stored_rows<'a>(input: &'a Tensor, dtype: DType, region: &Region) -> Option<&'a [u8]> {
    input.storage_bytes().filter(|_| input.dtype() == dtype && has_plain_rows(region))
}

/// Whether each row is contiguous, or one broadcast value.
fn has_plain_rows(region: &Region) -> bool {
    matches!(region.col_stride, 0 | 1)
}
