//! The exponential and the hyperbolic functions.

use super::*;
use std::f64::consts::LOG2_E;

/// An argument split as `x = n ln 2 + r` with `|r| <= ln 2 / 2`, so that `exp(x) = 2^n exp(r)` needs only a short
/// series.
pub(super) struct Reduced<T: FloatLane> {
    /// `n` plus the exponent bias, in the low bits.
    shifted: V<T>,
    pub n: V<T>,
    /// `x - n * ln2_high`, which is exact.
    pub r_high: V<T>,
    r: V<T>,
}

/// A function that splits its argument so. Its constants are loaded once, for a loop to keep in registers.
#[inline(always)]
fn reducer<T: FloatLane>() -> impl Fn(V<T>) -> Reduced<T> {
    let (shifter, log2_e) = (constant!(T, shifter::<T>() + exponent_bias::<T>()), constant!(T, LOG2_E));
    let (minus_high, minus_low) = (constant!(T, -ln2_high::<T>()), constant!(T, -ln2_low::<T>()));
    #[inline(always)]
    move |x| {
        let shifted = x.mul_add(log2_e, shifter);
        let n = shifted - shifter;
        let r_high = n.mul_add(minus_high, x);
        Reduced { shifted, n, r_high, r: n.mul_add(minus_low, r_high) }
    }
}

impl<T: FloatLane> Reduced<T> {
    #[inline(always)]
    fn of(x: V<T>) -> Self {
        reducer::<T>()(x)
    }

    /// Limits `x` to just past where the exponential, or half of it, becomes 0 or infinite.
    #[inline(always)]
    pub fn clamped(x: V<T>) -> Self {
        Self::of(x.pmax(constant!(T, either::<T>(-105.0, -747.0))).pmin(constant!(T, either::<T>(90.0, 711.0))))
    }

    /// `exp(r) - 1`.
    #[inline(always)]
    fn exp_minus_one(&self) -> V<T> {
        let r = self.r;
        (r * r).mul_add(series::<T, tables::Exp>(r), r)
    }

    /// `2^n`, which must be a normal number.
    #[inline(always)]
    fn power(shifted: V<T>) -> V<T> {
        from_bits::<T>(shifted.to_bits() << mantissa_bits::<T>())
    }

    /// `value * 2^n` in two steps, so that it overflows and underflows properly.
    #[inline(always)]
    pub fn scale(&self, value: V<T>) -> V<T> {
        let near = self
            .shifted
            .quick_max(constant!(T, shifter::<T>() + 32.0))
            .quick_min(constant!(T, shifter::<T>() + 2.0 * exponent_bias::<T>() - 2.0));
        let rest = self.shifted - near + constant!(T, shifter::<T>() + exponent_bias::<T>());
        value * Self::power(near) * Self::power(rest)
    }
}

#[inline(always)]
pub fn exp<T: FloatLane>(x: V<T>) -> V<T> {
    let reduced = Reduced::<T>::clamped(x);
    reduced.scale(exp_of_reduced::<T>()(reduced.r))
}

/// `exp(r)` for `|r| <= ln 2 / 2`. In float32 it has one term less than [`Reduced::exp_minus_one`], as only the sum
/// need be accurate, and so few constants that a loop keeps them in registers.
#[inline(always)]
pub fn exp_of_reduced<T: FloatLane>() -> impl Fn(V<T>) -> V<T> {
    seq!(TERM in 0..5 { let c~TERM = constant!(T, tables::EXP_QUOTIENT[TERM]); });
    let one = constant!(T, 1.0);
    #[inline(always)]
    move |r| match is_double::<T>() {
        true => (r * r).mul_add(series::<T, tables::Exp>(r), r) + one,
        false => c0.mul_add(r, c1).mul_add(r, c2).mul_add(r, c3).mul_add(r, c4).mul_add(r, one),
    }
}

