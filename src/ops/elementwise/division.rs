//! Division to a whole number, and its remainders.

use super::arithmetic::scaling_pair;
use super::{HEAVY, Pair, float_kernels};
use crate::dispatch;
use crate::error::{Result, ensure};
use crate::simd::math::{ShortDivision, only_where, shifter};
use crate::simd::*;
use crate::tensor::{Batch, DType, Map, Operand, Tensor};

#[derive(Clone, Copy, PartialEq)]
pub enum Division {
    /// The quotient, rounded down.
    Floor,
    /// What that leaves, with the divisor's sign.
    Remainder,
    /// What a quotient rounded towards zero leaves, with the dividend's sign.
    Fmod,
}

pub fn divide(a: &Tensor, b: &Operand, division: Division) -> Result<Tensor> {
    let dtype = Pair::dtype_of(a, b);
    let pair = if division == Division::Floor { scaling_pair(a, b, dtype) } else { Pair::with_dtype(a, b, dtype) }?;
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
        (short.flipped(left, b).simd_lt(splat(T::zero())).select(left + b, left), is_right)
    }
}

#[inline(always)]
fn short_floor_quotient<T: FloatLane>() -> impl Fn(V<T>, V<T>) -> (V<T>, Mask<T>) {
    let short = ShortDivision::<T>::new();
    #[inline(always)]
    move |a, b| {
        let divided = short.divide(short.flipped(a, b), b);
        (divided.quotient, divided.is_right)
    }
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

fn divide_integers(pair: &Pair, division: Division) -> Result<Tensor> {
    let dtype = pair.dtype;
    let (a, b) = (pair.a.cast(dtype)?, pair.b.cast(dtype)?);
    // Floats hold narrower integers and their quotients exactly, and wasm has no vector division of integers.
    let (read, computed) = match dtype.width() {
        8 => (dtype, dtype),
        4 => (DType::F64, DType::I64),
        _ => (DType::F32, DType::I32),
    };
    let result =
        Map { inputs: &[(&a, read), (&b, read)], computed, result: dtype, cost: 4 }.run(&|batch| match read {
            DType::I64 | DType::U64 => divide_wide(batch, division, read == DType::I64),
            _ => dispatch!(float, read, T => divide_in_floats::<T>(batch, division)),
        })?;
    let has_zero = result.numel() > 0 && b.dense_as(DType::Bool)?.bytes().contains(&0);
    ensure!(!has_zero, Value, "an integer ({dtype}) cannot be divided by zero; use div(), which gives floats");
    Ok(result)
}

fn divide_in_floats<T: FloatLane>(batch: &mut Batch, division: Division) {
    batch.binary::<T>(|a, b| {
        let quotient = if division == Division::Fmod { (a / b).trunc() } else { (a / b).floor() };
        let whole = if division == Division::Floor { quotient } else { a - quotient * b };
        let shifter = constant!(T, shifter::<T>());
        SimdFloat::from_bits((whole + shifter).to_bits() - shifter.to_bits())
    });
}

/// Divides magnitudes and restores the signs with masks, because branches on random signs cost more than the division.
fn divide_wide(batch: &mut Batch, division: Division, signed: bool) {
    let signs = splat(-i64::from(signed));
    let negated = |x: I64, mask: I64| (x ^ mask) - mask;
    batch.binary::<i64>(|a, b| {
        let (a_sign, b_sign) = (a.simd_lt(0).to_vector() & signs, b.simd_lt(0).to_vector() & signs);
        let (top, bottom): (U64, U64) = (negated(a, a_sign).bitcast(), negated(b, b_sign).bitcast());
        // Division by zero is refused afterwards.
        let whole = [top[0] / bottom[0].max(1), top[1] / bottom[1].max(1)];
        let left: I64 = load(&[top[0] - whole[0] * bottom[0], top[1] - whole[1] * bottom[1]]).bitcast();
        let opposed = (a_sign ^ b_sign) & left.simd_ne(0).to_vector();
        match division {
            Division::Floor => negated(load(&whole).bitcast(), a_sign ^ b_sign) + opposed,
            Division::Remainder => negated(left, a_sign) + (b & opposed),
            Division::Fmod => negated(left, a_sign),
        }
    });
}
