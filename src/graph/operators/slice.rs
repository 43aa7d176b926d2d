//! Taking some positions of a dim.

use crate::error::{Result, ensure};
use crate::graph::shapes::resolve_axis;
use crate::graph::{Dim, Info, Infos, Inputs, Operator, Outputs, same, saturate};
use crate::ops::{index, view};
use crate::tensor::MAX_ELEMENTS;

/// `[x, starts, ends, axes?, steps?]`. Bounds count from the end if negative, and are clamped.
#[derive(PartialEq)]
pub struct Slice;

/// The first position and the number of positions that a slice takes of a dim. The step is not 0.
fn span(size: i64, start: i64, end: i64, step: i64) -> (i64, i64) {
    let index = |bound: i64, least: i64, most: i64| if bound < 0 { bound + size } else { bound }.min(most).max(least);
    // onnxruntime reads the largest integers as "to the end" in either direction, and exporters rely on that.
    let end = if step < 0 && (end == i64::MAX || end == i64::from(i32::MAX)) { i64::MIN } else { end };
    let (first, distance) = if step > 0 {
        (index(start, 0, size), index(end, 0, size) - index(start, 0, size))
    } else {
        (index(start, 0, size - 1), index(start, 0, size - 1) - index(end, -1, size - 1))
    };
    (first, (distance.clamp(0, size) as u64).div_ceil(step.unsigned_abs()) as i64)
}

impl Operator for Slice {
    fn name(&self) -> &str {
        "Slice"
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        let (x, starts, ends) = (inputs.tensor(0)?, inputs.ints(1)?, inputs.ints(2)?);
        let (axes, steps) = (inputs.dims(3)?, inputs.dims(4)?);
        let fits =
            ends.len() == starts.len() && [axes.len(), steps.len()].iter().all(|&len| len == 0 || len == ends.len());
        ensure!(fits, Shape, "starts, ends, axes and steps must be equally long");
        let (mut layout, mut sliced) = (x.layout().clone(), 0u64);
        for (index, (&start, &end)) in starts.iter().zip(&ends).enumerate() {
            let axis = view::existing_dim(axes.get(index).copied().unwrap_or(index as isize), x.rank())?;
            let step = steps.get(index).copied().unwrap_or(1);
            ensure!(step != 0, Value, "a step cannot be 0");
            ensure!(sliced >> axis & 1 == 0, Value, "axis {axis} is listed twice");
            sliced |= 1 << axis;
            let (first, len) = span(x.shape()[axis] as i64, start, end, step as i64);
            layout = layout.sliced(axis, first as usize, len as usize, step);
        }
        Ok(x.with_layout(layout).into())
    }

    fn infer(&self, inputs: &Infos, outputs: &mut [Info]) -> Option<()> {
        outputs[0].dtype = inputs[0].dtype;
        let mut shape = inputs[0].shape.clone()?;
        outputs[0].shape = Some(vec![Dim::UNKNOWN; shape.len()]);
        let (starts, ends, axes) = (inputs[1].listed()?, inputs[2].listed()?, inputs.fixed_ints(3)?);
        let steps = inputs.fixed_ints(4)?;
        for (index, (&start, &end)) in starts.iter().zip(&ends).enumerate() {
            let axis = resolve_axis(axes.get(index).copied().unwrap_or(index as i64), shape.len())?;
            let step = Some(steps.get(index).copied().unwrap_or(1)).filter(|&step| step != 0)?;
            let reaches_end = end == shape[axis] || end.fixed().is_some_and(|end| end >= MAX_ELEMENTS as i64);
            shape[axis] = match (shape[axis], start, end) {
                (Dim::Fixed(size), Dim::Fixed(start), Dim::Fixed(end)) => {
                    let (first, len) = span(size, start, end, step);
                    let pick =
                        |ints: &Vec<Dim>| (0..len).map(|at| ints.get((first + at * step) as usize).copied()).collect();
                    outputs[0].ints = inputs[0].ints.as_ref().and_then(pick);
                    Dim::Fixed(len)
                }
                (size, Dim::Fixed(0), _) if step == 1 && reaches_end => size,
                _ => Dim::UNKNOWN,
            };
        }
        outputs[0].shape = Some(shape);
        Some(())
    }

    fn equals(&self, other: &dyn Operator) -> bool {
        same(self, other)
    }

    fn is_light(&self) -> bool {
        true
    }
}

/// `[x, indices]`. The dims of the indices take the place of the axis, and negative ones count from the end.
#[derive(PartialEq)]
pub struct Gather {
    pub axis: isize,
}

impl Operator for Gather {
    fn name(&self) -> &str {
        "Gather"
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        let (x, indices) = (inputs.tensor(0)?, inputs.tensor(1)?);
        let axis = view::existing_dim(self.axis, x.rank())?;
        ensure!(indices.dtype().is_int(), Dtype, "the indices must be integers, not {}", indices.dtype_name());
        if indices.rank() == 0 {
            return Ok(view::select(x, self.axis, saturate(inputs.int(1)?))?.into());
        }
        let mut by_dim = vec![None; axis];
        by_dim.push(Some(indices.clone()));
        Ok(index::index(x, &by_dim)?.into())
    }

    fn infer(&self, inputs: &Infos, outputs: &mut [Info]) -> Option<()> {
        outputs[0].dtype = inputs[0].dtype;
        let (shape, axis) = (inputs[0].shape.as_ref()?, inputs[0].axis(self.axis)?);
        outputs[0].shape = Some([&shape[..axis], inputs[1].shape.as_ref()?, &shape[axis + 1..]].concat());
        let ints = inputs[0].ints.as_ref()?;
        let pick = |index: i64| Some(ints[resolve_axis(index, ints.len())?]);
        outputs[0].ints = inputs[1].fixed_ints()?.into_iter().map(pick).collect();
        Some(())
    }

    fn equals(&self, other: &dyn Operator) -> bool {
        same(self, other)
    }
}
