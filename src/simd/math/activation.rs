//! The error function and the smooth activations.

use super::*;
use std::f64::consts::{FRAC_2_SQRT_PI, SQRT_2};

/// `erfc(a)` for `a >= 0`, given `2 / (2 + a)` and `-a^2`.
#[inline(always)]
fn erfc<T: FloatLane>(t: V<T>, minus_square: V<T>) -> V<T> {
    exp_nonpositive::<T>(minus_square) * (t * series::<T, tables::Erfc>(t - constant!(T, 0.5)))
}

#[inline(always)]
pub fn erf<T: FloatLane>(x: V<T>) -> V<T> {
    let (a, square, one, two) = (x.abs(), x * x, constant!(T, 1.0), constant!(T, 2.0));
    let near = a.mul_add(series::<T, tables::Erf>(square), a);
    with_sign_of::<T>(a.simd_lt(one).select(near, one - erfc::<T>(two / (a + two), -square)), x)
}

/// `x / 2` times `erfc(-x / √2)`.
#[inline(always)]
pub fn gelu<T: FloatLane>(x: V<T>) -> V<T> {
    let (minus_half_x, scaled_two) = (x * constant!(T, -0.5), constant!(T, 2.0 * SQRT_2));
    let tail = erfc::<T>(scaled_two / (x.abs() + scaled_two), minus_half_x * x);
    minus_half_x * x.simd_lt(splat(T::zero())).select(-tail, tail - constant!(T, 2.0))
}

#[inline(always)]
pub fn sigmoid<T: FloatLane>(x: V<T>) -> V<T> {
    let (one, decay) = (constant!(T, 1.0), exp_nonpositive::<T>(-x.abs()));
    x.simd_lt(splat(T::zero())).select(decay, one) / (decay + one)
}

#[inline(always)]
pub fn silu<T: FloatLane>(x: V<T>) -> V<T> {
    x * sigmoid::<T>(x)
}

/// `(1 + tanh(u)) / 2` is `sigmoid(2u)`.
#[inline(always)]
pub fn gelu_tanh<T: FloatLane>(x: V<T>) -> V<T> {
    const SLOPE: f64 = FRAC_2_SQRT_PI * SQRT_2;
    x * sigmoid::<T>(x * (x * x).mul_add(constant!(T, SLOPE * 0.044715), constant!(T, SLOPE)))
}

#[inline(always)]
pub fn log_sigmoid<T: FloatLane>(x: V<T>) -> V<T> {
    x.pmin(splat(T::zero())) - log1p::<T>(exp::<T>(-x.abs()))
}

/// Above 20 it is `x` itself, as in PyTorch.
#[inline(always)]
pub fn softplus<T: FloatLane>(x: V<T>) -> V<T> {
    x.simd_gt(constant!(T, 20.0)).select(x, log1p::<T>(exp::<T>(x)))
}
