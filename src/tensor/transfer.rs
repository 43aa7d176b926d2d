//! Copies whole tensors: making them dense, converting them, and writing one into part of another.
#![expect(unsafe_code)]

use super::copy::{Copier, Grid, copy_grid_shared};
use super::{Axis, BLOCK, DType, Layout, LoopPlan, Region, Scratch, Tensor};
use crate::error::Result;
use crate::parallel::{self, Disjoint};

/// Elements in a tile of a copy that needs no scratch memory.
const DIRECT_TILE: usize = 8 * BLOCK;

impl Tensor {
    /// Row-major and not encoded, so that [`Tensor::values`] works. Copies only if it must.
    pub fn dense(&self) -> Result<Self> {
        self.dense_as(self.dtype())
    }

    /// [`Tensor::dense`] in `dtype`.
    pub fn dense_as(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype() && self.dense_bytes().is_some() {
            return Ok(self.clone());
        }
        self.copy_as(dtype, Layout::contiguous(self.shape()))
    }

    /// Not quantized and in `dtype`, with its dims in their present order in memory. Copies only if it must.
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype() && !self.is_quantized() {
            return Ok(self.clone());
        }
        self.copy_as(dtype, self.layout().compacted())
    }

    /// Calls `operator` with a view whose dims are sorted by their order in memory, and with that order. The result's
    /// dims are then put back, so channels that came last in memory stay last.
    pub fn in_memory_order(&self, operator: &dyn Fn(&Self, &[usize]) -> Result<Self>) -> Result<Self> {
        let order = self.layout().dims_by_stride();
        let result = operator(&self.with_layout(self.layout().permuted(&order)), &order)?;
        let mut back = order.clone();
        order.iter().enumerate().for_each(|(place, &dim)| back[dim] = place);
        Ok(result.with_layout(result.layout().permuted(&back)))
    }

    /// A copy in new storage under `layout`, which has this shape and no gaps.
    pub fn copy_as(&self, dtype: DType, layout: Layout) -> Result<Self> {
        let mut copy = Self::uninit_with(dtype, layout.clone())?;
        copy.paste(&layout, self, self.layout());
        Ok(copy)
    }

    /// Writes the elements of `source`'s storage at `from` to this tensor's storage at `to`, converting them.
    /// The two layouts have one shape, `to` should not overlap itself, and this tensor [is unique](Tensor::make_unique).
    pub fn paste(&mut self, to: &Layout, source: &Tensor, from: &Layout) {
        if to.numel() == 0 {
            return;
        }
        let dtype = self.dtype();
        let width = dtype.width();
        if to.is_contiguous() && from.is_contiguous() {
            let target = &mut self.bytes_mut()[to.offset * width..][..to.numel() * width];
            return parallel::rows(target, width, 1, &|start, part| {
                source.read_region(&Region::line(from.offset + start, part.len() / width, 1), dtype, part);
            });
        }
        let stored = source.storage_bytes().filter(|_| source.dtype() == dtype);
        let mut plan = LoopPlan::with_tile_size(&[to, from], if stored.is_some() { DIRECT_TILE } else { BLOCK });
        let planes = if stored.is_some() { plan.stack(16 * DIRECT_TILE) } else { Axis::UNIT };
        let target = Disjoint::new(self.bytes_mut());
        let copy = |tiles: std::ops::Range<usize>| {
            let mut scratch = Scratch::uninit();
            let whole = target.whole();
            for tile in tiles {
                let [to, from, ..] = &plan.tile(tile);
                // SAFETY: tiles do not overlap, or else they are copied one after the other.
                unsafe {
                    if let Some(stored) = stored {
                        Copier::new(width, from.grid(), to.grid(), to.rows, to.cols).copy(
                            stored,
                            from.offset,
                            whole,
                            to.offset,
                            &planes,
                        );
                    } else if to.is_dense() {
                        source.read_region(from, dtype, target.slice(to.offset * width, to.len() * width));
                    } else {
                        let converted = scratch.take(to.len() * width);
                        source.read_region(from, dtype, converted);
                        copy_grid_shared(width, converted, Grid::dense(to.cols), whole, to.grid(), to.rows, to.cols);
                    }
                }
            }
        };
        if parallel::threads() > 1 && plan.tiles() > 1 && to.may_overlap() {
            copy(0..plan.tiles())
        } else {
            plan.run(planes.size, &copy)
        }
    }
}
