//! Pools over one to three spatial dims.

use super::kernel::ResampleKernel;
use super::planes::{Dims, resample};
use super::windows::{Sliding, Windows};
use crate::error::{List, Result, ensure};
use crate::ops::conv::{channels_last, setting};
use crate::ops::elementwise::{abs, mul, pow};
use crate::ops::reduce::{ReduceDims, mean};
use crate::tensor::{MAX_ELEMENTS, Shape, Tensor, checked_numel};
use smallvec::SmallVec;

#[derive(Clone, Copy, PartialEq)]
pub enum PoolKind {
    Max,
    Average {
        count_include_pad: bool,
    },
    /// The norm of this order. Only [`pool_dims`] has it.
    Norm(f64),
}

/// How a window slides along one dim. No size but a padding is 0.
#[derive(Clone, Copy)]
pub struct PoolDim {
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    /// Before and after the inputs.
    pub padding: [usize; 2],
}

impl PoolDim {
    /// With `ceil_mode`, the last window may reach past the padding.
    pub fn outputs(&self, inputs: usize, ceil_mode: bool) -> Result<usize> {
        let ([before, after], stride) = (self.padding.map(|padding| padding as i64), self.stride as i64);
        let (padded, span) = (inputs as i64 + before + after, (self.kernel as i64 - 1) * self.dilation as i64 + 1);
        ensure!(
            padded.max(span) <= MAX_ELEMENTS as i64,
            Value,
            "the window spans {span} values and the padded input {padded}; the limit is {MAX_ELEMENTS}"
        );
        let slack = padded - span + if ceil_mode { stride - 1 } else { 0 };
        let mut outputs = slack.div_euclid(stride) + 1;
        // A window may not start in the padding at the end.
        outputs -= i64::from(ceil_mode && (outputs - 1) * stride >= inputs as i64 + before);
        ensure!(
            outputs > 0,
            Shape,
            "a window of {span} does not fit {inputs} values with padding {}; use a smaller kernel",
            List(&self.padding)
        );
        Ok(outputs as usize)
    }
}

/// Each list has one value for all spatial dims or one for each.
#[derive(Clone, Copy)]
pub struct PoolOptions<'a> {
    pub kernel: &'a [usize],
    pub stride: &'a [usize],
    pub padding: &'a [usize],
    pub dilation: &'a [usize],
    pub ceil_mode: bool,
}

fn spatial_sizes(x: &Tensor, rank: usize) -> Result<&[usize]> {
    let sizes = &x.shape()[x.rank().saturating_sub(rank)..];
    ensure!(
        (rank + 1..=rank + 2).contains(&x.rank()) && !sizes.contains(&0),
        Shape,
        "input {} does not fit; expected [batch, channels] (the batch is optional) followed by {rank} sizes above 0",
        List(x.shape())
    );
    Ok(sizes)
}

fn average(x: &Tensor, dims: &[&Windows]) -> Result<Tensor> {
    let dtype = x.dtype().or_float();
    resample(x, dims, ResampleKernel::weighted_sum(dtype.compute()), dtype)
}

/// A pool by PyTorch's rules, with a row-major result.
pub fn pool(x: &Tensor, rank: usize, kind: PoolKind, options: &PoolOptions) -> Result<Tensor> {
    spatial_sizes(x, rank)?;
    let mut dims = SmallVec::<[PoolDim; 3]>::new();
    for dim in 0..rank {
        let setting = |name, values, least| setting(name, values, least, dim, rank).map(|value| value as usize);
        let (kernel, stride) = (setting("kernel", options.kernel, 1)?, setting("stride", options.stride, 1)?);
        let (padding, dilation) = (setting("padding", options.padding, 0)?, setting("dilation", options.dilation, 1)?);
        ensure!(padding <= kernel / 2, Value, "padding {padding} must be at most half of kernel {kernel}");
        dims.push(PoolDim { kernel, stride, dilation, padding: [padding; 2] });
    }
    let windows = windows(x, &dims, options.ceil_mode, kind == PoolKind::Average { count_include_pad: true })?;
    let mut dims: Dims = windows.iter().collect();
    if let ([.., high, wide], [.., 1, (2..)]) = (&mut dims[..], &x.layout().strides[..])
        && 2 * high.outputs <= high.inputs
    {
        // Planes that lie transposed are pooled as they lie, which leaves fewer values to transpose.
        let swap_axes = |x: &Tensor| x.with_layout(x.layout().transposed(x.rank() - 2, x.rank() - 1));
        std::mem::swap(high, wide);
        return swap_axes(&combine(&swap_axes(x), &dims, kind)?).dense();
    }
    combine(x, &dims, kind)
}

