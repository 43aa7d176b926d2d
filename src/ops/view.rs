//! Operators that only change the layout. They work alike on every dtype and on packed storage.

use crate::error::{List, Result, ensure, fail};
use crate::heap;
use crate::tensor::{
    Layout, MAX_RANK, Shape, Tensor, checked_numel, out_of_memory, reserve, resolve_dim, resolve_dims,
};

/// A view whose layout may have more dims or elements than its base's.
fn grown(x: &Tensor, layout: Layout) -> Result<Tensor> {
    checked_numel(&layout.shape)?;
    Ok(x.with_layout(layout))
}

/// Resolves a dim that must really exist, which rules out a 0-d tensor.
pub fn existing_dim(dim: isize, rank: usize) -> Result<usize> {
    ensure!(rank > 0, Index, "a 0-d tensor has no dim {dim}; unsqueeze() it first");
    resolve_dim(dim, rank)
}

/// A row-major copy under `shape`. A quantized tensor stays packed.
fn copied_to(x: &Tensor, shape: &[usize]) -> Result<Tensor> {
    match x.encoded() {
        Some(encoding) => encoding.repack(x, shape),
        None => Ok(x.copy_as(x.dtype(), Layout::contiguous(x.shape()))?.with_layout(Layout::contiguous(shape))),
    }
}

pub fn copy(x: &Tensor) -> Result<Tensor> {
    // Quantized storage is never written, so sharing it is as good as a copy.
    if x.is_quantized() && !x.is_part() { Ok(x.clone()) } else { copied_to(x, x.shape()) }
}

pub fn contiguous(x: &Tensor) -> Result<Tensor> {
    if x.layout().is_contiguous() { Ok(x.clone()) } else { copied_to(x, x.shape()) }
}

/// Fills in the one size that may be -1.
fn infer_shape(x: &Tensor, wanted: &[isize]) -> Result<Shape> {
    let mut shape: Shape = wanted.iter().map(|size| size.unsigned_abs()).collect();
    let mut open = wanted.iter().enumerate().filter(|(_, size)| **size < 0);
    if let Some((dim, &size)) = open.next() {
        let known = shape.iter().fold(1usize, |product, &size| product.saturating_mul(size));
        let sound = size == -1 && open.next().is_none() && known > 0 && x.numel().is_multiple_of(known);
        ensure!(
            sound,
            Shape,
            "shape {} cannot become {}; one size may be -1, and the others must divide {}",
            List(x.shape()),
            List(wanted),
            x.numel()
        );
        shape[dim] = x.numel() / known;
    }
    Ok(shape)
}

fn require_same_count(x: &Tensor, shape: &[usize]) -> Result<()> {
    let count = shape.iter().fold(1usize, |product, &size| product.saturating_mul(size));
    ensure!(
        count == x.numel(),
        Shape,
        "the {} values of shape {} do not fill shape {}",
        x.numel(),
        List(x.shape()),
        List(shape)
    );
    checked_numel(shape).map(drop)
}

pub fn reshape(x: &Tensor, shape: &[isize]) -> Result<Tensor> {
    reshape_to(x, &infer_shape(x, shape)?)
}

pub fn reshape_to(x: &Tensor, shape: &[usize]) -> Result<Tensor> {
    require_same_count(x, shape)?;
    x.layout().reshaped(shape).map_or_else(|| copied_to(x, shape), |layout| Ok(x.with_layout(layout)))
}

pub fn view(x: &Tensor, shape: &[isize]) -> Result<Tensor> {
    let shape = infer_shape(x, shape)?;
    require_same_count(x, &shape)?;
    if let Some(encoding) = x.encoded() {
        encoding.check_view(x, &shape)?;
    }
    let Some(layout) = x.layout().reshaped(&shape) else {
        fail!(
            Shape,
            "the strides of this {} tensor cannot serve shape {}; use reshape()",
            List(x.shape()),
            List(&shape)
        );
    };
    Ok(x.with_layout(layout))
}

pub fn flatten(x: &Tensor, start: isize, end: isize) -> Result<Tensor> {
    let (first, last) = (x.dim(start)?, x.dim(end)?);
    ensure!(first <= last, Value, "startDim {start} comes after endDim {end} in shape {}", List(x.shape()));
    let mut shape = Shape::from_slice(x.shape());
    let merged = shape.drain(first..x.rank().min(last + 1)).product();
    shape.insert(first, merged);
    reshape_to(x, &shape)
}

pub fn squeeze(x: &Tensor, dims: Option<&[isize]>) -> Result<Tensor> {
    let named = dims.map(|dims| resolve_dims(dims, x.rank())).transpose()?;
    let mut layout = x.layout().clone();
    for dim in (0..x.rank()).rev() {
        if layout.shape[dim] == 1 && named.as_ref().is_none_or(|named| named.contains(&dim)) {
            layout = layout.selected(dim, 0);
        }
    }
    Ok(x.with_layout(layout))
}

pub fn unsqueeze(x: &Tensor, dim: isize) -> Result<Tensor> {
    grown(x, x.layout().inserted(resolve_dim(dim, x.rank() + 1)?, 1, 1))
}

