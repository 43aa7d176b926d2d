//! Repeating a whole tensor, or each of its slices.

use super::gathered;
use crate::error::{List, Result, ensure};
use crate::ops::{index, view};
use crate::tensor::{DType, Shape, Tensor};

pub fn repeat(x: &Tensor, counts: &[usize]) -> Result<Tensor> {
    ensure!(
        counts.len() >= x.rank(),
        Shape,
        "counts {} need an entry for each dim of shape {}",
        List(counts),
        List(x.shape())
    );
    let mut from = x.layout().clone();
    while from.rank() < counts.len() {
        from = from.inserted(0, 1, 0);
    }
    let shape: Shape = from.shape.iter().zip(counts).map(|(size, &count)| size.saturating_mul(count)).collect();
    for (dim, &count) in counts.iter().enumerate().rev() {
        from = from.inserted(dim, count, 0);
    }
    gathered(x, &from, &shape)
}

/// `repeats` holds one count for all slices of `dim`, or one for each. Without `dim`, `x` is flattened.
pub fn repeat_interleave(x: &Tensor, repeats: &Tensor, dim: Option<isize>) -> Result<Tensor> {
    let Some(dim) = dim else {
        return repeat_interleave(&view::flatten(&x.dense()?, 0, -1)?, repeats, Some(0));
    };
    let dim = view::existing_dim(dim, x.rank())?;
    ensure!(repeats.dtype().is_int(), Dtype, "repeats is {}, not an integer dtype", repeats.dtype_name());
    let fits = repeats.rank() <= 1 && [1, x.shape()[dim]].contains(&repeats.numel());
    ensure!(
        fits,
        Shape,
        "repeats has shape {}; give one count, or one for each position of dim {dim} in {}",
        List(repeats.shape()),
        List(x.shape())
    );
    let repeats = repeats.dense_as(DType::F64)?;
    let counts = repeats.values::<f64>();
    ensure!(counts.iter().all(|&count| count >= 0.0), Value, "repeats must not be negative");
    if let &[count] = counts {
        let mut shape = Shape::from_slice(x.shape());
        shape[dim] = shape[dim].saturating_mul(count as usize);
        return gathered(x, &x.layout().inserted(dim + 1, count as usize, 0), &shape);
    }
    let mut index = Tensor::uninit(DType::I32, &[counts.iter().sum::<f64>() as usize])?;
    let mut places = index.values_mut::<i32>().iter_mut();
    for (position, &count) in (0..).zip(counts) {
        places.by_ref().take(count as usize).for_each(|place| *place = position);
    }
    index::index_select(x, dim as isize, &index)
}
