//! `groupNorm` and `batchNorm`: one scale and one shift for each channel of `[batch, channels, ...]`.

use super::{Affine, computed_dtype, map, parameter, parameters};
use crate::dispatch;
use crate::error::{List, Result, ensure};
use crate::ops::reduce::{self, Over};
use crate::tensor::{Batch, DType, Layout, Shape, Tensor};

fn channels_of(x: &Tensor) -> Result<usize> {
    ensure!(x.rank() >= 2, Shape, "the input has shape {}, but must be [batch, channels, ...]", List(x.shape()));
    Ok(x.shape()[1])
}

/// `[batch, groups, channels of a group, ...]`.
fn split_channels(layout: &Layout, groups: usize) -> Layout {
    let group = layout.shape[1] / groups;
    layout.narrowed(1, 0, group).inserted(1, groups, layout.strides[1].wrapping_mul(group as isize))
}

pub fn group_norm(x: &Tensor, groups: usize, affine: Affine, eps: f64) -> Result<Tensor> {
    let channels = channels_of(x)?;
    ensure!(
        groups > 0 && channels.is_multiple_of(groups),
        Shape,
        "the {channels} channels of shape {} do not divide into {groups} groups",
        List(x.shape())
    );
    let affine = parameters(affine, &[channels], DType::F64)?;
    if x.numel() == 0 {
        return Tensor::uninit(x.dtype().or_float(), x.shape());
    }
    let (batch, group) = (x.shape()[0], channels / groups);
    let len = x.numel() / (batch * groups);
    let grouped = x.with_layout(split_channels(x.layout(), groups));
    let [means, squares] = reduce::moments(&grouped, Over::dims_from(2))?;
    let (means, squares) = (means.dense_as(DType::F64)?, squares.dense_as(DType::F64)?);
    let (means, squares) = (means.values::<f64>(), squares.values::<f64>());
    rescale(x, batch, affine, &|place| (means[place / group], squares[place / group] / len as f64 + eps))
}

pub fn batch_norm(x: &Tensor, mean: &Tensor, variance: &Tensor, affine: Affine, eps: f64) -> Result<Tensor> {
    let shape = &[channels_of(x)?];
    let (means, variances) =
        (parameter(mean, "mean", shape, DType::F64)?, parameter(variance, "variance", shape, DType::F64)?);
    let (means, variances) = (means.values::<f64>(), variances.values::<f64>());
    rescale(x, 1, parameters(affine, shape, DType::F64)?, &|channel| (means[channel], variances[channel] + eps))
}

/// `statistics` gives the mean and the variance at each place of `[batch, channels]`.
fn rescale(
    x: &Tensor,
    batch: usize,
    affine: [Option<Tensor>; 2],
    statistics: &dyn Fn(usize) -> (f64, f64),
) -> Result<Tensor> {
    let (channels, computed) = (x.shape()[1], computed_dtype(x));
    let mut shape: Shape = smallvec::smallvec![1; x.rank()];
    (shape[0], shape[1]) = (batch, channels);
    let (mut scales, mut shifts) = (Tensor::uninit(DType::F64, &shape)?, Tensor::uninit(DType::F64, &shape)?);
    let [weight, bias] = [&affine[0], &affine[1]].map(|tensor| tensor.as_ref().map(Tensor::values::<f64>));
    for (place, (scale, shift)) in scales.values_mut::<f64>().iter_mut().zip(shifts.values_mut::<f64>()).enumerate() {
        let (mean, variance) = statistics(place);
        *scale = weight.map_or(1.0, |weight| weight[place % channels]) / variance.sqrt();
        if computed == DType::F32 {
            // The shift must cancel the product as it will be rounded.
            *scale = (*scale as f32).into();
        }
        *shift = bias.map_or(0.0, |bias| bias[place % channels]) - mean * *scale;
    }
    let factors = [&scales.cast(computed)?, &shifts.cast(computed)?];
    map(
        x,
        &factors,
        x.dtype().or_float(),
        1,
        dispatch!(float, computed, T => &|batch: &mut Batch| {
            batch.ternary::<T>(|x, scale, shift| x * scale + shift)
        }),
    )
}
