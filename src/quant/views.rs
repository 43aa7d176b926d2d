//! Treats a view of quantized storage as a packed tensor of its own, and finds its scheme, its bytes and its legal
//! reshapes. That works only where the view's elements can keep their codes and scales.

use super::repack::packed_copy;
use super::{Geometry, Packed, Scheme, Store, geometry, in_stored_order, quantized_hooks};
use crate::error::{List, Result, ensure, error};
use crate::tensor::{DType, Encoding, Layout, Region, Shape, Tensor};

impl Geometry {
    /// The shape of a block as `view` sees it. `None` unless the view is tiled by such blocks, starting from its first
    /// element.
    fn extents_in(&self, view: &Layout) -> Option<Shape> {
        let mut extents = Shape::from_elem(1, view.rank());
        let order = view.dims_by_stride();
        let (mut axis_stride, mut unplaced) =
            (1, view.dims().filter(|&(size, stride)| size > 1 && stride != 0).count());
        for axis in &self.axes {
            let start = (view.offset / axis_stride % axis.size) as i64;
            let (block, phase) = (axis.block as i64, start % axis.block as i64);
            // Each pair is `[backwards, forwards]`. `reach` is how far the view extends along the axis, and `within`
            // how far it extends inside one block.
            let (mut reach, mut within, mut is_tiled) = ([0; 2], [0; 2], false);
            for &dim in order.iter().rev() {
                let (size, stride) = (view.shape[dim], view.strides[dim]);
                if size == 1 || !(axis_stride..axis_stride * axis.size).contains(&stride.unsigned_abs()) {
                    continue;
                }
                let (step, forward) = ((stride.unsigned_abs() / axis_stride) as i64, usize::from(stride > 0));
                unplaced -= usize::from(stride.unsigned_abs().is_multiple_of(axis_stride));
                reach[forward] += step * (size as i64 - 1);
                if step % block == 0 && axis.blocks > 1 {
                    continue;
                }
                let slack = [phase - within[0], block - 1 - phase - within[1]];
                extents[dim] = if step * (size as i64 - 1) <= slack[forward] && !is_tiled {
                    size
                } else if block % step == 0 && block - step <= slack[forward] && !is_tiled {
                    is_tiled = true;
                    (block / step) as usize
                } else {
                    return None;
                };
                within[forward] += step * (extents[dim] as i64 - 1);
            }
            if reach[0] > start || start + reach[1] >= axis.size as i64 {
                return None;
            }
            axis_stride *= axis.size;
        }
        (unplaced == 0).then_some(extents)
    }

    /// The scheme under which the elements of a view keep their codes and scales, if there is one.
    pub(super) fn scheme_of(&self, view: &Layout) -> Option<Scheme> {
        let mut scheme = self.scheme.clone();
        if self.is_whole(view) {
            return Some(scheme);
        }
        let rank = view.rank();
        let along_rows = view.dims().position(|(size, stride)| size > 1 && stride.unsigned_abs() == 1);
        scheme.packed_dim = match along_rows {
            Some(dim)
                if dim + 1 < rank
                    && scheme.store != Store::Native
                    && !(view.is_contiguous() && scheme.packed_dim < 0) =>
            {
                dim as isize
            }
            _ => -1,
        };
        if let Some(gguf) = scheme.format.gguf() {
            // GGUF blocks are copied whole, so each row of the view has to begin at the start of one.
            let starts_block = |element: usize| (element % self.row_len).is_multiple_of(gguf.values);
            let is_whole = self.row_len.is_multiple_of(gguf.values);
            let (len, step) = view.dims().last().unwrap_or((1, 1));
            let rows_start_blocks = view.dims().rev().skip(1).all(|(size, stride)| {
                size == 1 || stride.unsigned_abs().is_multiple_of(if is_whole { gguf.values } else { self.row_len })
            });
            let is_exact = view.numel() == 0
                || (starts_block(view.offset)
                    && rows_start_blocks
                    && (len == 1 || step == 1)
                    && (is_whole || view.offset % self.row_len + len <= self.row_len));
            return is_exact.then(|| Scheme::new(scheme.format));
        }
        let Some(block) = &scheme.block else {
            return Some(scheme);
        };
        let extents = if view.numel() == 0 { scheme.extents(rank) } else { self.extents_in(view)? };
        let stays = scheme
            .extents(rank)
            .iter()
            .zip(&extents)
            .zip(&view.shape)
            .all(|((&old, &new), &size)| old.min(size) == new.min(size));
        if !stays || block.len() > rank.max(1) {
            let leading_ones = extents.iter().take(rank.saturating_sub(1)).take_while(|&&extent| extent == 1).count();
            scheme.block = Some(Shape::from_slice(if rank == 0 { &[1] } else { &extents[leading_ones..] }));
        }
        Some(scheme)
    }
}

/// Row-major storage for a reshaped view that cuts across blocks. It copies nothing, and reads through the view.
struct Reindexed {
    view: Tensor,
    scheme: Scheme,
}

