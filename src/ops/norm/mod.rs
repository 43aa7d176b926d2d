//! Softmax and the normalization layers. Bool and integers give float32; halves are computed in float32.

mod channels;
pub mod rows;
pub mod scaling;

pub use channels::{batch_norm, group_norm};

use super::parts::in_parts;
use super::reduce::in_place::{take_logarithms, update};
use super::reduce::{self, Extreme, ReduceDims};
use crate::dispatch;
use crate::error::{List, Result, ensure};
use crate::parallel;
use crate::simd::*;
use crate::tensor::{BLOCK, Batch, DType, Kernel, Map, Scratch, Tensor, convert};
use bytemuck::{cast_slice, cast_slice_mut};

/// The optional weight and bias of a layer.
pub type WeightAndBias<'a> = [Option<&'a Tensor>; 2];

fn computed_dtype(x: &Tensor) -> DType {
    x.dtype().or_float().compute()
}

/// An element-wise step on `x` and one or two tensors that broadcast to it.
fn map(x: &Tensor, others: &[&Tensor], result: DType, cost: usize, kernel: Kernel) -> Result<Tensor> {
    let computed = computed_dtype(x);
    let inputs = [(x, computed), (others[0], computed), (others[others.len() - 1], computed)];
    Map { inputs: &inputs[..=others.len()], computed, result, cost }.run(kernel)
}

/// Runs `kernel` from dense input rows to dense output rows, both in the computed dtype. A row is the dims from `first`
/// on.
fn map_rows(x: &Tensor, first: usize, cost: usize, kernel: &(dyn Fn(&[u8], &mut [u8]) + Sync)) -> Result<Tensor> {
    let (computed, result, row) = (computed_dtype(x), x.dtype().or_float(), ReduceDims::dims_from(first));
    let len = row.count(x);
    // Rows that fit the scratch memory are converted there.
    let reads = if len <= BLOCK { x.dtype() } else { computed };
    if x.dtype() != reads || x.dense_bytes().is_none() {
        let map = |part: &Tensor| Ok([map_rows(&part.dense_as(reads)?, first, cost, kernel)?]);
        return in_parts(x, row, parallel::threads(), [result], &map).map(|[out]| out);
    }
    let staged = reads != computed;
    let mut out = Tensor::uninit(result, x.shape())?;
    let (input, width) = (x.bytes(), out.dtype().width());
    parallel::rows(out.bytes_mut(), len * width, len.saturating_mul(cost), &|first, out| {
        let input = &input[first * len * x.dtype().width()..];
        if !staged {
            return kernel(&input[..out.len()], out);
        }
        let (mut before, mut after) = (Scratch::uninit(), Scratch::uninit());
        let batch = BLOCK / len * len;
        for (input, out) in input.chunks(batch * x.dtype().width()).zip(out.chunks_mut(batch * width)) {
            let bytes = out.len() / width * computed.width();
            let (before, after) = (before.take(bytes), after.take(bytes));
            convert(x.dtype(), input, computed, before);
            kernel(before, after);
            convert(computed, after, result, out);
        }
    });
    Ok(out)
}

/// Rows shorter than this are faster to treat as columns.
const SHORT_ROW: usize = 4;

/// `softmax`, or with `logarithm` `logSoftmax`.
pub fn softmax(x: &Tensor, dim: isize, logarithm: bool) -> Result<Tensor> {
    let dim = x.dim(dim)?;
    let (computed, result, len) = (computed_dtype(x), x.dtype().or_float(), ReduceDims::dim(dim).count(x));
    if x.numel() == 0 {
        return Tensor::uninit(result, x.shape());
    }
    let is_last = x.shape().iter().skip(dim + 1).all(|&size| size == 1);
    if is_last && (len >= SHORT_ROW || x.numel() <= BLOCK / 8) {
        return map_rows(
            x,
            dim,
            8,
            &|x, out| dispatch!(float, computed, T => rows::softmax_into::<T>(cast_slice(x), len, logarithm, cast_slice_mut(out))),
        );
    }
    // Parts that are narrower than a block would be slow to read.
    if !is_last && x.numel() / len <= BLOCK {
        return softmax_across(x, ReduceDims::dim(dim), logarithm);
    }
    let of_part = |part: &Tensor| {
        if !is_last {
            return Ok([softmax_across(part, ReduceDims::dim(dim), logarithm)?]);
        }
        let swapped = |x: &Tensor| x.with_layout(x.layout().transposed(dim, 0));
        Ok([swapped(&softmax_across(&swapped(part).dense()?, ReduceDims::dim(0), logarithm)?)])
    };
    in_parts(x, ReduceDims::dim(dim), BLOCK, [result], &of_part).map(|[out]| out)
}

