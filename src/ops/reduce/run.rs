//! Runs a reduction's kernels over its plan, on any layout, dtype and storage.
#![expect(unsafe_code)]

use super::in_place::copy_start;
use super::kernels::{LONGEST_ROW, MOST_ROWS, ReduceBlock, ReduceKernel};
use super::plan::{CENTER, INPUT, POSITION, ReducePlan, ResultTile, STAGED, Subtree, TILE};
use super::reduction::Reduction;
use crate::error::Result;
use crate::parallel::{self, Disjoint};
use crate::simd::*;
use crate::tensor::copy::{Grid, copy_grid, copy_grid_shared};
use crate::tensor::{Buffer, Region, StackBuffer, Tensor, convert};

/// Stack memory for so many elements of any dtype, with two vectors to spare.
pub const fn padded_bytes(elements: usize) -> usize {
    elements * 8 + 32
}

pub type TileResults = StackBuffer<{ padded_bytes(TILE) }>;
type StagingBuffer = StackBuffer<{ padded_bytes(STAGED) }>;

/// One tile with at least this many elements is shared among threads, as this many subtrees.
const SHARED_TILE: usize = 1 << 18;
const SUBTREES: usize = 16;

impl Reduction<'_> {
    /// Reduces one row of the stored elements to the one result in `output`, if the kernel can without a plan.
    pub(super) fn fold_row(&self, row: &[u8], output: &mut [u8]) -> bool {
        let (along, cols) = (self.fold.along, row.len() >> self.reads.width().trailing_zeros());
        let is_simple = along.writes == self.fold.merge.writes && self.centers.is_none() && !self.around_zero;
        if !is_simple || row.len() < 16 || cols > LONGEST_ROW {
            return false;
        }
        let (data, mut result) = (row.as_ptr(), [0u64; 4]);
        let out = result.as_mut_ptr().cast();
        // SAFETY: the row fills a vector, the result has one to spare, and the kernel takes no centers.
        unsafe {
            (along.run)(&ReduceBlock {
                data,
                rows: 1,
                cols,
                stride: 0,
                centers: data,
                flip: self.flip,
                rows_before: 0,
                out,
            })
        };
        copy_start(bytemuck::bytes_of(&result), output);
        true
    }

    /// Combines `rows` rows of `len` results into `out`, which already holds `rows_before`.
    pub(super) fn merge(&self, out: &mut [u8], results: &[u8], rows: usize, len: usize, rows_before: usize) {
        let stride = len * self.fold.merge.writes.width();
        assert!(out.len() >= stride.next_multiple_of(16) && (rows == 0 || results.len() >= rows * stride + 16));
        let (data, out) = (results.as_ptr(), out.as_mut_ptr());
        // SAFETY: both lengths were just checked, and merging takes no centers.
        unsafe {
            (self.fold.merge.run)(&ReduceBlock {
                data,
                rows,
                cols: len,
                stride,
                centers: data,
                flip: 0,
                rows_before,
                out,
            })
        };
    }
}

pub struct ReduceRun<'a> {
    pub reduction: &'a Reduction<'a>,
    pub x: &'a Tensor,
    pub stored: &'a [u8],
    pub plan: &'a ReducePlan,
}

