//! Matrix products, `out[rows, cols] = a[rows, depth] . b[depth, cols]`.
//!
//! `tensors` and `slices` turn their arguments into a `product`. `schedule` picks a method for it and splits it into
//! tasks. Each task walks its share in cache-sized `blocks`, reads each `operand` in place or from a copy, and calls
//! the `kernels`. `packing` reorders a weight into `panels` beforehand, and `packed` multiplies by quantized weights.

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
pub use target::LinearTarget;
pub(super) use tensors::product_dtype;
pub use tensors::{linear, linear_into, matmul};
