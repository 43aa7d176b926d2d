//! Bitwise and logical operators.

use super::{Pair, apply, bits_kernel, require_numbers};
use crate::dispatch;
use crate::error::{Result, ensure};
use crate::simd::*;
use crate::tensor::{Batch, DType, Operand, Scalar, Tensor};
use seq_macro::seq;

#[derive(Clone, Copy)]
pub enum Gate {
    And,
    Or,
    Xor,
}

impl Gate {
    pub(super) fn apply(self, pair: &Pair) -> Result<Tensor> {
        let width = pair.dtype.width();
        pair.apply(&|batch| match self {
            Self::And => bits_kernel!(batch, width, quick_binary, |a, b| a & b),
            Self::Or => bits_kernel!(batch, width, quick_binary, |a, b| a | b),
            Self::Xor => bits_kernel!(batch, width, quick_binary, |a, b| a ^ b),
        })
    }
}

fn require_bits(dtype: DType) -> Result<()> {
    ensure!(
        !dtype.is_float(),
        Dtype,
        "takes bool, int8 to int64 and uint8 to uint64, not {dtype}; convert with to() first"
    );
    Ok(())
}

pub fn bitwise(a: &Tensor, b: &Operand, gate: Gate) -> Result<Tensor> {
    let pair = Pair::new(a, b)?;
    require_bits(pair.dtype)?;
    gate.apply(&pair)
}

pub fn logical(a: &Tensor, b: &Operand, gate: Gate) -> Result<Tensor> {
    gate.apply(&Pair::with_dtype(a, b, DType::Bool)?)
}

fn flip_bits(x: &Tensor, dtype: DType) -> Result<Tensor> {
    let flipped = if dtype == DType::Bool { 1 } else { u8::MAX };
    apply(&[x], dtype, 1, &|batch| {
        let flipped = splat(flipped);
        bits_kernel!(batch, dtype.width(), quick_unary, |x| x ^ flipped);
    })
}

pub fn bitwise_not(x: &Tensor) -> Result<Tensor> {
    require_bits(x.dtype())?;
    flip_bits(x, x.dtype())
}

pub fn logical_not(x: &Tensor) -> Result<Tensor> {
    flip_bits(x, DType::Bool)
}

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
    let pair = Pair::new(a, b)?;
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
        // Wasm shifts all lanes by one count. To the left, multiply by a power of two whose bytes are looked up.
        None if left => {
            let first_bytes = U8::from_fn(TOKEN, |byte| (byte - byte % size_of::<T>()) as u8);
            let bits_below = U8::from_fn(TOKEN, |byte| (byte % size_of::<T>() * 8) as u8);
            let powers = U8::from_fn(TOKEN, |bit| (1u32 << bit) as u8);
            batch.binary::<T>(|x, counts| {
                let power = powers.swizzle_dyn_precise(counts.to_bytes().swizzle_dyn(first_bytes) - bits_below);
                in_range(counts).select(x * power.bitcast::<V<T>>(), zero)
            });
        }
        // To the right, few lanes are quickest one by one; of many, each bit of the counts takes a step.
        None if size_of::<T>() >= 4 => {
            let len = batch.output.len() / size_of::<T>();
            let (values, counts, output) =
                (batch.input::<T>(0, len), batch.input::<T>(1, len), batch.output.as_mut_ptr().cast::<T>());
            let limit = <T as num_traits::NumCast>::from(top).unwrap_or_default();
            for start in (0..len / 4).map(|quad| 4 * quad) {
                let (values, counts) = (values.at(start), counts.at(start));
                // SAFETY: all three runs have or repeat `len` elements, which are whole groups.
                if arithmetic {
                    seq!(LANE in 0..4 {
                        unsafe { *output.add(start + LANE) = (*values.add(LANE)).signed_shr((*counts.add(LANE)).min(limit).to_u32().unwrap_or(0)) };
                    });
                } else {
                    seq!(LANE in 0..4 {
                        let (value, count) = unsafe { (*values.add(LANE), *counts.add(LANE)) };
                        let shifted = value.unsigned_shr((count & limit).to_u32().unwrap_or(0));
                        unsafe { *output.add(start + LANE) = if count > limit { T::zero() } else { shifted } };
                    });
                }
            }
        }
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
