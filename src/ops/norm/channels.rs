//! `groupNorm` and `batchNorm`: one scale and one shift for each channel of `[batch, channels, ...]`.

use super::{Affine, check_affine, check_parameter, computed_dtype, map, rows};
use crate::dispatch;
use crate::error::{List, Result, ensure};
use crate::ops::reduce::{self, Over};
use crate::parallel;
use crate::tensor::{BLOCK, Batch, Buffer, DType, Layout, Region, Shape, Tensor};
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
    /// Writes a scale for each channel of each group, and then as many shifts.
    fn factors(&self, channels: usize, [weight, bias]: Affine, dtype: DType, out: &mut [u8]) -> Result<()> {
        let groups = self.means.numel();
        let mut room = Buffer::<f64>::uninit((groups + channels).saturating_mul(2))?;
        let (statistics, affine) = room.split_at_mut(2 * groups);
        let ((means, squares), (weights, biases)) = (statistics.split_at_mut(groups), affine.split_at_mut(channels));
        read(Some(self.means), 0.0, means);
        read(Some(self.squares), 0.0, squares);
        read(weight, 1.0, weights);
        read(bias, 0.0, biases);
        let (places, share) = (groups * self.group, (self.count as f64).recip());
        let mut write = |place: usize, factor: f64| match dtype {
            DType::F32 => out.as_chunks_mut().0[place] = (factor as f32).to_le_bytes(),
            _ => out.as_chunks_mut().0[place] = factor.to_le_bytes(),
        };
        let (mut place, mut channel) = (0, 0);
        for (&mean, &square) in means.iter().zip(squares.iter()) {
            let inverse = (square * share + self.eps).sqrt().recip();
            for _ in 0..self.group {
                // The shift must cancel the product as it will be rounded.
                let exact = weights[channel] * inverse;
                let scale = if dtype == DType::F32 { f64::from(exact as f32) } else { exact };
                write(place, scale);
                write(places + place, biases[channel] - mean * scale);
                (place, channel) = (place + 1, if channel + 1 == channels { 0 } else { channel + 1 });
            }
        }
        Ok(())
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

fn rescale(x: &Tensor, statistics: &Statistics, affine: Affine) -> Result<Tensor> {
    let (channels, computed, result) = (x.shape()[1], computed_dtype(x), x.dtype().or_float());
    let places = statistics.means.numel() * statistics.group;
    let mut factors = Buffer::uninit_elements(2 * places, computed.width())?;
    statistics.factors(channels, affine, computed, &mut factors)?;
    let plane = Over::dims_from(2).count(x);
    if x.numel() <= BLOCK / 8 || (plane >= 4 && x.dtype() == computed && x.dense_bytes().is_some()) {
        let (x, mut out) = (x.dense_as(computed)?, Tensor::uninit(computed, x.shape())?);
        let (input, bytes) = (x.bytes(), plane * computed.width());
        parallel::rows(out.bytes_mut(), bytes, plane, &|first, out| {
            dispatch!(float, computed, T => {
                let (input, factors) = (cast_slice(&input[first * bytes..]), cast_slice(&factors).split_at(places));
                rows::rescale::<T>(input, plane, factors, first % places, cast_slice_mut(out))
            })
        });
        return out.cast(result);
    }
    let mut shape: Shape = smallvec::smallvec![1; x.rank()];
    (shape[0], shape[1]) = (places / channels, channels);
    let factors = Tensor::from_buffer(computed, &[2 * places], factors)?;
    let [scales, shifts] =
        &[0, places].map(|offset| factors.with_layout(Layout { offset, ..Layout::contiguous(&shape) }));
    map(
        x,
        &[scales, shifts],
        result,
        1,
        dispatch!(float, computed, T => &|batch: &mut Batch| {
            batch.ternary::<T>(|x, scale, shift| x * scale + shift)
        }),
    )
}
