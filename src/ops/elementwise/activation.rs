//! Activation functions.

use super::unary::{float_functions, unchanged};
use super::{BinaryOperands, HEAVY, apply, apply_floats, float_kernels, kernel};
use crate::error::{List, Result, ensure};
use crate::ops::view;
use crate::simd::*;
use crate::tensor::{Layout, Scalar, Tensor};

float_functions!(sigmoid silu log_sigmoid softplus gelu_tanh);
float_functions! {
    gelu(HEAVY, T => math::gelu::<T>());
    hardsigmoid(2, T => math::hardsigmoid::<T>);
    hardswish(2, T => math::hardswish::<T>);
}

pub fn relu(x: &Tensor) -> Result<Tensor> {
    match x.dtype() {
        dtype if dtype.is_float() => apply_floats(&[x], dtype, 1, float_kernels!(quick_unary, T => math::relu::<T>)),
        dtype if dtype.is_signed_int() => {
            apply(&[x], dtype, 1, kernel!(signed, dtype, quick_unary, T => |x| larger::<T>(x, splat::<T>(0))))
        }
        _ => unchanged(x),
    }
}

/// `x` and a scalar parameter, which is kept in the dtype that is computed in and so is not rounded to a half.
fn with_parameter(x: &Tensor, parameter: f64) -> Result<BinaryOperands> {
    let dtype = x.dtype().or_float();
    Ok(BinaryOperands { a: x.clone(), b: Scalar::Number(parameter).to_tensor(dtype.compute())?, dtype })
}

fn leak(pair: &BinaryOperands) -> Result<Tensor> {
    pair.apply_floats(1, float_kernels!(binary, T => math::leaky_relu::<T>))
}

pub fn leaky_relu(x: &Tensor, slope: f64) -> Result<Tensor> {
    leak(&with_parameter(x, slope)?)
}

/// `weight` holds one slope, or one for each channel (dim 1).
pub fn prelu(x: &Tensor, weight: &Tensor) -> Result<Tensor> {
    let channels = x.shape().get(1).copied().unwrap_or(1);
    let fits = weight.rank() <= 1 && [1, channels].contains(&weight.numel());
    ensure!(
        fits,
        Shape,
        "the weight has shape {}; give one slope, or one for each channel (dim 1) of {}",
        List(weight.shape()),
        List(x.shape())
    );
    let mut slopes = Layout { offset: weight.layout().offset, ..Layout::contiguous(&[]) };
    if weight.numel() != 1 {
        slopes = (2..x.rank()).fold(weight.layout().clone(), |layout, _| layout.inserted(1, 1, 0));
    }
    leaky_relu_by(x, &weight.with_layout(slopes))
}

/// With `slopes` that broadcast.
pub fn leaky_relu_by(x: &Tensor, slopes: &Tensor) -> Result<Tensor> {
    leak(&BinaryOperands { a: x.clone(), b: slopes.clone(), dtype: x.dtype().promote(slopes.dtype()).or_float() })
}

pub fn elu(x: &Tensor, alpha: f64) -> Result<Tensor> {
    with_parameter(x, alpha)?.apply_floats(
        HEAVY,
        float_kernels!(binary, T => |x, alpha| x.simd_gt(0.0).select(x, alpha * math::expm1::<T>(x))),
    )
}

pub fn glu(x: &Tensor, dim: isize) -> Result<Tensor> {
    let dim = view::existing_dim(dim, x.rank())?;
    let half = x.shape()[dim] / 2;
    ensure!(x.shape()[dim] == 2 * half, Shape, "dim {dim} of shape {} is odd, so it cannot be halved", List(x.shape()));
    let [values, gates] = [0, half].map(|start| x.with_layout(x.layout().narrowed(dim, start, half)));
    apply_floats(
        &[&values, &gates],
        x.dtype().or_float(),
        HEAVY,
        float_kernels!(binary, T => |value, gate| value * math::sigmoid::<T>(gate)),
    )
}
