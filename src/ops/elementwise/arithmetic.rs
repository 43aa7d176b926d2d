//! Arithmetic on two operands.

use super::{BinaryOperands, HEAVY, apply, float_kernels, kernel, overflows, promoted, require_numbers};
use crate::dispatch;
use crate::error::{Result, ensure, fail};
use crate::simd::*;
use crate::tensor::{Batch, DType, Kernel, Operand, Scalar, Tensor, result_dtype};

/// The dtype of a result. JavaScript cannot tell `2.0` from `2`, so a number makes an 8- or 16-bit integer tensor
/// float32, where it would otherwise wrap.
fn widened_dtype(a: &Tensor, b: &Operand) -> DType {
    let is_narrow = a.dtype().width() <= 2 && !a.dtype().is_float();
    if is_narrow && matches!(b, Operand::Scalar(Scalar::Number(_))) {
        DType::F32
    } else {
        BinaryOperands::dtype_of(a, b)
    }
}

/// As in PyTorch, a single factor or divisor of a half tensor is not rounded to the half dtype first.
pub(super) fn scaling_pair(a: &Tensor, b: &Operand, dtype: DType) -> Result<BinaryOperands> {
    let is_single = !matches!(b, Operand::Tensor(b) if b.rank() > 0);
    let b = promoted(b, if is_single { dtype.compute() } else { dtype })?;
    Ok(BinaryOperands { a: super::rounded_for(a.clone(), dtype)?, b, dtype })
}

/// A kernel for `+`, `-` or `*`. These wrap alike for signed and unsigned integers, so one kernel serves each width.
macro_rules! ring_kernel {
    ($dtype:expr, $function:expr) => {
        if $dtype.is_float() { kernel!(float, $dtype, quick_binary, T => $function) } else { kernel!(bits, $dtype, quick_binary, T => $function) }
    };
}

/// Calls `operator` with the `dtype` of the result. If `b` is a scalar that overflows that, the work is done in
/// float64, because the result may well be finite: in float16, -60000 + 70000.
#[inline(always)]
pub(super) fn arithmetic(b: &Operand, dtype: DType, operator: impl FnOnce(DType) -> Result<Tensor>) -> Result<Tensor> {
    let is_widened = overflows(b, dtype);
    let result = operator(if is_widened { DType::F64 } else { dtype });
    if is_widened { result?.cast(dtype) } else { result }
}

pub fn add(a: &Tensor, b: &Operand) -> Result<Tensor> {
    arithmetic(b, widened_dtype(a, b), |dtype| {
        let pair = BinaryOperands::with_dtype(a, b, dtype)?;
        if dtype == DType::Bool { super::Gate::Or.apply(&pair) } else { pair.apply(ring_kernel!(dtype, |a, b| a + b)) }
    })
}

pub fn sub(a: &Tensor, b: &Operand) -> Result<Tensor> {
    arithmetic(b, widened_dtype(a, b), |dtype| {
        require_numbers(dtype)?;
        BinaryOperands::with_dtype(a, b, dtype)?.apply(ring_kernel!(dtype, |a, b| a - b))
    })
}

/// [`arithmetic`] on a [`scaling_pair`], whose scalar has the range of float32 even beside halves.
#[inline(always)]
fn scale(a: &Tensor, b: &Operand, dtype: DType, apply: impl Fn(BinaryOperands) -> Result<Tensor>) -> Result<Tensor> {
    let operator = |dtype| apply(scaling_pair(a, b, dtype)?);
    if overflows(b, dtype.compute()) { arithmetic(b, dtype, operator) } else { operator(dtype) }
}

pub fn mul(a: &Tensor, b: &Operand) -> Result<Tensor> {
    scale(a, b, widened_dtype(a, b), |pair| pair.apply(ring_kernel!(pair.dtype, |a, b| a * b)))
}

pub fn div(a: &Tensor, b: &Operand) -> Result<Tensor> {
    scale(a, b, BinaryOperands::dtype_of(a, b).or_float(), |pair| {
        pair.apply_floats(2, float_kernels!(binary, T => |a, b| a / b))
    })
}

fn float_function(a: &Tensor, b: &Operand, kernels: super::FloatKernels) -> Result<Tensor> {
    arithmetic(b, BinaryOperands::dtype_of(a, b).or_float(), |dtype| {
        BinaryOperands::with_dtype(a, b, dtype)?.apply_floats(HEAVY, kernels)
    })
}

pub fn atan2(a: &Tensor, b: &Operand) -> Result<Tensor> {
    float_function(a, b, float_kernels!(binary, T => math::atan2::<T>))
}

pub fn hypot(a: &Tensor, b: &Operand) -> Result<Tensor> {
    float_function(a, b, float_kernels!(binary_with_shortcut, T => math::unscaled_hypot::<T>, math::hypot::<T>))
}

pub fn pow(a: &Tensor, b: &Operand) -> Result<Tensor> {
    arithmetic(b, widened_dtype(a, b), |dtype| power(&BinaryOperands::with_dtype(a, b, dtype)?, b))
}

