//! Descriptions of data that take more than one reduction.

mod histogram;
mod quantile;

pub use histogram::{bincount, histogram};
pub use quantile::{Interpolation, median, quantile};

use super::elementwise::{self, Comparison};
use super::reduce::{self, ReduceDims};
use super::{matmul, view};
use crate::error::{List, Result, ensure};
use crate::tensor::{DType, Tensor};

/// Each row is a variable. As in PyTorch, one variable gives a 0-d result.
pub fn covariance(x: &Tensor, correction: f64) -> Result<Tensor> {
    ensure!(x.rank() <= 2, Shape, "shape {} is not [variables, observations]", List(x.shape()));
    let mut rows = x.clone();
    while rows.rank() < 2 {
        rows = view::unsqueeze(&rows, 0)?;
    }
    // The means are float64 where float32 would lose the spread.
    let [means, _] = reduce::moments(&rows, ReduceDims::dim(1))?;
    let centered = elementwise::sub(&rows.cast(means.dtype())?, &means.into())?;
    let sums = matmul::matmul(&centered, &view::transpose(&centered, 0, 1)?)?;
    let freedom = rows.shape()[1] as f64 - correction;
    let result = elementwise::div(&sums, &if freedom < 0.0 { 0.0 } else { freedom }.into())?;
    view::squeeze(&result, None)?.cast(x.dtype().or_float())
}

/// Each element less the one before it, `order` times over. Bools give whether they differ.
pub fn diff(x: &Tensor, dim: isize, order: usize) -> Result<Tensor> {
    let dim = view::existing_dim(dim, x.rank())?;
    let (mut result, mut len) = (x.clone(), x.shape()[dim]);
    if order == 0 || order >= len || x.numel() == 0 {
        return x.with_layout(x.layout().narrowed(dim, 0, len.saturating_sub(order))).cast(x.dtype());
    }
    for _ in 0..order {
        len -= 1;
        let part = |start| result.with_layout(result.layout().narrowed(dim, start, len));
        let (later, earlier) = (part(1), part(0).into());
        result = match x.dtype() {
            DType::Bool => elementwise::compare(&later, &earlier, Comparison::Ne),
            _ => elementwise::sub(&later, &earlier),
        }?;
    }
    Ok(result)
}
