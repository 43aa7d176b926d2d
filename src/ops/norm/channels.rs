//! `groupNorm` and `batchNorm`: one mean, scale and bias for each channel of `[batch, channels, ...]`.

use super::{Affine, check_affine, check_parameter, computed_dtype, map, rows};
use crate::dispatch;
use crate::error::{List, Result, ensure};
use crate::ops::elementwise::sub;
use crate::ops::reduce::{self, Over};
use crate::parallel;
use crate::tensor::{BLOCK, Batch, Buffer, DType, Layout, Region, Shape, Tensor, convert};
use bytemuck::{cast_slice, cast_slice_mut};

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
    check_affine(affine, &[channels])?;
    if x.numel() == 0 {
        return Tensor::uninit(x.dtype().or_float(), x.shape());
    }
    let (grouped, over) = (x.with_layout(split_channels(x.layout(), groups)), Over::dims_from(2));
    let [means, squares] = &reduce::moments(&grouped, over)?;
    rescale(x, &Statistics { means, squares, count: over.count(&grouped), group: channels / groups, eps }, affine)
}

pub fn batch_norm(x: &Tensor, means: &Tensor, variances: &Tensor, affine: Affine, eps: f64) -> Result<Tensor> {
    let shape = &[channels_of(x)?];
    check_parameter(Some(means), "mean", shape)?;
    check_parameter(Some(variances), "variance", shape)?;
    check_affine(affine, shape)?;
    if x.numel() == 0 {
        return Tensor::uninit(x.dtype().or_float(), x.shape());
    }
    rescale(x, &Statistics { means, squares: variances, count: 1, group: 1, eps }, affine)
}

/// Of each `group` neighbouring channels: for every item of the batch, or once for all of them.
struct Statistics<'a> {
    means: &'a Tensor,
    /// `count` times the variances.
    squares: &'a Tensor,
    count: usize,
    group: usize,
    eps: f64,
}

impl Statistics<'_> {
    /// A mean, a scale and a bias for each channel of each group, to be applied in `dtype`.
    fn factors(&self, channels: usize, [weight, bias]: Affine, dtype: DType) -> Result<Buffer<[f64; 3]>> {
        let groups = self.means.numel();
        let mut room = Buffer::<f64>::uninit((groups + channels).saturating_mul(2))?;
        let (statistics, affine) = room.split_at_mut(2 * groups);
        let ((means, squares), (weights, biases)) = (statistics.split_at_mut(groups), affine.split_at_mut(channels));
        read(Some(self.means), 0.0, means);
        read(Some(self.squares), 0.0, squares);
        read(weight, 1.0, weights);
        read(bias, 0.0, biases);
        let (mut factors, share) = (Buffer::uninit(groups * self.group)?, (self.count as f64).recip());
        let round = |factor: f64| if dtype == DType::F32 { f64::from(factor as f32) } else { factor };
        let mut channel = 0;
        for ((&mean, &square), factors) in means.iter().zip(squares.iter()).zip(factors.chunks_mut(self.group)) {
            let inverse = (square * share + self.eps).sqrt().recip();
            let rounded = round(mean);
            for factors in factors {
                let scale = round(weights[channel] * inverse);
                // The bias makes up for what rounding took from the mean.
                let lost = Some((mean - rounded) * scale).filter(|lost| lost.is_finite()).unwrap_or(0.0);
                *factors = [rounded, scale, biases[channel] - lost];
                channel = if channel + 1 == channels { 0 } else { channel + 1 };
            }
        }
        Ok(factors)
    }
}

/// The elements of a tensor that is dense or has one dim, or else `missing`.
#[inline(never)]
fn read(tensor: Option<&Tensor>, missing: f64, out: &mut [f64]) {
    let Some(tensor) = tensor else {
        return out.fill(missing);
    };
    let Layout { offset, strides, .. } = tensor.layout();
    let line = Region::line(*offset, out.len(), strides.last().map_or(1, |&stride| stride));
    tensor.read_region(&line, DType::F64, cast_slice_mut(out));
}

/// Up to this, `x * scale` and `mean * scale` are too small for their roundings to show in their difference.
const FOLDED_MEAN: f64 = 64.0;

fn rescale(x: &Tensor, statistics: &Statistics, affine: Affine) -> Result<Tensor> {
    let (channels, computed, result) = (x.shape()[1], computed_dtype(x), x.dtype().or_float());
    let mut factors = statistics.factors(channels, affine, computed)?;
    let (places, plane) = (factors.len(), Over::dims_from(2).count(x));
    let by_planes = x.numel() <= BLOCK / 8 || (plane >= 4 && x.dtype() == computed && x.dense_bytes().is_some());
    // An element-wise kernel has three inputs. So the mean goes into the bias, or else is taken off in a pass before.
    let folds = !by_planes && factors.iter().all(|[mean, scale, _]| (mean * scale).abs() <= FOLDED_MEAN);
    if folds {
        factors.iter_mut().for_each(|[mean, scale, bias]| *bias -= *mean * *scale);
    }
    let mut rounded = Buffer::uninit_elements(3 * places, computed.width())?;
    convert(DType::F64, cast_slice(&factors), computed, &mut rounded);
    if by_planes {
        let (x, mut out) = (x.dense_as(computed)?, Tensor::uninit(computed, x.shape())?);
        let (input, bytes) = (x.bytes(), plane * computed.width());
        parallel::rows(out.bytes_mut(), bytes, plane, &|first, out| {
            dispatch!(float, computed, T => {
                let input = cast_slice(&input[first * bytes..]);
                rows::rescale::<T>(input, plane, cast_slice(&rounded), first % places, cast_slice_mut(out))
            })
        });
        return out.cast(result);
    }
    let mut shape: Shape = smallvec::smallvec![1; x.rank()];
    (shape[0], shape[1]) = (places / channels, channels);
    let factors = Tensor::from_buffer(computed, &[places, 3], rounded)?;
    let factors = factors.with_layout(factors.layout().transposed(0, 1)).dense()?;
    let [means, scales, biases] =
        &[0, places, 2 * places].map(|offset| factors.with_layout(Layout { offset, ..Layout::contiguous(&shape) }));
    let centered = match folds {
        true => x.clone(),
        false => sub(&x.cast(computed)?, &means.clone().into())?,
    };
    map(
        &centered,
        &[scales, biases],
        result,
        1,
        dispatch!(float, computed, T => &|batch: &mut Batch| {
            batch.ternary::<T>(|x, scale, bias| x * scale + bias)
        }),
    )
}
