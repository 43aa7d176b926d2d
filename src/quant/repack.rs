//! Builds packed tensors from parts of others, moving codes and scales as they are.

use super::panels::{Reordered, form::ROWS};
use super::views::exact_scheme;
use super::{Geometry, Packed, Scheme, Store, computed, in_stored_order, scheme};
use crate::error::{List, Result, ensure, error};
use crate::tensor::{BLOCK, DType, Layout, Scratch, Shape, Tensor, reserve};

/// Copies a view into packed storage of its own. `scheme` must keep its blocks as they are.
pub(super) fn packed_copy(view: &Tensor, scheme: Scheme) -> Result<Tensor> {
    let mut target = Packed::zeroed(Geometry::new(scheme, view.shape())?)?;
    target.copy_view(&target.geometry.layout(), view)?;
    target.into_tensor()
}

/// Joins tensors whose shapes agree but for `dim`. `None` unless all are quantized under one scheme.
pub fn cat(tensors: &[&Tensor], dim: usize) -> Result<Option<Tensor>> {
    let comparable = |tensor: &Tensor| {
        scheme(tensor).map(|scheme| Scheme {
            block: Some(scheme.extents(tensor.rank())),
            calibration: super::Calibration::MinMax,
            ..scheme
        })
    };
    let mut parts = Vec::new();
    reserve(&mut parts, tensors.len())?;
    parts.extend(tensors.iter().filter(|tensor| tensor.numel() > 0));
    let Some(&first) = parts.first().copied().or(tensors.first()) else {
        return Ok(None);
    };
    let shared = comparable(first);
    if shared.is_none() || parts.iter().any(|part: &&&Tensor| comparable(part) != shared) {
        return Ok(None);
    }
    if dim == 0
        && let Some(longer) = appended(tensors)
    {
        return Ok(Some(longer));
    }
    let mut shape = Shape::from_slice(first.shape());
    let sizes = tensors.iter().filter(|tensor| tensor.rank() == first.rank()).map(|tensor| tensor.shape()[dim]);
    shape[dim] = sizes.fold(0, usize::saturating_add);
    let mut target = Packed::zeroed(Geometry::new(exact_scheme(first)?, &shape)?)?;
    let (layout, block) = (target.geometry.layout(), target.geometry.scheme.extents(shape.len())[dim]);
    let (mut start, mut tensor_wide) = (0usize, None);
    for part in parts {
        exact_scheme(part)?;
        ensure!(
            start.is_multiple_of(block) || block == usize::MAX,
            Packing,
            "a tensor would start at {start} along dim {dim}, inside a block of {block}; join along another dim, or dequantize() first"
        );
        target.copy_view(&layout.narrowed(dim, start, part.shape()[dim]), &in_stored_order(part)?)?;
        let scales = (target.tensor_scale().to_bits(), (block == usize::MAX).then(|| target.scale(0).to_bits()));
        ensure!(
            *tensor_wide.get_or_insert(scales) == scales,
            Packing,
            "the tensors have different tensor-wide scales; quantize them in blocks and without tensorScale, or dequantize() first"
        );
        start += part.shape()[dim];
    }
    target.into_tensor().map(Some)
}

/// `cat` along dim 0 where the first tensor has been reordered into panels, as when a table of embeddings grows. Its
/// panels are copied as they are, so that the next product need not reorder them again.
fn appended(tensors: &[&Tensor]) -> Option<Tensor> {
    let table = tensors[0];
    let (reordered, layout) = (table.encoding::<Reordered>()?, table.layout());
    let is_leading_rows =
        layout.offset == 0 && layout.is_contiguous() && layout.shape.get(1..)? == [reordered.panels.row_len];
    // The rows of the last full panel are reordered again with the new ones, which alone may be too few to make panels
    // of.
    let kept = (layout.shape[0] / ROWS).saturating_sub(1) * ROWS;
    if !is_leading_rows || kept == 0 || reordered.geometry.scheme.extents(2)[0] != 1 {
        return None;
    }
    let (last_rows, mut parts) = (table.part(layout.narrowed(0, kept, layout.shape[0] - kept)), Vec::new());
    reserve(&mut parts, tensors.len()).ok()?;
    parts.push(&last_rows);
    parts.extend(&tensors[1..]);
    reordered.followed_by(kept, &cat(&parts, 0).ok()??)
}

