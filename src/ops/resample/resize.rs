//! Resizing any dims, at positions that the caller chooses.

use super::filter::Filter;
use super::kernel::ResampleKernel;
use super::planes::{Dims, resample};
use super::windows::Windows;
use crate::error::{List, Result, ensure};
use crate::ops::elementwise;
use crate::tensor::{DType, Shape, Tensor, checked_numel};

/// Fewer rows do not pay for the table of shuffles that enlarges them.
const MANY_ROWS: usize = 16;

/// How one dim is resized.
pub struct Sampling<'a> {
    pub outputs: usize,
    /// Where an output lies among the inputs, less than 1 outside them. Without a filter it is a whole number.
    pub position: Box<dyn Fn(usize) -> f64 + 'a>,
    pub filter: Option<Filter>,
}

impl Sampling<'_> {
    /// `has_rows` says that this is the last dim in memory, of many rows.
    fn windows(&self, inputs: usize, has_rows: bool, dtype: DType) -> Result<Windows> {
        let Some(filter) = self.filter else {
            return Windows::listed(inputs, self.outputs, false, &mut |output| {
                let nearest = ((self.position)(output) as usize).min(inputs - 1);
                nearest..nearest + 1
            });
        };
        let mut before = (self.position)(0);
        let advances_by_under_one = |output: usize| {
            let position = (self.position)(output);
            (0.0..1.0).contains(&(position - std::mem::replace(&mut before, position)))
        };
        let enlarges_rows =
            has_rows && self.outputs > inputs && filter.stretch == 1.0 && (1..self.outputs).all(advances_by_under_one);
        filter.windows(inputs, self.outputs, &self.position, enlarges_rows, dtype)
    }
}

/// `samplings` has an entry for each dim, and either all or none have a filter. The result keeps the dtype, and the
/// order of the dims in memory. Integers are rounded to the nearest that the dtype holds.
pub fn resize(x: &Tensor, samplings: &[Option<Sampling>]) -> Result<Tensor> {
    let outputs = |dim: usize| samplings[dim].as_ref().map_or(x.shape()[dim], |sampling| sampling.outputs);
    let shape: Shape = (0..x.rank()).map(outputs).collect();
    if checked_numel(&shape)? == 0 {
        return Tensor::zeros(x.dtype(), &shape);
    }
    ensure!(x.numel() > 0, Shape, "shape {} is empty, so it cannot be resized to {}", List(x.shape()), List(&shape));
    let is_smooth = samplings.iter().flatten().any(|sampling| sampling.filter.is_some());
    if is_smooth && !x.dtype().is_float() && x.dtype() != DType::U8 {
        let (least, most) = x.dtype().int_range();
        let [least, most] = [(least as f64).into(), (most as f64).into()];
        let rounded = elementwise::round(&resize(&x.cast(DType::F64)?, samplings)?)?;
        return elementwise::clamp(&rounded, Some(&least), Some(&most))?.cast(x.dtype());
    }
    let summed = x.dtype().or_float().compute();
    x.in_memory_order(&|stored, order| {
        let first = order.iter().position(|&dim| samplings[dim].is_some()).unwrap_or(order.len());
        let mut windows = Vec::new();
        for (place, &dim) in order.iter().enumerate().skip(first) {
            let inputs = x.shape()[dim];
            windows.push(match &samplings[dim] {
                Some(sampling) => {
                    sampling.windows(inputs, place + 1 == order.len() && x.numel() / inputs >= MANY_ROWS, summed)?
                }
                None => Windows::listed(inputs, inputs, false, &mut |output| output..output + 1)?,
            });
        }
        // Nearest only copies, so any kernel of its dtype serves.
        let kernel = if is_smooth { ResampleKernel::weighted_sum(summed) } else { ResampleKernel::largest(x.dtype()) };
        let planes = stored.with_layout(stored.layout().inserted(0, 1, 0));
        let resized = resample(&planes, &windows.iter().collect::<Dims>(), kernel, x.dtype())?;
        Ok(resized.with_layout(resized.layout().selected(0, 0)))
    })
}