/// Softmax in steps that each take the whole tensor.
fn softmax_across(x: &Tensor, over: ReduceDims, logarithm: bool) -> Result<Tensor> {
    let (computed, result) = (computed_dtype(x), x.dtype().or_float());
    let maxima = reduce::extreme(x, over, Extreme::Largest)?;
    let exponentials = map(
        x,
        &[&maxima],
        computed,
        8,
        dispatch!(float, computed, T => &|batch: &mut Batch| {
            batch.binary::<T>(|x, max| x - max);
            reduce::exponentials::exponentiate::<T>(cast_slice_mut(batch.output()), 0.0);
        }),
    )?;
    let mut sums = reduce::sum(&exponentials, over, None)?;
    if !logarithm {
        return divided(&exponentials, &sums, 0.0, result);
    }
    drop(exponentials);
    update(sums.bytes_mut(), &[], &|sums, _| take_logarithms(computed, sums));
    map(
        x,
        &[&maxima, &sums],
        result,
        1,
        dispatch!(float, computed, T => &|batch: &mut Batch| {
            batch.ternary::<T>(|x, max, logarithm| x - max - logarithm)
        }),
    )
}

/// `x / max(divisors, least)`.
fn divided(x: &Tensor, divisors: &Tensor, least: f64, result: DType) -> Result<Tensor> {
    map(x, &[divisors], result, 2, &|batch: &mut Batch| {
        dispatch!(float, divisors.dtype(), T => {
            let least = splat(least as T);
            batch.binary::<T>(|x, divisor| x / divisor.pmax(least))
        })
    })
}

/// Divides by the `p`-norm along `dim`, or by `eps` if that is larger.
pub fn normalize(x: &Tensor, dim: isize, p: f64, eps: f64) -> Result<Tensor> {
    let (over, result) = (ReduceDims::new(x, &[dim], true)?, x.dtype().or_float());
    if x.numel() == 0 {
        return Tensor::uninit(result, x.shape());
    }
    divided(x, &reduce::computed_norm(x, over, p)?, eps, result)
}

fn check_parameter(tensor: Option<&Tensor>, name: &str, shape: &[usize]) -> Result<()> {
    let own = tensor.map_or(shape, Tensor::shape);
    ensure!(own == shape, Shape, "{name} has shape {}, but must have shape {}", List(own), List(shape));
    Ok(())
}

fn check_affine([weight, bias]: WeightAndBias, shape: &[usize]) -> Result<()> {
    check_parameter(weight, "weight", shape)?;
    check_parameter(bias, "bias", shape)
}

pub fn layer_norm(x: &Tensor, shape: &[usize], affine: WeightAndBias, eps: f64) -> Result<Tensor> {
    standardize(x, shape, true, affine, eps)
}

/// As in PyTorch, `eps` defaults to the gap after 1 in the dtype that is computed in.
pub fn rms_norm(x: &Tensor, shape: &[usize], weight: Option<&Tensor>, eps: Option<f64>) -> Result<Tensor> {
    let gap = if x.dtype() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
    standardize(x, shape, false, [weight, None], eps.unwrap_or(gap))
}

fn standardize(x: &Tensor, shape: &[usize], centered: bool, affine: WeightAndBias, eps: f64) -> Result<Tensor> {
    ensure!(
        !shape.is_empty() && x.shape().ends_with(shape),
        Shape,
        "the shape to normalize, {}, must be the last dims of the input's {}",
        List(shape),
        List(x.shape())
    );
    let (computed, len) = (computed_dtype(x), shape.iter().product());
    check_affine(affine, shape)?;
    let dense = |parameter: Option<&Tensor>| parameter.map(|tensor| tensor.dense_as(computed)).transpose();
    let (weight, bias) = (dense(affine[0])?, dense(affine[1])?);
    map_rows(x, x.rank() - shape.len(), 3, &|x, out| {
        dispatch!(float, computed, T => {
            let affine = [weight.as_ref().map(Tensor::values), bias.as_ref().map(Tensor::values)];
            scaling::standardize::<T>(cast_slice(x), len, centered, affine, eps as T, cast_slice_mut(out))
        })
    })
}
