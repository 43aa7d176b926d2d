//! Operators that copy nothing.

use crate::bindings::{Arg, Ints, Kind, Value, macros::operators};
use crate::error::Result;
use crate::ops::view;
use crate::tensor::Tensor;

/// One size for every piece, or the size of each.
enum SplitSizes {
    Each(usize),
    Listed(Vec<usize>),
}

impl Arg for SplitSizes {
    fn read(value: &Value) -> Result<Self> {
        if value.kind == Kind::Other { Arg::read(value).map(Self::Listed) } else { Arg::read(value).map(Self::Each) }
    }
}

operators! {
    /// The same elements under `shape`, in which one size may be -1. A view if strides allow, else a copy.
    /// A quantized tensor stays packed.
    method reshape(x: Tensor, shape: Ints) -> Tensor { view::reshape(&x, &shape) }

    /// The strict `reshape`: an error unless the bytes, packed ones too, serve the new shape as they are.
    method view(x: Tensor, shape: Ints) -> Tensor { view::view(&x, &shape) }

    /// Merges the dims from `startDim` to `endDim`.
    method flatten(x: Tensor, start_dim: isize = 0, end_dim: isize = -1) -> Tensor { view::flatten(&x, start_dim, end_dim) }

    /// Removes the dims of size 1, or those of them that `dim` names.
    method squeeze(x: Tensor, dim: Option<Ints>) -> Tensor { view::squeeze(&x, dim.as_deref()) }

    /// Inserts a dim of size 1.
    method unsqueeze(x: Tensor, dim: isize) -> Tensor { view::unsqueeze(&x, dim) }

    /// Swaps two dims.
    method transpose(x: Tensor, dim0: isize, dim1: isize) -> Tensor { view::transpose(&x, dim0, dim1) }

    /// Reorders the dims.
    method permute(x: Tensor, dims: Ints) -> Tensor { view::permute(&x, &dims) }

    /// Repeats dims of size 1 and adds leading ones without copying. A size of -1 keeps the dim.
    method expand(x: Tensor, shape: Ints) -> Tensor { view::expand(&x, &shape) }

    /// Every `step`th position of `dim` from `start` up to `end`. Both may count from the end, and are clamped.
    method slice(x: Tensor, dim: isize, start: Option<isize>, end: Option<isize>, step: Option<isize>) -> Tensor {
        Ok(x.part(view::slice(x.layout(), dim, view::Span { start, end, step })?))
    }

    /// One position of `dim`, without that dim.
    method select(x: Tensor, dim: isize, index: isize) -> Tensor { view::select(&x, dim, index) }

    /// Reverses the given dims.
    method flip(x: Tensor, dims: Ints) -> Tensor { view::flip(&x, &dims) }

    /// The windows of `size` along `dim`, `step` apart, in a new last dim.
    method unfold(x: Tensor, dim: isize, size: usize, step: usize) -> Tensor { view::unfold(&x, dim, size, step) }

    /// A diagonal of the plane of `dim1` and `dim2`, as the last dim. A positive `offset` is above the main one.
    method diagonal(x: Tensor; offset: isize = 0, dim1: isize = 0, dim2: isize = 1) -> Tensor {
        view::diagonal(&x, offset, dim1, dim2)
    }

    /// Cuts `dim` into pieces of one size, of which the last may be short, or of the listed sizes.
    method split(x: Tensor, sizes: SplitSizes, dim: isize = 0) -> Vec<Tensor> {
        match sizes {
            SplitSizes::Each(size) => view::split(&x, size, dim),
            SplitSizes::Listed(sizes) => view::split_into(&x, &sizes, dim),
        }
    }

    /// Cuts `dim` into at most `n` pieces of one size, of which the last may be short.
    method chunk(x: Tensor, n: usize, dim: isize = 0) -> Vec<Tensor> { view::chunk(&x, n, dim) }

    /// Every position of `dim`, each without that dim.
    method unbind(x: Tensor, dim: isize = 0) -> Vec<Tensor> { view::unbind(&x, dim) }
}