pub fn transpose(x: &Tensor, first: isize, second: isize) -> Result<Tensor> {
    Ok(x.with_layout(x.layout().transposed(x.dim(first)?, x.dim(second)?)))
}

pub fn reverse_dims(x: &Tensor) -> Tensor {
    let mut layout = x.layout().clone();
    layout.shape.reverse();
    layout.strides.reverse();
    x.with_layout(layout)
}

pub fn transpose_matrices(x: &Tensor) -> Result<Tensor> {
    ensure!(x.rank() >= 2, Shape, "shape {} has no rows and columns; unsqueeze() it first", List(x.shape()));
    transpose(x, -2, -1)
}

/// Each list along a dim of its own, and repeated along the others'. With `cartesian` the first two dims are swapped.
pub fn meshgrid(mut lists: Vec<Tensor>, cartesian: bool) -> Result<Vec<Tensor>> {
    let count = lists.len();
    ensure!((1..=MAX_RANK).contains(&count), Value, "takes 1 to {MAX_RANK} tensors, not {count}");
    let dim_of = |place: usize| if cartesian && count > 1 && place < 2 { 1 - place } else { place };
    let mut grid = Layout::contiguous(&[]);
    for dim in 0..count {
        let list = &lists[dim_of(dim)];
        ensure!(list.rank() <= 1, Shape, "shape {} is not a flat list", List(list.shape()));
        grid = grid.inserted(dim, list.numel(), 0);
    }
    for (place, list) in lists.iter_mut().enumerate() {
        let mut layout = grid.clone();
        (layout.offset, layout.strides[dim_of(place)]) =
            (list.layout().offset, *list.layout().strides.first().unwrap_or(&0));
        *list = grown(list, layout)?;
    }
    Ok(lists)
}

pub fn permute(x: &Tensor, dims: &[isize]) -> Result<Tensor> {
    ensure!(dims.len() == x.rank(), Shape, "{} does not list each dim of shape {} once", List(dims), List(x.shape()));
    Ok(x.with_layout(x.layout().permuted(&resolve_dims(dims, x.rank())?)))
}

pub fn expand(x: &Tensor, wanted: &[isize]) -> Result<Tensor> {
    let mut shape = Shape::new();
    for (place, &size) in wanted.iter().enumerate() {
        let own = (place + x.rank()).checked_sub(wanted.len()).filter(|_| size == -1);
        ensure!(
            size >= 0 || own.is_some(),
            Shape,
            "shape {} cannot expand to {}; only a dim it has can be -1",
            List(x.shape()),
            List(wanted)
        );
        shape.push(own.map_or(size as usize, |dim| x.shape()[dim]));
    }
    grown(x, x.layout().broadcast_to(&shape)?)
}

/// Python's `start:end:step`.
#[derive(Clone, Copy, Default)]
pub struct SliceRange {
    pub start: Option<isize>,
    pub end: Option<isize>,
    pub step: Option<isize>,
}

impl SliceRange {
    /// These positions of `dim`. A negative step goes backwards.
    pub fn of(self, layout: &Layout, dim: usize) -> Result<Layout> {
        let (size, step) = (layout.shape[dim] as isize, self.step.unwrap_or(1));
        ensure!(step != 0, Value, "step must not be 0");
        let (least, most) = if step > 0 { (0, size) } else { (-1, size - 1) };
        let (from, to) = if step > 0 { (least, most) } else { (most, least) };
        let place = |bound: isize| if bound < 0 { bound + size } else { bound }.max(least).min(most);
        let (start, end) = (self.start.map_or(from, place), self.end.map_or(to, place));
        let len = (((end - start) * step.signum()).max(0) as usize).div_ceil(step.unsigned_abs());
        Ok(layout.sliced(dim, start as usize, len, step))
    }
}

pub fn slice(layout: &Layout, dim: isize, span: SliceRange) -> Result<Layout> {
    let (dim, step) = (existing_dim(dim, layout.rank())?, span.step.unwrap_or(1));
    ensure!(step > 0, Value, "step must be positive, not {step}; use flip() to reverse a dim");
    span.of(layout, dim)
}

/// Resolves a position of `dim` that may count from the end.
pub fn position(shape: &[usize], dim: usize, index: isize) -> Result<usize> {
    let size = shape[dim] as isize;
    ensure!(
        (-size..size).contains(&index),
        Index,
        "index {index} is out of range for dim {dim} of shape {}",
        List(shape)
    );
    Ok(index.rem_euclid(size) as usize)
}

pub fn select(x: &Tensor, dim: isize, index: isize) -> Result<Tensor> {
    let dim = existing_dim(dim, x.rank())?;
    Ok(x.part(x.layout().selected(dim, position(x.shape(), dim, index)?)))
}

pub fn flip(x: &Tensor, dims: &[isize]) -> Result<Tensor> {
    let mut layout = x.layout().clone();
    for dim in resolve_dims(dims, x.rank())? {
        if let Some(&size @ 1..) = x.shape().get(dim) {
            layout = layout.sliced(dim, size - 1, size, -1);
        }
    }
    Ok(x.with_layout(layout))
}

