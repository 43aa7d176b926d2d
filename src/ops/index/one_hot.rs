//! One-hot encoding.

use super::whole_numbers;
use crate::error::{Result, ensure};
use crate::ops::reduce::{self, Extreme};
use crate::tensor::copy::copy_short;
use crate::tensor::{DType, Scalar, Shape, Tensor, checked_numel};

/// Zeros, with a one at each of `indices` along a new `dim` of `count`. An index outside that marks nothing.
pub fn mark(indices: &Tensor, dim: usize, count: usize, dtype: DType) -> Result<Tensor> {
    let mut shape = Shape::from_slice(indices.shape());
    shape.insert(dim, count);
    let (mut result, one) = (Tensor::zeros(dtype, &shape)?, Scalar::Bool(true).to_tensor(dtype)?);
    let (indices, inner) = (indices.dense_as(DType::I64)?, shape[dim + 1..].iter().product::<usize>());
    let (bytes, one) = (result.bytes_mut(), one.bytes());
    let (mut corner, mut lane) = (0, 0);
    for &index in indices.values::<u64>() {
        if index < count as u64 {
            copy_short(one, &mut bytes[(corner + index as usize * inner + lane) * one.len()..][..one.len()]);
        }
        lane += 1;
        if lane == inner {
            (corner, lane) = (corner + count * inner, 0);
        }
    }
    Ok(result)
}

/// The labels in an integer dtype, and the number of classes: `classes`, or else one more than the largest label.
pub fn labels(x: &Tensor, classes: Option<usize>) -> Result<(Tensor, usize)> {
    let x = if x.dtype() == DType::Bool { x.cast(DType::U8)? } else { whole_numbers(x)? };
    if x.numel() == 0 {
        return Ok((x, classes.unwrap_or(0)));
    }
    let (least, most) = (reduce::extreme_value(&x, Extreme::Smallest)?, reduce::extreme_value(&x, Extreme::Largest)?);
    let classes = classes.unwrap_or((most + 1.0) as usize);
    ensure!(least >= 0.0, Index, "the label {least} is negative");
    checked_numel(&[classes])?;
    ensure!(most < classes as f64, Index, "the label {most} is out of range for {classes} classes");
    Ok((x, classes))
}

pub fn one_hot(x: &Tensor, classes: Option<usize>, dtype: DType) -> Result<Tensor> {
    ensure!(classes.is_some() || x.numel() > 0, Value, "there are no labels to count the classes by; pass classes");
    let (labels, classes) = labels(x, classes)?;
    mark(&labels, x.rank(), classes, dtype)
}