/// The given positions of `dim`, all of them in range, still packed.
pub fn index_select(tensor: &Tensor, dim: usize, positions: &[usize]) -> Result<Tensor> {
    ensure!(
        tensor.is_quantized(),
        Dtype,
        "packed: true needs a quantized tensor, not {}; leave it out",
        tensor.dtype_name()
    );
    ensure!(tensor.rank() > 0, Packing, "a 0-d tensor has no dim to select packed values from; use reshape([1])");
    let mut shape = Shape::from_slice(tensor.shape());
    let size = std::mem::replace(&mut shape[dim], positions.len());
    let mut target = Packed::zeroed(Geometry::new(exact_scheme(tensor)?, &shape)?)?;
    let block =
        if target.geometry.scheme.block.is_none() { 1 } else { target.geometry.scheme.extents(shape.len())[dim] };
    for run in positions.chunks(block) {
        let is_block =
            run[0].is_multiple_of(block) && run.iter().copied().eq(run[0]..size.min(run[0].saturating_add(block)));
        ensure!(
            is_block,
            Packing,
            "the index cuts blocks of {block} along dim {dim} of shape {}; select whole blocks or along another dim, or leave out packed",
            List(tensor.shape())
        );
    }
    let source = in_stored_order(tensor)?;
    let Geometry { scheme, .. } = &target.geometry;
    if block == 1 && dim + 1 < shape.len() && scheme.packed_dim == dim as isize && scheme.store != Store::Native {
        // Picking single codes out of packed words is slow. So repack along the last dim, select whole rows, and pack
        // back.
        let rows = packed_copy(&source, Scheme { packed_dim: -1, ..scheme.clone() })?;
        return packed_copy(&index_select(&rows, dim, positions)?, scheme.clone());
    }
    let (layout, source_layout) = (target.geometry.layout(), source.layout());
    let mut copier = PackedCopier::new(&mut target, &source, &layout, source_layout)?;
    let mut start = 0;
    for run in positions.chunk_by(|&first, &second| first + 1 == second) {
        copier.copy_run(dim, start, run[0], run.len())?;
        start += run.len();
    }
    target.into_tensor()
}

/// Copies from a view to a place in packed storage. Both layouts are in the target's stored order.
struct PackedCopier<'a> {
    target: &'a mut Packed,
    tensor: &'a Tensor,
    source: &'a Packed,
    to: Layout,
    from: Layout,
}

impl Packed {
    /// Writes `view`, whose storage is [`Packed`], at `place`. The blocks of the two must line up.
    fn copy_view(&mut self, place: &Layout, view: &Tensor) -> Result<()> {
        PackedCopier::new(self, view, place, view.layout())?.copy_view()
    }

    /// The bytes of the scales of `count` blocks from `index` on. For GGUF, those of the whole blocks.
    fn scale_bytes(&self, index: usize, count: usize) -> std::ops::Range<usize> {
        match self.geometry.scheme.format.gguf() {
            Some(gguf) => index * gguf.bytes..(index + count) * gguf.bytes,
            None => self.geometry.scale_at(index)..self.geometry.scale_at(index + count),
        }
    }
}

impl<'a> PackedCopier<'a> {
    fn new(target: &'a mut Packed, tensor: &'a Tensor, to: &Layout, from: &Layout) -> Result<Self> {
        let source: &Packed = tensor.encoding().ok_or_else(|| error!(Internal, "the storage is not packed"))?;
        target.set_tensor_scale(source.tensor_scale());
        let (to, from) = (target.geometry.swapped(to), target.geometry.swapped(from));
        let mut copier = Self { target, tensor, source, to, from };
        if source.geometry.scheme.block.is_none() {
            copier.copy_scales(0, 0, 1);
        }
        Ok(copier)
    }

    /// Copies `len` positions of `dim`, which is numbered as users see it and not in the stored order.
    fn copy_run(&mut self, dim: usize, to: usize, from: usize, len: usize) -> Result<()> {
        let (last, scheme) = (self.to.rank() - 1, &self.target.geometry.scheme);
        let packed_dim =
            if scheme.packed_dim < 0 || scheme.store == Store::Native { last } else { scheme.packed_dim as usize };
        let dim = if dim == packed_dim {
            last
        } else if dim == last {
            packed_dim
        } else {
            dim
        };
        let offsets = (self.to.offset, self.from.offset);
        self.to.offset += to * self.to.strides[dim] as usize;
        self.from.offset = self.from.offset.wrapping_add_signed(from as isize * self.from.strides[dim]);
        (self.to.shape[dim], self.from.shape[dim]) = (len, len);
        self.copy_view()?;
        (self.to.offset, self.from.offset) = offsets;
        Ok(())
    }

    fn copy_scales(&mut self, to: usize, from: usize, count: usize) {
        let place = self.target.scale_bytes(to, count);
        self.target.bytes[place].copy_from_slice(&self.source.bytes[self.source.scale_bytes(from, count)]);
    }

