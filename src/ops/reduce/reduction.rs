//! The description of a reduction: its kernels, and how its elements are read. `engine` runs it.

use super::in_place::InPlaceFn;
use super::kernels::{ReduceKernel, ReduceStep};
use crate::tensor::{DType, Tensor};

/// The kernels of one reduction for one dtype.
#[derive(Clone, Copy)]
pub struct ReduceKernels {
    pub along: ReduceKernel,
    pub across: ReduceKernel,
    /// Combines partial results across rows. Its dtype is that of the reduction, and the other kernels' results are
    /// converted to it.
    pub merge: ReduceKernel,
    /// Like `merge`, but along rows.
    pub merge_along: ReduceKernel,
}

impl ReduceKernels {
    pub const fn new<Along: ReduceStep, Across: ReduceStep, Merge: ReduceStep>() -> Self {
        Self {
            along: ReduceKernel::along::<Along>(),
            across: ReduceKernel::across::<Across>(),
            merge: ReduceKernel::across::<Merge>(),
            merge_along: ReduceKernel::along::<Merge>(),
        }
    }
}

pub struct Reduction<'a> {
    pub fold: ReduceKernels,
    /// Elements are cast to this dtype first.
    pub cast: DType,
    /// Then to this one, which the kernels read.
    pub reads: DType,
    /// Changes the elements before the kernels see them, given the center of each.
    pub prepare: Option<InPlaceFn<'a>>,
    /// One value for each result, dense and in the dtype that the kernels read.
    pub centers: Option<&'a Tensor>,
    /// The kernels take centers, which are all zero.
    pub around_zero: bool,
    pub flip: u64,
    /// Whether the kernels search for each result's center. The result is then the bitwise complement of the first
    /// match's position.
    pub finds: bool,
    /// A one-byte result that no further element can change, such as true for `any`. Reaching it ends the reduction
    /// early.
    pub settled: Option<u8>,
}

impl Reduction<'_> {
    pub fn new(fold: ReduceKernels, reads: DType) -> Self {
        Self {
            fold,
            cast: reads,
            reads,
            prepare: None,
            centers: None,
            around_zero: false,
            flip: 0,
            finds: false,
            settled: None,
        }
    }
}