/// A function that tells in which lanes [`exp_normal`] may be used.
#[inline(always)]
pub fn has_normal_exp<T: FloatLane>() -> impl Fn(V<T>) -> Mask<T> {
    let limit = constant!(T, either::<T>(69.0, 660.0));
    #[inline(always)]
    move |x| x.abs().simd_lt(limit)
}

/// A faster [`exp`] with the same bits, where the result is well inside the normal numbers.
#[inline(always)]
pub fn exp_normal<T: FloatLane>() -> impl Fn(V<T>) -> V<T> {
    let (reduce, exp) = (reducer::<T>(), exp_of_reduced::<T>());
    #[inline(always)]
    move |x| {
        let reduced = reduce(x);
        exp(reduced.r) * Reduced::<T>::power(reduced.shifted)
    }
}

/// [`exp_normal`] with fewer dependent instructions and fewer constants, for use inside a longer function.
#[inline(always)]
pub(super) fn inner_exp<T: FloatLane>() -> impl Fn(V<T>) -> V<T> {
    let reduce = reducer::<T>();
    #[inline(always)]
    move |x| {
        let reduced = reduce(x);
        let power = Reduced::<T>::power(reduced.shifted);
        reduced.exp_minus_one().mul_add(power, power)
    }
}

/// A faster `exp` for `x <= 0`, which gives 0 in place of results that are subnormal.
#[inline(always)]
pub fn exp_nonpositive<T: FloatLane>(x: V<T>) -> V<T> {
    only_where::<T>(!x.simd_lt(constant!(T, either::<T>(-87.3, -708.3))), inner_exp::<T>()(x))
}

/// [`exp_nonpositive`] in fewer instructions, with its constants loaded once for a loop.
#[inline(always)]
pub fn exp_nonpositive_in_loop<T: FloatLane>() -> impl Fn(V<T>) -> V<T> {
    let (least, exp) = (constant!(T, either::<T>(-87.3, -708.3)), exp_normal::<T>());
    #[inline(always)]
    move |x| only_where::<T>(!x.simd_lt(least), exp(x))
}

#[inline(always)]
pub fn expm1<T: FloatLane>(x: V<T>) -> V<T> {
    let reduced = Reduced::<T>::of(x.pmax(constant!(T, -40.0)).pmin(constant!(T, either::<T>(89.0, 710.0))));
    // Work with `2^n / 2`, as `2^n` may overflow where the result does not.
    let half_power = Reduced::<T>::power(reduced.shifted - constant!(T, 1.0));
    let half = half_power.mul_add(reduced.exp_minus_one(), half_power - constant!(T, 0.5));
    with_sign_of::<T>(half + half, x)
}

#[inline(always)]
pub fn tanh<T: FloatLane>(x: V<T>) -> V<T> {
    let a = x.abs().pmin(constant!(T, 20.0));
    let reduced = Reduced::<T>::of(a + a);
    let power = Reduced::<T>::power(reduced.shifted);
    let exp_minus_one = power.mul_add(reduced.exp_minus_one(), power - constant!(T, 1.0));
    with_sign_of::<T>(exp_minus_one / (exp_minus_one + constant!(T, 2.0)), x)
}

/// `exp(|x|) / 2` and `exp(-|x|) / 2`.
#[inline(always)]
fn halves<T: FloatLane>(x: V<T>) -> (V<T>, V<T>) {
    let (reduced, half) = (Reduced::<T>::clamped(x.abs()), constant!(T, 0.5));
    let rising = reduced.scale(reduced.exp_minus_one().mul_add(half, half));
    (rising, constant!(T, 0.25) / rising)
}

#[inline(always)]
pub fn sinh<T: FloatLane>(x: V<T>) -> V<T> {
    let (rising, falling) = halves::<T>(x);
    x.abs().simd_lt(constant!(T, 1.0)).select(odd_series::<T, tables::Sinh>(x), with_sign_of::<T>(rising - falling, x))
}

#[inline(always)]
pub fn cosh<T: FloatLane>(x: V<T>) -> V<T> {
    let (rising, falling) = halves::<T>(x);
    rising + falling
}
