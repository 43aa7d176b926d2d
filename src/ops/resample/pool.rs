//! Pools over one to three spatial dims.

use super::kernel::Kernel;
use super::planes::{Dims, resample};
use super::windows::{Sliding, Windows};
use crate::error::{List, Result, ensure};
use crate::ops::conv::setting;
use crate::ops::reduce::{Over, mean};
use crate::tensor::{MAX_ELEMENTS, Shape, Tensor, checked_numel};

#[derive(Clone, Copy, PartialEq)]
pub enum Pool {
    Max,
    Average { count_include_pad: bool },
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
    resample(x, dims, Kernel::weighted_sum(dtype.compute()), dtype)
}

pub fn pool(x: &Tensor, rank: usize, kind: Pool, options: &PoolOptions) -> Result<Tensor> {
    let mut dims = Vec::new();
    for (dim, &inputs) in spatial_sizes(x, rank)?.iter().enumerate() {
        let kernel = setting("kernel", options.kernel, 1, dim, rank)?;
        let stride = setting("stride", options.stride, 1, dim, rank)?;
        let padding = setting("padding", options.padding, 0, dim, rank)?;
        let dilation = setting("dilation", options.dilation, 1, dim, rank)?;
        let (padded, span) = (inputs as i64 + 2 * padding, (kernel - 1) * dilation + 1);
        ensure!(
            padding <= kernel / 2 && padded.max(span) <= MAX_ELEMENTS as i64,
            Value,
            "padding {padding} must be at most half of kernel {kernel}, and the window and the padded size at most {MAX_ELEMENTS}"
        );
        let slack = padded - span + if options.ceil_mode { stride - 1 } else { 0 };
        let mut outputs = slack.div_euclid(stride) + 1;
        // A window may not start in the padding at the end.
        outputs -= i64::from(options.ceil_mode && (outputs - 1) * stride >= inputs as i64 + padding);
        ensure!(
            outputs > 0,
            Shape,
            "a window of {span} does not fit input {} with padding {padding}; use a smaller kernel",
            List(x.shape())
        );
        let sliding = Sliding {
            kernel: kernel as usize,
            stride: stride as usize,
            padding: padding as usize,
            counts_padding: kind == Pool::Average { count_include_pad: true },
        };
        dims.push(Windows::sliding(inputs, outputs as usize, dilation as usize, sliding));
    }
    let run = |x: &Tensor, dims: &[&Windows]| match kind {
        Pool::Max => resample(x, dims, Kernel::largest(x.dtype()), x.dtype()),
        Pool::Average { .. } => average(x, dims),
    };
    let mut dims: Dims = dims.iter().collect();
    if let ([.., high, wide], [.., 1, (2..)]) = (&mut dims[..], &x.layout().strides[..])
        && 2 * high.outputs <= high.inputs
    {
        // Planes that lie transposed are pooled as they lie, which leaves fewer values to transpose.
        let turned = |x: &Tensor| x.with_layout(x.layout().transposed(x.rank() - 2, x.rank() - 1));
        std::mem::swap(high, wide);
        return turned(&run(&turned(x), &dims)?).dense();
    }
    run(x, &dims)
}

pub fn adaptive_average_pool(x: &Tensor, rank: usize, size: &[usize]) -> Result<Tensor> {
    let inputs = spatial_sizes(x, rank)?;
    let mut shape = Shape::from_slice(&x.shape()[..x.rank() - rank]);
    for dim in 0..rank {
        shape.push(setting("size", size, 0, dim, rank)? as usize);
    }
    if checked_numel(&shape)? == 0 {
        return Tensor::zeros(x.dtype().or_float(), &shape);
    }
    if size.iter().all(|&size| size == 1) {
        return mean(x, Over::new(x, &[-1, -2, -3][..rank], true)?, None);
    }
    let mut dims = Vec::new();
    for (&inputs, &outputs) in inputs.iter().zip(&shape[x.rank() - rank..]) {
        dims.push(if inputs.is_multiple_of(outputs) {
            let kernel = inputs / outputs;
            let sliding = Sliding { kernel, stride: kernel, padding: 0, counts_padding: false };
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
