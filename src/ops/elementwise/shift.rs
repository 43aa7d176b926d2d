//! Bit shifts. Wasm shifts all lanes by the same count, so different counts for each lane are done by multiplying, or
//! one bit of the count at a time.

use super::{BinaryOperands, require_bits, require_numbers};
use crate::dispatch;
use crate::error::Result;
use crate::simd::*;
use crate::tensor::{Batch, Operand, Scalar, Tensor};
use seq_macro::seq;

#[derive(Clone, Copy)]
struct Shift {
    left: bool,
    /// Whether the sign is shifted in from the left.
    arithmetic: bool,
    /// The count, if it is one for all elements and less than their bits.
    uniform: Option<u32>,
}

/// A count that is negative or at least the width shifts every bit out, as in PyTorch.
pub fn shift(a: &Tensor, b: &Operand, left: bool) -> Result<Tensor> {
    let pair = BinaryOperands::new(a, b)?;
    let dtype = pair.dtype;
    require_bits(dtype)?;
    require_numbers(dtype)?;
    let count = if let Operand::Scalar(count) = b { *count } else { Scalar::Number(-1.0) }.to_f64();
    let uniform = (0.0..8.0 * dtype.width() as f64).contains(&count).then_some(count as u32);
    let shift = Shift { left, arithmetic: !left && dtype.is_signed_int(), uniform };
    pair.apply(&|batch| dispatch!(bits, dtype, T => shift_lanes::<T>(batch, shift)))
}

fn shift_lanes<T: IntLane>(batch: &mut Batch, Shift { left, arithmetic, uniform }: Shift) {
    let (zero, top) = (splat(T::zero()), 8 * size_of::<T>() as u32 - 1);
    let signs = splat(<T as From<bool>>::from(arithmetic));
    // An arithmetic shift is a logical one with negative values inverted before and after.
    let inversion = |x: V<T>| zero - (x >> top & signs);
    let in_range = |counts: V<T>| (counts >> (top + 1).ilog2()).simd_eq(zero);
    match uniform {
        Some(count) if left => batch.unary::<T>(|x| x << count),
        Some(count) => batch.unary::<T>(|x| (x ^ inversion(x)) >> count ^ inversion(x)),
        // To the left, multiply by a power of two whose bytes are looked up.
        None if left => {
            let first_bytes = U8::from_fn(TOKEN, |byte| (byte - byte % size_of::<T>()) as u8);
            let bits_below = U8::from_fn(TOKEN, |byte| (byte % size_of::<T>() * 8) as u8);
            let powers = byte_powers();
            batch.binary::<T>(|x, counts| {
                let power = powers.swizzle_dyn_precise(counts.to_bytes().swizzle_dyn(first_bytes) - bits_below);
                in_range(counts).select(x * power.bitcast::<V<T>>(), zero)
            });
        }
        None if size_of::<T>() == 8 => shift_right_one_by_one(batch, arithmetic),
        None if size_of::<T>() == 4 && arithmetic => shift_right_by_products::<i32>(batch, |shifted, _| shifted),
        None if size_of::<T>() == 4 => {
            shift_right_by_products::<u32>(batch, |shifted, fits| shifted & fits.to_vector().bitcast::<U32>());
        }
        // For each bit of the count, shift the lanes that have it set.
        None => batch.binary::<T>(|x, counts| {
            let mut value = in_range(counts).select(x ^ inversion(x), zero);
            seq!(BIT in 0..4 {
                if const { 8 * size_of::<T>() > 1 << BIT } {
                    let moved = value >> (1u32 << BIT);
                    value = (counts & constant!(T, bits 1 << BIT)).simd_eq(zero).select(value, moved);
                }
            });
            value ^ inversion(x)
        }),
    }
}

/// 2 to the power of each byte's place, or 0 where that does not fit.
fn byte_powers() -> U8 {
    U8::from_fn(TOKEN, |bit| (1u32 << bit) as u8)
}

/// Shifts 32-bit lanes by 16 if need be, and then each half by multiplying it with 2^(15 - count). `finish` also gets
/// the lanes whose count is under 32.
#[inline(always)]
fn shift_right_by_products<T: IntLane>(batch: &mut Batch, finish: impl Fn(V<T>, Mask<u32>) -> V<T>) {
    let (powers, places) = (byte_powers(), constant!(u32, bits 0xffff_070f).to_bytes());
    let (fifteen, most, low_half) = (constant!(u32, bits 15), constant!(u32, bits 31), constant!(T, bits 0xffff));
    batch.binary::<T>(|x, counts| {
        let count = counts.bitcast::<U32>().min(most);
        let is_long =
            Mask::<T>::from_vector(count.bitcast::<I32>().simd_gt(fifteen.bitcast::<I32>()).to_vector().bitcast());
        let (x, rest) = (is_long.select(x >> 16, x), count & fifteen);
        let factor: V<T> = powers.swizzle_dyn_precise(places - (rest | rest << 8).to_bytes()).bitcast();
        finish((((x >> 16) * factor) << 1) + (((x & low_half) * factor) >> 15), count.simd_eq(counts.bitcast::<U32>()))
    });
}

fn shift_right_one_by_one(batch: &mut Batch, arithmetic: bool) {
    batch.binary_by_lane::<u64>(
        #[inline(always)]
        |value, count| match count {
            _ if arithmetic => (value as i64 >> count.min(63)) as u64,
            ..64 => value >> count,
            _ => 0,
        },
    );
}
