//! Division of integers. Wasm has no vector instruction for it, so this divides as floats wherever those hold the
//! integers and their quotients exactly.

use super::{BinaryOperands, Division};
use crate::error::{Result, ensure};
use crate::simd::math::shifter;
use crate::simd::*;
use crate::tensor::{Batch, DType, Map, Tensor};
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub(super) fn divide_integers(pair: &BinaryOperands, division: Division) -> Result<Tensor> {
    let (dtype, signed) = (pair.dtype, pair.dtype.is_signed_int());
    let (a, b) = (pair.a.cast(dtype)?, pair.b.cast(dtype)?);
    let (read, computed, kernel): (_, _, DivisionKernel) = match dtype.width() {
        8 => (dtype, dtype, divide_wide),
        4 => (dtype, dtype, divide_words),
        _ => (DType::F32, DType::I32, divide_narrow),
    };
    let met_zero = AtomicBool::new(false);
    let result = Map { inputs: &[(&a, read), (&b, read)], computed, result: dtype, cost: 4 }.run(&|batch| {
        if kernel(batch, division, signed) {
            met_zero.store(true, Relaxed);
        }
    })?;
    // The zero that a kernel saw may have been padding, so look at the divisors themselves.
    let has_zero = met_zero.into_inner() && b.dense_as(DType::Bool)?.bytes().contains(&0);
    ensure!(!has_zero, Value, "an integer ({dtype}) cannot be divided by zero; use div(), which gives floats");
    Ok(result)
}

/// Its last argument says whether the integers are signed. It returns whether a divisor was zero.
type DivisionKernel = fn(&mut Batch, Division, bool) -> bool;

/// The quotient or the remainder, plus the [`shifter`].
#[inline(always)]
fn shifted_answer<T: FloatLane>(a: V<T>, b: V<T>, division: Division) -> V<T> {
    let quotient = if division == Division::Fmod { (a / b).trunc() } else { (a / b).floor() };
    constant!(T, shifter::<T>()) + if division == Division::Floor { quotient } else { a - quotient * b }
}

/// Runs `divide` over a batch, and says whether a divisor was zero.
#[inline(always)]
fn watching_divisors<T: Lane + Default>(batch: &mut Batch, divide: impl Fn(V<T>, V<T>) -> V<T>) -> bool {
    let zeros = Cell::new(Mask::<T>::splat(TOKEN, false));
    batch.binary::<T>(|a, b| {
        zeros.set(zeros.get() | b.simd_eq(splat(T::default())));
        divide(a, b)
    });
    zeros.get().any_true()
}

fn divide_narrow(batch: &mut Batch, division: Division, _: bool) -> bool {
    watching_divisors::<f32>(batch, |a, b| {
        F32::from_bits(shifted_answer::<f32>(a, b, division).to_bits() - constant!(f32, shifter::<f32>()).to_bits())
    })
}

fn divide_words(batch: &mut Batch, division: Division, signed: bool) -> bool {
    let as_floats = words_as_floats(signed);
    watching_divisors::<u32>(batch, |a, b| {
        let (a, b) = (as_floats(a), as_floats(b));
        let low: U32 = shifted_answer::<f64>(a.0, b.0, division).bitcast();
        low.unzip_low(shifted_answer::<f64>(a.1, b.1, division).bitcast::<U32>())
    })
}

/// Goes through floats while all values lie between -2^50 and 2^50.
fn divide_wide(batch: &mut Batch, division: Division, signed: bool) -> bool {
    let (lift, beyond) = (splat(i64::from(signed) << 50), splat(-1i64 << (50 + u32::from(signed))));
    let met_zero = Cell::new(false);
    batch.binary_with_shortcut::<i64>(
        |a, b| {
            let (shifter, zero) = (constant!(f64, shifter::<f64>()), splat(0i64));
            let as_float = |x: I64| (x + shifter.bitcast::<I64>()).bitcast::<F64>() - shifter;
            let answer = shifted_answer::<f64>(as_float(a), as_float(b), division).bitcast::<I64>();
            let is_small = (((a + lift) | (b + lift)) & beyond).simd_eq(zero);
            (answer - shifter.bitcast::<I64>(), is_small & !b.simd_eq(zero))
        },
        |a, b| {
            met_zero.set(met_zero.get() | b.simd_eq(0).any_true());
            divide_lanes(a, b, division, splat(-i64::from(signed)))
        },
    );
    met_zero.get()
}

/// Divides magnitudes and restores the signs with masks, because branches on random signs cost more than the division.
#[inline(always)]
fn divide_lanes(a: I64, b: I64, division: Division, signs: I64) -> I64 {
    let negated = |x: I64, mask: I64| (x ^ mask) - mask;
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
}
