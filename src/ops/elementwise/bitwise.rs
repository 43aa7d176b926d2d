//! Bitwise and logical operators.

use super::{BinaryOperands, apply, bits_kernel};
use crate::error::{Result, ensure};
use crate::simd::*;
use crate::tensor::{DType, Operand, Tensor};

#[derive(Clone, Copy)]
pub enum Gate {
    And,
    Or,
    Xor,
}

impl Gate {
    pub(super) fn apply(self, pair: &BinaryOperands) -> Result<Tensor> {
        let width = pair.dtype.width();
        pair.apply(&|batch| match self {
            Self::And => bits_kernel!(batch, width, quick_binary, |a, b| a & b),
            Self::Or => bits_kernel!(batch, width, quick_binary, |a, b| a | b),
            Self::Xor => bits_kernel!(batch, width, quick_binary, |a, b| a ^ b),
        })
    }
}

pub(super) fn require_bits(dtype: DType) -> Result<()> {
    ensure!(
        !dtype.is_float(),
        Dtype,
        "takes bool, int8 to int64 and uint8 to uint64, not {dtype}; convert with to() first"
    );
    Ok(())
}

pub fn bitwise(a: &Tensor, b: &Operand, gate: Gate) -> Result<Tensor> {
    let pair = BinaryOperands::new(a, b)?;
    require_bits(pair.dtype)?;
    gate.apply(&pair)
}

pub fn logical(a: &Tensor, b: &Operand, gate: Gate) -> Result<Tensor> {
    gate.apply(&BinaryOperands::with_dtype(a, b, DType::Bool)?)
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