/// A pool over the last one to three dims. Channels that lie last in memory stay there.
pub fn pool_dims(x: &Tensor, kind: PoolKind, dims: &[PoolDim], ceil_mode: bool) -> Result<Tensor> {
    let mut windows = windows(x, dims, ceil_mode, kind == PoolKind::Average { count_include_pad: true })?;
    let run = |x: &Tensor, windows: &[Windows]| {
        if x.rank() != dims.len() + 2 || !x.layout().has_channels_last() || x.shape()[1] < 4 {
            return combine(x, &windows.iter().collect::<Dims>(), kind);
        }
        // The channels become a dim that is not pooled, and fill the vectors.
        let channels = Windows::unchanged(x.shape()[1]);
        let pixels = channels_last::view(x, dims.len());
        Ok(channels_last::planes(&combine(&pixels, &windows.iter().chain([&channels]).collect::<Dims>(), kind)?))
    };
    let PoolKind::Norm(power) = kind else {
        return run(x, &windows);
    };
    // With every tap counted, a sum is a fixed multiple of the mean.
    windows.iter_mut().for_each(Windows::count_every_tap);
    let taps = dims.iter().map(|dim| dim.kernel as f64).product::<f64>();
    let means = run(&pow(&abs(x)?, &power.into())?, &windows)?;
    pow(&mul(&means, &taps.into())?, &power.recip().into())
}

pub(super) fn windows(x: &Tensor, dims: &[PoolDim], ceil_mode: bool, counts_padding: bool) -> Result<Vec<Windows>> {
    let mut windows = Vec::new();
    for (dim, &inputs) in dims.iter().zip(spatial_sizes(x, dims.len())?) {
        let PoolDim { kernel, stride, dilation, padding: [before, after] } = *dim;
        let sliding = Sliding { kernel, stride, padding: before, counted_after: counts_padding.then_some(after) };
        windows.push(Windows::sliding(inputs, dim.outputs(inputs, ceil_mode)?, dilation, sliding));
    }
    Ok(windows)
}

fn combine(x: &Tensor, dims: &[&Windows], kind: PoolKind) -> Result<Tensor> {
    if kind == PoolKind::Max {
        resample(x, dims, ResampleKernel::largest(x.dtype()), x.dtype())
    } else {
        average(x, dims)
    }
}

/// `size` has one value for all spatial dims or one for each. `None` keeps a dim as it is.
pub fn adaptive_average_pool(x: &Tensor, rank: usize, size: &[Option<usize>]) -> Result<Tensor> {
    let inputs = spatial_sizes(x, rank)?;
    let size = if size.len() == 1 { &[size[0]; 3][..rank] } else { size };
    let size: &Shape = &size.iter().zip(inputs.iter().cycle()).map(|(size, &input)| size.unwrap_or(input)).collect();
    let mut shape = Shape::from_slice(&x.shape()[..x.rank() - rank]);
    for dim in 0..rank {
        shape.push(setting("size", size, 0, dim, rank)? as usize);
    }
    if checked_numel(&shape)? == 0 {
        return Tensor::zeros(x.dtype().or_float(), &shape);
    }
    if size.iter().all(|&size| size == 1) {
        return mean(x, ReduceDims::new(x, &[-1, -2, -3][..rank], true)?, None);
    }
    let mut dims = Vec::new();
    for (&inputs, &outputs) in inputs.iter().zip(&shape[x.rank() - rank..]) {
        dims.push(if inputs.is_multiple_of(outputs) {
            let kernel = inputs / outputs;
            let sliding = Sliding { kernel, stride: kernel, padding: 0, counted_after: None };
            Windows::sliding(inputs, outputs, 1, sliding)
        } else {
            let scaled = |output: usize| output as u64 * inputs as u64;
            Windows::listed(inputs, outputs, true, &mut |output| {
                (scaled(output) / outputs as u64) as usize..scaled(output + 1).div_ceil(outputs as u64) as usize
            })?
        });
    }
    average(x, &dims.iter().collect::<Dims>())
}
