//! Where each element's code and scale lie in the packed bytes.

use super::{Scheme, Store};
use crate::error::{List, Result, ensure};
use crate::tensor::{Layout, Shape, checked_numel, out_of_memory, resolve_dim};
use smallvec::SmallVec;

/// One dim of the storage, or several adjacent ones merged, along which the scale changes every `block` elements.
#[derive(Clone, Copy)]
pub(super) struct ScaleAxis {
    pub size: usize,
    pub block: usize,
    /// `size / block`, rounded up.
    pub blocks: usize,
}

/// A scheme applied to a shape. A *row* runs along the packed dim, and is padded to a whole word, byte or GGUF block.
#[derive(Clone)]
pub struct Geometry {
    /// The scheme as users see it, with `packed_dim` -1 for the last dim and counted from the front for the others.
    pub scheme: Scheme,
    /// The shape of the storage, in which the packed dim is swapped with the last.
    pub shape: Shape,
    pub rows: usize,
    pub row_len: usize,
    /// A block's extent along a row, at most `row_len`.
    pub block_len: usize,
    pub scale_count: usize,
    pub byte_len: usize,
    /// The bytes of a row's codes; for GGUF, with its scales.
    pub row_bytes: usize,
    /// The blocks that a row passes through.
    pub(super) row_blocks: usize,
    /// The axes, from the innermost out. Never empty.
    pub(super) axes: SmallVec<[ScaleAxis; 4]>,
}

/// A run of elements whose scales are consecutive in storage.
#[derive(Clone, Copy)]
pub(super) struct Piece {
    /// Its offset in the run that [`Geometry::pieces`] cut it from.
    pub at: usize,
    pub len: usize,
    pub first_scale: usize,
    pub scales: usize,
    /// How many elements share a scale, and how many of the first scale's elements lie before the piece.
    pub block: usize,
    pub phase: usize,
}

impl Geometry {
    /// Checks a scheme against the shape that users see.
    pub fn new(mut scheme: Scheme, shape: &[usize]) -> Result<Self> {
        let numel = checked_numel(shape)?;
        let (format, rank) = (scheme.format, shape.len().max(1));
        let packed_dim = resolve_dim(scheme.packed_dim, rank)?;
        scheme.packed_dim = if packed_dim == rank - 1 { -1 } else { packed_dim as isize };
        let block = scheme.block.as_deref().unwrap_or(&[1]);
        ensure!(
            !block.is_empty() && !block.contains(&0),
            Value,
            "block {} is empty; give sizes of at least 1",
            List(block)
        );
        ensure!(block.len() <= rank, Shape, "block {} has more dims than shape {}", List(block), List(shape));
        ensure!(
            format.gguf().is_none() || scheme == Scheme::new(format),
            Packing,
            "the name {} fixes its scheme; leave the options out, or use a dtype such as q4s",
            format.name
        );
        ensure!(
            scheme.store != Store::PackedNative || format.name == "e2m1",
            Packing,
            "the \"packedNative\" store is for e2m1; use \"u32\" or \"native\" for {}",
            format.name
        );

        let (mut shape, mut extents) = (Shape::from_slice(shape), scheme.extents(shape.len()));
        if scheme.store != Store::Native && packed_dim != rank - 1 {
            shape.swap(packed_dim, rank - 1);
            extents.swap(packed_dim, rank - 1);
        }
        let mut axes = SmallVec::<[ScaleAxis; 4]>::from_elem(ScaleAxis { size: 1, block: 1, blocks: 1 }, 1);
        for (depth, (&size, &extent)) in shape.iter().zip(&extents).rev().enumerate() {
            let block = extent.min(size).max(1);
            let (blocks, last) = (size.div_ceil(block), axes.len() - 1);
            let inner: &mut ScaleAxis = &mut axes[last];
            // A GGUF block is as long as its format says, however short the row.
            let whole = inner.size.is_multiple_of(inner.block)
                && format.gguf().is_none_or(|gguf| depth == 0 || inner.block == gguf.values);
            if size == 1 || (inner.blocks == 1 && whole) {
                *inner =
                    ScaleAxis { size: inner.size * size, block: inner.block * block, blocks: inner.blocks * blocks };
            } else if block == 1 && whole {
                *inner = ScaleAxis { size: inner.size * size, block: inner.block, blocks: inner.blocks * size };
            } else {
                axes.push(ScaleAxis { size, block, blocks });
            }
        }

        let row_len = shape.last().map_or(1, |&size| size);
        let rows = numel.checked_div(row_len).unwrap_or(0);
        let block_len = extents.last().map_or(1, |&extent| extent.min(row_len).max(1));
        let scale_count = if scheme.block.is_none() { 1 } else { axes.iter().map(|axis| axis.blocks).product() };
        let (unit_bytes, scale_width) = match (format.gguf(), scheme.store) {
            (Some(gguf), _) => (gguf.bytes, 0),
            (_, store) => (if store == Store::U32 { 4 } else { 1 }, scheme.scale_dtype.width()),
        };
        let row_bytes = row_len.div_ceil(scheme.packing_factor()) as u64 * unit_bytes as u64;
        let bytes =
            rows as u64 * row_bytes + scale_count as u64 * scale_width as u64 + 4 * u64::from(scheme.tensor_scale);
        let byte_len = i32::try_from(bytes).map_err(|_| out_of_memory(bytes))? as usize;
        let (row_bytes, row_blocks) = (row_bytes as usize, row_len.div_ceil(block_len));
        Ok(Self { scheme, shape, rows, row_len, block_len, scale_count, byte_len, row_bytes, row_blocks, axes })
    }

