//! Softmax and the normalization layers. Bool and integers give float32; halves are computed in float32.

mod channels;
pub mod rows;

pub use channels::{batch_norm, group_norm};

use super::reduce::{self, Extreme, Over};
use crate::dispatch;
use crate::error::{List, Result, ensure};
use crate::parallel;
use crate::simd::{math, *};
use crate::tensor::{BLOCK, Batch, DType, Kernel, Map, Scratch, Tensor, convert};
use bytemuck::{cast_slice, cast_slice_mut};

/// The optional weight and bias of a layer.
pub type Affine<'a> = [Option<&'a Tensor>; 2];

fn computed_dtype(x: &Tensor) -> DType {
    x.dtype().or_float().compute()
}

/// An element-wise step on `x` and one or two tensors that broadcast to it.
fn map(x: &Tensor, others: &[&Tensor], result: DType, cost: usize, kernel: Kernel) -> Result<Tensor> {
    let computed = computed_dtype(x);
    let inputs = [(x, computed), (others[0], computed), (others[others.len() - 1], computed)];
    Map { inputs: &inputs[..=others.len()], computed, result, cost }.run(kernel)
}

/// Runs `kernel` from dense rows of `len` elements to others, both in the computed dtype.
fn map_rows(x: &Tensor, len: usize, cost: usize, kernel: &(dyn Fn(&[u8], &mut [u8]) + Sync)) -> Result<Tensor> {
    let (computed, result) = (computed_dtype(x), x.dtype().or_float());
    // Rows that fit the scratch memory are converted there.
    let staged = x.dtype() != computed && len <= BLOCK;
    let x = x.dense_as(if staged { x.dtype() } else { computed })?;
    let mut out = Tensor::uninit(if staged { result } else { computed }, x.shape())?;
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
    out.cast(result)
}

/// Rows shorter than this are better taken many at a time, as for a dim that is not the last.
const SHORT_ROW: usize = 4;

/// `softmax`, or with `logarithm` `logSoftmax`.
pub fn softmax(x: &Tensor, dim: isize, logarithm: bool) -> Result<Tensor> {
    let (over, place) = (Over::new(x, &[dim], true)?, x.dim(dim)?);
    let (computed, result, len) = (computed_dtype(x), x.dtype().or_float(), over.count(x));
    if x.numel() == 0 {
        return Tensor::uninit(result, x.shape());
    }
    if len >= SHORT_ROW && x.shape()[place + 1..].iter().all(|&size| size == 1) {
        return map_rows(
            x,
            len,
            8,
            &|x, out| dispatch!(float, computed, T => rows::softmax_into::<T>(cast_slice(x), len, logarithm, cast_slice_mut(out))),
        );
    }
    let maxima = reduce::extreme(x, over, Extreme::Largest)?;
    let exponentials = map(
        x,
        &[&maxima],
        computed,
        8,
        dispatch!(float, computed, T => &|batch: &mut Batch| {
            batch.binary::<T>(|x, max| x - max);
        rows::exponentiate::<T>(cast_slice_mut(batch.output), 0.0);
        }),
    )?;
    let sums = reduce::sum(&exponentials, over, None)?;
    if !logarithm {
        return divided(&exponentials, &sums, 0.0, result);
    }
    drop(exponentials);
    let logarithms = map(
        &sums,
        &[&sums],
        computed,
        8,
        dispatch!(float, computed, T => &|batch: &mut Batch| batch.unary::<T>(math::log::<T>)),
    )?;
    map(
        x,
        &[&maxima, &logarithms],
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
    let (over, result) = (Over::new(x, &[dim], true)?, x.dtype().or_float());
    if x.numel() == 0 {
        return Tensor::uninit(result, x.shape());
    }
    divided(x, &reduce::computed_norm(x, over, p)?, eps, result)
}

/// A layer's parameter, dense in `dtype`.
fn parameter(tensor: &Tensor, name: &str, shape: &[usize], dtype: DType) -> Result<Tensor> {
    ensure!(
        tensor.shape() == shape,
        Shape,
        "{name} has shape {}, but must have shape {}",
        List(tensor.shape()),
        List(shape)
    );
    tensor.dense_as(dtype)
}

fn parameters([weight, bias]: Affine, shape: &[usize], dtype: DType) -> Result<[Option<Tensor>; 2]> {
    let checked =
        |tensor: Option<&Tensor>, name| tensor.map(|tensor| parameter(tensor, name, shape, dtype)).transpose();
    Ok([checked(weight, "weight")?, checked(bias, "bias")?])
}

pub fn layer_norm(x: &Tensor, shape: &[usize], affine: Affine, eps: f64) -> Result<Tensor> {
    standardize(x, shape, true, affine, eps)
}

/// `eps` defaults to the gap after 1 in the result's dtype.
pub fn rms_norm(x: &Tensor, shape: &[usize], weight: Option<&Tensor>, eps: Option<f64>) -> Result<Tensor> {
    let gap = match x.dtype() {
        DType::F16 => half::f16::EPSILON.to_f64_const(),
        DType::BF16 => half::bf16::EPSILON.to_f64_const(),
        DType::F64 => f64::EPSILON,
        _ => f32::EPSILON.into(),
    };
    standardize(x, shape, false, [weight, None], eps.unwrap_or(gap))
}

fn standardize(x: &Tensor, shape: &[usize], centered: bool, affine: Affine, eps: f64) -> Result<Tensor> {
    ensure!(
        !shape.is_empty() && x.shape().ends_with(shape),
        Shape,
        "the shape to normalize, {}, must be the last dims of the input's {}",
        List(shape),
        List(x.shape())
    );
    let (computed, len) = (computed_dtype(x), shape.iter().product());
    let [weight, bias] = &parameters(affine, shape, computed)?;
    map_rows(x, len, 3, &|x, out| {
        dispatch!(float, computed, T => {
            let affine = [weight.as_ref().map(Tensor::values), bias.as_ref().map(Tensor::values)];
            rows::standardize::<T>(cast_slice(x), len, centered, affine, eps as T, cast_slice_mut(out))
        })
    })
}