impl ReduceRun<'_> {
    #[inline(never)]
    pub fn fold_tiles(&self, output: &mut [u8]) -> Result<()> {
        let (plan, width) = (self.plan, self.reduction.fold.merge.writes.width());
        let output = Disjoint::new(output);
        let deliver = |tile: &ResultTile, results: &mut [u8]| {
            if plan.repeats > 1 {
                self.repeat(results, tile.len);
            }
            let (whole, place) = (output.whole(), plan.results(tile));
            let line = Region::line(0, tile.len, 1).grid();
            // SAFETY: tiles do not overlap.
            unsafe { copy_grid_shared(width, results, line, whole, place.grid(), place.rows, place.cols) };
        };
        let tiles = plan.tile_count();
        let cost = plan.tile_elements();
        if parallel::threads() > 1 && tiles < 4 * parallel::threads() && cost >= SHARED_TILE {
            let mut subtrees = Buffer::uninit(SUBTREES * TileResults::BYTES)?;
            for tile in (0..tiles).map(|index| plan.tile(index)) {
                self.fold_shared(&tile, &mut subtrees);
                deliver(&tile, &mut subtrees);
            }
            return Ok(());
        }
        // An addition without a store costs less than the thread pool's unit.
        parallel::ranges(tiles, cost / 2, &|tiles| {
            let mut results = TileResults::uninit();
            for tile in tiles.map(|index| plan.tile(index)) {
                self.fold(&tile, &plan.root(), results.bytes());
                deliver(&tile, results.bytes());
            }
        });
        Ok(())
    }

    /// Accounts for broadcast elements, which were read only once: combines each of `len` results with itself `repeats`
    /// times, by doubling.
    #[inline(never)]
    fn repeat(&self, results: &mut [u8], len: usize) {
        let (repeats, bytes) = (self.plan.repeats, len * self.reduction.fold.merge.writes.width());
        let (mut once, mut so_far) = (TileResults::uninit(), TileResults::uninit());
        copy_start(&results[..bytes], once.bytes());
        for bit in (0..repeats.ilog2()).rev() {
            copy_start(&results[..bytes], so_far.bytes());
            self.reduction.merge(results, so_far.bytes(), 1, len, 1);
            if repeats >> bit & 1 == 1 {
                self.reduction.merge(results, once.bytes(), 1, len, 1);
            }
        }
    }

    /// Reduces a span pairwise. `out` is as long as [`TileResults`].
    fn fold(&self, tile: &ResultTile, span: &Subtree, out: &mut [u8]) {
        let Some([first, second]) = &self.plan.split(span) else {
            return self.fold_block(tile, span, out);
        };
        self.fold(tile, first, out);
        if self.reduction.settled.is_some_and(|settled| out[..tile.len].iter().all(|&result| result == settled)) {
            return;
        }
        let mut rest = TileResults::uninit();
        self.fold(tile, second, rest.bytes());
        self.reduction.merge(out, rest.bytes(), 1, tile.len, 1);
    }

    /// [`ReduceRun::fold`] of the root into the start of `subtrees`, with the top of the same tree spread over threads.
    fn fold_shared(&self, tile: &ResultTile, subtrees: &mut [u8]) {
        parallel::chunks(SUBTREES, [(subtrees, TileResults::BYTES)], &|task, [out]| {
            let mut span = self.plan.root();
            for level in (0..SUBTREES.ilog2()).rev() {
                match (self.plan.split(&span), task >> level & 1) {
                    (Some(halves), side) => span = halves[side].clone(),
                    (None, 0) => {}
                    (None, _) => return self.reduction.merge(out, &[], 0, tile.len, 0),
                }
            }
            self.fold(tile, &span, out);
        });
        for level in 0..SUBTREES.ilog2() {
            for pair in subtrees.chunks_exact_mut((2 * TileResults::BYTES) << level) {
                let (first, second) = pair.split_at_mut(TileResults::BYTES << level);
                self.reduction.merge(first, second, 1, tile.len, 1);
            }
        }
    }

    #[inline(never)]
    pub fn fold_block(&self, tile: &ResultTile, block: &Subtree, out: &mut [u8]) {
        let (plan, reduction) = (self.plan, self.reduction);
        let corner = plan.corner(tile, block);
        let joined = plan.joined(block.inner.len());
        let across = Region {
            offset: corner[INPUT],
            rows: block.inner.len() / joined,
            cols: tile.len * joined,
            row_stride: plan.reduced.strides[INPUT] * joined as isize,
            col_stride: plan.kept.strides[INPUT],
        };
        let (region, kernel) = match (plan.along, plan.stacked_cols) {
            (true, _) => (across.transposed(), reduction.fold.along),
            (false, 0) => (across, reduction.fold.across),
            (false, cols) => (Region { rows: across.len() / cols, cols, ..across }, reduction.fold.across),
        };
        let (mut centers, mut raw, mut converted) =
            (TileResults::uninit(), TileResults::uninit(), TileResults::uninit());
        if let Some(tensor) = reduction.centers {
            let line = Region::line(corner[CENTER], tile.len, plan.kept.strides[CENTER]);
            tensor.read_region(&Region { rows: joined, ..line }, reduction.reads, centers.bytes());
        } else if reduction.around_zero {
            centers.bytes()[..across.cols * reduction.reads.width()].fill(0);
        }
        let dtype = reduction.fold.merge.writes;
        let merged = if joined == 1 { &mut *out } else { converted.bytes() };
        if kernel.writes == dtype {
            self.call(kernel, &region, centers.bytes(), merged);
        } else {
            self.call(kernel, &region, centers.bytes(), raw.bytes());
            convert(kernel.writes, raw.bytes(), dtype, &mut merged[..across.cols * dtype.width()]);
        }
        if reduction.finds {
            let limit = if plan.along { LONGEST_ROW } else { MOST_ROWS } as i32;
            let (first, stride) = (corner[POSITION] as i32, plan.reduced.strides[POSITION] as i32);
            let ranks: &mut [i32] = bytemuck::cast_slice_mut(&mut merged[..4 * (across.cols + 4)]);
            for row in 0..joined {
                ranks_to_positions(
                    &mut ranks[row * tile.len..],
                    tile.len,
                    limit,
                    first + row as i32 * stride,
                    stride.wrapping_mul(joined as i32),
                );
            }
        }
        if joined > 1 {
            reduction.merge(out, converted.bytes(), joined, tile.len, 0);
        }
    }

    /// Runs a kernel over a region: on the storage as far as it can, and on staged copies of the other rows.
    fn call(&self, kernel: ReduceKernel, region: &Region, centers: &[u8], out: &mut [u8]) {
        let along = self.plan.along;
        let width = self.reduction.reads.width();
        let row_bytes = region.cols * width;
        let (stacked_cols, result_width) = (self.plan.stacked_cols, kernel.writes.width());
        let height = if stacked_cols == 0 { usize::MAX } else { self.plan.reduced.size };
        let mut on_rows = |data: &[u8], first: usize, mut rows: usize, stride: usize| {
            let (results_before, rows_before) =
                if along { (first, 0) } else { (first / height * stacked_cols, first % height) };
            let mut block = ReduceBlock {
                data: data.as_ptr(),
                rows,
                cols: region.cols,
                stride,
                centers: centers[results_before * width..].as_ptr(),
                flip: self.reduction.flip,
                rows_before,
                out: out[results_before * result_width..].as_mut_ptr(),
            };
            // A matrix of a stack may write past its results. The next one overwrites that.
            while rows > 0 {
                block.rows = rows.min(height - block.rows_before);
                // SAFETY: a tile's results fit their scratch, and the callers below leave spare bytes after the rows.
                unsafe { (kernel.run)(&block) };
                rows -= block.rows;
                block.data = block.data.wrapping_add(block.rows.wrapping_mul(stride));
                block.centers = block.centers.wrapping_add(stacked_cols * width);
                block.out = block.out.wrapping_add(stacked_cols * result_width);
                block.rows_before = 0;
            }
        };
        let mut done = 0;
        if self.plan.in_place {
            let (data, stride) = (&self.stored[region.offset * width..], region.row_stride as usize * width);
            let overreads = if along { row_bytes < 16 } else { !row_bytes.is_multiple_of(16) };
            let spare = data.len().checked_sub(row_bytes + if overreads { 16 } else { 0 });
            done = spare
                .map_or(0, |spare| spare.checked_div(stride).map_or(region.rows, |last| region.rows.min(last + 1)));
            on_rows(data, 0, done, stride);
        }
        let mut stage = StagingBuffer::uninit();
        while done < region.rows {
            let rows = (STAGED / region.cols).min(region.rows - done);
            let offset = region.offset.wrapping_add_signed(done as isize * region.row_stride);
            let centers = &centers[if along { done * width } else { 0 }..];
            self.stage(&Region { offset, rows, ..*region }, centers, stage.bytes());
            on_rows(stage.bytes(), done, rows, row_bytes);
            done += rows;
        }
    }

    #[inline(never)]
    fn stage(&self, region: &Region, centers: &[u8], stage: &mut [u8]) {
        let &Reduction { cast, reads, .. } = self.reduction;
        let bytes = region.len() * reads.width();
        let mut other = StagingBuffer::uninit();
        if cast == reads || cast == self.x.dtype() {
            self.x.read_region(region, reads, &mut stage[..bytes]);
        } else {
            self.x.read_region(region, cast, &mut other.bytes()[..region.len() * cast.width()]);
            convert(cast, other.bytes(), reads, &mut stage[..bytes]);
        }
        let Some(prepare) = self.reduction.prepare else {
            return;
        };
        if self.reduction.centers.is_some() {
            let line = Region::line(0, 0, 1).grid();
            let spread = if self.plan.along { line.transposed() } else { line };
            copy_grid(
                reads.width(),
                centers,
                spread,
                other.bytes(),
                Grid::dense(region.cols),
                region.rows,
                region.cols,
            );
        }
        let whole_vectors = bytes.next_multiple_of(16);
        prepare(&mut stage[..whole_vectors], &other.bytes()[..whole_vectors]);
    }
}

/// Turns `len` ranks into complemented positions. A rank is `limit` minus the step at which an element was found in its
/// block, or 0 if it was not. `ranks` has a vector to spare.
fn ranks_to_positions(ranks: &mut [i32], len: usize, limit: i32, first: i32, stride: i32) {
    let after = load(&ranks[len..]);
    let (last, stride) = (splat(first.wrapping_add(limit.wrapping_mul(stride))), splat(stride));
    for vector in ranks[..len.next_multiple_of(4)].as_chunks_mut::<4>().0 {
        let rank = load(vector);
        // What was not found becomes the least integer, below the complement of any position.
        let missing = rank.simd_eq(0).to_vector();
        *vector = (!((last - rank * stride) | missing) | (missing << 31)).to_array();
    }
    store(&mut ranks[len..], after);
}
