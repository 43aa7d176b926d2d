//! JavaScript scalars, and promotion among them and tensors.

use super::{DType, Tensor, convert};
use crate::error::{Result, ensure};
use std::fmt;

/// A JavaScript scalar. Like Python's in PyTorch it is "weak": in promotion it counts as bool, integer or float, but
/// has no width.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    Bool(bool),
    Number(f64),
    /// Within the range of int64 or uint64. A larger bigint arrives as a `Number`.
    BigInt(i128),
}

impl Scalar {
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Bool(value) => u8::from(value).into(),
            Self::Number(value) => value,
            Self::BigInt(value) if value < 0 => value as i64 as f64,
            Self::BigInt(value) => value as u64 as f64,
        }
    }

    /// The exact value, if it is whole and int64 or uint64 holds it.
    pub fn to_int(self) -> Option<i128> {
        match self {
            Self::Bool(value) => Some(value.into()),
            Self::BigInt(value) => Some(value),
            Self::Number(value) if value.fract() != 0.0 => None,
            Self::Number(value) if value < 0.0 => (value >= i64::MIN as f64).then_some((value as i64).into()),
            Self::Number(value) => (value < u64::MAX as f64).then_some((value as u64).into()),
        }
    }

    /// Its dtype in promotion: bool, int64 if it is a whole number, else float32.
    pub fn weak_dtype(self) -> DType {
        match self {
            Self::Bool(_) => DType::Bool,
            Self::Number(value) if value.fract() != 0.0 => DType::F32,
            _ => DType::I64,
        }
    }

    /// What a tensor made of it defaults to: bool, float32, or int64 for a bigint.
    pub fn default_dtype(self) -> DType {
        if matches!(self, Self::Number(_)) { DType::F32 } else { self.weak_dtype() }
    }

    /// Whether it is finite, but would round to an infinity in `dtype`.
    #[inline]
    pub fn overflows(self, dtype: DType) -> bool {
        // Halfway from the largest value to the next power of two.
        let limit = match dtype {
            DType::F16 => 65520.0,
            DType::BF16 => f32::from_bits(0x7f7f_8000),
            DType::F32 => f32::INFINITY,
            _ => return false,
        };
        let value = self.to_f64();
        (value as f32).abs() >= limit && value.is_finite()
    }

    /// Writes one element. Floats round, but not to an infinity; nonzero is true; an integer dtype must hold the value
    /// exactly.
    pub fn write(self, dtype: DType, element: &mut [u8]) -> Result<()> {
        ensure!(
            !self.overflows(dtype),
            Value,
            "{self} overflows {dtype}; use an infinity, a smaller value or a wider dtype"
        );
        self.write_rounded(dtype, element)
    }

    /// [`Scalar::write`] for data, whose floats overflow to an infinity as they do in a cast.
    pub fn write_rounded(self, dtype: DType, element: &mut [u8]) -> Result<()> {
        if dtype == DType::F32 {
            element.copy_from_slice(&(self.to_f64() as f32).to_le_bytes());
            return Ok(());
        }
        if !dtype.is_int() {
            convert(DType::F64, &self.to_f64().to_le_bytes(), dtype, element);
            return Ok(());
        }
        let (least, most) = dtype.int_range();
        let value = self.to_int().unwrap_or(i128::MAX);
        ensure!(
            (least.into()..=most.into()).contains(&value),
            Value,
            "{self} does not fit {dtype}, which holds whole numbers from {least} to {most}; use a dtype that holds it"
        );
        element.copy_from_slice(&value.to_le_bytes()[..dtype.width()]);
        Ok(())
    }

    /// Reads one element exactly.
    pub fn of_element(dtype: DType, element: &[u8]) -> Self {
        let mut wide = [0; 8];
        convert(dtype, element, if dtype.is_float() { DType::F64 } else { DType::I64 }, &mut wide);
        match dtype {
            DType::Bool => Self::Bool(wide[0] != 0),
            DType::U64 => Self::BigInt(u64::from_le_bytes(wide).into()),
            _ if dtype.is_int() => Self::BigInt(i64::from_le_bytes(wide).into()),
            _ => Self::Number(f64::from_le_bytes(wide)),
        }
    }

    /// A 0-d tensor, under the rules of [`Scalar::write`].
    pub fn to_tensor(self, dtype: DType) -> Result<Tensor> {
        let mut tensor = Tensor::uninit(dtype, &[])?;
        self.write(dtype, tensor.bytes_mut())?;
        Ok(tensor)
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Bool(value) => value.fmt(f),
            Self::Number(value) => value.fmt(f),
            Self::BigInt(value) if value < 0 => (value as i64).fmt(f),
            Self::BigInt(value) => (value as u64).fmt(f),
        }
    }
}

/// An argument that is a tensor or a scalar.
#[derive(Clone)]
pub enum Operand {
    Tensor(Tensor),
    Scalar(Scalar),
}

impl Operand {
    /// The tensor as it is, or the scalar as a 0-d tensor of `dtype`.
    pub fn to_tensor(&self, dtype: DType) -> Result<Tensor> {
        match self {
            Self::Tensor(tensor) => Ok(tensor.clone()),
            Self::Scalar(scalar) => scalar.to_tensor(dtype),
        }
    }
}

impl From<Tensor> for Operand {
    fn from(tensor: Tensor) -> Self {
        Self::Tensor(tensor)
    }
}

impl From<f64> for Operand {
    fn from(value: f64) -> Self {
        Self::Scalar(Scalar::Number(value))
    }
}

/// PyTorch's `result_type`. Tensors with dims decide the dtype over 0-d tensors, and those over scalars, unless the
/// lesser kind has the higher category (bool, integer, float).
pub fn result_dtype(operands: &[&Operand]) -> DType {
    let mut tiers: [Option<DType>; 3] = [None; 3];
    for operand in operands {
        let (tier, dtype) = match operand {
            Operand::Tensor(tensor) => (usize::from(tensor.rank() == 0), tensor.dtype()),
            Operand::Scalar(scalar) => (2, scalar.weak_dtype()),
        };
        tiers[tier] = Some(tiers[tier].map_or(dtype, |other| other.promote(dtype)));
    }
    let strongest = |strong: DType, weak: DType| {
        if weak.category() > strong.category() { weak } else { strong }
    };
    tiers.into_iter().flatten().reduce(strongest).unwrap_or(DType::F32)
}
