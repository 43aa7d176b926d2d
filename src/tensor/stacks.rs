//! Element-wise operators on a batch of small matrices ("planes") whose dims cannot be merged. A tile never spans two
//! planes, so setting tiles up would take most of the time. The inputs that prevent the merging are therefore first
//! copied into the result's order, many planes at a time.

use super::batch::{Kernel, MAX_INPUTS};
use super::map::plan_for;
use super::{BLOCK, Layout, LoopPlan, Map, Tensor};
use crate::error::Result;
use smallvec::SmallVec;

const SMALL_PLANE: usize = 256;
/// The most elements of an input that are copied at once.
const PART: usize = 1 << 16;

pub(super) fn is_stack(plan: &LoopPlan) -> bool {
    plan.stacked_plane.is_some_and(|plane| plane <= SMALL_PLANE)
}

/// Whether an input would by itself cut the result into small planes.
pub(super) fn is_stacked_in(result: &Layout, input: &Layout) -> bool {
    is_stack(&LoopPlan::new(&[result, input]))
}

impl Map<'_> {
    /// The result has `layout`, and the inputs are read under `layouts`.
    #[inline(never)]
    pub(super) fn run_stacked(&self, kernel: Kernel, layout: &Layout, layouts: &[Layout]) -> Result<Tensor> {
        let numel = layout.numel();
        let outermost = layout.dims_by_stride().into_iter().find(|&dim| layout.shape[dim] > 1);
        let Some(dim) = outermost.filter(|_| numel > PART) else {
            return self.run_on_copies(kernel, layout, layouts);
        };
        let (mut result, size) = (Tensor::uninit_with(self.result, layout.clone())?, layout.shape[dim]);
        let step = (PART / (numel / size)).max(1);
        for start in (0..size).step_by(step) {
            let narrowed = |layout: &Layout| layout.narrowed(dim, start, step.min(size - start));
            let (place, layouts): (_, Vec<_>) = (narrowed(layout), layouts.iter().map(narrowed).collect());
            let part = self.run_stacked(kernel, &place.compacted(), &layouts)?;
            result.paste(&place, &part, part.layout());
        }
        Ok(result)
    }

    fn run_on_copies(&self, kernel: Kernel, layout: &Layout, layouts: &[Layout]) -> Result<Tensor> {
        let (mut layouts, mut copies) = (layouts.to_vec(), [None, None, None]);
        let mut inputs = SmallVec::<[_; MAX_INPUTS]>::from_slice(self.inputs);
        for (((input, _), own), copy) in inputs.iter_mut().zip(&mut layouts).zip(&mut copies) {
            if is_stacked_in(layout, own) {
                let view = input.with_layout(std::mem::replace(own, layout.clone()));
                *input = copy.insert(view.copy_as(view.dtype(), layout.clone())?);
            }
        }
        Map { inputs: &inputs, ..*self }.run_plan(kernel, plan_for(layout, &layouts, BLOCK), layout, &layouts)
    }
}