    fn copy_view(&mut self) -> Result<()> {
        let (len, step) = self.from.dims().last().filter(|&(len, _)| len != 1).unwrap_or((1, 1));
        let (source, numel) = (self.source, self.to.numel());
        if numel == 0 || self.copy_whole_rows(numel) {
            return Ok(());
        }
        // Codes that are not adjacent in the source are first gathered by the general strided copy, a byte each.
        let read = |packed: &Packed, start, out: &mut [u8]| packed.read_codes(start, bytemuck::cast_slice_mut(out));
        // They are unpacked in the source's order, where runs are long, and only then rearranged.
        let gather = || {
            computed(self.tensor, DType::I8, self.from.clone(), Box::new(read))?
                .copy_as(DType::I8, self.from.compacted())?
                .dense()
        };
        let gathered = (step != 1).then(gather).transpose()?;
        let (block_len, mut scales_done) = (self.target.geometry.block_len, 0);
        for first in (0..numel).step_by(len.max(1)) {
            let (to, from) = (self.to.offset_of(first), self.from.offset_of(first));
            let (index, count) = (self.target.geometry.scale_index(to), len.div_ceil(block_len));
            let is_gguf = source.geometry.scheme.format.gguf().is_some();
            // Rows may share blocks, whose scales are copied only once.
            if index >= scales_done {
                if is_gguf || step == 1 && source.geometry.axes[0].block == block_len {
                    self.copy_scales(index, source.geometry.scale_index(from), count);
                } else {
                    // The view's blocks are rectangles, so their scales are evenly spaced.
                    let first = source.geometry.scale_index(from);
                    let next = from.wrapping_add_signed(if count > 1 { block_len as isize * step } else { 0 });
                    let spacing = source.geometry.scale_index(next).wrapping_sub(first);
                    let width = source.geometry.scheme.scale_dtype.width();
                    let (mut at, place) = (source.geometry.scale_at(first), self.target.scale_bytes(index, count));
                    for scale in self.target.bytes[place].chunks_exact_mut(width) {
                        match (scale.first_chunk_mut::<4>(), source.bytes[at..].first_chunk()) {
                            (Some(word), Some(own)) => *word = *own,
                            _ => (scale[0], scale[width - 1]) = (source.bytes[at], source.bytes[at + width - 1]),
                        }
                        at = at.wrapping_add(spacing.wrapping_mul(width));
                    }
                }
            }
            scales_done = scales_done.max(index + count);
            match &gathered {
                Some(codes) => self.target.write_codes(to, &codes.values()[first..][..len]),
                None if is_gguf => {}
                None => self.copy_codes(to, from, len),
            }
        }
        Ok(())
    }

    /// Copies rows that follow one another on both sides, as when a table grows. False if they do not.
    fn copy_whole_rows(&mut self, numel: usize) -> bool {
        let (target, source) = (&self.target.geometry, &self.source.geometry);
        let Geometry { row_len, row_bytes, block_len, .. } = *target;
        let is_alike = (source.row_len, source.block_len) == (row_len, block_len)
            && source.has_independent_rows()
            && target.has_independent_rows();
        let is_whole = [numel, self.to.offset, self.from.offset].iter().all(|count| count.is_multiple_of(row_len));
        if !(is_alike && is_whole && self.to.is_contiguous() && self.from.is_contiguous()) {
            return false;
        }
        let (to, from, rows, blocks) =
            (self.to.offset / row_len, self.from.offset / row_len, numel / row_len, row_len.div_ceil(block_len));
        if target.scheme.format.gguf().is_none() {
            self.target.bytes[to * row_bytes..][..rows * row_bytes]
                .copy_from_slice(&self.source.bytes[from * row_bytes..][..rows * row_bytes]);
        }
        self.copy_scales(to * blocks, from * blocks, rows * blocks);
        true
    }

    fn copy_codes(&mut self, to: usize, from: usize, len: usize) {
        let ((to_byte, to_skip, _), (from_byte, from_skip, rest)) =
            (self.target.geometry.locate(to), self.source.geometry.locate(from));
        let unit = self.source.geometry.unit().0;
        let bytes = if to_skip == 0 && from_skip == 0 { len.min(rest) / unit } else { 0 };
        self.target.bytes[to_byte..][..bytes].copy_from_slice(&self.source.bytes[from_byte..][..bytes]);
        let mut scratch = Scratch::uninit();
        for done in (bytes * unit..len).step_by(BLOCK) {
            let codes = scratch.take(BLOCK.min(len - done));
            self.source.read_codes(from + done, codes);
            self.target.write_codes(to + done, codes);
        }
    }
}
