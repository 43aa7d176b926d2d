//! `groupNorm` and `batchNorm`: one mean, scale and bias for each channel of `[batch, channels, ...]`.

use super::{WeightAndBias, check_affine, check_parameter, computed_dtype, map, scaling};
use crate::dispatch;
use crate::error::{List, Result, ensure};
use crate::ops::elementwise::sub;
use crate::ops::reduce::map_row::Real;
use crate::ops::reduce::{self, ReduceDims};
use crate::parallel;
use crate::tensor::{BLOCK, Batch, Buffer, DType, Layout, Region, Shape, Tensor};
use bytemuck::{cast_slice, cast_slice_mut};
use num_traits::AsPrimitive;

fn channels_of(x: &Tensor) -> Result<usize> {
    ensure!(x.rank() >= 2, Shape, "the input has shape {}, but must be [batch, channels, ...]", List(x.shape()));
    Ok(x.shape()[1])
}

/// `[batch, groups, channels of a group, ...]`.
fn split_channels(layout: &Layout, groups: usize) -> Layout {
    let group = layout.shape[1] / groups;
    layout.narrowed(1, 0, group).inserted(1, groups, layout.strides[1].wrapping_mul(group as isize))
}

pub fn group_norm(x: &Tensor, groups: usize, affine: WeightAndBias, eps: f64) -> Result<Tensor> {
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
    let (grouped, over) = (x.with_layout(split_channels(x.layout(), groups)), ReduceDims::dims_from(2));
    let [means, squares] = &reduce::moments(&grouped, over)?;
    rescale(x, &Statistics { means, squares, count: over.count(&grouped), group: channels / groups, eps }, affine)
}

pub fn batch_norm(x: &Tensor, means: &Tensor, variances: &Tensor, affine: WeightAndBias, eps: f64) -> Result<Tensor> {
    let shape = &[channels_of(x)?];
    check_parameter(Some(means), "mean", shape)?;
    check_parameter(Some(variances), "variance", shape)?;
    check_affine(affine, shape)?;
    if x.numel() == 0 {
        return Tensor::uninit(x.dtype().or_float(), x.shape());
    }
    rescale(x, &Statistics { means, squares: variances, count: 1, group: 1, eps }, affine)
}

/// The mean and variance of each `group` neighbouring channels: for every item of the batch, or once for all of them.
struct Statistics<'a> {
    means: &'a Tensor,
    /// `count` times the variances.
    squares: &'a Tensor,
    count: usize,
    group: usize,
    eps: f64,
}

impl Statistics<'_> {
    /// Writes three lists to `out`, with an entry for each channel of each group: means, scales and biases. With
    /// `fold`, each bias is `bias - mean * scale`, so that no mean need be subtracted. Returns whether folding is
    /// precise enough.
    fn factors<T>(&self, channels: usize, [weight, bias]: WeightAndBias, fold: bool, out: &mut [T]) -> Result<bool>
    where
        f64: AsPrimitive<T>,
        T: Real + AsPrimitive<f64>,
    {
        let groups = self.means.numel();
        let mut scratch = Buffer::<f64>::uninit((groups + channels).saturating_mul(2))?;
        let (statistics, affine) = scratch.split_at_mut(2 * groups);
        let ((means, squares), (weights, biases)) = (statistics.split_at_mut(groups), affine.split_at_mut(channels));
        read(Some(self.means), 0.0, means);
        read(Some(self.squares), 0.0, squares);
        read(weight, 1.0, weights);
        read(bias, 0.0, biases);
        let (places, share) = (groups * self.group, (self.count as f64).recip());
        let (mut place, mut channel, mut can_fold) = (0, 0, true);
        for (&mean, &square) in means.iter().zip(squares.iter()) {
            let (inverse, rounded): (_, T) = ((square * share + self.eps).sqrt().recip(), mean.as_());
            // What the bias must make up for: the whole mean, or what rounding took from it.
            let rest = if fold { mean } else { mean - rounded.as_() };
            for _ in 0..self.group {
                // The bias must cancel the product as it will be rounded.
                let scale: T = (weights[channel] * inverse).as_();
                let shift = rest * scale.as_();
                can_fold &= shift.abs() <= FOLDED_MEAN;
                (out[place], out[places + place]) = (rounded, scale);
                out[2 * places + place] = (biases[channel] - if shift.is_finite() { shift } else { 0.0 }).as_();
                (place, channel) = (place + 1, if channel + 1 == channels { 0 } else { channel + 1 });
            }
        }
        Ok(can_fold)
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

/// The mean is folded into the bias only while `mean * scale` is at most this. Above it, `x * scale - mean * scale`
/// would lose too many bits.
const FOLDED_MEAN: f64 = 64.0;

fn rescale(x: &Tensor, statistics: &Statistics, affine: WeightAndBias) -> Result<Tensor> {
    let (channels, computed, result) = (x.shape()[1], computed_dtype(x), x.dtype().or_float());
    let (places, plane) = (statistics.means.numel() * statistics.group, ReduceDims::dims_from(2).count(x));
    let by_planes = x.numel() <= BLOCK / 8 || (plane >= 4 && x.dtype() == computed && x.dense_bytes().is_some());
    let mut factors = Buffer::uninit_elements(3 * places, computed.width())?;
    let mut write_factors = |fold| dispatch!(float, computed, T => statistics.factors::<T>(channels, affine, fold, cast_slice_mut(&mut factors)));
    // An element-wise kernel takes at most three inputs. So the mean is folded into the bias, or else subtracted in an
    // earlier pass.
    let folds = !by_planes && write_factors(true)?;
    if !folds {
        write_factors(false)?;
    }
    if by_planes {
        let (x, mut out) = (x.dense_as(computed)?, Tensor::uninit(computed, x.shape())?);
        let (input, bytes) = (x.bytes(), plane * computed.width());
        parallel::rows(out.bytes_mut(), bytes, plane, &|first, out| {
            dispatch!(float, computed, T => {
                let (input, (means, rest)) = (cast_slice(&input[first * bytes..]), cast_slice(&factors).split_at(places));
                scaling::rescale::<T>(input, plane, [means, rest, &rest[places..]], first % places, cast_slice_mut(out))
            })
        });
        return out.cast(result);
    }
    let mut shape: Shape = smallvec::smallvec![1; x.rank()];
    (shape[0], shape[1]) = (places / channels, channels);
    let factors = Tensor::from_buffer(computed, &[3 * places], factors)?;
    let spread = |offset| factors.with_layout(Layout { offset, ..Layout::contiguous(&shape) });
    let centered = if folds { x.clone() } else { sub(&x.cast(computed)?, &spread(0).into())? };
    map(
        &centered,
        &[&spread(places), &spread(2 * places)],
        result,
        1,
        dispatch!(float, computed, T => &|batch: &mut Batch| {
            batch.ternary::<T>(|x, scale, bias| x * scale + bias)
        }),
    )
}
