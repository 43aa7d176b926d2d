//! Reductions and scans.
//!
//! `totals`, `extremes` and `statistics` each describe a [`Reduction`]. Its `kernels` are made of a `monoid`, the
//! operation that combines values, and of `steps`, which load elements as such values. The `engine` makes a `plan`, and
//! `run` follows it: the results are cut into *tiles*, and each tile's elements are cut into *blocks* that are combined
//! pairwise, which keeps rounding errors small.
//!
//! A *center* is an extra operand for each result, such as the mean in a variance or the maximum that `argmax` looks
//! for.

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
