//! Resizing, with PyTorch's sampling positions and filters.

use super::adaptive_average_pool;
use super::filter::Filter;
use super::kernel::ResampleKernel;
use super::planes::{Dims, resample};
use super::windows::Windows;
use crate::error::{List, Result, ensure, fail};
use crate::tensor::{DType, Shape, Tensor, checked_numel};

#[derive(Clone, Copy, PartialEq)]
pub enum InterpolateMode {
    Nearest,
    NearestExact,
    Area,
    Linear,
    Bilinear,
    Trilinear,
    Bicubic,
}

use InterpolateMode::*;

/// Each list has one value for each spatial dim.
#[derive(Clone, Copy)]
pub struct InterpolateOptions<'a> {
    pub size: Option<&'a [usize]>,
    pub scale_factor: Option<&'a [f64]>,
    pub mode: InterpolateMode,
    pub align_corners: bool,
    pub antialias: bool,
}

pub fn interpolate(x: &Tensor, options: &InterpolateOptions) -> Result<Tensor> {
    let InterpolateOptions { mode, align_corners, antialias, .. } = *options;
    let inputs = x.shape().get(2..).unwrap_or_default();
    let rank = inputs.len();
    let (smooth, ranks) = match mode {
        Nearest | NearestExact | Area => (false, 1..=3),
        Linear => (true, 1..=1),
        Bilinear | Bicubic => (true, 2..=2),
        Trilinear => (true, 3..=3),
    };
    ensure!(
        ranks.contains(&rank) && !inputs.contains(&0),
        Shape,
        "input {} does not fit the mode; expected [batch, channels] followed by sizes above 0: one for linear, \
         two for bilinear and bicubic, three for trilinear, and one to three for the others",
        List(x.shape())
    );
    ensure!(
        smooth || !(align_corners || antialias),
        Value,
        "alignCorners and antialias need the mode linear, bilinear, trilinear or bicubic"
    );
    let mut shape = Shape::from_slice(&x.shape()[..2]);
    // For each dim, the distance in the input from one output to the next.
    let mut steps = [0.0; 3];
    for (dim, (&inputs, step)) in inputs.iter().zip(&mut steps).enumerate() {
        let outputs;
        (outputs, *step) = match (options.size, options.scale_factor) {
            (Some(size), None) if size.len() == rank => (size[dim], inputs as f64 / size[dim] as f64),
            (None, Some(factors)) if factors.len() == rank => {
                ((inputs as f64 * factors[dim]) as usize, factors[dim].recip())
            }
            _ => fail!(Value, "give either size or scaleFactor, as one number or a list of {rank}"),
        };
        ensure!(outputs > 0, Value, "the size {inputs} would become 0; use a larger size or scaleFactor");
        if align_corners {
            *step = if outputs > 1 { (inputs - 1) as f64 / (outputs - 1) as f64 } else { 0.0 };
        }
        shape.push(outputs);
    }
    let dtype = match mode {
        Nearest | NearestExact => x.dtype(),
        Bilinear | Bicubic if x.dtype() == DType::U8 => DType::U8,
        _ => x.dtype().or_float(),
    };
    if checked_numel(&shape)? == 0 {
        return Tensor::zeros(dtype, &shape);
    }
    if mode == Area {
        return adaptive_average_pool(x, rank, &shape[2..].iter().copied().map(Some).collect::<Vec<_>>());
    }
    let summed = dtype.or_float().compute();
    // From the last dim back. A dim that is like the one after it, as in a square, shares its windows.
    let sizes = |dim: usize| (inputs[dim], shape[2 + dim], steps[dim]);
    let is_own = |dim: usize| dim + 1 == rank || sizes(dim) != sizes(dim + 1);
    let mut distinct = Vec::new();
    for dim in (0..rank).rev().filter(|&dim| is_own(dim)) {
        let (inputs, outputs, step) = sizes(dim);
        // A size that stays is left alone, whatever the factor; but plain bicubic samples it anew.
        let kept = inputs == outputs && (step == 1.0 || (smooth && (antialias || mode != Bicubic)));
        distinct.push(if smooth && !kept {
            filtered(sizes(dim), dim + 1 == rank, options, summed)?
        } else {
            let shift = if mode == NearestExact { 0.5 } else { 0.0 };
            Windows::listed(inputs, outputs, false, &mut |output| {
                // Computed in float32 as in PyTorch, whose rounding decides the positions that fall just on a boundary.
                let nearest = if kept { output } else { ((output as f32 + shift) * step as f32) as usize };
                nearest.min(inputs - 1)..nearest.min(inputs - 1) + 1
            })?
        });
    }
    let dims: Dims = (0..rank).map(|dim| &distinct[(dim..rank).filter(|&dim| is_own(dim)).count() - 1]).collect();
    // Nearest only copies, so any kernel of its dtype serves.
    let kernel = if smooth { ResampleKernel::weighted_sum(summed) } else { ResampleKernel::largest(dtype) };
    resample(x, &dims, kernel, dtype)
}

fn filtered(
    (inputs, outputs, step): (usize, usize, f64),
    is_last: bool,
    options: &InterpolateOptions,
    dtype: DType,
) -> Result<Windows> {
    let antialias = options.antialias;
    // Antialiasing widens the filter to the step, and cuts it off at the edges rather than repeating them.
    let filter = Filter {
        cubic: (options.mode == Bicubic).then_some(if antialias { -0.5 } else { -0.75 }),
        stretch: if antialias { step.max(1.0) } else { 1.0 },
        cuts_edges: antialias,
    };
    let center = |output: usize| match options.align_corners && !antialias {
        true => step * output as f64,
        false => step * (output as f64 + 0.5) - 0.5,
    };
    filter.windows(inputs, outputs, &center, is_last && outputs > inputs, dtype)
}