fn power(pair: &BinaryOperands, b: &Operand) -> Result<Tensor> {
    let dtype = pair.dtype;
    require_numbers(dtype)?;
    let exponent = if let Operand::Scalar(scalar) = b { scalar.to_f64() } else { f64::NAN };
    if exponent == 2.0 {
        return super::square(&pair.a.cast(dtype)?);
    }
    if !dtype.is_float() {
        ensure!(exponent >= 0.0 || exponent.is_nan(), Value, "{dtype} has no negative powers; use a float dtype");
        if let Operand::Scalar(scalar) = b
            && let Some(exponent @ 1..) = scalar.to_int()
        {
            return apply(&[&pair.a], dtype, 2, &|batch| {
                dispatch!(signed, dtype, T => fixed_power::<T>(batch, exponent as u64));
            });
        }
        let signed = dtype.is_signed_int();
        return pair.apply(&|batch| dispatch!(signed, dtype, T => integer_power::<T>(batch, signed)));
    }
    // The exponents that PyTorch, too, treats specially.
    let shortcut: Kernel = match exponent {
        0.5 => kernel!(float, dtype, unary, T => |x| x.sqrt()),
        -0.5 => kernel!(float, dtype, unary, T => |x| constant!(T, 1.0) / x.sqrt()),
        -1.0 => kernel!(float, dtype, unary, T => |x| constant!(T, 1.0) / x),
        3.0 => kernel!(float, dtype, unary, T => |x| x * x * x),
        _ => return pair.apply_floats(4 * HEAVY, float_kernels!(binary, T => math::pow::<T>)),
    };
    apply(&[&pair.a], dtype, 2, shortcut)
}

/// Exponentiation by squaring, from the top bit of an exponent that is not 0.
fn fixed_power<T: IntLane>(batch: &mut Batch, exponent: u64) {
    let top = 1 << exponent.ilog2();
    batch.unary::<T>(|base| {
        let (mut power, mut bit) = (base, top >> 1);
        while bit != 0 {
            power = if exponent & bit == 0 { power * power } else { power * power * base };
            bit >>= 1;
        }
        power
    });
}

/// Exponentiation by squaring. A negative exponent gives 0, unless the base is 1 or -1.
fn integer_power<T: IntLane>(batch: &mut Batch, signed: bool) {
    let (zero, one) = (splat(T::zero()), splat(T::one()));
    let below_sign = splat(T::max_value());
    let negatives = Mask::<T>::splat(TOKEN, signed);
    batch.binary::<T>(|mut base, exponent| {
        let negative = exponent.simd_lt(zero) & negatives;
        let mut power = (negative & base.abs().simd_ne(one)).select(zero, one);
        let mut bits = negative.select(exponent & one, exponent);
        while bits.simd_ne(zero).any_true() {
            power = (bits & one).simd_eq(zero).select(power, power * base);
            (base, bits) = (base * base, bits >> 1 & below_sign);
        }
        power
    });
}

fn bound_kernel(dtype: DType, lower: bool) -> Kernel<'static> {
    if lower {
        kernel!(lane, dtype, quick_binary, T => larger::<T>)
    } else {
        kernel!(lane, dtype, quick_binary, T => smaller::<T>)
    }
}

pub fn maximum(a: &Tensor, b: &Operand) -> Result<Tensor> {
    let pair = BinaryOperands::new(a, b)?;
    pair.apply(bound_kernel(pair.dtype, true))
}

pub fn minimum(a: &Tensor, b: &Operand) -> Result<Tensor> {
    let pair = BinaryOperands::new(a, b)?;
    pair.apply(bound_kernel(pair.dtype, false))
}

pub fn clamp(x: &Tensor, min: Option<&Operand>, max: Option<&Operand>) -> Result<Tensor> {
    let (min, max) = match (min, max) {
        (Some(min), Some(max)) => (min, max),
        (Some(min), None) => return maximum(x, min),
        (None, Some(max)) => return minimum(x, max),
        (None, None) => fail!(Value, "there is no bound; pass min, max or both"),
    };
    let x = x.clone().into();
    let dtype = result_dtype(&[&x, min, max]);
    let is_number = |bound: &Operand| matches!(bound, Operand::Scalar(scalar) if !scalar.to_f64().is_nan());
    let (x, least, most) = (promoted(&x, dtype)?, promoted(min, dtype)?, promoted(max, dtype)?);
    if !is_number(min) || !is_number(max) {
        let raised = apply(&[&x, &least], dtype, 1, bound_kernel(dtype, true))?;
        return apply(&[&raised, &most], dtype, 1, bound_kernel(dtype, false));
    }
    let kernel = if dtype.is_float() {
        kernel!(float, dtype, with_two_scalars, T => |x, least, most| x.pmax(least).pmin(most))
    } else {
        kernel!(int, dtype, with_two_scalars, T => |x, least, most| smaller::<T>(larger::<T>(x, least), most))
    };
    apply(&[&x, &least, &most], dtype, 1, kernel)
}
