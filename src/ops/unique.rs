//! The distinct elements or slices of a tensor.

use super::elementwise::{self, Comparison, Tolerance};
use super::reduce::{self, Extreme, Over};
use super::{create, index, sort, view};
use crate::error::Result;
use crate::tensor::{DType, Tensor};

/// All but `values` are lists of int64.
pub struct Unique {
    /// In ascending order.
    pub values: Tensor,
    /// Where each value first occurs.
    pub firsts: Tensor,
    /// Which of the values each element or slice is.
    pub inverse: Tensor,
    pub counts: Tensor,
}

/// Of the slices along `dim`, or else of the flattened elements. NaNs count as equal, as in NumPy.
pub fn unique(x: &Tensor, dim: Option<isize>) -> Result<Unique> {
    let x = &if dim.is_some() { x.clone() } else { view::reshape_to(x, &[x.numel()])? };
    let dim = view::existing_dim(dim.unwrap_or(0), x.rank())?;
    let count = x.shape()[dim];
    let leading = x.with_layout(x.layout().selected(dim, 0).inserted(0, count, x.layout().strides[dim]));
    let rows = view::reshape_to(&leading, &[count, x.numel() / count.max(1)])?;
    let [sorted, order] = if rows.shape()[1] == 1 {
        sort::sort(&rows.with_layout(rows.layout().selected(1, 0)), 0, false)?
    } else {
        sort_rows(&rows)?
    };
    let changes = changes(&sorted)?;
    let (order, distinct) = (order.dense()?, count.min(1) + index::count_true(changes.bytes()));
    let list = |len: usize| Tensor::uninit(DType::I64, &[len]);
    let (mut firsts, mut inverse, mut counts) = (list(distinct)?, list(count)?, list(distinct)?);
    let (order, value_of, ends) = (order.values::<u64>(), inverse.values_mut::<u64>(), counts.values_mut::<u64>());
    let (changes, mut value) = (changes.bytes(), 0);
    for (rank, &position) in order.iter().enumerate() {
        (value_of[position as usize], ends[value]) = (value as u64, rank as u64 + 1);
        value += usize::from(*changes.get(rank).unwrap_or(&0));
    }
    let mut start = 0;
    for (first, end) in firsts.values_mut::<u64>().iter_mut().zip(ends) {
        (*first, *end, start) = (order[start as usize], *end - start, *end);
    }
    Ok(Unique { values: index::index_select(x, dim as isize, &firsts)?, firsts, inverse, counts })
}

/// The rows in the order of a dictionary, and where they came from.
fn sort_rows(rows: &Tensor) -> Result<[Tensor; 2]> {
    // Sorts are stable, so the first column goes last.
    let mut order = create::counting(rows.shape()[0], 0)?;
    for col in (0..rows.shape()[1]).rev() {
        let keys = index::index_select(&view::select(rows, 1, col as isize)?, 0, &order)?;
        order = index::index_select(&order, 0, &sort::argsort(&keys, 0, false)?)?;
    }
    Ok([index::index_select(rows, 0, &order)?, order])
}

/// Whether each element or row but the first differs from the one before it.
fn changes(rows: &Tensor) -> Result<Tensor> {
    let pairs = rows.shape()[0].saturating_sub(1);
    let [before, after] = [0, 1].map(|start| rows.with_layout(rows.layout().narrowed(0, start, pairs)));
    let after = &after.into();
    let differ = match rows.dtype().is_float() {
        true => elementwise::logical_not(&elementwise::is_close(&before, after, Tolerance::SAME)?),
        false => elementwise::compare(&before, after, Comparison::Ne),
    }?;
    if rows.rank() == 1 { differ } else { reduce::truth(&differ, Over::dim(1), Extreme::Largest)? }.dense()
}
