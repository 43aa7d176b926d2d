//! Variances, norms and `logsumexp`. Bool and integers give float32.

use super::exponentials::exponentiate;
use super::extremes::{extreme_reduction, require_elements, unflipped};
use super::in_place::{each_pair, each_vector, take_logarithms, update};
use super::monoid::Sum;
use super::reduction::ReduceKernels;
use super::steps::{Plain, Squared};
use super::totals::{divide, float_sum, sum_reduction};
use super::{Extreme, ReduceDims, Reduction};
use crate::dispatch;
use crate::error::{Result, ensure};
use crate::simd::math::pow;
use crate::simd::*;
use crate::tensor::{DType, Tensor};

/// The sums of squared distances from `centers`, or else from zero, in the float `dtype`.
fn squared_distances(x: &Tensor, over: ReduceDims, dtype: DType, centers: Option<&Tensor>) -> Result<Tensor> {
    let fold = dispatch!(float, dtype, T => const { &ReduceKernels::new::<Squared<T>, Squared<T>, Plain<Sum<T>>>() });
    Reduction { centers, around_zero: centers.is_none(), ..Reduction::new(*fold, dtype) }.run(x, over)
}

fn take_roots(x: &mut Tensor) {
    dispatch!(float, x.dtype(), T => update(x.bytes_mut(), &[], &|values, _| each_vector::<T>(values, |value| value.sqrt())))
}

/// Whether a variance must be computed again in float64: it overflowed, or is so small that the mean's rounding error
/// matters. Elements of a magnitude below `exact_below` were converted to float32 exactly.
fn is_imprecise(means: &[f32], squares: &[f32], count: usize, exact_below: f32) -> bool {
    let least_spread = splat(count as f32 * 1e-7);
    let is_lost = |mean: F32, square: F32| {
        // A sum of 0 is exact, unless the distances could be so small that their squares underflow.
        let is_exact =
            square.simd_eq(0.0) & mean.abs().simd_gt(constant!(f32, 1e-11)) & mean.abs().simd_lt(exact_below);
        ((square.simd_lt(mean * mean * least_spread) & !is_exact) | square.simd_eq(f32::INFINITY)).any_true()
    };
    let ((means, last_means), (squares, last_squares)) = (means.as_chunks::<4>(), squares.as_chunks::<4>());
    means.iter().zip(squares).any(|(means, squares)| is_lost(load(means), load(squares)))
        || last_means.iter().zip(last_squares).any(|(&mean, &square)| is_lost(splat(mean), splat(square)))
}

/// Whether a float64 variance is tiny beside the rounding of its mean.
fn needs_correction(means: &[f64], squares: &[f64], count: usize) -> bool {
    let least_spread = count as f64 * 1e-16;
    means
        .iter()
        .zip(squares)
        .any(|(&mean, &square)| square > 0.0 && square <= mean * mean * least_spread && mean.is_finite())
}

/// Refines float64 means by adding the mean distance from them. The mean of equal values then comes out exact.
fn correct(means: &mut Tensor, x: &Tensor, over: ReduceDims) -> Result<()> {
    let prepare = &|values: &mut [u8], means: &[u8]| each_pair::<f64>(values, means, |value, mean| value - mean);
    let mut errors =
        Reduction { prepare: Some(prepare), centers: Some(means), ..sum_reduction(DType::F64) }.run(x, over)?;
    divide(&mut errors, over.count(x) as f64);
    means.values_mut::<f64>().iter_mut().zip(errors.values::<f64>()).for_each(|(mean, error)| *mean += error);
    Ok(())
}

