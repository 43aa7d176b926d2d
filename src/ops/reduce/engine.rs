//! Runs a [`Reduction`]: chooses a plan, with shortcuts for small inputs.

use super::ReduceDims;
use super::in_place::copy_start;
use super::plan::{InputStorage, PlanOptions, ReducePlan};
use super::reduction::{ReduceKernels, Reduction};
use super::run::{ReduceRun, TileResults, padded_bytes};
use crate::error::Result;
use crate::tensor::copy::{Grid, copy_grid};
use crate::tensor::{Layout, Region, StackBuffer, Tensor};

impl Reduction<'_> {
    /// A new dense tensor in the dtype that the fold merges in.
    pub fn run(&self, x: &Tensor, over: ReduceDims) -> Result<Tensor> {
        let mut result = Tensor::uninit(self.fold.merge.writes, &over.result_shape(x))?;
        self.run_into(x, over, result.bytes_mut())?;
        Ok(result)
    }

    fn run_into(&self, x: &Tensor, over: ReduceDims, output: &mut [u8]) -> Result<()> {
        let ReduceKernels { merge, merge_along, .. } = self.fold;
        let width = merge.writes.width();
        let contiguous = x.layout().contiguous_len();
        if contiguous == Some(0) {
            let mut identity = [0; 16];
            self.merge(&mut identity, &[], 0, 1, 0);
            let count = output.len() / width;
            copy_grid(width, &identity, Region::line(0, count, 0).grid(), output, Grid::dense(count), 1, count);
            return Ok(());
        }
        let as_stored = x.dtype() == self.cast && self.cast == self.reads && self.prepare.is_none();
        if as_stored && output.len() == width && x.dense_bytes().is_some_and(|row| self.fold_row(row, output)) {
            return Ok(());
        }
        let (storage, stored) = match x.storage_bytes() {
            Some(bytes) if as_stored => (InputStorage::Readable, bytes),
            Some(_) => (InputStorage::Plain, &[][..]),
            None => (InputStorage::Encoded, &[][..]),
        };
        let spreads_centers = self.prepare.is_some() && self.centers.is_some();
        let options = PlanOptions { storage, ordered: self.finds, stackable: !spreads_centers };
        let is_small = contiguous.is_none() && storage == InputStorage::Readable && x.numel() <= GATHERED;
        let gathered = if is_small { as_region(x.layout()) } else { None };
        if is_small && gathered.is_none() {
            return self.run_into(&x.dense()?, over, output);
        }
        let offset = contiguous.map(|_| x.layout().offset).or(gathered.map(|_| 0));
        if let Some((plan, tile)) = &offset.and_then(|offset| ReducePlan::single(x.shape(), offset, over, options)) {
            let (mut results, mut dense, mut stored) =
                (TileResults::uninit(), StackBuffer::<{ padded_bytes(GATHERED) }>::uninit(), stored);
            if let Some(region) = &gathered {
                // The scratch has spare bytes after the elements, so the kernels can read every row in place.
                x.read_region(region, self.reads, &mut dense.bytes()[..region.len() * self.reads.width()]);
                stored = dense.bytes();
            }
            ReduceRun { reduction: self, x, stored, plan }.fold_block(tile, &plan.root(), results.bytes());
            copy_start(results.bytes(), output);
            return Ok(());
        }
        let plan = &ReducePlan::new(x.layout(), over, options);
        let run = ReduceRun { reduction: self, x, stored, plan };
        if plan.parts == 1 {
            return run.fold_tiles(output);
        }
        let mut parts = Tensor::uninit(merge.writes, &[plan.parts, output.len() / width])?;
        run.fold_tiles(parts.bytes_mut())?;
        let merging =
            Reduction::new(ReduceKernels { along: merge_along, across: merge, merge, merge_along }, merge.writes);
        merging.run_into(&parts, ReduceDims::dim(0), output)
    }
}

/// A view of up to this many elements is copied, which is quicker than planning for its strides.
const GATHERED: usize = 256;

/// The elements of a layout with at most two dims that are not 1.
fn as_region(layout: &Layout) -> Option<Region> {
    let mut dims = layout.dims().rev().filter(|&(size, _)| size > 1);
    let ((cols, col_stride), (rows, row_stride)) = (dims.next()?, dims.next().unwrap_or((1, 0)));
    dims.next().is_none().then_some(Region { offset: layout.offset, rows, cols, row_stride, col_stride })
}
