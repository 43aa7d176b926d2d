//! Types of at most 8 bits that tensors have no dtype for, and other ways to read bits.

use super::rules::{require_rank, retyped};
use super::{Node, OperatorTable};
use crate::error::{List, Result, ensure, error, fail};
use crate::formats::onnx::ElementType::{self, *};
use crate::graph::{Dim, Id, Info, Rule};
use crate::onnx::node::required;
use crate::quant::{self, Format, Scheme};
use crate::tensor::{Buffer, DType, Layout};

pub const OPERATORS: OperatorTable = &[("BitCast", bit_cast), ("DequantizePacked", dequantize_packed)];

/// A float type with a sign bit.
struct MinifloatValues {
    /// The finite values that are not negative, by code, and then the one that would come next.
    magnitudes: Vec<f64>,
    /// What a magnitude becomes that rounds past the last finite one.
    overflow: f64,
    nan: f64,
    has_negative_zero: bool,
}

impl MinifloatValues {
    fn new(element: ElementType, saturates: bool) -> Self {
        let (sign_bit, is_byte) = (1u8 << (element.bits() - 1), element.bits() == 8);
        let values = (0..sign_bit).map(|code| f64::from(element.value_of(code)));
        let mut magnitudes: Vec<f64> = values.filter(|value| value.is_finite()).collect();
        let (before, largest) = (magnitudes[magnitudes.len() - 2], magnitudes[magnitudes.len() - 1]);
        magnitudes.push(2.0 * largest - before);
        let overflow = match element {
            _ if saturates || !is_byte => largest,
            Float8E5M2 => f64::INFINITY,
            _ => f64::NAN,
        };
        let nan = if is_byte { f64::NAN } else { -0.0 };
        Self { magnitudes, overflow, nan, has_negative_zero: element.value_of(sign_bit) == 0.0 }
    }

    fn nearest(&self, value: f64) -> f64 {
        let (all, magnitude) = (&self.magnitudes, value.abs());
        let above = all[..all.len() - 1].partition_point(|&own| own <= magnitude).max(1);
        let middle = (all[above - 1] + all[above]) / 2.0;
        let code = above - usize::from(magnitude < middle || (magnitude == middle && above % 2 == 1));
        match code {
            _ if value.is_nan() => self.nan,
            0 if !self.has_negative_zero => 0.0,
            _ if code + 1 == all.len() => self.overflow.copysign(value),
            _ => all[code].copysign(value),
        }
    }
}

/// A power of two from 2^-127 to 2^127. `carry` is added to the mantissa before that is cut off.
fn power_of_two(value: f64, carry: u64, saturates: bool) -> f64 {
    let rounded = f64::from_bits((value.abs().to_bits() + carry) & !MANTISSA);
    let [least, most] = [0, 254].map(|code| f64::from(Float8E8M0.value_of(code)));
    match rounded {
        _ if value.is_nan() || (rounded > most && !saturates) => f64::NAN,
        _ => rounded.clamp(least, most),
    }
}

const MANTISSA: u64 = (1 << 52) - 1;

/// `x` with the values of a narrow type, as the node's attributes `saturate` and `round_mode` ask.
pub fn rounded(node: &mut Node, x: Id, element: ElementType) -> Result<Id> {
    let (saturates, dtype) = (node.flag("saturate", true)?, element.dtype().unwrap_or(DType::F32));
    let carry = node.choice("round_mode", &[("up", MANTISSA), ("down", 0), ("nearest", 1 << 51)])?;
    let minifloat = (dtype.is_float() && element != Float8E8M0).then(|| MinifloatValues::new(element, saturates));
    let rule = Rule::Known(vec![Info::new(Some(dtype), node.info(x).shape.clone())]);
    Ok(node.apply(&[x], rule, move |inputs| {
        let (x, wide) = (inputs.tensor(0)?, if dtype.is_float() { DType::F64 } else { DType::I64 });
        let mut values = x.copy_as(wide, Layout::contiguous(x.shape()))?;
        if dtype.is_float() {
            for value in values.values_mut::<f64>() {
                *value = minifloat
                    .as_ref()
                    .map_or_else(|| power_of_two(*value, carry, saturates), |float| float.nearest(*value));
            }
        } else {
            // Integers keep their low bits. Floats out of range have no defined result, and give 0 in ONNX's reference.
            for value in values.values_mut::<i64>() {
                let wrapped = element.value_of(*value as u8 & ((1 << element.bits()) - 1)) as i64;
                *value = if wrapped != *value && x.dtype().is_float() { 0 } else { wrapped };
            }
        }
        Ok(values.cast(dtype)?.into())
    }))
}

fn bit_cast(node: &mut Node) -> Result<Vec<Id>> {
    let (from, to) = (node.element(0), required("to", node.element_attribute("to")?)?);
    let dtype = to.dtype().map_or(DType::F32, DType::compute);
    let x = node.input(0)?;
    node.set_element(0, Some(to));
    node.function_of(&[x], Rule::Known(vec![retyped(node, dtype)]), move |inputs| {
        let x = inputs.tensor(0)?;
        let from = from.unwrap_or(Plain(x.dtype()));
        ensure!(from.bits() == to.bits(), Dtype, "{} and {} differ in their number of bits", from.name(), to.name());
        Ok(to.decode(x.shape(), Buffer::from_slice(from.encode(x)?.bytes())?)?.cast(dtype)?.into())
    })
}

/// GGUF's blocks, which stay packed.
fn dequantize_packed(node: &mut Node) -> Result<Vec<Id>> {
    let name = required("format", node.string("format")?)?;
    let format = name
        .strip_prefix("gguf:")
        .and_then(Format::named)
        .filter(|format| format.gguf().is_some() && name.ends_with(format.name));
    let format = format.ok_or_else(|| error!(Format, "format = \"{name}\" is not supported"))?;
    let (shape, element) = (node.sizes("shape")?, node.element_attribute("output_dtype")?.unwrap_or(Plain(DType::F32)));
    let dtype = match element {
        Plain(dtype) if dtype.is_float() => dtype.compute(),
        _ => fail!(Format, "output_dtype cannot be {}", element.name()),
    };
    let block = format.gguf().map_or(1, |gguf| gguf.values);
    let fits = shape.last().is_some_and(|size| size.is_multiple_of(block));
    ensure!(fits, Format, "shape {} must end in a multiple of {block}", List(&shape));
    node.set_element(0, Some(element));
    let info = Info::new(Some(dtype), Some(shape.iter().map(|&size| Dim::Fixed(size as i64)).collect()));
    node.function(1, Rule::Known(vec![info]), move |inputs| {
        let bytes = inputs.tensor(0)?;
        ensure!(bytes.dtype() == DType::U8, Dtype, "the input must be uint8, not {}", bytes.dtype_name());
        require_rank("the input", bytes, 1)?;
        let packed = quant::from_packed(Scheme::new(format), &shape, Buffer::from_slice(bytes.dense()?.bytes())?)?;
        Ok(if dtype == DType::F32 { packed } else { packed.cast(dtype)? }.into())
    })
}
