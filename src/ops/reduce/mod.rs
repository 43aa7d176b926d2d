//! Reductions and scans.
//!
//! `totals`, `extremes` and `statistics` each describe a [`Reduction`], whose `kernels` are made of a `monoid` and of
//! `steps` that read the elements. The `engine` makes a `plan`, and `run` follows it: the results are cut into tiles,
//! and each tile's elements are combined pairwise, as a tree of blocks, which keeps rounding errors small.

mod dims;
mod engine;
pub(super) mod exponentials;
mod extremes;
pub(super) mod in_place;
mod kernels;
pub mod map_row;
pub(super) mod monoid;
mod plan;
mod products;
mod reduction;
pub mod rows;
mod run;
mod scan;
mod scan_kernels;
mod statistics;
mod steps;
mod totals;

pub use dims::ReduceDims;
pub use extremes::{Extreme, extreme, extreme_value, position, require_elements, truth};
pub use scan::{running_extreme, running_product, running_sum};
pub use statistics::{computed_norm, log_sum_exp, moments, norm, variance};
pub use totals::{mean, product, sum};

use reduction::Reduction;