impl Encoding for Reindexed {
    fn read(&self, mut start: usize, mut out: &mut [u8]) {
        let layout = self.view.layout();
        let mut dims = layout.dims().rev().filter(|&(size, _)| size > 1);
        let ((width, col_stride), (height, row_stride)) =
            (dims.next().unwrap_or((1, 1)), dims.next().unwrap_or((1, 0)));
        while !out.is_empty() {
            let cols = (width - start % width).min(out.len() / 4);
            let rows = if cols == width { (height - start / width % height).min(out.len() / 4 / width) } else { 1 };
            let region = Region { offset: layout.offset_of(start), rows, cols, row_stride, col_stride };
            self.view.read_region(&region, DType::F32, &mut out[..4 * region.len()]);
            (start, out) = (start + region.len(), &mut out[4 * region.len()..]);
        }
    }

    quantized_hooks!(reindexed => reindexed.scheme.format.name);
}

/// The scheme of the view's own packed form, or the `packing` error if it has none.
pub(super) fn exact_scheme(view: &Tensor) -> Result<Scheme> {
    geometry(view).and_then(|geometry| geometry.scheme_of(view.layout())).ok_or_else(|| {
        error!(
            Packing,
            "this {} view of shape {} cuts across blocks, so no packed form of it is exact; use the tensor it came from, or dequantize()",
            view.dtype_name(),
            List(view.shape())
        )
    })
}

/// The scheme of a quantized tensor: of its own packed form, or else of the storage that it looks into.
pub fn scheme(view: &Tensor) -> Option<Scheme> {
    match geometry(view) {
        Some(geometry) => geometry.scheme_of(view.layout()).or_else(|| Some(geometry.scheme.clone())),
        None => view.encoding::<Reindexed>().map(|reindexed| reindexed.scheme.clone()),
    }
}

/// The size of the view's packed form, or else its share of the storage.
pub fn nbytes(view: &Tensor) -> usize {
    let Some(stored) = geometry(view.encoding::<Reindexed>().map_or(view, |reindexed| &reindexed.view)) else {
        return 0;
    };
    let own = geometry(view)
        .and_then(|_| stored.scheme_of(view.layout()))
        .and_then(|scheme| Geometry::new(scheme, view.shape()).ok());
    let share = || (stored.byte_len as f64 * view.numel() as f64 / stored.numel() as f64).ceil() as usize;
    own.map_or_else(share, |own| own.byte_len)
}

/// The view's packed form, as a uint8 tensor.
pub fn to_bytes(view: &Tensor) -> Result<Tensor> {
    let scheme = exact_scheme(view)?;
    let mut source = in_stored_order(view)?;
    if geometry(view).is_some_and(|geometry| !geometry.is_whole(view.layout())) {
        source = packed_copy(&source, scheme)?;
    }
    let bytes = source.encoding::<Packed>().map_or(&[][..], |packed| &packed.bytes);
    Tensor::from_slice(bytes, &[bytes.len()])
}

/// Checks that the `view()` method can give `shape`. It fails if the packed bytes would have to move, be padded anew or
/// have their scales repeated.
pub fn check_view(view: &Tensor, shape: &[usize]) -> Result<()> {
    if view.shape() == shape {
        return Ok(());
    }
    let cannot = |reason: &str| {
        error!(
            Packing,
            "the packed bytes of shape {} cannot serve shape {}: {reason}; use reshape()",
            List(view.shape()),
            List(shape)
        )
    };
    let moves = || cannot("the codes lie in another order");
    let (stored, layout) = geometry(view).zip(view.layout().reshaped(shape)).ok_or_else(moves)?;
    if view.numel() == 0 {
        return Ok(());
    }
    let in_stored_order = |layout: &Layout| {
        let dim = stored.scheme_of(layout).and_then(|scheme| usize::try_from(scheme.packed_dim).ok());
        dim.filter(|_| stored.scheme.store != Store::Native)
            .map_or(layout.clone(), |dim| layout.transposed(dim, layout.rank() - 1))
    };
    let (old, new) = (in_stored_order(view.layout()), in_stored_order(&layout));
    let (old_len, new_len) = (old.shape.last().map_or(1, |&len| len), new.shape.last().map_or(1, |&len| len));
    let factor = stored.scheme.packing_factor();
    if new_len != stored.row_len && (new_len != old_len || old.is_contiguous() && old.numel() > stored.row_len) {
        for len in [new_len, stored.row_len] {
            ensure!(
                len.is_multiple_of(factor),
                Packing,
                "inner dimension {len} is not aligned with packing factor {factor}; use reshape()"
            );
        }
    }
    stored.scheme_of(&layout).ok_or_else(|| cannot("it cuts across blocks"))?;
    if old.is_contiguous() && !new.is_contiguous() { Err(moves()) } else { Ok(()) }
}

/// The elements of `view` in row-major order under `shape`, still packed.
pub fn repack(view: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let copy = match (geometry(view), exact_scheme(view)) {
        // To users, a whole tensor is contiguous whichever dim it is packed along.
        (Some(stored), _) if view.shape() == shape && stored.is_whole(view.layout()) => {
            return Ok(view.clone());
        }
        (_, Ok(scheme)) => packed_copy(&in_stored_order(view)?, Scheme { packed_dim: -1, ..scheme })?,
        (_, Err(_)) if view.shape() == shape => return Ok(view.clone()),
        (Some(stored), Err(_)) => Tensor::from_encoding(
            DType::F32,
            shape,
            Box::new(Reindexed { view: view.clone(), scheme: stored.scheme.clone() }),
        )?,
        (None, Err(error)) => return Err(error),
    };
    Ok(copy.with_layout(Layout::contiguous(shape)))
}
