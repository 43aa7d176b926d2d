//! The distinct elements or slices of a tensor.

use super::elementwise::{self, Comparison, Tolerance};
use super::reduce::{self, Extreme, ReduceDims};
use super::{create, index, sort, view};
use crate::error::Result;
use crate::tensor::{Buffer, DType, Tensor};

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
    let [firsts, inverse, counts] = match narrow_range(&rows)? {
        Some((least, span)) => by_counting(&rows, least, span),
        None => by_sorting(&rows),
    }?;
    Ok(Unique { values: index::index_select(x, dim as isize, &firsts)?, firsts, inverse, counts })
}

/// Space for the `firsts`, `inverse` and `counts` of `count` rows.
fn lists(count: usize, distinct: usize) -> Result<[Tensor; 3]> {
    let list = |len: usize| Tensor::uninit(DType::I64, &[len]);
    Ok([list(distinct)?, list(count)?, list(distinct)?])
}

/// For one column of integers that span no more values than it has rows: the least one's low bits, and that span.
fn narrow_range(rows: &Tensor) -> Result<Option<(u32, usize)>> {
    if rows.dtype().is_float() || rows.shape()[1] != 1 || rows.numel() == 0 {
        return Ok(None);
    }
    let (least, most) =
        (reduce::extreme_value(rows, Extreme::Smallest)?, reduce::extreme_value(rows, Extreme::Largest)?);
    let is_narrow = most - least < rows.numel() as f64 && least.abs() < (1u64 << 52) as f64;
    Ok(is_narrow.then(|| (least as i64 as u32, (most - least) as usize + 1)))
}

fn by_counting(column: &Tensor, least: u32, span: usize) -> Result<[Tensor; 3]> {
    let (column, mut table) = (column.dense_as(DType::I32)?, Buffer::<u32>::zeroed(span)?);
    let (column, table) = (column.values::<u32>(), &mut *table);
    for &element in column {
        table[element.wrapping_sub(least) as usize] += 1;
    }
    let [mut firsts, mut inverse, mut counts] = lists(column.len(), table.iter().filter(|&&count| count > 0).count())?;
    // From here on the table says which of the distinct values each integer is.
    let (count_of, mut value) = (counts.values_mut::<u64>(), 0);
    for slot in table.iter_mut().filter(|count| **count > 0) {
        (count_of[value], *slot, value) = ((*slot).into(), value as u32, value + 1);
    }
    let (first_of, value_of) = (firsts.values_mut::<u64>(), &mut inverse.values_mut::<u64>()[..column.len()]);
    for position in (0..column.len()).rev() {
        let value = table[column[position].wrapping_sub(least) as usize];
        (value_of[position], first_of[value as usize]) = (value.into(), position as u64);
    }
    Ok([firsts, inverse, counts])
}

fn by_sorting(rows: &Tensor) -> Result<[Tensor; 3]> {
    let count = rows.shape()[0];
    let [sorted, order] = if rows.shape()[1] == 1 {
        sort::sort(&rows.with_layout(rows.layout().selected(1, 0)), 0, false)?
    } else {
        sort_rows(rows)?
    };
    let changes = changes(&sorted)?;
    let (order, distinct) = (order.dense()?, count.min(1) + index::count_true(changes.bytes()));
    let [mut firsts, mut inverse, mut counts] = lists(count, distinct)?;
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
    Ok([firsts, inverse, counts])
}

/// The rows in lexicographic order, and the positions that they came from.
fn sort_rows(rows: &Tensor) -> Result<[Tensor; 2]> {
    // Sort by each column in turn, from the last to the first. The sorts are stable, so the first column decides most.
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
    if rows.rank() == 1 { differ } else { reduce::truth(&differ, ReduceDims::dim(1), Extreme::Largest)? }.dense()
}
