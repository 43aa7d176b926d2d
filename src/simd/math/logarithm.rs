//! Logarithms and the inverse hyperbolic functions.

use super::*;
use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, LOG10_2, LOG10_E};

const fn least_normal<T>() -> f64 {
    either::<T>(f32::MIN_POSITIVE as f64, f64::MIN_POSITIVE)
}

/// `e` and `f` in `x = 2^e (1 + f)`, with `1 + f` within a factor of √2 from 1. `x` is positive and normal.
#[inline(always)]
pub(super) fn split_normal<T: FloatLane>(x: V<T>) -> (V<T>, V<T>) {
    let (one, least) = (constant!(T, 1.0), constant!(T, FRAC_1_SQRT_2).to_bits());
    let moved = x.to_bits() + (one.to_bits() - least);
    let biased = from_bits::<T>(moved >> mantissa_bits::<T>() | constant!(T, shifter::<T>()).to_bits());
    let mantissa = from_bits::<T>((moved & constant!(T, bits(1 << mantissa_bits::<T>()) - 1).to_bits()) + least);
    (biased - constant!(T, shifter::<T>() + exponent_bias::<T>()), mantissa - one)
}

/// [`split_normal`] for subnormals too.
#[inline(always)]
pub(super) fn split<T: FloatLane>(x: V<T>) -> (V<T>, V<T>) {
    let tiny = x.simd_lt(constant!(T, least_normal::<T>()));
    let (exponent, f) = split_normal::<T>(tiny.select(x * constant!(T, (1u64 << 60) as f64), x));
    (exponent - only_where::<T>(tiny, constant!(T, 60.0)), f)
}

/// `ln(1 + f)`, as `2 atanh(s)` with `s = f / (2 + f)`. It is computed as the exact `f` plus a small correction, to
/// keep the error low.
#[inline(always)]
pub(super) fn log_near_one<T: FloatLane>(f: V<T>) -> V<T> {
    let s = f / (f + constant!(T, 2.0));
    let square = s * s;
    s.mul_add((square + square).mul_add(series::<T, tables::Atanh>(square), -f), f)
}

/// The lanes that are positive and finite.
#[inline(always)]
pub(super) fn is_ordinary<T: FloatLane>(x: V<T>) -> Mask<T> {
    x.simd_gt(splat(T::zero())) & x.simd_lt(constant!(T, f64::INFINITY))
}

/// `result`, or the logarithm of a zero, infinite, negative or NaN `x`.
#[inline(always)]
pub(super) fn or_special<T: FloatLane>(x: V<T>, result: V<T>) -> V<T> {
    let (ordinary, zero) = (is_ordinary::<T>(x), splat(T::zero()));
    if ordinary.all_true() {
        return result;
    }
    let special = x
        .simd_eq(zero)
        .select(constant!(T, f64::NEG_INFINITY), x + only_where::<T>(x.simd_lt(zero), constant!(T, f64::NAN)));
    ordinary.select(result, special)
}

/// `ln(2^exponent (1 + f)) + correction`.
#[inline(always)]
fn log_plus<T: FloatLane>((exponent, f): (V<T>, V<T>), correction: Option<V<T>>) -> V<T> {
    let low = exponent * constant!(T, ln2_low::<T>());
    let low = if let Some(correction) = correction { low + correction } else { low };
    exponent.mul_add(constant!(T, ln2_high::<T>()), log_near_one::<T>(f) + low)
}

#[inline(always)]
pub fn log<T: FloatLane>(x: V<T>) -> V<T> {
    or_special::<T>(x, log_plus::<T>(split::<T>(x), None))
}

/// The lanes in which [`log_normal`] may be used.
#[inline(always)]
pub fn is_positive_normal<T: FloatLane>(x: V<T>) -> Mask<T> {
    x.simd_ge(constant!(T, least_normal::<T>())) & x.simd_lt(constant!(T, f64::INFINITY))
}

/// A faster [`log`] with the same bits, for positive normal numbers.
#[inline(always)]
pub fn log_normal<T: FloatLane>(x: V<T>) -> V<T> {
    log_plus::<T>(split_normal::<T>(x), None)
}

#[inline(always)]
pub fn log2<T: FloatLane>(x: V<T>) -> V<T> {
    let (exponent, f) = split::<T>(x);
    or_special::<T>(x, log_near_one::<T>(f).mul_add(constant!(T, LOG2_E), exponent))
}

#[inline(always)]
pub fn log10<T: FloatLane>(x: V<T>) -> V<T> {
    /// log10(2) in two parts. The first has so few bits that its product with an exponent is exact.
    const HIGH: f64 = 1233.0 / 4096.0;
    const LOW: f64 = 4.605_038_981_195_214e-6;
    const { assert!(HIGH + LOW == LOG10_2) };
    let (exponent, f) = split::<T>(x);
    let low = log_near_one::<T>(f).mul_add(constant!(T, LOG10_E), exponent * constant!(T, LOW));
    or_special::<T>(x, exponent.mul_add(constant!(T, HIGH), low))
}

#[inline(always)]
pub fn log1p<T: FloatLane>(x: V<T>) -> V<T> {
    let one = constant!(T, 1.0);
    let sum = x + one;
    // The correction is what rounding the sum lost.
    with_sign_of::<T>(or_special::<T>(sum, log_plus::<T>(split_normal::<T>(sum), Some((x - (sum - one)) / sum))), x)
}

/// `log1p(near)`, or for an `a` so large that its square may overflow, `ln(2a)`.
#[inline(always)]
fn log1p_or_doubled<T: FloatLane>(near: V<T>, a: V<T>) -> V<T> {
    let large = a.simd_gt(constant!(T, 1e17));
    log1p::<T>(large.select(a, near)) + only_where::<T>(large, constant!(T, LN_2))
}

#[inline(always)]
pub fn asinh<T: FloatLane>(x: V<T>) -> V<T> {
    let (a, one) = (x.abs(), constant!(T, 1.0));
    with_sign_of::<T>(log1p_or_doubled::<T>(a + a * a / (one + a.mul_add(a, one).sqrt()), a), x)
}

#[inline(always)]
pub fn acosh<T: FloatLane>(x: V<T>) -> V<T> {
    let one = constant!(T, 1.0);
    let excess = x - one;
    x.simd_lt(one).select(constant!(T, f64::NAN), log1p_or_doubled::<T>(excess + (excess * (x + one)).sqrt(), x))
}

#[inline(always)]
pub fn atanh<T: FloatLane>(x: V<T>) -> V<T> {
    let a = x.abs();
    with_sign_of::<T>(log1p::<T>((a + a) / (constant!(T, 1.0) - a)) * constant!(T, 0.5), x)
}
