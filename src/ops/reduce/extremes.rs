//! The largest and smallest elements, their positions, and `any` and `all`, which are the extremes of bools.

use super::in_place::{each_vector, update};
use super::kernels::{ReduceKernel, find_along};
use super::monoid::{dispatch_max, order_flip};
use super::reduction::ReduceKernels;
use super::steps::{Flipped, Found, HalfKeys, nan_count, signed_order};
use super::{ReduceDims, Reduction};
use crate::error::{List, Result, ensure};
use crate::simd::*;
use crate::tensor::{DType, Scalar, Tensor};
use half::{bf16, f16};

#[derive(Clone, Copy, PartialEq)]
pub enum Extreme {
    Largest,
    Smallest,
}

/// The reduction that finds an extreme of elements of the dtype `reads`. Its result still has the bits of
/// [`order_flip`] flipped, and for a half it is an integer key. [`unflipped`] undoes both.
pub(super) fn extreme_reduction<'a>(reads: DType, which: Extreme) -> Reduction<'a> {
    let mut fold = *match reads {
        DType::F16 => const { &ReduceKernels::new::<HalfKeys<f16>, HalfKeys<f16>, Flipped<i16>>() },
        DType::BF16 => const { &ReduceKernels::new::<HalfKeys<bf16>, HalfKeys<bf16>, Flipped<i16>>() },
        _ => {
            dispatch_max!(reads, T => const { &ReduceKernels::new::<Flipped<T>, Flipped<T>, Flipped<T>>() })
        }
    };
    (fold.along.writes, fold.across.writes, fold.merge.writes, fold.merge_along.writes) = (reads, reads, reads, reads);
    Reduction { flip: order_flip(reads, which == Extreme::Largest), ..Reduction::new(fold, reads) }
}

pub(super) fn unflipped(reduction: &Reduction, x: &Tensor, over: ReduceDims) -> Result<Tensor> {
    let mut result = reduction.run(x, over)?;
    if reduction.flip != 0 {
        let flip = splat(reduction.flip).to_bytes();
        update(result.bytes_mut(), &[], &|bytes, _| each_vector::<u8>(bytes, |vector| vector ^ flip));
    }
    Ok(result)
}

pub fn require_elements(x: &Tensor, over: ReduceDims) -> Result<()> {
    ensure!(
        over.count(x) > 0,
        Shape,
        "shape {} has no elements to choose from; reduce only dims that are not empty",
        List(x.shape())
    );
    Ok(())
}

/// `max` and `min`. Any NaN is the result.
pub fn extreme(x: &Tensor, over: ReduceDims, which: Extreme) -> Result<Tensor> {
    require_elements(x, over)?;
    let dtype = x.dtype();
    let search = extreme_reduction(dtype, which);
    if !dtype.is_half() {
        return unflipped(&search, x, over);
    }
    let mut keys = search.run(x, over)?;
    let (nans, flip) = (splat(nan_count(dtype)), splat(search.flip).bitcast::<I16>());
    update(keys.bytes_mut(), &[], &|keys, _| each_vector::<i16>(keys, |key| signed_order(key + nans) ^ flip));
    Ok(keys)
}

/// The [`extreme`] of all elements, as the nearest float64.
pub fn extreme_value(x: &Tensor, which: Extreme) -> Result<f64> {
    Ok(Scalar::of_element(x.dtype(), extreme(x, ReduceDims::dims_from(0), which)?.bytes()).to_f64())
}

/// `argmax` and `argmin`: the first extreme or NaN, counted in row-major order over the reduced dims.
pub fn position(x: &Tensor, over: ReduceDims, which: Extreme) -> Result<Tensor> {
    let extremes = extreme(x, over, which)?.cast(x.dtype().compute())?;
    let reads = extremes.dtype();
    let fold = dispatch_max!(reads, T => ReduceKernels {
        along: ReduceKernel { run: find_along::<T>, writes: DType::I32 },
        across: ReduceKernel { writes: DType::int(size_of::<T>(), true), ..ReduceKernel::across::<Found<T>>() },
        merge: ReduceKernel::across::<Flipped<i32>>(),
        merge_along: ReduceKernel::along::<Flipped<i32>>(),
    });
    let search = Reduction { centers: Some(&extremes), finds: true, flip: u64::MAX, ..Reduction::new(fold, reads) };
    unflipped(&search, x, over)?.dense_as(DType::I64)
}

/// Whether any element is nonzero (the largest), or all are (the smallest).
pub(super) fn bools(x: &Tensor, over: ReduceDims, which: Extreme) -> Result<Tensor> {
    let any = which == Extreme::Largest;
    let mut search = extreme_reduction(DType::Bool, which);
    // Flip the bits so that the kernels' identity reads as the answer for no elements: false for `any`, true for `all`.
    search.flip = order_flip(DType::Bool, true) ^ if any { 0 } else { u64::MAX / 0xff };
    search.settled = Some(0x81);
    unflipped(&search, x, over)
}

/// `any` and `all`. As in PyTorch, uint8 stays uint8.
pub fn truth(x: &Tensor, over: ReduceDims, which: Extreme) -> Result<Tensor> {
    bools(x, over, which)?.cast(if x.dtype() == DType::U8 { DType::U8 } else { DType::Bool })
}
