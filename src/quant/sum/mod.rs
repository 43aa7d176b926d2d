//! `sum` and `mean` of quantized tensors without decoding every element. Codes that share a scale are added as integers
//! and scaled once. That gives a shorter float32 tensor of partial sums, which the general reduction finishes.

mod columns;
mod row_kernels;
mod rows;

use super::{Packed, computed};
use crate::tensor::{DType, Layout, Tensor};
use columns::STACKED_ROWS;
use rows::SumGrouping;

/// A float32 tensor that has the same sums over the `reduced` dims and is shorter along them.
/// Its elements are computed from the packed bytes as they are read.
pub fn partial_sums(tensor: &Tensor, reduced: &[bool]) -> Option<Tensor> {
    // With a lookup table, the sum of the codes says nothing about the sum of their values.
    super::geometry(tensor).filter(|geometry| geometry.scheme.format.lookup.is_none())?;
    // Panels are first copied back to the stored order, so that a sum has the same bits before and after `linear`.
    let tensor = &super::in_stored_order(tensor).ok()?;
    let packed = tensor.encoding::<Packed>().filter(|_| tensor.numel() > 0)?;
    let mut layout = tensor.layout().clone();
    for (dim, (size, stride)) in tensor.layout().dims().enumerate() {
        if reduced[dim] && stride < 0 {
            layout = layout.sliced(dim, size - 1, size, -1);
        }
    }
    along_rows(tensor, packed, layout.clone(), reduced).or_else(|| across_rows(tensor, packed, layout, reduced))
}

/// Sums groups of adjacent codes.
fn along_rows(tensor: &Tensor, packed: &Packed, mut layout: Layout, reduced: &[bool]) -> Option<Tensor> {
    // The order of a sum's terms is free, so reduced dims that adjoin in memory are merged into one run.
    let (mut run_dim, mut run) = (None, 1);
    for dim in layout.dims_by_stride().into_iter().rev() {
        if reduced[dim] && layout.shape[dim] > 1 && layout.strides[dim] == run as isize {
            (run_dim, run) = (Some(dim), run * std::mem::replace(&mut layout.shape[dim], 1));
        }
    }
    let (dim, grouping) = (run_dim?, SumGrouping::of(&packed.geometry)?);
    let (unit, groups) = grouping.ratio(&packed.geometry);
    let groups_in =
        |elements: isize| (elements % unit as isize == 0).then(|| elements / unit as isize * groups as isize);
    layout.offset = groups_in(layout.offset as isize)? as usize;
    for (stride, &size) in layout.strides.iter_mut().zip(&layout.shape) {
        *stride = if size == 1 { 0 } else { groups_in(*stride)? };
    }
    (layout.shape[dim], layout.strides[dim]) = (groups_in(run as isize)? as usize, 1);
    let read =
        move |packed: &Packed, first, out: &mut [u8]| packed.row_sums(grouping, first, bytemuck::cast_slice_mut(out));
    computed(tensor, DType::F32, layout, Box::new(read)).ok()
}

/// Sums a few rows at a time, down the columns.
fn across_rows(tensor: &Tensor, packed: &Packed, mut layout: Layout, reduced: &[bool]) -> Option<Tensor> {
    // For the formats that are left out, decoding and then adding is just as fast.
    let format = packed.geometry.scheme.format;
    if format.float().is_some() || format.gguf().is_some_and(|gguf| gguf.has_min || gguf.sole_plane().is_none()) {
        return None;
    }
    let width = layout.dims().find(|&(size, stride)| stride == 1 && size >= 16)?.0;
    let dims = (0..layout.rank()).filter(|&dim| reduced[dim] && layout.strides[dim] >= width as isize);
    let dim = dims.max_by_key(|&dim| layout.shape[dim])?;
    let (size, step) = (layout.shape[dim], layout.strides[dim] as usize);
    // `column_sums` stops only at the end of the storage. So unless the view reaches that far, `rows` must divide the
    // dim.
    let first = layout
        .dims()
        .fold(layout.offset, |first, (size, stride)| first.wrapping_add_signed(stride.min(0) * (size as isize - 1)));
    let reaches_end = first as u64 + size as u64 * step as u64 >= packed.geometry.numel() as u64;
    let rows = (4..=STACKED_ROWS.min(size)).rev().find(|&rows| reaches_end || size.is_multiple_of(rows))?;
    (layout.shape[dim], layout.strides[dim]) =
        (size.div_ceil(rows), if rows < size { (step * rows) as isize } else { 0 });
    let read = move |packed: &Packed, start, out: &mut [u8]| {
        packed.column_sums(start, step, rows, bytemuck::cast_slice_mut(out))
    };
    computed(tensor, DType::F32, layout, Box::new(read)).ok()
}
