//! Pools and interpolation. Both are separable: along each spatial dim in turn, an output combines a window of inputs.
//!
//! `pool` and `interpolate` choose the `windows`. `planes` takes a few planes at a time through one `pass` for each
//! dim. In a pass, a *line* is all the elements at one position of that dim, and `kernel` combines whole lines with
//! vectors.

mod enlarge;
mod filter;
mod interpolate;
mod kernel;
mod pass;
mod planes;
mod pool;
mod positions;
mod resize;
mod windows;

pub use filter::Filter;
pub use interpolate::{InterpolateMode, InterpolateOptions, interpolate};
pub use pool::{PoolDim, PoolKind, PoolOptions, adaptive_average_pool, pool, pool_dims};
pub use positions::max_positions;
pub use resize::{Sampling, resize};