    /// Swaps the packed dim with the last: from the order that users see to the stored order, or back.
    pub fn swapped(&self, layout: &Layout) -> Layout {
        match usize::try_from(self.scheme.packed_dim) {
            Ok(dim) if self.scheme.store != Store::Native => layout.transposed(dim, layout.rank() - 1),
            _ => layout.clone(),
        }
    }

    pub fn numel(&self) -> usize {
        self.rows * self.row_len
    }

    /// The whole storage as users see it.
    pub fn layout(&self) -> Layout {
        self.swapped(&Layout::contiguous(&self.shape))
    }

    /// The number of the block that holds an element.
    pub fn scale_index(&self, mut element: usize) -> usize {
        let (mut index, mut step) = (0, 1);
        for axis in &self.axes {
            index += element % axis.size / axis.block * step;
            element /= axis.size;
            step *= axis.blocks;
        }
        index
    }

    /// Where a block's scale lies. Not for GGUF.
    #[inline]
    pub(super) fn scale_at(&self, index: usize) -> usize {
        self.rows * self.row_bytes + index * self.scheme.scale_dtype.width()
    }

    /// Whether `view` is the whole tensor, in the shape and order that users see.
    pub(super) fn is_whole(&self, view: &Layout) -> bool {
        let whole = self.layout();
        whole.shape == view.shape
            && view.dims().zip(&whole.strides).all(|((size, stride), &own)| size == 1 || stride == own)
    }

    /// Whether each piece's scales lie directly after those of the piece before it.
    #[inline]
    pub(super) fn has_running_scales(&self) -> bool {
        matches!(self.axes.as_slice(), [_] | [_, ScaleAxis { block: 1, .. }])
    }

    /// Whether no two rows share a scale.
    #[inline]
    pub(super) fn has_own_row_scales(&self) -> bool {
        self.scale_count == self.rows * self.row_blocks
    }

    /// Whether a row's scale changes only at columns that are multiples of sixteen.
    #[inline]
    pub(super) fn shares_scales_by_sixteen(&self) -> bool {
        self.row_blocks == 1 || self.block_len.is_multiple_of(16)
    }

    /// How many rows from `row` on are known to have the same scales.
    pub(super) fn rows_with_same_scales(&self, row: usize) -> usize {
        // Find the innermost axis that spans more than one row: it decides when the scales change.
        let mut step = 1;
        for &ScaleAxis { size, block, .. } in &self.axes {
            if size * step > self.row_len {
                let (place, row_steps) = (row * self.row_len / step % size, self.row_len / step);
                return ((block - place % block).min(size - place) / row_steps).max(1);
            }
            step *= size;
        }
        1
    }

    /// The first of [`Geometry::pieces`].
    #[inline(never)]
    pub(super) fn piece(&self, start: usize, len: usize) -> Piece {
        let ScaleAxis { size, block, blocks } = self.axes[0];
        let (line, column) = (start / size, start % size);
        let (len, phase) = (len.min(size - column), column % block);
        let first_scale =
            if self.has_running_scales() { line * blocks + column / block } else { self.scale_index(start) };
        Piece { at: 0, len, first_scale, scales: (phase + len).div_ceil(block), block, phase }
    }

    /// Cuts the `len` elements from `start` on into pieces, wherever their scales stop being consecutive.
    #[inline(always)]
    pub(super) fn pieces(&self, start: usize, len: usize) -> impl Iterator<Item = Piece> {
        let (ScaleAxis { size, blocks, .. }, is_running) = (self.axes[0], self.has_running_scales());
        let (mut at, mut first_scale) = (0, 0);
        std::iter::from_fn(
            #[inline(always)]
            move || {
                let piece = if at == len {
                    return None;
                } else if at > 0 && is_running && len - at >= size {
                    // A whole line of the axis needs none of the divisions in `piece`, which would be most of a short
                    // row's time.
                    Piece { at, len: size, first_scale, scales: blocks, block: self.axes[0].block, phase: 0 }
                } else {
                    Piece { at, ..self.piece(start + at, len - at) }
                };
                (at, first_scale) = (at + piece.len, piece.first_scale + piece.scales);
                Some(piece)
            },
        )
    }
}
