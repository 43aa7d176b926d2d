//! ONNX's element types. Those that have no dtype of their own are *narrow*: they stay packed, and are read as
//! int8, uint8 or float32.

use crate::error::{List, Result, ensure, error};
use crate::tensor::{Buffer, DType, Encoding, Tensor, checked_numel};

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum ElementType {
    Plain(DType),
    Int4,
    Uint4,
    Int2,
    Uint2,
    Float8E4M3Fn,
    Float8E4M3Fnuz,
    Float8E5M2,
    Float8E5M2Fnuz,
    Float8E8M0,
    Float6E2M3,
    Float6E3M2,
    Float4E2M1,
    Unsupported(&'static str),
}

use ElementType::*;

/// In the order of `TensorProto.DataType`, which counts from 1.
static BY_CODE: [ElementType; 28] = [
    Plain(DType::F32),
    Plain(DType::U8),
    Plain(DType::I8),
    Plain(DType::U16),
    Plain(DType::I16),
    Plain(DType::I32),
    Plain(DType::I64),
    Unsupported("string"),
    Plain(DType::Bool),
    Plain(DType::F16),
    Plain(DType::F64),
    Plain(DType::U32),
    Plain(DType::U64),
    Unsupported("complex64"),
    Unsupported("complex128"),
    Plain(DType::BF16),
    Float8E4M3Fn,
    Float8E4M3Fnuz,
    Float8E5M2,
    Float8E5M2Fnuz,
    Uint4,
    Int4,
    Float4E2M1,
    Float8E8M0,
    Uint2,
    Int2,
    Float6E2M3,
    Float6E3M2,
];

impl ElementType {
    pub fn from_code(code: i64) -> Result<Self> {
        let known = usize::try_from(code).ok().and_then(|code| BY_CODE.get(code.checked_sub(1)?));
        known.copied().ok_or_else(|| error!(Format, "{code} is not a known element type"))
    }

    /// The inverse of [`name`](Self::name).
    pub fn named(name: &str) -> Option<Self> {
        BY_CODE.iter().copied().find(|element| element.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Plain(dtype) => dtype.name(),
            Int4 => "int4",
            Uint4 => "uint4",
            Int2 => "int2",
            Uint2 => "uint2",
            Float8E4M3Fn => "float8e4m3fn",
            Float8E4M3Fnuz => "float8e4m3fnuz",
            Float8E5M2 => "float8e5m2",
            Float8E5M2Fnuz => "float8e5m2fnuz",
            Float8E8M0 => "float8e8m0",
            Float6E2M3 => "float6e2m3",
            Float6E3M2 => "float6e3m2",
            Float4E2M1 => "float4e2m1",
            Unsupported(name) => name,
        }
    }

    /// What the elements are read as.
    pub fn dtype(self) -> Option<DType> {
        match self {
            Plain(dtype) => Some(dtype),
            Int4 | Int2 => Some(DType::I8),
            Uint4 | Uint2 => Some(DType::U8),
            Unsupported(_) => None,
            _ => Some(DType::F32),
        }
    }

    /// The bits that an element takes in a file.
    pub fn bits(self) -> usize {
        match self {
            Plain(dtype) => 8 * dtype.width(),
            Int2 | Uint2 => 2,
            Int4 | Uint4 | Float4E2M1 => 4,
            Float6E2M3 | Float6E3M2 => 6,
            _ => 8,
        }
    }

    /// The bytes that a tensor of this shape takes in a file.
    pub fn byte_len(self, shape: &[usize]) -> Result<u64> {
        Ok((checked_numel(shape)? as u64 * self.bits() as u64).div_ceil(8))
    }

    /// What a narrow type's bit pattern stands for.
    pub fn value_of(self, code: u8) -> f32 {
        let bits = self.bits() as u32;
        let (mantissa_bits, bias) = match (self, code, code & 0x7f) {
            (Int4 | Int2, ..) => return f32::from((code << (8 - bits)) as i8 >> (8 - bits)),
            (Float8E4M3Fn, _, 0x7f) | (Float8E5M2, _, 0x7d..) => return f32::NAN,
            (Float8E4M3Fnuz | Float8E5M2Fnuz, 0x80, _) | (Float8E8M0, 0xff, _) => return f32::NAN,
            (Float8E5M2, 0x7c, _) => return f32::INFINITY,
            (Float8E5M2, 0xfc, _) => return f32::NEG_INFINITY,
            (Float8E8M0, ..) => return libm::scalbnf(1.0, i32::from(code) - 127),
            (Float8E4M3Fn, ..) => (3, 7),
            (Float8E4M3Fnuz, ..) => (3, 8),
            (Float8E5M2, ..) => (2, 15),
            (Float8E5M2Fnuz, ..) => (2, 16),
            (Float6E2M3, ..) => (3, 1),
            (Float6E3M2, ..) => (2, 3),
            (Float4E2M1, ..) => (1, 1),
            _ => return f32::from(code),
        };
        let sign_bit = 1 << (bits - 1);
        let magnitude = i32::from(code & (sign_bit - 1));
        let (exponent, mantissa) = (magnitude >> mantissa_bits, magnitude & ((1 << mantissa_bits) - 1));
        let significand = if exponent == 0 { mantissa } else { mantissa | 1 << mantissa_bits };
        let value = libm::scalbnf(significand as f32, exponent.max(1) - bias - mantissa_bits);
        if code & sign_bit == 0 { value } else { -value }
    }

    /// The value of each of a narrow type's codes.
    fn values(self) -> Vec<f32> {
        (0..1usize << self.bits()).map(|code| self.value_of(code as u8)).collect()
    }

    fn supported_dtype(self) -> Result<DType> {
        self.dtype().ok_or_else(|| error!(Dtype, "tensors of {} are not supported", self.name()))
    }

    /// Takes over the bytes of a tensor as a file has them.
    pub fn decode(self, shape: &[usize], mut bytes: Buffer) -> Result<Tensor> {
        let (dtype, needed) = (self.supported_dtype()?, self.byte_len(shape)?);
        let (name, given) = (self.name(), bytes.len());
        ensure!(needed == given as u64, Shape, "shape {} of {name} takes {needed} bytes, not {given}", List(shape));
        if dtype == DType::Bool {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        match self {
            Plain(_) => Tensor::from_buffer(dtype, shape, bytes),
            _ => Tensor::from_encoding(dtype, shape, Box::new(Narrow { element: self, bytes, values: self.values() })),
        }
    }

    /// A row-major tensor whose bytes are those of `tensor` in a file. The type must hold its values exactly.
    pub fn encode(self, tensor: &Tensor) -> Result<Tensor> {
        if let Plain(dtype) = self {
            return tensor.dense_as(dtype);
        }
        self.supported_dtype()?;
        let (floats, values) = (tensor.dense_as(DType::F32)?, self.values());
        let mut packed = Tensor::zeros(DType::U8, &[self.byte_len(tensor.shape())? as usize])?;
        let bytes = packed.bytes_mut();
        for (index, &value) in floats.values::<f32>().iter().enumerate() {
            let code = self.code_of(value, &values);
            let code = code.ok_or_else(|| error!(Value, "{} cannot hold one of the values", self.name()))?;
            put_code(bytes, self.bits(), index, code);
        }
        Ok(packed)
    }

    fn code_of(self, value: f32, values: &[f32]) -> Option<u8> {
        if value.is_nan() {
            // Of the codes for NaN, the one with the value's sign and a quiet mantissa.
            let sign = if value.is_sign_negative() { 0x80 } else { 0 };
            let candidates = [0x7e | sign, 0x7f | sign, 0x80, 0xff];
            return candidates.into_iter().find(|&code| values.get(usize::from(code)).is_some_and(|nan| nan.is_nan()));
        }
        let exact = values.iter().position(|held| held.to_bits() == value.to_bits());
        // Some types have no negative zero.
        exact.or_else(|| values.iter().position(|&held| held == value)).map(|code| code as u8)
    }
}

/// Writes code number `index` into zeroed bytes, which fill up from their lowest bit.
pub(super) fn put_code(bytes: &mut [u8], bits: usize, index: usize, code: u8) {
    let (at, shift) = bit_position(bits, index);
    let [low, high] = (u16::from(code) << shift).to_le_bytes();
    bytes[at] |= low;
    if high != 0 {
        bytes[at + 1] |= high;
    }
}

fn bit_position(bits: usize, index: usize) -> (usize, u32) {
    let position = index as u64 * bits as u64;
    ((position / 8) as usize, (position % 8) as u32)
}

/// The storage of a narrow tensor: the file's bytes, row-major, with no padding between rows.
pub struct Narrow {
    pub element: ElementType,
    pub bytes: Buffer,
    values: Vec<f32>,
}

impl Narrow {
    fn value(&self, bits: usize, index: usize) -> f32 {
        let (at, shift) = bit_position(bits, index);
        let pair = u16::from_le_bytes([self.bytes[at], self.bytes.get(at + 1).copied().unwrap_or(0)]);
        self.values[usize::from(pair >> shift) & (self.values.len() - 1)]
    }
}

impl Encoding for Narrow {
    fn read(&self, start: usize, out: &mut [u8]) {
        let bits = self.element.bits();
        if self.element.dtype() == Some(DType::F32) {
            for (index, element) in out.as_chunks_mut().0.iter_mut().enumerate() {
                *element = self.value(bits, start + index).to_le_bytes();
            }
        } else {
            for (index, element) in out.iter_mut().enumerate() {
                *element = self.value(bits, start + index) as i8 as u8;
            }
        }
    }
}

pub fn check_length(element: ElementType, shape: &[usize], given: u64) -> Result<()> {
    let (name, needed) = (element.name(), element.byte_len(shape)?);
    ensure!(given == needed, Format, "shape {} of {name} takes {needed} bytes, but it has {given}", List(shape));
    Ok(())
}
