//! Division to a whole number, and its remainders.

use super::arithmetic::{arithmetic, scaling_pair};
use super::integer_division::divide_integers;
use super::{BinaryOperands, HEAVY, float_kernels};
use crate::error::Result;
use crate::simd::math::{ShortDivision, only_where};
use crate::simd::*;
use crate::tensor::{DType, Operand, Tensor};

#[derive(Clone, Copy, PartialEq)]
pub enum Division {
    /// The quotient, rounded down.
    Floor,
    /// The remainder of `Floor`, which has the divisor's sign.
    Remainder,
    /// The remainder of a division that rounds towards zero, which has the dividend's sign.
    Fmod,
}

pub fn divide(a: &Tensor, b: &Operand, division: Division) -> Result<Tensor> {
    arithmetic(b, BinaryOperands::dtype_of(a, b), |dtype| divide_as(a, b, dtype, division))
}

fn divide_as(a: &Tensor, b: &Operand, dtype: DType, division: Division) -> Result<Tensor> {
    let pair =
        if division == Division::Floor { scaling_pair(a, b, dtype) } else { BinaryOperands::with_dtype(a, b, dtype) }?;
    if !dtype.is_float() {
        return divide_integers(&pair, division);
    }
    let kernels = match division {
        Division::Floor => float_kernels!(binary_with_shortcut, T => short_floor_quotient::<T>(), floor_quotient::<T>),
        Division::Remainder => float_kernels!(binary_with_shortcut, T => short_remainder::<T>(), remainder::<T>),
        Division::Fmod => float_kernels!(binary_with_shortcut, T => short_fmod::<T>(), math::fmod::<T>),
    };
    pair.apply_floats(HEAVY, kernels)
}

#[inline(always)]
fn short_fmod<T: FloatLane>() -> impl Fn(V<T>, V<T>) -> (V<T>, Mask<T>) {
    let short = ShortDivision::<T>::new();
    #[inline(always)]
    move |a, b| short.fmod(a, b)
}

#[inline(always)]
fn short_remainder<T: FloatLane>() -> impl Fn(V<T>, V<T>) -> (V<T>, Mask<T>) {
    let short = ShortDivision::<T>::new();
    #[inline(always)]
    move |a, b| {
        let (left, is_right) = short.fmod(a, b);
        let is_opposed = short.flipped(left, b).simd_lt(splat(T::zero()));
        // Subtracting a zero keeps the sign of a zero, as adding one would not.
        (left - only_where::<T>(is_opposed, short.negated(b)), is_right)
    }
}

#[inline(always)]
fn short_floor_quotient<T: FloatLane>() -> impl Fn(V<T>, V<T>) -> (V<T>, Mask<T>) {
    let short = ShortDivision::<T>::new();
    #[inline(always)]
    move |a, b| short.floor_quotient(a, b)
}

#[inline(always)]
fn remainder<T: FloatLane>(a: V<T>, b: V<T>) -> V<T> {
    let left = math::fmod::<T>(a, b);
    is_opposed::<T>(left, b).select(left + b, left)
}

/// Whether a remainder is not zero and has the other sign than its divisor.
#[inline(always)]
fn is_opposed<T: FloatLane>(left: V<T>, b: V<T>) -> Mask<T> {
    (left * constant!(T, 1.0).copysign(b)).simd_lt(splat(T::zero()))
}

/// Python's rule, which agrees with the exact remainder where `floor(a / b)` would not.
#[inline(always)]
fn floor_quotient<T: FloatLane>(a: V<T>, b: V<T>) -> V<T> {
    let (zero, one) = (splat(T::zero()), constant!(T, 1.0));
    let (left, plain) = (math::fmod::<T>(a, b), a / b);
    let near = (a - left) / b - only_where::<T>(is_opposed::<T>(left, b), one);
    let whole = near.floor() + only_where::<T>((near - near.floor()).simd_gt(constant!(T, 0.5)), one);
    b.simd_eq(zero).select(plain, near.simd_eq(zero).select(zero.copysign(plain), whole))
}