pub fn unfold(x: &Tensor, dim: isize, size: usize, step: usize) -> Result<Tensor> {
    let dim = x.dim(dim)?;
    let (len, stride) = x.layout().dims().nth(dim).unwrap_or((1, 1));
    ensure!(step > 0, Value, "step must be positive, not 0");
    ensure!(size <= len, Shape, "a window of {size} does not fit dim {dim} of shape {}", List(x.shape()));
    let starts = if x.rank() == 0 {
        x.layout().clone()
    } else {
        x.layout().sliced(dim, 0, (len - size) / step + 1, step as isize)
    };
    let layout = starts.inserted(x.rank(), size, stride);
    checked_numel(&layout.shape)?;
    Ok(x.part(layout))
}

/// [`unfold`] of a dim that exists, with windows of at least one element that takes every `dilation`th.
pub fn unfold_dilated(x: &Tensor, dim: usize, size: usize, step: usize, dilation: usize) -> Result<Tensor> {
    let (len, stride) = (x.shape()[dim], x.layout().strides[dim]);
    let reach = (size - 1).saturating_mul(dilation).saturating_add(1);
    ensure!(reach <= len, Shape, "a window of {reach} does not fit dim {dim} of shape {}", List(x.shape()));
    let starts = x.layout().sliced(dim, 0, (len - reach) / step + 1, step as isize);
    let layout = starts.inserted(x.rank(), size, stride.wrapping_mul(dilation as isize));
    checked_numel(&layout.shape)?;
    Ok(x.part(layout))
}

pub fn diagonal(x: &Tensor, offset: isize, dim1: isize, dim2: isize) -> Result<Tensor> {
    let dims = resolve_dims(&[dim1, dim2], x.rank())?;
    let (rows, cols) = if offset < 0 { (dims[1], dims[0]) } else { (dims[0], dims[1]) };
    let len = x.shape()[rows].min(x.shape()[cols].saturating_sub(offset.unsigned_abs()));
    let stride = x.layout().strides[rows].wrapping_add(x.layout().strides[cols]);
    let corner =
        x.layout().narrowed(cols, offset.unsigned_abs(), len).selected(rows.max(cols), 0).selected(rows.min(cols), 0);
    Ok(x.part(corner.inserted(corner.rank(), len, stride)))
}

/// Each piece is a JS object too, and an engine that runs out of memory for those crashes.
const MAX_PIECES: usize = 1 << 22;

fn pieces(x: &Tensor, count: usize, layout_of: &mut dyn FnMut(usize) -> Layout) -> Result<Vec<Tensor>> {
    ensure!(
        count <= MAX_PIECES,
        Memory,
        "{count} pieces are more than the {MAX_PIECES} that one call can make; use slice()"
    );
    let mut pieces = Vec::new();
    reserve(&mut pieces, count)?;
    for piece in 0..count {
        if !heap::has_headroom() {
            return Err(out_of_memory(count as u64 * size_of::<Layout>() as u64));
        }
        pieces.push(x.part(layout_of(piece)));
    }
    Ok(pieces)
}

pub fn split(x: &Tensor, size: usize, dim: isize) -> Result<Vec<Tensor>> {
    let dim = existing_dim(dim, x.rank())?;
    let len = x.shape()[dim];
    ensure!(size > 0 || len == 0, Value, "pieces of size 0 cannot cover dim {dim} of shape {}", List(x.shape()));
    pieces(x, len.div_ceil(size.max(1)).max(1), &mut |piece| {
        x.layout().narrowed(dim, piece * size, size.min(len - piece * size))
    })
}

pub fn split_into(x: &Tensor, sizes: &[usize], dim: isize) -> Result<Vec<Tensor>> {
    let dim = existing_dim(dim, x.rank())?;
    let total: u64 = sizes.iter().map(|&size| size as u64).sum();
    ensure!(
        total == x.shape()[dim] as u64,
        Shape,
        "the sizes add up to {total}, not to dim {dim} of shape {}",
        List(x.shape())
    );
    let mut end = 0;
    pieces(x, sizes.len(), &mut |piece| {
        end += sizes[piece];
        x.layout().narrowed(dim, end - sizes[piece], sizes[piece])
    })
}

pub fn chunk(x: &Tensor, count: usize, dim: isize) -> Result<Vec<Tensor>> {
    ensure!(count > 0, Value, "the number of chunks must be positive, not 0");
    match x.shape()[existing_dim(dim, x.rank())?] {
        0 => pieces(x, count, &mut |_| x.layout().clone()),
        len => split(x, len.div_ceil(count), dim),
    }
}

pub fn unbind(x: &Tensor, dim: isize) -> Result<Vec<Tensor>> {
    let dim = existing_dim(dim, x.rank())?;
    let (first, stride) = (x.layout().selected(dim, 0), x.layout().strides[dim]);
    pieces(x, x.shape()[dim], &mut |index| {
        let mut layout = first.clone();
        layout.offset = first.offset.wrapping_add_signed(stride.wrapping_mul(index as isize));
        layout
    })
}
