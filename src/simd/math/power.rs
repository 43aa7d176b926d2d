//! `pow` and `hypot`.

use super::exponential::{Reduced, inner_exp};
use super::logarithm::{is_ordinary, log_near_one, or_special, split, split_normal};
use super::*;
use std::f64::consts::LN_2;

/// `a^y` for float32 values, as `exp(y ln a)` in float64, whose precision and range are enough without special care.
#[inline(always)]
fn single_power(a: F64, y: F64) -> F64 {
    let (exponent, f) = split_normal::<f64>(a);
    let power = y * or_special::<f64>(a, exponent.mul_add(constant!(f64, LN_2), log_near_one::<f64>(f)));
    inner_exp::<f64>()(power.pmax(constant!(f64, -200.0)).pmin(constant!(f64, 200.0)))
}

/// A sum and what rounding it lost. `large` is zero or the larger in magnitude.
#[inline(always)]
fn exact_sum(large: F64, small: F64) -> (F64, F64) {
    let sum = large + small;
    (sum, large - sum + small)
}

/// `ln a` as a part of 26 bits and the rest, together good to about 2^-65.
#[inline(always)]
fn extended_log(a: F64) -> (F64, F64) {
    let (exponent, f) = split::<f64>(a);
    let (two, third) = (constant!(f64, 2.0), constant!(f64, 1.0 / 3.0));
    // atanh(f / (2 + f)) = atanh(s) + atanh(d), where s is short enough for its cube to be exact.
    let s = shortened::<36>(f / (f + two));
    let f_high = shortened::<26>(f);
    let d = (f - (s + s) - s * f_high - s * (f - f_high)) / (f + two - s * f);
    let (square, cube) = (s * s, s * s * s);
    let cubic = shortened::<26>(cube * third);
    let tail = (cube - (cubic + cubic + cubic) + d * d * d) * third
        + d
        + cube * square * series::<f64, tables::AtanhTail>(square);
    let (near, near_lost) = exact_sum(s, cubic);
    let (whole, whole_lost) = exact_sum(exponent * constant!(f64, ln2_high::<f64>()), near + near);
    let low = (tail + near_lost) * two + whole_lost + exponent * constant!(f64, ln2_low::<f64>());
    let high = shortened::<27>(whole + low);
    (high, whole - high + low)
}

/// `a^y`, rounded once, so that exact powers come out exact.
#[inline(always)]
fn double_power(a: F64, y: F64) -> F64 {
    let (log_high, log_low) = extended_log(a);
    let y_high = shortened::<27>(y);
    let rough = y * or_special::<f64>(a, log_high);
    let in_range = is_ordinary::<f64>(a) & rough.abs().simd_lt(constant!(f64, 750.0));
    let reduced = Reduced::<f64>::clamped(in_range.select(y_high * log_high, rough));
    let low = only_where::<f64>(in_range, (y - y_high) * log_high + y * log_low)
        - reduced.n * constant!(f64, ln2_low::<f64>());
    let (r, r_lost) = exact_sum(reduced.r_high, low);
    let (linear, linear_lost) = exact_sum(constant!(f64, 1.0), r);
    reduced.scale(linear + (r * r).mul_add(series::<f64, tables::Exp>(r), r_lost.mul_add(linear, linear_lost)))
}

#[inline(always)]
pub fn pow<T: FloatLane>(x: V<T>, y: V<T>) -> V<T> {
    let (a, zero, one) = (x.abs(), splat(T::zero()), constant!(T, 1.0));
    let magnitude = in_double::<T>(
        a,
        y,
        #[inline(always)]
        |a, y| if is_double::<T>() { double_power(a, y) } else { single_power(a, y) },
    );
    let (whole, half) = (y.trunc().simd_eq(y), y * constant!(T, 0.5));
    let magnitude = (y.simd_eq(zero) | x.simd_eq(one) | a.simd_eq(one) & whole).select(one, magnitude);
    let signed = with_sign_of::<T>(magnitude, only_where::<T>(whole & half.trunc().simd_ne(half), x));
    (is_ordinary::<T>(-x) & !whole).select(constant!(T, f64::NAN), signed)
}

/// [`hypot`], and the lanes in which it is right: where no square overflows, and none that counts underflows.
#[inline(always)]
pub fn unscaled_hypot<T: FloatLane>(a: V<T>, b: V<T>) -> (V<T>, Mask<T>) {
    let (sum, zero) = (a.mul_add(a, b * b), splat(T::zero()));
    let is_large = sum.simd_gt(constant!(T, either::<T>(1e-20, 1e-250))) | a.simd_eq(zero) & b.simd_eq(zero);
    (sum.sqrt(), is_large & sum.simd_lt(constant!(T, f64::INFINITY)))
}

#[inline(always)]
pub fn hypot<T: FloatLane>(a: V<T>, b: V<T>) -> V<T> {
    // Use the unscaled result wherever it is valid, so that a fast path that calls it alone gives the same bits.
    let (unscaled, is_right) = unscaled_hypot::<T>(a, b);
    let (a, b, infinity) = (a.abs(), b.abs(), constant!(T, f64::INFINITY));
    // Scaling by a power of two is exact and keeps the squares in range.
    let larger = a
        .quick_max(b)
        .quick_max(constant!(T, either::<T>(1e-30, 1e-290)))
        .quick_min(constant!(T, either::<T>(1e30, 1e290)));
    let (unit, one) = (larger.to_bits() & infinity.to_bits(), constant!(T, 1.0).to_bits());
    let inverse = from_bits::<T>(one + one - unit);
    let (x, y) = (a * inverse, b * inverse);
    let finite = is_right.select(unscaled, x.mul_add(x, y * y).sqrt() * from_bits::<T>(unit));
    (a.simd_eq(infinity) | b.simd_eq(infinity)).select(infinity, finite)
}
