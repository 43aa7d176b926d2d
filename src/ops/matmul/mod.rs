//! Matrix products.
//!
//! `tensors` and `slices` describe a `product`, which picks a method and splits it into tasks. A task walks its
//! share in `blocks`, each `operand` being read in place or gathered, and hands them to the `kernels`.

mod blocks;
mod grid;
mod integer;
pub(super) mod kernels;
pub(super) mod operand;
mod packed;
mod packing;
pub(crate) mod panels;
pub(crate) mod product;
mod schedule;
mod slices;
mod target;
mod tensors;
#[cfg(all(test, not(target_arch = "wasm32")))]
mod tests;

pub use integer::integer_matmul;
pub use packing::{is_packed, pack_weight, reordered_for_linear, reordered_for_matmul};
pub use slices::{Matrix, gemm};
pub use target::Target;
pub(super) use tensors::product_dtype;
pub use tensors::{linear, linear_into, matmul};
