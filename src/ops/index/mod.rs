//! Reading and writing by position or mask. Each operator describes a [`Selection`], which is then taken or put.

mod advanced;
mod basic;
mod compress;
mod one_hot;
mod positions;
mod put;
mod selection;

pub use advanced::{index, index_put, index_reduce};
pub use basic::{Index, assign, at};
pub use compress::{count_true, masked_scatter, masked_select, nonzero};
pub use one_hot::{labels, mark, one_hot};
pub use positions::{NegativeIndices, positions, whole_numbers};
pub use put::Reduce;

use super::view;
use crate::error::{List, Result, ensure};
use crate::quant;
use crate::tensor::{DType, Layout, Operand, Tensor};
use positions::{add_offsets, offsets};
use selection::Selection;

/// Lets a 0-d tensor be indexed along dim 0.
fn at_least_1d(layout: &Layout) -> Layout {
    if layout.rank() == 0 { layout.inserted(0, 1, 1) } else { layout.clone() }
}

/// The tensor to pick about `wanted` elements from: `x`, or a dense copy. If its rows are strided and a good part of it
/// is wanted, copying it all by vectors is quicker than fetching them one by one.
fn source_for(x: &Tensor, wanted: usize) -> Result<Tensor> {
    let is_scattered = x.layout().dims().rfind(|&(size, _)| size > 1).is_some_and(|(_, stride)| stride != 1);
    if is_scattered && wanted >= x.numel() / 4 { x.dense() } else { Ok(x.clone()) }
}

/// The elements that picking `count` positions of `dim` gives.
fn picked(x: &Tensor, dim: usize, count: usize) -> usize {
    (x.numel() / x.shape().get(dim).map_or(1, |&size| size.max(1))).saturating_mul(count)
}

fn take_along(x: &Tensor, dim: usize, index: &Tensor) -> Result<Tensor> {
    let x = &source_for(x, picked(x, dim, index.numel()))?;
    let layout = at_least_1d(x.layout());
    let picks = offsets(index, &layout, dim, NegativeIndices::Refused)?;
    Selection { rest: layout.selected(dim, 0), place: dim, picks }.take(x)
}

/// The index of `indexSelect`, with one dim.
fn index_list(index: &Tensor) -> Result<Tensor> {
    ensure!(
        index.rank() <= 1,
        Shape,
        "the index has shape {}, not one dim; use index() or flatten() it",
        List(index.shape())
    );
    Ok(index.with_layout(at_least_1d(index.layout())))
}

pub fn index_select(x: &Tensor, dim: isize, index: &Tensor) -> Result<Tensor> {
    let taken = take_along(x, x.dim(dim)?, &index_list(index)?)?;
    if x.rank() == 0 { view::reshape_to(&taken, &[]) } else { Ok(taken) }
}

pub fn index_select_packed(x: &Tensor, dim: isize, index: &Tensor) -> Result<Tensor> {
    ensure!(x.is_quantized(), Dtype, "a {} tensor is not packed; quantize() it, or leave out the option", x.dtype());
    let dim = view::existing_dim(dim, x.rank())?;
    let positions = positions(&index_list(index)?, x.shape(), dim, NegativeIndices::Refused)?;
    quant::index_select(x, dim, positions.dense_as(DType::int(size_of::<usize>(), true))?.values())
}

pub fn embedding(table: &Tensor, ids: &Tensor) -> Result<Tensor> {
    ensure!(table.rank() == 2, Shape, "the table has shape {}, not [rows, size]", List(table.shape()));
    take_along(table, 0, ids)
}

/// Refuses an index that has other dims than `shape`, or reaches past it along any but `free`.
fn require_within(index: &[usize], shape: &[usize], free: Option<usize>, what: &str) -> Result<()> {
    let fits = index.len() == shape.len() && (0..index.len()).all(|dim| Some(dim) == free || index[dim] <= shape[dim]);
    ensure!(
        fits,
        Shape,
        "the index has shape {}, which needs the dims of {what}'s {} and must not exceed it",
        List(index),
        List(shape)
    );
    Ok(())
}

