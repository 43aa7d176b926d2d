//! Operators that copy nothing.

use crate::bindings::{Arg, ArgKind, Ints, RawArg, Viewed, macros::operators};
use crate::error::Result;
use crate::ops::view;

/// One size for every piece, or the size of each.
enum SplitSizes {
    Each(usize),
    Listed(Vec<usize>),
}

impl Arg for SplitSizes {
    fn read(value: &RawArg) -> Result<Self> {
        if value.kind == ArgKind::Other { Arg::read(value).map(Self::Listed) } else { Arg::read(value).map(Self::Each) }
    }
}

operators! {
    /// The same elements under `shape`, in which one size may be -1. A view if strides allow, else a copy.
    /// A quantized tensor stays packed.
    method reshape(x: Viewed, shape: Ints) -> Tensor { x.view(|x| view::reshape(x, &shape)) }

    /// The strict `reshape`: an error unless the bytes, packed ones too, serve the new shape as they are.
    method view(x: Viewed, shape: Ints) -> Tensor { x.view(|x| view::view(x, &shape)) }

    /// Merges the dims from `startDim` to `endDim`.
    method flatten(x: Viewed, start_dim: isize = 0, end_dim: isize = -1) -> Tensor {
        x.view(|x| view::flatten(x, start_dim, end_dim))
    }

    /// Removes the dims of size 1, or those of them that `dim` names.
    method squeeze(x: Viewed, dim: Option<Ints>) -> Tensor { x.view(|x| view::squeeze(x, dim.as_deref())) }

    /// Inserts a dim of size 1.
    method unsqueeze(x: Viewed, dim: isize) -> Tensor { x.view(|x| view::unsqueeze(x, dim)) }

    /// Swaps two dims.
    method transpose(x: Viewed, dim0: isize, dim1: isize) -> Tensor { x.view(|x| view::transpose(x, dim0, dim1)) }

    /// A view with the dims in reverse order: of a matrix, its transpose.
    getter T(x: Viewed) -> Tensor { x.view(|x| Ok(view::reverse_dims(x))) }

    /// A view with the last two dims swapped: the transpose of each matrix in a batch.
    getter mT(x: Viewed) -> Tensor { x.view(view::transpose_matrices) }

    /// Reorders the dims.
    method permute(x: Viewed, dims: Ints) -> Tensor { x.view(|x| view::permute(x, &dims)) }

    /// Repeats dims of size 1 and adds leading ones without copying. A size of -1 keeps the dim.
    method expand(x: Viewed, shape: Ints) -> Tensor { x.view(|x| view::expand(x, &shape)) }

    /// Every `step`th position of `dim` from `start` up to `end`. Both may count from the end, and are clamped.
    method slice(x: Viewed, dim: isize, start: Option<isize>, end: Option<isize>, step: Option<isize>) -> Tensor {
        x.view(|x| Ok(x.part(view::slice(x.layout(), dim, view::SliceRange { start, end, step })?)))
    }

    /// One position of `dim`, without that dim.
    method select(x: Viewed, dim: isize, index: isize) -> Tensor { x.view(|x| view::select(x, dim, index)) }

    /// Reverses the given dims.
    method flip(x: Viewed, dims: Ints) -> Tensor { x.view(|x| view::flip(x, &dims)) }

    /// The windows of `size` along `dim`, `step` apart, in a new last dim.
    method unfold(x: Viewed, dim: isize, size: usize, step: usize) -> Tensor {
        x.view(|x| view::unfold(x, dim, size, step))
    }

    /// A diagonal of the plane of `dim1` and `dim2`, as the last dim. A positive `offset` is above the main one.
    method diagonal(x: Viewed; offset: isize = 0, dim1: isize = 0, dim2: isize = 1) -> Tensor {
        x.view(|x| view::diagonal(x, offset, dim1, dim2))
    }

    /// Cuts `dim` into pieces of one size, of which the last may be short, or of the listed sizes.
    method split(x: Viewed, sizes: SplitSizes, dim: isize = 0) -> Vec<Tensor> {
        x.view(|x| match sizes {
            SplitSizes::Each(size) => view::split(x, size, dim),
            SplitSizes::Listed(sizes) => view::split_into(x, &sizes, dim),
        })
    }

    /// Cuts `dim` into at most `n` pieces of one size, of which the last may be short.
    method chunk(x: Viewed, n: usize, dim: isize = 0) -> Vec<Tensor> { x.view(|x| view::chunk(x, n, dim)) }

    /// Every position of `dim`, each without that dim.
    method unbind(x: Viewed, dim: isize = 0) -> Vec<Tensor> { x.view(|x| view::unbind(x, dim)) }
}
