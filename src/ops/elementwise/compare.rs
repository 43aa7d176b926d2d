//! Comparisons and classification, which give bools.

use super::BinaryOperands;
use crate::dispatch;
use crate::error::Result;
use crate::ops::{create, mask};
use crate::simd::*;
use crate::tensor::{Batch, DType, Map, Operand, Scalar, Tensor};

#[derive(Clone, Copy, PartialEq)]
pub enum Comparison {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

use Comparison::*;

impl Comparison {
    /// The comparison's result if the left side is the smaller, or otherwise if it is the larger.
    fn when_unequal(self, left_is_smaller: bool) -> Scalar {
        Scalar::Bool(self == Ne || if left_is_smaller { matches!(self, Lt | Le) } else { matches!(self, Gt | Ge) })
    }
}

fn test(inputs: &[(&Tensor, DType)], kernel: fn(&mut Batch, bool), negate: bool) -> Result<Tensor> {
    Map { inputs, computed: DType::Bool, result: DType::Bool, cost: 1 }.run(&|batch| kernel(batch, negate))
}

macro_rules! predicate {
    ($set:ident, $dtype:expr, $T:ident => $function:expr) => {
        dispatch!($set, $dtype, $T => (|batch, negate| batch.predicate::<$T>(negate, $function)) as fn(&mut Batch, bool))
    };
}

/// Six comparisons from three kernels, by swapping the sides and negating.
fn compare_as(a: &Tensor, b: &Tensor, dtype: DType, comparison: Comparison) -> Result<Tensor> {
    let (kernel, swap, negate) = match (comparison, dtype.is_float()) {
        (Eq | Ne, true) => (predicate!(float, dtype, T => |a, b| a.simd_eq(b)), false, comparison == Ne),
        (Eq | Ne, false) => (predicate!(bits, dtype, T => |a, b| a.simd_eq(b)), false, comparison == Ne),
        (Le | Ge, true) => (predicate!(float, dtype, T => |a, b| a.simd_le(b)), comparison == Ge, false),
        (_, is_float) => {
            let negate = !is_float && matches!(comparison, Le | Ge);
            (predicate!(lane, dtype, T => less::<T>), matches!(comparison, Gt | Le), negate)
        }
    };
    let (a, b) = if swap { (b, a) } else { (a, b) };
    test(&[(a, dtype.compute()), (b, dtype.compute())], kernel, negate)
}

/// Floats are promoted first, unless that makes a scalar infinite. Integers compare exactly with each other and with
/// any scalar.
pub fn compare(a: &Tensor, b: &Operand, comparison: Comparison) -> Result<Tensor> {
    match b {
        Operand::Scalar(scalar) if !a.dtype().is_float() => compare_with_scalar(a, *scalar, comparison),
        Operand::Tensor(b) if !a.dtype().is_float() && !b.dtype().is_float() => compare_integers(a, b, comparison),
        _ if super::overflows(b, a.dtype()) => compare_as(a, &b.to_tensor(DType::F64)?, DType::F64, comparison),
        _ => BinaryOperands::new(a, b).and_then(|pair| compare_as(&pair.a, &pair.b, pair.dtype, comparison)),
    }
}

fn compare_with_scalar(a: &Tensor, scalar: Scalar, comparison: Comparison) -> Result<Tensor> {
    let (value, (least, most)) = (scalar.to_f64(), a.dtype().int_range());
    let whole = match comparison {
        _ if !matches!(scalar, Scalar::Number(_)) => scalar,
        Eq | Ne => scalar,
        Lt | Ge => Scalar::Number(value.ceil()),
        Le | Gt => Scalar::Number(value.floor()),
    };
    if whole.to_int().is_some_and(|whole| (least.into()..=most.into()).contains(&whole)) {
        return compare_as(a, &whole.to_tensor(a.dtype())?, a.dtype(), comparison);
    }
    let answer = if value.is_nan() { Scalar::Bool(comparison == Ne) } else { comparison.when_unequal(value > 0.0) };
    create::full(a.shape(), answer, DType::Bool)
}

fn compare_integers(a: &Tensor, b: &Tensor, comparison: Comparison) -> Result<Tensor> {
    let dtype = a.dtype().promote(b.dtype());
    if !dtype.is_float() {
        return compare_as(a, b, dtype, comparison);
    }
    // No dtype holds both uint64 and negative values, but a negative value is the smaller whatever the other is.
    let left_is_signed = a.dtype().is_signed_int();
    let negative = compare_with_scalar(if left_is_signed { a } else { b }, Scalar::Number(0.0), Lt)?;
    let unsigned = compare_as(a, b, DType::U64, comparison)?;
    mask::choose(&negative, &Operand::Scalar(comparison.when_unequal(left_is_signed)), &unsigned.into())
}

#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Nan,
    Infinite,
    Finite,
}

pub fn classify(x: &Tensor, class: Class) -> Result<Tensor> {
    let dtype = x.dtype();
    if dtype.is_half() {
        return classify_bits(x, class);
    }
    let kernel = match class {
        _ if !dtype.is_float() => {
            return create::full(x.shape(), Scalar::Bool(class == Class::Finite), DType::Bool);
        }
        Class::Nan => predicate!(float, dtype, T => |x, _| x.simd_ne(x)),
        Class::Infinite => {
            predicate!(float, dtype, T => |x, _| x.abs().simd_eq(constant!(T, f64::INFINITY)))
        }
        Class::Finite => {
            predicate!(float, dtype, T => |x, _| x.abs().simd_lt(constant!(T, f64::INFINITY)))
        }
    };
    test(&[(x, dtype)], kernel, false)
}

/// Halves need no conversion: without its sign, a NaN is above infinity as an integer.
fn classify_bits(x: &Tensor, class: Class) -> Result<Tensor> {
    let kernel: fn(&mut Batch, bool) = match class {
        Class::Nan => |batch, negate| batch.predicate::<i16>(negate, |x, infinity| (x & i16::MAX).simd_gt(infinity)),
        Class::Infinite => {
            |batch, negate| batch.predicate::<i16>(negate, |x, infinity| (x & i16::MAX).simd_eq(infinity))
        }
        Class::Finite => |batch, negate| batch.predicate::<i16>(negate, |x, infinity| (x & i16::MAX).simd_lt(infinity)),
    };
    let infinity = Scalar::Number(f64::INFINITY).to_tensor(x.dtype())?;
    test(&[(x, x.dtype()), (&infinity, x.dtype())], kernel, false)
}
