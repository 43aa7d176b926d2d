//! Counting values by label or by interval.

use crate::error::{List, Result, ensure};
use crate::ops::create;
use crate::ops::index::{self, Reduce};
use crate::ops::reduce::{self, Extreme};
use crate::tensor::{BLOCK, DType, Scalar, Scratch, Tensor, convert};

/// How often each label occurs, or the sum of its weights. Those are summed in float64.
pub fn bincount(x: &Tensor, weights: Option<&Tensor>, least_len: usize) -> Result<Tensor> {
    ensure!(x.rank() == 1, Shape, "the labels have shape {}, not one dim; flatten() them", List(x.shape()));
    let (labels, classes) = index::labels(x, None)?;
    let mut totals = Tensor::zeros(if weights.is_some() { DType::F64 } else { DType::I64 }, &[classes.max(least_len)])?;
    let Some(weights) = weights else {
        let counts = totals.values_mut::<i64>();
        for &label in labels.dense_as(DType::I32)?.values::<u32>() {
            counts[label as usize] += 1;
        }
        return Ok(totals);
    };
    ensure!(weights.shape() == x.shape(), Shape, "the weights have shape {}, not the labels'", List(weights.shape()));
    let sums = index::scatter(&totals, 0, &labels, &weights.clone().into(), Some(Reduce::Sum))?;
    sums.cast(if weights.dtype() == DType::F32 { DType::F32 } else { DType::F64 })
}

/// The edges of `bins` equal intervals over `range`, or else over the values.
fn even_edges(x: &Tensor, bins: f64, range: Option<&Tensor>) -> Result<Tensor> {
    ensure!(bins >= 1.0 && bins.fract() == 0.0, Value, "bins must be a whole number above 0, not {bins}");
    let (low, high) = match range {
        Some(range) => {
            ensure!(range.shape() == [2], Shape, "range must be [low, high]");
            let range = range.dense_as(DType::F64)?;
            (range.values()[0], range.values()[1])
        }
        None if x.numel() == 0 => (0.0, 1.0),
        None => (reduce::extreme_value(x, Extreme::Smallest)?, reduce::extreme_value(x, Extreme::Largest)?),
    };
    ensure!(
        low <= high && low.is_finite() && high.is_finite(),
        Value,
        "no bins lead from {low} to {high}; pass a finite range as [low, high]"
    );
    let margin = if low == high { 0.5 } else { 0.0 };
    // Float32 cannot tell large integers apart.
    let dtype = if x.dtype().is_float() { x.dtype().compute() } else { DType::F64 };
    create::linspace(Scalar::Number(low - margin), Scalar::Number(high + margin), (bins + 1.0) as usize, dtype)
}

/// The counts and the edges. `bins` is their number or the edges. A bin holds its left edge, and the last its right too.
pub fn histogram(x: &Tensor, bins: &Tensor, range: Option<&Tensor>) -> Result<[Tensor; 2]> {
    let x = &x.with_layout(x.layout().permuted(&x.layout().dims_by_stride())).dense()?;
    let edges = match bins.rank() {
        0 => even_edges(x, bins.dense_as(DType::F64)?.values()[0], range)?,
        _ => bins.cast(bins.dtype())?,
    };
    let wide = edges.dense_as(DType::F64)?;
    let bounds = wide.values::<f64>();
    ensure!(
        edges.rank() == 1 && bounds.len() > 1 && bounds.is_sorted() && (bins.rank() == 0 || range.is_none()),
        Value,
        "bins must be a count, or two or more rising edges without a range"
    );
    let (mut counts, mut scratch, width) =
        (Tensor::zeros(DType::I64, &[bounds.len() - 1])?, Scratch::uninit(), x.dtype().width());
    for block in x.bytes().chunks(BLOCK * width) {
        let values = scratch.take::<f64>(block.len() / width);
        convert(x.dtype(), block, DType::F64, bytemuck::cast_slice_mut(values));
        count(values, bounds, counts.values_mut());
    }
    Ok([counts, edges])
}

/// Guesses each bin as if all were equal, and searches only where the edges say otherwise.
#[inline(never)]
fn count(values: &[f64], edges: &[f64], counts: &mut [i64]) {
    /// Adding it rounds a number to a whole one, which then lies in the low bits.
    const SHIFTER: f64 = (3u64 << 51) as f64;
    let (starts, ends) = (&edges[..counts.len()], &edges[1..][..counts.len()]);
    let (low, high) = (edges[0], edges[counts.len()]);
    let scale = counts.len() as f64 / (high - low);
    for &value in values {
        // Subtracting just under a half turns rounding into flooring, and puts a value on an edge into the bin to its
        // right.
        let guess = ((value - low) * scale - 0.499_999 + SHIFTER).to_bits() as u32 as usize;
        if guess < counts.len() && starts[guess] <= value && value < ends[guess] {
            counts[guess] += 1;
        } else if low <= value && value <= high {
            counts[starts.partition_point(|&start| start <= value) - 1] += 1;
        }
    }
}
