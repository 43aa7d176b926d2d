//! Matrix products.
//!
//! `tensors` and `slices` describe a `product`, which picks a method and splits it into tasks. A task walks its
//! share in `blocks`, each `operand` being read in place or gathered, and hands them to the `kernels`.

mod blocks;
mod integer;
pub(super) mod kernels;
pub(super) mod operand;
pub(crate) mod packed;
pub(crate) mod panels;
pub(crate) mod product;
mod slices;
mod tensors;

pub use integer::integer_matmul;
pub use slices::{Matrix, gemm};
pub(super) use tensors::product_dtype;
pub use tensors::{linear, linear_into, matmul};
