//! `sort`, `argsort` and `topk`, which are stable, and selecting and searching by order.

mod counting;
mod entries;
mod keys;
mod network;
mod rows;
mod search;
mod selection;

pub use search::search_sorted;

use crate::error::{List, Result, ensure};
use crate::ops::parts::in_parts;
use crate::ops::reduce::ReduceDims;
use crate::parallel;
use crate::tensor::{DType, Shape, Tensor};
use keys::SortOrder;
use rows::RowSort;
use std::ops::Range;

/// The values in order, and the positions that they came from.
pub fn sort(x: &Tensor, dim: isize, descending: bool) -> Result<[Tensor; 2]> {
    first_in_order(x, dim, None, descending, true)
}

pub fn argsort(x: &Tensor, dim: isize, descending: bool) -> Result<Tensor> {
    first_in_order(x, dim, None, descending, false).map(|[_, indices]| indices)
}

/// The first `k` of [`sort`].
pub fn top_k(x: &Tensor, k: usize, dim: isize, largest: bool) -> Result<[Tensor; 2]> {
    first_in_order(x, dim, Some(k), largest, true)
}

/// What sorting the rows of a dense `x` would put at `ranks`, which they have.
pub fn select(x: &Tensor, ranks: Range<usize>) -> Result<Tensor> {
    sort_rows(x, ranks, SortOrder { dtype: x.dtype(), descending: false }, true).map(|[values, _]| values)
}

/// Without `with_values`, the values are an empty tensor.
fn first_in_order(
    x: &Tensor,
    dim: isize,
    k: Option<usize>,
    descending: bool,
    with_values: bool,
) -> Result<[Tensor; 2]> {
    let (dim, last) = (x.dim(dim)?, x.rank().saturating_sub(1));
    let len = x.shape().get(dim).copied().unwrap_or(1);
    let k = k.unwrap_or(len);
    ensure!(k <= len, Value, "k is {k}, but dim {dim} of shape {} has only {len} elements", List(x.shape()));
    let order = SortOrder { dtype: x.dtype(), descending };
    if dim == last && x.dense_bytes().is_some() {
        return sort_rows(x, 0..k, order, with_values);
    }
    let swapped = |x: &Tensor| x.with_layout(x.layout().transposed(dim, last));
    in_parts(x, ReduceDims::dim(dim), parallel::threads(), [x.dtype(), DType::I64], &|part| {
        let [values, indices] = &sort_rows(&swapped(part).dense()?, 0..k, order, with_values)?;
        Ok([swapped(values), swapped(indices)])
    })
}

/// `x` is dense.
fn sort_rows(x: &Tensor, ranks: Range<usize>, order: SortOrder, with_values: bool) -> Result<[Tensor; 2]> {
    let (skip, k) = (ranks.start, ranks.len());
    let uninit = |dtype, len| {
        let mut shape = Shape::from_slice(x.shape());
        match shape.last_mut() {
            Some(size) => *size = len,
            None if len == 0 => shape.push(0),
            None => {}
        }
        Tensor::uninit(dtype, &shape)
    };
    let (mut values, mut indices) = (uninit(x.dtype(), if with_values { k } else { 0 })?, uninit(DType::I64, k)?);
    if indices.numel() > 0 {
        let rows = RowSort { len: x.shape().last().map_or(1, |&len| len), skip, k, order };
        rows.sort(x.bytes(), values.bytes_mut(), indices.values_mut())?;
    }
    Ok([values, indices])
}
