//! Medians and quantiles. They select the ranks that they need, and sort nothing else.

use crate::error::{Result, ensure};
use crate::ops::elementwise::{self, Class};
use crate::ops::reduce::{self, Extreme, ReduceDims};
use crate::ops::{mask, sort, view};
use crate::tensor::{DType, Layout, Shape, Tensor};
use std::ops::Range;

/// What a quantile is that falls between two elements.
#[derive(Clone, Copy)]
pub enum Interpolation {
    Linear,
    Lower,
    Higher,
    Nearest,
    Midpoint,
}

impl Interpolation {
    /// The rank to read for the exact `rank`. A fraction lies between two elements.
    fn round(self, rank: f64) -> f64 {
        match self {
            Self::Linear => rank,
            Self::Lower => rank.floor(),
            Self::Higher => rank.ceil(),
            Self::Nearest => rank.round_ties_even(),
            Self::Midpoint => (rank.floor() + rank.ceil()) / 2.0,
        }
    }
}

/// A row for each result, with its elements of the given ranks. One NaN makes them all NaN.
fn ranked(x: &Tensor, over: ReduceDims, ranks: Range<usize>) -> Result<Tensor> {
    let mut order = Shape::new();
    for reduced in [false, true] {
        order.extend((0..x.rank()).filter(|&dim| over.reduces(dim) == reduced));
    }
    let count = over.count(x);
    let rows = x.with_layout(x.layout().permuted(&order)).dense()?;
    let rows = &view::reshape_to(&rows, &[x.numel() / count, count])?;
    let values = sort::select(rows, ranks)?;
    if !x.dtype().is_float() || x.numel() == 0 || !reduce::extreme_value(rows, Extreme::Largest)?.is_nan() {
        return Ok(values);
    }
    let largest = reduce::extreme(rows, ReduceDims::dim(1), Extreme::Largest)?;
    mask::choose(&elementwise::classify(&largest, Class::Nan)?, &largest.into(), &values.into())?.dense()
}

/// Of an even count, the lower of the two in the middle.
pub fn median(x: &Tensor, over: ReduceDims) -> Result<Tensor> {
    reduce::require_elements(x, over)?;
    let middle = (over.count(x) - 1) / 2;
    Ok(ranked(x, over, middle..middle + 1)?.with_layout(Layout::contiguous(&over.result_shape(x))))
}

/// If `q` is a list, the result has a new first dim for it.
pub fn quantile(x: &Tensor, q: &Tensor, over: ReduceDims, interpolation: Interpolation) -> Result<Tensor> {
    ensure!(q.rank() <= 1, Shape, "q must be a number or a flat list");
    reduce::require_elements(x, over)?;
    // Float32 would round wide integers to values outside the data.
    let is_wide = !x.dtype().is_float() && x.dtype().width() >= 4;
    let (dtype, count) = (if is_wide { DType::F64 } else { x.dtype().or_float() }, over.count(x));
    let mut ranks = q.copy_as(DType::F64, Layout::contiguous(q.shape()))?;
    let (mut first, mut last) = (count - 1, 0);
    for rank in ranks.values_mut::<f64>() {
        ensure!((0.0..=1.0).contains(rank), Value, "q must be from 0 to 1, not {rank}");
        *rank = interpolation.round(*rank * (count - 1) as f64);
        (first, last) = (first.min(*rank as usize), last.max(rank.ceil() as usize));
    }
    let mut shape = over.result_shape(x);
    shape.insert_from_slice(0, q.shape());
    let mut result = Tensor::uninit(DType::F64, &shape)?;
    if result.numel() > 0 {
        let values = ranked(x, over, first..last + 1)?.dense_as(DType::F64)?;
        let (values, mut results) = (values.values::<f64>(), result.values_mut::<f64>().iter_mut());
        for &rank in ranks.values::<f64>() {
            let (below, above, share) = (rank as usize - first, rank.ceil() as usize - first, rank.fract());
            for (row, result) in values.chunks(last + 1 - first).zip(&mut results) {
                let (low, high) = (row[below], row[above]);
                // This form cannot overflow, and keeps an infinity.
                *result = if low == high { low } else { low * (1.0 - share) + high * share };
            }
        }
    }
    result.cast(dtype)
}
