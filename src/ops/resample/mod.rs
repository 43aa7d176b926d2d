//! Pools and interpolation. Both are separable: along each spatial dim in turn, an output combines a window of inputs.
//!
//! `pool` and `interpolate` choose the `windows`, `passes` takes a few planes at a time through the dims, and `kernel`
//! combines whole lines.

mod enlarge;
mod interpolate;
mod kernel;
mod passes;
mod pool;
mod windows;

pub use interpolate::{InterpolateMode, InterpolateOptions, interpolate};
pub use pool::{Pool, PoolOptions, adaptive_average_pool, pool};
