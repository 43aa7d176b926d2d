//! Joining tensors along a dim, and cutting one up.

use crate::error::{List, Result, ensure};
use crate::graph::{Dim, Info, Infos, Inputs, Operator, Outputs, same, saturate};
use crate::ops::conv::channels_last;
use crate::ops::{shape, view};

#[derive(PartialEq)]
pub struct Concat {
    pub axis: isize,
}

impl Operator for Concat {
    fn name(&self) -> &str {
        "Concat"
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        let (first, mut parts) = (inputs.tensor(0)?, inputs.tensors()?);
        for part in &mut parts {
            let is_alike = (part.dtype(), part.rank()) == (first.dtype(), first.rank());
            ensure!(is_alike, Dtype, "all inputs must have one dtype and equally many dims");
            // Joining packed tensors fails where it would cut a block.
            if part.is_quantized() {
                *part = part.dense()?;
            }
        }
        if !first.layout().has_channels_last() || first.dim(self.axis).is_err() {
            return Ok(shape::cat(&parts, self.axis)?.into());
        }
        // Keep the channels last in memory, since convolutions write and read that order.
        let rank = first.rank() - 2;
        let (axis, pixels) = (first.dim(self.axis)?, parts.iter().map(|part| channels_last::view(part, rank)));
        let moved = [0, rank + 1].get(axis).copied().unwrap_or_else(|| axis - 1);
        let joined = shape::cat(&pixels.collect::<Vec<_>>(), moved as isize);
        // An error should name the shapes as they were given.
        Ok(joined.map(|joined| channels_last::planes(&joined)).or_else(|_| shape::cat(&parts, self.axis))?.into())
    }

    fn infer(&self, inputs: &Infos, outputs: &mut [Info]) -> Option<()> {
        outputs[0].dtype = inputs.iter().find_map(|part| part.dtype);
        let first = inputs.iter().find(|part| part.shape.is_some())?;
        let (mut shape, axis) = (first.shape.clone()?, first.axis(self.axis)?);
        for part in inputs.iter().filter_map(|part| part.shape.as_ref()) {
            for (size, other) in shape.iter_mut().zip(part) {
                *size = other.fixed().map_or(*size, Dim::Fixed);
            }
        }
        let total = inputs.iter().try_fold(0i64, |total, part| total.checked_add(part.dim(self.axis)?.fixed()?));
        shape[axis] = total.map_or(Dim::UNKNOWN, Dim::Fixed);
        outputs[0].shape = Some(shape);
        outputs[0].list_len()?;
        outputs[0].ints = Some(inputs.iter().map(Info::listed).collect::<Option<Vec<_>>>()?.concat());
        Some(())
    }

    fn equals(&self, other: &dyn Operator) -> bool {
        same(self, other)
    }
}

/// `[x, sizes?]`. Without sizes the outputs are equal, but for a last one that may be smaller.
#[derive(PartialEq)]
pub struct Split {
    pub axis: isize,
}

fn even_sizes(total: i64, count: usize) -> Vec<i64> {
    let each = (total as u64).div_ceil(count as u64) as i64;
    (0..count as i64).map(|part| each.min(total - part * each).max(0)).collect()
}

impl Operator for Split {
    fn name(&self) -> &str {
        "Split"
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        let (x, count) = (inputs.tensor(0)?, inputs.output_count);
        let total = x.shape()[view::existing_dim(self.axis, x.rank())?];
        let sizes = inputs.optional_ints(1)?.map_or_else(|| even_sizes(total as i64, count), |sizes| sizes.into_vec());
        let fits = sizes.len() == count && sizes.iter().all(|&size| size >= 0);
        ensure!(fits, Shape, "the sizes {} do not suit {count} outputs", List(&sizes));
        let sizes: Vec<usize> = sizes.into_iter().map(|size| saturate(size) as usize).collect();
        Ok(view::split_into(x, &sizes, self.axis)?.into())
    }

    fn infer(&self, inputs: &Infos, outputs: &mut [Info]) -> Option<()> {
        outputs.iter_mut().for_each(|output| output.dtype = inputs[0].dtype);
        let (mut shape, axis) = (inputs[0].shape.clone()?, inputs[0].axis(self.axis)?);
        let even = shape[axis].fixed().map(|total| even_sizes(total, outputs.len()));
        let sizes = if inputs.is_given(1) { inputs[1].fixed_ints() } else { even }.unwrap_or_default();
        for (part, output) in outputs.iter_mut().enumerate() {
            shape[axis] = sizes.get(part).map_or(Dim::UNKNOWN, |&size| Dim::Fixed(size));
            output.shape = Some(shape.clone());
        }
        Some(())
    }

    fn equals(&self, other: &dyn Operator) -> bool {
        same(self, other)
    }

    fn is_light(&self) -> bool {
        true
    }
}
