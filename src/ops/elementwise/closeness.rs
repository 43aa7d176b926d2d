//! Whether values agree, and making them finite.

use super::{BinaryOperands, Comparison, apply, compare, overflows, unchanged};
use crate::dispatch;
use crate::error::{Result, ensure};
use crate::ops::index;
use crate::simd::*;
use crate::tensor::{Batch, DType, Map, Operand, Scalar, Tensor};

#[derive(Clone, Copy)]
pub struct Tolerance {
    pub relative: f64,
    pub absolute: f64,
    pub equal_nan: bool,
}

impl Tolerance {
    /// Equality under which NaN is itself.
    pub const SAME: Self = Self { relative: 0.0, absolute: 0.0, equal_nan: true };
}

/// Integers are compared as float64.
pub fn is_close(a: &Tensor, b: &Operand, tolerance: Tolerance) -> Result<Tensor> {
    let Tolerance { relative, absolute, equal_nan } = tolerance;
    ensure!(relative >= 0.0 && absolute >= 0.0, Value, "rtol and atol must be zero or more");
    let dtype = BinaryOperands::dtype_of(a, b);
    let pair =
        BinaryOperands::with_dtype(a, b, if dtype.is_float() && !overflows(b, dtype) { dtype } else { DType::F64 })?;
    let computed = pair.dtype.compute();
    let map = Map {
        inputs: &[(&pair.a, computed), (&pair.b, computed)],
        computed: DType::Bool,
        result: DType::Bool,
        cost: 3,
    };
    map.run(&|batch| {
        dispatch!(float, computed, T => {
            let (relative, absolute, nans_agree) = (splat(relative as T), splat(absolute as T), Mask::<T>::splat(TOKEN, equal_nan));
            let largest = std::hint::black_box(splat(T::MAX));
            batch.predicate::<T>(false, #[inline(always)] |a, b| {
                // The cap keeps an infinity from being close to anything else.
                let allowed = (absolute + relative * b.abs()).quick_min(largest);
                (a - b).abs().simd_le(allowed) | a.simd_eq(b) | (nans_agree & a.simd_ne(a) & b.simd_ne(b))
            })
        })
    })
}

/// Whether a comparison's result is true everywhere.
pub fn all(flags: &Tensor) -> bool {
    index::count_true(flags.storage_bytes().unwrap_or_default()) == flags.numel()
}

pub fn equal(a: &Tensor, b: &Tensor) -> Result<bool> {
    Ok(a.shape() == b.shape() && all(&compare(a, &b.clone().into(), Comparison::Eq)?))
}

/// Replaces NaN, the positive infinity and the negative one: by default with 0 and the ends of the dtype's range.
pub fn nan_to_num(x: &Tensor, replacements: [Option<f64>; 3]) -> Result<Tensor> {
    let dtype = x.dtype();
    let largest = match dtype {
        DType::F16 => half::f16::MAX.to_f64_const(),
        DType::BF16 => half::bf16::MAX.to_f64_const(),
        DType::F32 => f32::MAX.into(),
        DType::F64 => f64::MAX,
        _ => return unchanged(x),
    };
    let mut values = [0.0, largest, -largest];
    for (value, given) in values.iter_mut().zip(replacements) {
        if let Some(given) = given {
            Scalar::Number(given).to_tensor(dtype)?;
            *value = given;
        }
    }
    apply(&[x], dtype, 1, &|batch: &mut Batch| {
        dispatch!(float, dtype, T => {
            let (nan, high, low) = (splat(values[0] as T), splat(values[1] as T), splat(values[2] as T));
            let replaced = |x: V<T>| {
                let x_or_low = x.simd_eq(constant!(T, f64::NEG_INFINITY)).select(low, x);
                x.simd_eq(x).select(x.simd_eq(constant!(T, f64::INFINITY)).select(high, x_or_low), nan)
            };
            batch.unary::<T>(replaced)
        })
    })
}
