//! Functions of one tensor.

use super::{HEAVY, apply, apply_floats, bits_kernel, float_kernels, kernel, require_numbers};
use crate::error::Result;
use crate::simd::*;
use crate::tensor::{DType, Map, Tensor};

/// Functions that give floats: float32 for bool and integers.
macro_rules! float_functions {
    ($($name:ident($cost:expr, $T:ident => $function:expr);)+) => {$(
        pub fn $name(x: &Tensor) -> Result<Tensor> {
            apply_floats(&[x], x.dtype().or_float(), $cost, float_kernels!(unary, $T => $function))
        }
    )+};
    ($($name:ident)+) => {
        float_functions!($($name(HEAVY, T => math::$name::<T>);)+);
    };
}
pub(super) use float_functions;

pub fn exp(x: &Tensor) -> Result<Tensor> {
    let kernels =
        float_kernels!(unary_with_shortcut, T => math::has_normal_exp::<T>(), math::exp_normal::<T>(), math::exp::<T>);
    apply_floats(&[x], x.dtype().or_float(), HEAVY, kernels)
}

pub fn log(x: &Tensor) -> Result<Tensor> {
    let kernels =
        float_kernels!(unary_with_shortcut, T => math::is_positive_normal::<T>, math::log_normal::<T>, math::log::<T>);
    apply_floats(&[x], x.dtype().or_float(), HEAVY, kernels)
}

float_functions!(expm1 log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf);
float_functions! {
    sqrt(2, T => |x| x.sqrt());
    rsqrt(4, T => |x| constant!(T, 1.0) / x.sqrt());
    reciprocal(2, T => |x| constant!(T, 1.0) / x);
    logit(HEAVY, T => |x| math::log::<T>(x / (constant!(T, 1.0) - x)));
}

/// The result of a function that leaves every value of this dtype as it is.
pub(super) fn unchanged(x: &Tensor) -> Result<Tensor> {
    x.cast(x.dtype())
}

/// Rounds floats with `kernels`. Other dtypes hold whole numbers already.
#[inline(always)]
fn rounded(x: &Tensor, kernels: super::FloatKernels) -> Result<Tensor> {
    if x.dtype().is_float() { apply_floats(&[x], x.dtype(), 1, kernels) } else { unchanged(x) }
}

pub fn floor(x: &Tensor) -> Result<Tensor> {
    rounded(x, float_kernels!(quick_unary, T => |x| x.floor()))
}

pub fn ceil(x: &Tensor) -> Result<Tensor> {
    rounded(x, float_kernels!(quick_unary, T => |x| x.ceil()))
}

pub fn round(x: &Tensor) -> Result<Tensor> {
    rounded(x, float_kernels!(quick_unary, T => |x| x.round_ties_even()))
}

pub fn trunc(x: &Tensor) -> Result<Tensor> {
    rounded(x, float_kernels!(quick_unary, T => |x| x.trunc()))
}

/// Keeps or flips the sign bit of floats of any width, with no conversion.
fn change_float_sign(x: &Tensor, clear: bool) -> Result<Tensor> {
    let (dtype, width) = (x.dtype(), x.dtype().width());
    let sign = U8::from_fn(TOKEN, |byte| if (byte + 1) % width == 0 { 0x80 } else { 0 });
    let set = if clear { sign } else { splat(0u8) };
    Map { inputs: &[(x, dtype)], computed: dtype, result: dtype, cost: 1 }.run(&|batch| {
        let (set, sign) = (set, sign);
        bits_kernel!(batch, width, quick_unary, |x| (x | set) ^ sign);
    })
}

pub fn abs(x: &Tensor) -> Result<Tensor> {
    match x.dtype() {
        dtype if dtype.is_float() => change_float_sign(x, true),
        dtype if dtype.is_signed_int() => apply(&[x], dtype, 1, kernel!(signed, dtype, quick_unary, T => |x| x.abs())),
        _ => unchanged(x),
    }
}

pub fn neg(x: &Tensor) -> Result<Tensor> {
    let dtype = x.dtype();
    require_numbers(dtype)?;
    if dtype.is_float() {
        change_float_sign(x, false)
    } else {
        apply(&[x], dtype, 1, kernel!(signed, dtype, quick_unary, T => |x| -x))
    }
}

/// NaN gives 0, as in PyTorch.
pub fn sign(x: &Tensor) -> Result<Tensor> {
    match x.dtype() {
        dtype if dtype.is_float() => apply_floats(
            &[x],
            dtype,
            1,
            float_kernels!(quick_unary, T => {
                let one = constant!(T, 1.0);
                #[inline(always)]
                move |x| math::only_where::<T>(x.simd_gt(0.0), one) - math::only_where::<T>(x.simd_lt(0.0), one)
            }),
        ),
        dtype if dtype.is_signed_int() => apply(
            &[x],
            dtype,
            1,
            kernel!(signed, dtype, unary, T => |x| x.simd_lt(0).to_vector() - x.simd_gt(0).to_vector()),
        ),
        dtype => apply(
            &[x],
            dtype,
            1,
            kernel!(signed, dtype, unary, T => |x| x.simd_eq(splat::<T>(0)).to_vector() + splat::<T>(1)),
        ),
    }
}

/// The square of a bool is int64, as in PyTorch.
pub fn square(x: &Tensor) -> Result<Tensor> {
    match x.dtype() {
        DType::Bool => x.cast(DType::I64),
        dtype if dtype.is_float() => apply_floats(&[x], dtype, 1, float_kernels!(quick_unary, T => |x| x * x)),
        _ => super::mul(x, &x.clone().into()),
    }
}
