//! Tensors: a dtype, a layout and shared storage, and the loops that every operator is built on.
//!
//! `view` has [`Tensor`], made of a `layout` and `storage`. `map` runs an element-wise kernel over any operands: `plan`
//! cuts them into tiles, `reader` makes each tile dense, and `batch` loops over it. `copy` and `cast` move and convert
//! elements.

mod batch;
mod buffer;
mod cast;
pub mod copy;
mod dtype;
mod in_place;
mod layout;
mod map;
mod plan;
mod reader;
mod scalar;
mod scratch;
mod shuffle;
mod stacks;
mod storage;
mod transfer;
mod transpose;
mod view;

pub use batch::{Batch, Kernel, Wire};
pub use buffer::{Buffer, bytes_in_use, out_of_memory, reserve};
pub use cast::{GROUP, convert, convert_exactly};
pub use dtype::{DType, Element};
pub use layout::{
    Layout, MAX_ELEMENTS, MAX_RANK, Shape, Strides, broadcast_shapes, checked_numel, concat_shapes, resolve_dim,
    resolve_dims,
};
pub use map::Map;
pub use plan::{Axes, Axis, LoopPlan, MAX_OPERANDS, Region, advance, merged_axes};
pub use reader::RegionReader;
pub use scalar::{Operand, Scalar, result_dtype};
pub use scratch::{BLOCK, HeapScratch, Scratch, StackBuffer};
pub use storage::Encoding;
pub use view::Tensor;
