//! Sums, means and products.

use super::in_place::{each_vector, update};
use super::monoid::{Monoid, Product, Sum};
use super::reduction::ReduceKernels;
use super::steps::{
    Bf16Pairs, ByteQuads, F16Pairs, FromBf16, FromF16, HALF_SCALE, Int32Terms, Plain, ProductTerms, Widened,
};
use super::{Extreme, ReduceDims, Reduction, extremes, products};
use crate::dispatch;
use crate::error::{Result, ensure};
use crate::quant;
use crate::simd::*;
use crate::tensor::{DType, Tensor};

/// The default dtype of a sum or a product.
pub(super) fn total_dtype(dtype: DType) -> DType {
    if dtype.is_float() || dtype == DType::U64 { dtype } else { DType::I64 }
}

const fn plain<M: Monoid>() -> ReduceKernels {
    ReduceKernels::new::<Plain<M>, Plain<M>, Plain<M>>()
}

/// Sums `reads`: integers into int64 and halves into float32. float16 must be read as float32.
pub(super) fn sum_reduction<'a>(reads: DType) -> Reduction<'a> {
    type Long = Plain<Sum<i64>>;
    let fold = match reads {
        DType::Bool | DType::U8 => const { &ReduceKernels::new::<ByteQuads<u8>, Widened<u8>, Long>() },
        DType::I8 => const { &ReduceKernels::new::<ByteQuads<i8>, Widened<i8>, Long>() },
        DType::U16 => const { &ReduceKernels::new::<Widened<u16>, Widened<u16>, Long>() },
        DType::I16 => const { &ReduceKernels::new::<Widened<i16>, Widened<i16>, Long>() },
        DType::U32 => const { &ReduceKernels::new::<Int32Terms<u32>, Widened<u32>, Long>() },
        DType::I32 => const { &ReduceKernels::new::<Int32Terms<i32>, Widened<i32>, Long>() },
        DType::U64 | DType::I64 => const { &plain::<Sum<i64>>() },
        DType::BF16 => const { &ReduceKernels::new::<Bf16Pairs, FromBf16, Plain<Sum<f32>>>() },
        DType::F16 | DType::F32 => const { &plain::<Sum<f32>>() },
        DType::F64 => const { &plain::<Sum<f64>>() },
    };
    Reduction { cast: reads, ..Reduction::new(*fold, if reads == DType::F16 { DType::F32 } else { reads }) }
}

/// The sum of the elements cast to the float `dtype`, over `divisor`, in the dtype that `dtype` computes in.
pub(super) fn float_sum(x: &Tensor, over: ReduceDims, dtype: DType, divisor: f64) -> Result<Tensor> {
    let stored = x.dtype();
    if stored == DType::F16 && dtype.compute() == DType::F32 && dtype != DType::BF16 {
        let fold = const { ReduceKernels::new::<F16Pairs, FromF16, Plain<Sum<f32>>>() };
        let mut sums = Reduction::new(fold, stored).run(x, over)?;
        // The quick kernels cannot tell an infinity from NaN.
        if !sums.values::<f32>().iter().any(|sum| sum.is_nan()) {
            divide(&mut sums, divisor / HALF_SCALE);
            return Ok(sums);
        }
    }
    // Where the cast changes no element, the stored ones are summed.
    let exact = match dtype {
        DType::F32 => stored.width() <= 2,
        DType::F64 => stored.width() <= 4 && !stored.is_float(),
        _ => false,
    };
    let packed = if dtype == DType::F32 && x.is_quantized() {
        let reduced: Vec<bool> = (0..x.rank()).map(|dim| over.reduces(dim)).collect();
        quant::partial_sums(x, &reduced)
    } else {
        None
    };
    let x = packed.as_ref().unwrap_or(x);
    let mut sums = sum_reduction(if exact { stored } else { dtype }).run(x, over)?.cast(dtype.compute())?;
    if divisor != 1.0 {
        divide(&mut sums, divisor);
    }
    Ok(sums)
}

/// Divides a new float32 or float64 tensor in place.
pub(super) fn divide(x: &mut Tensor, divisor: f64) {
    dispatch!(float, x.dtype(), T => {
        let divisor = splat(divisor as T);
        update(x.bytes_mut(), &[], &|sums, _| each_vector::<T>(sums, |sum| sum / divisor));
    })
}

/// The dtype in which to read elements for an integer total in `dtype`. Integers need no cast first: wrapping the total
/// gives the same result.
pub(super) fn integer_terms(x: &Tensor, dtype: DType) -> DType {
    if x.dtype().is_float() { dtype } else { x.dtype() }
}

/// Elements are cast to `dtype` first.
pub fn sum(x: &Tensor, over: ReduceDims, dtype: Option<DType>) -> Result<Tensor> {
    let dtype = dtype.unwrap_or(total_dtype(x.dtype()));
    match dtype {
        DType::Bool => extremes::bools(x, over, Extreme::Largest),
        _ if dtype.is_float() => float_sum(x, over, dtype, 1.0),
        _ => sum_reduction(integer_terms(x, dtype)).run(x, over),
    }?
    .cast(dtype)
}

pub fn mean(x: &Tensor, over: ReduceDims, dtype: Option<DType>) -> Result<Tensor> {
    let dtype = dtype.unwrap_or(x.dtype().or_float());
    ensure!(
        dtype.is_float(),
        Dtype,
        "a mean is float16, bfloat16, float32 or float64, not {dtype}; use to() on the result"
    );
    float_sum(x, over, dtype, over.count(x) as f64)?.cast(dtype)
}

pub fn product(x: &Tensor, over: ReduceDims, dtype: Option<DType>) -> Result<Tensor> {
    let dtype = dtype.unwrap_or(total_dtype(x.dtype()));
    match dtype {
        _ if dtype.is_float() => {
            let fold = match dtype {
                DType::F64 => const { plain::<Product<f64>>() },
                _ => const { ReduceKernels::new::<ProductTerms, ProductTerms, Plain<Product<f64>>>() },
            };
            Reduction { cast: dtype, ..Reduction::new(fold, dtype.compute()) }.run(x, over)
        }
        _ if dtype == DType::Bool || x.dtype() == DType::Bool => extremes::bools(x, over, Extreme::Smallest),
        _ => Reduction::new(products::fold(integer_terms(x, dtype)), integer_terms(x, dtype)).run(x, over),
    }?
    .cast(dtype)
}