/// The means and the sums of squared distances from them, in float32 or float64. It takes two passes, because the
/// one-pass formula loses precision by cancellation.
pub fn moments(x: &Tensor, over: ReduceDims) -> Result<[Tensor; 2]> {
    let (mut dtype, count) = (x.dtype().or_float().compute(), over.count(x));
    let exact_below = if x.dtype().is_float() { f32::INFINITY } else { (1 << f32::MANTISSA_DIGITS) as f32 };
    loop {
        let mut means = float_sum(x, over, dtype, count as f64)?;
        let mut squares = squared_distances(x, over, dtype, Some(&means))?;
        if dtype == DType::F32 && is_imprecise(means.values(), squares.values(), count, exact_below) {
            dtype = DType::F64;
            continue;
        }
        if dtype == DType::F64 && needs_correction(means.values(), squares.values(), count) {
            correct(&mut means, x, over)?;
            squares = squared_distances(x, over, dtype, Some(&means))?;
        }
        return Ok([means, squares]);
    }
}

/// `var`, or with `root` `std`.
pub fn variance(x: &Tensor, over: ReduceDims, correction: f64, root: bool) -> Result<Tensor> {
    let (result, count) = (x.dtype().or_float(), over.count(x));
    let [_, mut squares] = moments(x, over)?;
    let freedom = count as f64 - correction;
    divide(&mut squares, if freedom < 0.0 || count == 0 { 0.0 } else { freedom });
    if root {
        take_roots(&mut squares);
    }
    squares.cast(result)
}

/// The `p`-norm of the elements as one vector.
pub fn norm(x: &Tensor, over: ReduceDims, p: f64) -> Result<Tensor> {
    let result = x.dtype().or_float();
    computed_norm(x, over, p)?.cast(result)
}

/// [`norm`] before a half is rounded.
pub fn computed_norm(x: &Tensor, over: ReduceDims, p: f64) -> Result<Tensor> {
    ensure!(!p.is_nan(), Value, "p is NaN; pass a number, such as 2 or Infinity");
    let dtype = x.dtype().or_float().compute();
    if p == 2.0 {
        let mut squares = squared_distances(x, over, dtype, None)?;
        take_roots(&mut squares);
        return Ok(squares);
    }
    if p == 0.0 {
        return sum_reduction(DType::Bool).run(x, over)?.cast(dtype);
    }
    let raise = |values: &mut [u8], p: f64| {
        dispatch!(float, dtype, T => {
            each_vector::<T>(values, |value| value.abs());
            if p != 1.0 && p.is_finite() {
                each_vector::<T>(values, |value| pow::<T>(value, splat(p as T)));
            }
        })
    };
    let prepare = &|values: &mut [u8], _: &[u8]| raise(values, p);
    if p < 0.0 || p.is_infinite() {
        require_elements(x, over)?;
    }
    if p.is_infinite() {
        let which = if p > 0.0 { Extreme::Largest } else { Extreme::Smallest };
        return unflipped(&Reduction { prepare: Some(prepare), ..extreme_reduction(dtype, which) }, x, over);
    }
    let mut sums = Reduction { prepare: Some(prepare), ..sum_reduction(dtype) }.run(x, over)?;
    update(sums.bytes_mut(), &[], &|values, _| raise(values, p.recip()));
    Ok(sums)
}

pub fn log_sum_exp(x: &Tensor, over: ReduceDims) -> Result<Tensor> {
    let result = x.dtype().or_float();
    let dtype = result.compute();
    let peaks = extreme_reduction(dtype, Extreme::Largest).run(x, over)?;
    let prepare = &|values: &mut [u8], peaks: &[u8]| {
        dispatch!(float, dtype, T => {
            each_pair::<T>(values, peaks, |value, peak| value - peak);
            exponentiate::<T>(bytemuck::cast_slice_mut(values), 0.0);
        })
    };
    let mut sums = Reduction { prepare: Some(prepare), centers: Some(&peaks), ..sum_reduction(dtype) }.run(x, over)?;
    update(sums.bytes_mut(), peaks.bytes(), &|sums, peaks| {
        take_logarithms(dtype, sums);
        dispatch!(float, dtype, T => each_pair::<T>(sums, peaks, |sum, peak| peak.is_finite().select(sum + peak, peak)))
    });
    sums.cast(result)
}