/// Finding out whether an index repeats along its rows pays from this length on.
const LONG_ROW: usize = 16;

/// The index's layout. If each row repeats one position, as after `repeat`, it gets the stride 0 there, so that whole
/// rows can be copied.
fn with_rows_folded(index: &Tensor, dim: usize) -> Result<Layout> {
    let (mut layout, width) = (index.layout().clone(), index.dtype().width());
    let (last, len) = (index.rank().saturating_sub(1), index.shape().last().map_or(1, |&len| len));
    let first_row =
        index.dense_bytes().filter(|_| dim < last && len >= LONG_ROW).and_then(|bytes| bytes.get(..len * width));
    if first_row.is_some_and(|row| row[width..] == row[..row.len() - width]) {
        layout.strides[last] = 0;
        if !super::elementwise::equal(index, &index.with_layout(layout.clone()))? {
            layout.strides[last] = 1;
        }
    }
    Ok(layout)
}

/// The elements of `layout` that `gather` reads and `scatter` writes.
fn along(layout: &Layout, dim: usize, index: &Tensor) -> Result<Selection> {
    let (whole, mut own) = (at_least_1d(layout), at_least_1d(&with_rows_folded(index, dim)?));
    let mut rest = Layout { offset: whole.offset, ..Layout::contiguous(&[]) };
    // As in PyTorch, an empty index may have any shape.
    if index.numel() == 0 {
        return Ok(Selection { rest, place: 0, picks: offsets(index, &whole, dim, NegativeIndices::Refused)? });
    }
    require_within(&own.shape, &whole.shape, Some(dim), "the tensor")?;
    // Outer and inner dims along which the index is expanded are taken whole, as `indexSelect` takes them.
    let is_picked = |other: &usize| *other == dim || own.strides[*other] != 0 && own.shape[*other] > 1;
    let (first, last) = ((0..=dim).find(is_picked).unwrap_or(dim), (dim..own.rank()).rfind(is_picked).unwrap_or(dim));
    let mut grid = Layout { shape: own.shape.clone(), ..whole.clone() };
    grid.strides[dim] = 0;
    for other in (0..own.rank()).rev().filter(|other| !(first..=last).contains(other)) {
        rest = rest.inserted(0, own.shape[other], whole.strides[other]);
        (own, grid) = (own.selected(other, 0), grid.selected(other, 0));
    }
    let mut picks = offsets(&index.with_layout(own), &whole, dim, NegativeIndices::Refused)?;
    if grid.rank() > 1 {
        add_offsets(picks.values_mut(), &grid);
    }
    Ok(Selection { rest, place: first, picks })
}

pub fn gather(x: &Tensor, dim: isize, index: &Tensor) -> Result<Tensor> {
    let x = &source_for(x, index.numel())?;
    let taken = along(x.layout(), x.dim(dim)?, index)?.take(x)?;
    if index.rank() == 0 { view::reshape_to(&taken, &[]) } else { Ok(taken) }
}

pub fn scatter(x: &Tensor, dim: isize, index: &Tensor, source: &Operand, reduce: Option<Reduce>) -> Result<Tensor> {
    let selection = along(&Layout::contiguous(x.shape()), x.dim(dim)?, index)?;
    let mut source = source.to_tensor(x.dtype())?;
    if index.numel() == 0 {
        return x.copy_as(x.dtype(), Layout::contiguous(x.shape()));
    }
    if source.rank() > 0 {
        let shape = selection.shape()?;
        require_within(&shape, source.shape(), None, "the source")?;
        source = source.with_layout(Layout { shape, ..source.layout().clone() });
    }
    selection.put(x, &source, reduce)
}

/// `values` broadcast to `shape`. As in PyTorch, it may have more leading dims if they have size 1.
fn spread(values: &Layout, shape: &[usize]) -> Result<Layout> {
    let mut layout = values.clone();
    while layout.rank() > shape.len() && layout.shape[0] == 1 {
        layout = layout.selected(0, 0);
    }
    layout.broadcast_to(shape)
}
