//! The error function and the activations.

use super::exponential::inner_exp;
use super::*;
use std::f64::consts::{FRAC_2_SQRT_PI, SQRT_2};

/// `erfc(a) exp(a^2)` for `a >= 0`, given `2 / (2 + a)`.
#[inline(always)]
fn scaled_erfc<T: FloatLane>(t: V<T>, half: V<T>) -> V<T> {
    t * series::<T, tables::Erfc>(t - half)
}

#[inline(always)]
pub fn erf<T: FloatLane>(x: V<T>) -> V<T> {
    let (a, square, one, two) = (x.abs(), x * x, constant!(T, 1.0), constant!(T, 2.0));
    let near = a.mul_add(series::<T, tables::Erf>(square), a);
    let tail = exp_nonpositive::<T>(-square) * scaled_erfc::<T>(two / (a + two), constant!(T, 0.5));
    with_sign_of::<T>(a.simd_lt(one).select(near, one - tail), x)
}

/// The exact GELU, `x / 2 * erfc(-x / √2)`. Loading constants is its bottleneck, so it returns a function that holds
/// some of them in registers.
#[inline(always)]
pub fn gelu<T: FloatLane>() -> impl Fn(V<T>) -> V<T> {
    let (half, scaled_two, exp) = (constant!(T, 0.5), constant!(T, 2.0 * SQRT_2), inner_exp::<T>());
    #[inline(always)]
    move |x| {
        let (half_x, zero) = (x * half, splat(T::zero()));
        let power = (zero - x) * half_x;
        let tail = exp(power) * scaled_erfc::<T>(scaled_two / (x.abs() + scaled_two), half);
        let tail = only_where::<T>(power.simd_gt(constant!(T, either::<T>(-87.3, -708.3))), tail);
        half_x * x.simd_lt(zero).select(tail, constant!(T, 2.0) - tail)
    }
}

/// [`gelu`] at twice the speed, with an absolute error under 4e-7. Results near zero lose their relative accuracy.
///
/// It is `relu(x) - |x| Q(|x|)`, where the normal distribution's tail `Q` is half of a polynomial to the power of -16.
#[inline(always)]
pub fn rational_gelu() -> impl Fn(F32) -> F32 {
    let terms = seq!(I in 0..8 { [#(constant!(f32, TAIL_ROOT[I]),)*] });
    let far = constant!(f32, 10.0);
    #[inline(always)]
    move |x| {
        let (size, mut power) = (x.abs().quick_min(far), terms[0]);
        seq!(I in 1..8 { power = power.mul_add(size, terms[I]); });
        seq!(_ in 0..3 { power *= power; });
        relu::<f32>(x) - size / (power * (power + power))
    }
}

/// A minimax fit of `(2 Q(x)) ^ (-1 / 16)` from 0 to 7, weighted by its effect on `x Q(x)`. The highest power is first.
const TAIL_ROOT: [f64; 8] =
    [8.93761547e-7, -2.85266073e-6, 7.77846668e-5, -1.06426527e-5, 3.31819399e-3, 2.11256157e-2, 4.98693194e-2, 1.0];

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

#[inline(always)]
pub fn relu<T: FloatLane>(x: V<T>) -> V<T> {
    only_where::<T>(!x.simd_lt(splat(T::zero())), x)
}

#[inline(always)]
pub fn leaky_relu<T: FloatLane>(x: V<T>, slope: V<T>) -> V<T> {
    x.simd_gt(splat(T::zero())).select(x, x * slope)
}

#[inline(always)]
pub fn hardsigmoid<T: FloatLane>(x: V<T>) -> V<T> {
    let six = constant!(T, 6.0);
    (x + constant!(T, 3.0)).pmax(splat(T::zero())).pmin(six) / six
}

#[inline(always)]
pub fn hardswish<T: FloatLane>(x: V<T>) -> V<T> {
    x * hardsigmoid::<T>(x)
}
